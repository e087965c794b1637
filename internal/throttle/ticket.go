package throttle

import (
	"cmp"
	"context"
	"time"
)

// Caller is what the throttle needs of a call.
type Caller interface {
	Context() context.Context
	// Terms returns the terms on which the call joins a queue of this length, at a server
	// that takes about latency to answer.
	Terms(queued int, latency time.Duration) Terms
	// Wait blocks until ready, for at most d. It reports false if the caller gave up.
	Wait(ready <-chan struct{}, d time.Duration) bool
	// Exempt reports whether the call's throttle has been turned off since it began.
	Exempt() bool
	// Throttled announces a wait of about d.
	Throttled(d time.Duration)
	// Origin returns the "host:port" of the call's next attempt.
	Origin() string
	// Policy returns the name of the call's policy.
	Policy() string
	// Source returns the source of the call's settings.
	Source() Source
	// StoreReporter returns a function that may be called after the call has ended.
	StoreReporter() func(error)
}

// Terms say how long a call waits, and what it can risk.
type Terms struct {
	Deadline      time.Time     // latest slot that is of use
	MaxPause      time.Duration // longest single wait that the call sits out
	MaxStandstill time.Duration // longest time in a pause that is extended again and again
	Repeatable    bool          // the call would be retried after a refusal
	Movable       bool          // the call can go to another origin rather than sit out a pause
}

// A Verdict ends a wait for a slot.
type Verdict int

// The verdicts.
const (
	Granted Verdict = iota + 1
	TooLate         // no slot comes in time, or the caller gave up
	Paused          // the quota is paused, and the call is Movable
)

// Config has the settings of a quota.
type Config struct {
	Rate          float64 // units of cost a second; zero if the rate is to be learned
	Burst         float64
	Store         *OwnedStore // nil for none
	Version       uint64      // settings with a higher one replace these
	VariesInCost  bool        // requests do not all cost 1
	FollowsTokens bool        // requests come with an estimate of their tokens
}

// A Source returns the settings that a policy has now. It outlives the call that gave it.
type Source func() Config

// A Ticket is one call's use of a quota. Only the call's goroutine may use it, and
// the limiter while the call is in its queue.
type Ticket struct {
	table   *Table
	key     Key
	limiter *limiter // the one that the key had when it was last used
	config  Config
	health  *storeHealth // nil without a Store
	load    load

	endpoint Endpoint
	inner    *Ticket // ticket at the endpoint's own limiter; nil if it has none
	isInner  bool    // this is such a ticket, to which no policy's settings apply

	attempt  uint64    // the limiter's number for the attempt in flight; zero if none is
	sent     time.Time // when the last attempt was sent; zero before the first
	position position  // where the last attempt stands among all that were sent
	refusals int       // attempts that were refused
}

// Ticket returns the ticket for a call with this cost and this many tokens.
func (table *Table) Ticket(key Key, config Config, e Endpoint, cost, tokens float64) Ticket {
	t := Ticket{table: table, key: key, config: config, endpoint: e, load: load{1, cost, tokens}}
	if config.Store != nil {
		t.health = table.healthOf(config.Store.Owner)
	}
	return t
}

// MoveTo makes the next attempts draw on the quota with this key.
func (t *Ticket) MoveTo(key Key) {
	if key == t.key {
		return
	}
	t.Release()
	t.key = key
	t.limiter = nil
	t.inner = nil
	t.refusals = 0
}

// Fork returns a copy of t, to which the attempt in flight passes.
func (t *Ticket) Fork() Ticket {
	fork := *t
	t.attempt = 0
	if t.inner != nil {
		fork.inner = new(t.inner.Fork())
	}
	return fork
}

// lock returns the key's limiter, locked. The table may drop one between two uses.
func (t *Ticket) lock() *limiter {
	for {
		if t.limiter == nil {
			t.limiter = t.table.find(t.key)
		}
		l := t.limiter
		l.mu.Lock()
		if !l.dropped {
			l.used = true
			return l
		}
		l.mu.Unlock()
		t.limiter = nil
	}
}

// TryAcquire takes a slot if one is free now. With a Store, it waits for the Store's answer.
func (t *Ticket) TryAcquire(x Caller) bool { return t.acquireAll(x, false) == Granted }

// Acquire waits for a slot. One that is granted must be given back with [Ticket.Answered]
// or [Ticket.Release].
func (t *Ticket) Acquire(x Caller) Verdict { return t.acquireAll(x, true) }

func (t *Ticket) acquireAll(x Caller, mayQueue bool) Verdict {
	t.Release()
	if inner := t.endpointTicket(); inner != nil {
		if verdict := inner.acquire(x, mayQueue); verdict != Granted {
			return verdict
		}
	}
	verdict := t.acquire(x, mayQueue)
	if verdict != Granted {
		t.Release()
	}
	return verdict
}

// MayWait reports whether the call is likely to have to queue, if it asks for a slot after d.
func (t *Ticket) MayWait(d time.Duration) bool {
	if t.inner != nil && t.inner.MayWait(d) {
		return true
	}
	l := t.lock()
	defer l.mu.Unlock()
	now := l.now()
	return l.blocks(t, now, now.Add(d))
}

// blocks reports whether anything in this process keeps t from going at a time.
func (l *limiter) blocks(t *Ticket, now, at time.Time) bool {
	l.advance(now)
	if l.pause.active() || t.load.cost == 0 {
		return l.pause.active()
	}
	return l.queue.len > 0 || l.ownSlot(t, now).After(at) || l.buckets.slot(t, now).After(at)
}

func (t *Ticket) acquire(x Caller, mayQueue bool) Verdict {
	l := t.lock()
	now := l.now()
	l.configure(x, &t.config, now)
	blocked := l.blocks(t, now, now)
	usesStore := t.load.cost > 0 && t.usesStore(x)
	if !blocked && !usesStore {
		l.take(t, now, now)
		l.mu.Unlock()
		return Granted
	}
	queued, latency := l.queue.len, l.latency
	l.mu.Unlock()
	if blocked && !mayQueue {
		return TooLate
	}

	// The caller may ask about other quotas here, so no lock can be held.
	w := &waiter{Terms: x.Terms(queued, latency), ticket: t, wake: make(chan struct{}, 1)}
	if !mayQueue {
		w.Terms = Terms{Deadline: earliest(w.Deadline, now.Add(storeTimeout))}
	}
	if t.health != nil {
		w.store = t.newStoreCall(x)
	}
	return w.await(x)
}

// await puts w in the queue, and returns its verdict.
func (w *waiter) await(x Caller) Verdict {
	l := w.ticket.lock() // A limiter with calls in its queue stays in the table.
	w.joined = l.now()
	l.configure(x, &w.ticket.config, w.joined)
	if l.source == nil && !w.ticket.isInner { // New settings may state a rate while the call waits.
		l.source = x.Source()
	}
	l.advance(w.joined)
	l.label(x, w.joined)
	l.bookings.hurry(w)
	l.join(w, w.joined)
	l.update(w.joined)
	l.mu.Unlock()

	defer l.leave(w) // This runs even if an observer panics.
	for {
		verdict, notice := l.poll(w)
		if verdict != 0 {
			return verdict
		}
		if notice > 0 {
			x.Throttled(notice)
		}
		if !x.Wait(w.wake, time.Until(w.Deadline)) {
			return TooLate
		}
		if x.Exempt() {
			return Granted
		}
	}
}

// poll returns what there is for w to hear.
func (l *limiter) poll(w *waiter) (verdict Verdict, notice time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := l.now(); w.verdict == 0 && !now.Before(w.Deadline) {
		l.update(now) // A slot that comes at the deadline is in time.
		return cmp.Or(w.verdict, TooLate), 0
	}
	notice = w.notice
	w.notice = 0
	return w.verdict, notice
}

// leave takes w out of the queue, if it is still there.
func (l *limiter) leave(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.verdict == 0 {
		l.dismiss(w, TooLate)
		l.update(l.now())
	}
}

// Answered gives back the slot of the last attempt, and learns from its answer. It
// reports whether that is a rate limit whose retry the throttle will hold back, so that
// no budget need.
func (t *Ticket) Answered(x Caller, a Answer) (paces bool) {
	if a.Result == Limited && t.isNarrow() {
		a.Result = EndpointLimited
	}
	paces = t.tellEndpoint(x, a)
	if a.Result == EndpointLimited || (a.Result == Served && t.load.cost == 0) {
		a.Result = Unknown
	}
	return t.answered(x, &a) || paces
}

func (t *Ticket) answered(x Caller, a *Answer) (paces bool) {
	l := t.lock()
	now := l.now()
	if a.Result != Served || a.Quota.Wait > 0 {
		l.label(x, now)
	}
	if t.sent.IsZero() { // The call was exempt from the queue.
		t.sent = now
	}
	pausedUntil := l.pause.until
	l.answered(t, a, now)
	if a.Result == Limited {
		l.proven = l.proven || t.table.trustsNewKey(now)
		paces = l.proven
	}
	var keys []Key
	var pause time.Duration
	if p := &l.pause; t.health != nil && p.needsSharing(pausedUntil, now) {
		l.configure(x, &t.config, now) // The limiter may be newer than the call's last slot.
		p.shared = true
		l.bookings.forget()
		keys = l.bookings.keys(l.key, now)
		pause = p.until.Sub(now) + l.stated.tolerance(1) // A process with a burst goes that long before the schedule is free.
	}
	l.update(now)
	l.mu.Unlock()
	if len(keys) > 0 {
		t.newStoreCall(x).sharePause(x.Context(), keys, pause)
	}
	return paces
}

// Release gives back the slot of an attempt whose answer will not be known. It does
// nothing if there is none.
func (t *Ticket) Release() {
	if t.inner != nil {
		t.inner.Release()
	}
	if t.attempt == 0 {
		return
	}
	l := t.lock()
	defer l.mu.Unlock()
	now := l.now()
	l.answered(t, &Answer{Result: Unknown}, now)
	l.update(now)
}
