package throttle

import (
	"context"
	"math/rand/v2"
	"time"
)

// Caller is what the throttle needs of a call.
type Caller interface {
	Context() context.Context
	// Wait blocks until ready, for at most d. ok is false if the caller gave up.
	Wait(ready <-chan struct{}, d time.Duration) (came, ok bool)
	// StoreReporter returns a function that may be called after the call has ended.
	StoreReporter() func(error)
}

// Answer is what the throttle needs to know of a response.
type Answer struct {
	Transient   bool
	TooMany     bool          // The status is 429, whether or not the call is retried.
	RateLimited bool          // The call is retried after a rate limit.
	Wait        time.Duration // The server asked for this wait.
	Backoff     time.Duration // A pause lasts this long if the server names no wait.
	Remaining   float64       // The quota has this much left, or +Inf if the server does not say.
	Reset       time.Duration // A spent quota is reset after this long.
}

// A Ticket is one attempt's use of a quota.
type Ticket struct {
	limiter *limiter
	rate    float64
	store   *Guard
	sent    time.Time
}

// Ticket returns the ticket for one attempt. A rate of zero is learned, and store may be nil.
func (table *Table) Ticket(key Key, rate float64, store *Guard) Ticket {
	return Ticket{limiter: table.of(key), rate: rate, store: store}
}

// Latency returns how long the quota's requests usually take.
func (t *Ticket) Latency() time.Duration { return t.limiter.usualLatency() }

// Answered learns from the response to the attempt, and pauses the quota if the
// response calls for that.
func (t *Ticket) Answered(x Caller, a Answer) {
	crowded, again := t.limiter.answered(a, t.sent)
	pause := a.Reset
	// A single 503 may come from one bad replica, so it takes two failures in a
	// row to pause every call.
	if a.RateLimited || a.TooMany || (a.Transient && again) {
		pause = a.Wait
	}
	if crowded && pause == 0 {
		pause = a.Backoff
	}
	if pause = min(pause, maxPause); pause > 0 && t.limiter.pause(pause, t.sent) {
		t.store.pause(x, t.limiter.key, pause)
	}
}

// Acquire reports whether the call got a slot within patience.
func (t *Ticket) Acquire(x Caller, patience time.Duration) bool {
	limit := time.Now().Add(patience)
	for {
		slot, ok := t.queue(x, limit)
		if ok {
			_, ok = x.Wait(nil, time.Until(slot))
		}
		if !ok || !t.limiter.withdrawn(slot) {
			t.sent = slot
			return ok
		}
	}
}

func (t *Ticket) queue(x Caller, limit time.Time) (slot time.Time, ok bool) {
	l := t.limiter
	if !l.join(t.rate, limit) {
		return slot, false
	}
	atHead := false
	defer func() { l.leave(atHead) }()
	select {
	case <-l.head:
		atHead, ok = true, true
	default:
		if atHead, ok = x.Wait(l.head, time.Until(limit)); !atHead {
			return slot, false
		}
	}
	for ok {
		slot, toBook, taken := l.take(t.rate, t.store.state(x, l.key), limit)
		switch {
		case taken:
			return slot, true
		case toBook > 0:
			t.book(x, toBook)
			_, ok = x.Wait(nil, 0)
		case slot.After(limit):
			return slot, false
		default:
			_, ok = x.Wait(l.news, time.Until(slot)-lead)
		}
	}
	return slot, false
}

// bookingRange is how far ahead slots are booked. A pause that another process
// hears of meanwhile does not hold them.
const bookingRange = 250 * time.Millisecond

// book asks the Store for n slots.
func (t *Ticket) book(x Caller, n int) {
	rate := t.rate
	wait, ok := t.store.book(x, t.limiter.key, time.Duration(n)*interval(rate), bookingRange)
	if !ok {
		n = 1 // this call goes without
	}
	if rate == 0 && wait > 2*lead { // without a Rate, only a pause makes the Store say wait
		t.limiter.pause(wait, time.Now())
	}
	if wait > bookingRange {
		// Come back at a random time, or the nearest process would always win.
		n, wait = 0, wait-rand.N(bookingRange/2)
	}
	t.limiter.booked(n, wait)
}

// maxPause keeps one wild header from shutting a quota for good.
const maxPause = time.Hour
