package throttle

import (
	"cmp"
	"encoding/hex"
	"sync"
	"time"
)

// lead is how long before its slot a call gives up the head of the limiter. The
// next can then take its own slot on time, however coarse the timers.
const lead = 10 * time.Millisecond

// A limiter is the queue and the schedule of one quota, in this process.
type limiter struct {
	key  string
	head chan struct{} // holds a token while no call is at the head
	news chan struct{} // tells the call at the head of a pause

	mu        sync.Mutex
	queued    int
	next      time.Time // no slot comes sooner
	guessed   bool      // next follows from the learned rate
	resume    time.Time // the end of the last pause
	bookings  int       // slots, from next on, that the Store has given us
	estimator estimator
	latency   time.Duration // of the last requests that were not refused, on average
	served    bool          // the last response was not transient
}

func newLimiter(key Key) *limiter {
	l := &limiter{key: hex.EncodeToString(key[:16]), head: make(chan struct{}, 1), news: make(chan struct{}, 1)}
	l.head <- struct{}{}
	return l
}

// interval returns the time between slots; zero if there is no rate.
func interval(rate float64) time.Duration {
	if rate <= 0 {
		return 0
	}
	return time.Duration(float64(time.Second) / rate)
}

// join enters the queue, unless the slot is sure to come after limit. A learned
// rate does not count, since it may rise.
func (l *limiter) join(rate float64, limit time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := limit.Sub(latest(l.next, time.Now())).Seconds()
	if l.next.After(limit) || (rate > 0 && l.queued > 0 && float64(l.queued)/rate > room) {
		return false
	}
	l.queued++
	return true
}

func (l *limiter) leave(atHead bool) {
	l.mu.Lock()
	l.queued--
	l.mu.Unlock()
	if atHead {
		l.head <- struct{}{}
	}
}

// take gives the head its slot, if that is near and not after limit. With a Store,
// the slot must have been booked; else take says how many to book, so that one
// round trip serves all whose slots are near.
func (l *limiter) take(rate float64, store storeState, limit time.Time) (slot time.Time, toBook int, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	slot = latest(l.next, now)
	if slot.Sub(now) > lead || slot.After(latest(limit, now)) {
		return slot, 0, false
	}
	// Cut off from its Store, a process cannot know its share of the rate.
	gap, learned := interval(rate), interval(l.estimator.at(slot))
	l.guessed = (rate == 0 || store == storeDown) && learned > gap
	if l.guessed {
		gap = learned
	}
	if store == storeUp && (l.bookings == 0 || now.Sub(l.next) > 2*lead) {
		return slot, min(l.queued, 1+int(2*lead/max(gap, 1))), false
	}
	l.bookings, l.next = max(l.bookings-1, 0), slot.Add(gap)
	l.estimator.sent(slot)
	return slot, 0, true
}

// booked notes that the Store has n slots for us, the first after wait.
func (l *limiter) booked(n int, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bookings, l.next = n, latest(l.next, time.Now().Add(wait))
}

// withdrawn reports whether a pause has overtaken slot.
func (l *limiter) withdrawn(slot time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.resume.After(slot) {
		return false
	}
	l.estimator.unsent()
	return true
}

// answered notes the response to a request sent at sent. It reports whether
// refusals have become too many to be chance, and whether the response before
// this one was no success either.
func (l *limiter) answered(o Answer, sent time.Time) (crowded, again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	again, l.served = !l.served, !o.Transient
	if o.RateLimited {
		return l.estimator.refused(o.Wait == 0), again
	}
	took := time.Since(sent)
	l.latency = cmp.Or(l.latency, took)
	l.latency += (took - l.latency) / 8
	l.estimator.accepted(o.Remaining)
	return false, again
}

func (l *limiter) usualLatency() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latency
}

// pause holds all slots for d, as the answer to a request sent at sent asks. It
// reports whether that is news.
func (l *limiter) pause(d time.Duration, sent time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	until := now.Add(d)
	if !until.After(l.resume) {
		return false
	}
	// A request that left before the last pause says nothing of the rate since.
	if !sent.Before(l.resume) || !l.estimator.stopped.IsZero() {
		l.estimator.stop(now, until)
	}
	if l.guessed || until.After(l.next) { // the server's word beats our guess
		l.next = until
	}
	l.resume, l.bookings = until, 0
	select {
	case l.news <- struct{}{}:
	default:
	}
	return true
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
