package throttle

import (
	"context"
	"time"
)

// Caller is what the throttle needs of a call.
type Caller interface {
	Context() context.Context
	// Patience returns how long the call may wait for a slot, if requests take about
	// latency, and the longest pause that it waits out.
	Patience(latency time.Duration) (queue, pause time.Duration)
	// Wait blocks until ready, for at most d. ok is false if the caller gave up.
	Wait(ready <-chan struct{}, d time.Duration) (came, ok bool)
	// SurvivesRefusal reports whether the call would be retried after a 429.
	SurvivesRefusal() bool
	// Exempt reports whether the call's throttle has been turned off since it began.
	Exempt() bool
	// Throttled announces a wait of about d.
	Throttled(d time.Duration)
	// Label returns the call's origin and the name of its policy.
	Label() (origin, policy string)
	// StoreReporter returns a function that may be called after the call has ended.
	StoreReporter() func(error)
}

// Config has the settings of a quota.
type Config struct {
	Rate          float64 // It is in units of cost a second. Zero means that it is learned.
	Burst         float64
	Store         *Guard // It may be nil.
	Version       uint64 // Settings with a higher one replace these.
	VariesInCost  bool   // Requests do not all cost 1.
	FollowsTokens bool   // Requests come with an estimate of their tokens.
}

// A Ticket is one call's use of a quota. Only the call's goroutine may use it.
type Ticket struct {
	table   *Table
	key     Key
	limiter *limiter // It is the one that the key had when it was last used.
	config  Config
	health  *storeHealth // It is nil without a Store.
	load    load

	endpoint Endpoint
	inner    *Ticket // It is nil unless the endpoint has a limiter too.

	// These are about the attempts so far.
	sent     time.Time // The last was sent then.
	test     bool      // The last tests a pause.
	refusals int
	position position
}

// Ticket returns the ticket for a call with this cost and this many tokens.
func (table *Table) Ticket(key Key, config Config, e Endpoint, cost, tokens float64) Ticket {
	t := Ticket{table: table, key: key, config: config, endpoint: e, load: load{1, cost, tokens}}
	if config.Store != nil {
		t.health = table.healthOf(config.Store)
	}
	return t
}

// MoveTo makes the next attempts draw on the quota with this key.
func (t *Ticket) MoveTo(key Key) {
	if key != t.key {
		t.key, t.limiter, t.inner, t.refusals, t.test = key, nil, nil, 0, false
	}
}

// lock returns the key's limiter, locked. The table may drop one between two uses.
func (t *Ticket) lock() *limiter {
	for {
		if t.limiter == nil {
			t.limiter = t.table.find(t.key)
		}
		l := t.limiter
		if l.mu.Lock(); !l.dropped {
			l.used = true
			return l
		}
		l.mu.Unlock()
		t.limiter = nil
	}
}

// TryAcquire takes a slot if one is free now. With a Store, it waits for its answer.
func (t *Ticket) TryAcquire(x Caller) bool { return t.acquireAll(x, false) }

// Acquire reports whether the call got a slot in time.
func (t *Ticket) Acquire(x Caller) bool { return t.acquireAll(x, true) }

func (t *Ticket) acquireAll(x Caller, patient bool) bool {
	inner := t.endpointTicket()
	return (inner == nil || inner.acquire(x, patient)) && t.acquire(x, patient)
}

// MayWait reports whether the call is likely to have to queue, if it asks for a slot after d.
func (t *Ticket) MayWait(d time.Duration) bool {
	if t.inner != nil && t.inner.MayWait(d) {
		return true
	}
	l := t.lock()
	defer l.mu.Unlock()
	now := l.now()
	l.advance(now)
	return l.pause.open() || l.queue.len() > 0 || l.slot(t, now).After(now.Add(d))
}

func (t *Ticket) acquire(x Caller, patient bool) bool {
	l := t.lock()
	now := l.now()
	l.configure(t, now)
	l.advance(now)
	if l.pause.open() || (t.load.cost > 0 && (l.queue.len() > 0 || l.slot(t, now).After(now))) {
		if !patient {
			l.mu.Unlock()
			return false
		}
	} else if t.load.cost == 0 || !t.usesStore(x) {
		l.take(t, now, now)
		l.mu.Unlock()
		return true
	}

	queue, pause := x.Patience(l.latency)
	if !patient {
		queue, pause = min(queue, storeTimeout), 0
	}
	w := &waiter{ticket: t, joined: now, deadline: now.Add(queue), longestPause: pause, wake: make(chan struct{}, 1)}
	w.survivesRefusal = x.SurvivesRefusal()
	l.label(x, now)
	l.join(w, now)
	if t.health != nil && l.bookings.hurry(x.Context(), now) {
		l.queue.wakeHead()
	}
	l.mu.Unlock()
	return l.await(x, w, patient)
}

// await runs w's steps. A limiter with calls in its queue stays in the table.
func (l *limiter) await(x Caller, w *waiter, patient bool) bool {
	defer func() { // This runs even if an observer panics.
		l.mu.Lock()
		defer l.mu.Unlock()
		l.leave(w)
	}()
	for {
		l.mu.Lock()
		now := l.now()
		s := step{done: true}
		if patient || !l.pause.open() {
			s = l.next(x, w, now)
		}
		l.mu.Unlock()
		if s.done {
			return s.granted
		}
		if s.announce > 0 {
			x.Throttled(s.announce)
		}
		if _, ok := x.Wait(w.wake, time.Until(s.wakeAt)); !ok {
			return false
		}
		if x.Exempt() {
			w.ticket.sent = time.Now()
			return true
		}
	}
}

// Answered learns from the response to the last attempt, and pauses the quota if
// it calls for that. It reports whether the response is a rate limit whose retry
// the throttle will hold back, so that no budget need.
func (t *Ticket) Answered(x Caller, a *Answer) (spaced bool) {
	spaced = t.tellEndpoint(x, a)
	if a.Result == EndpointLimited { // It says nothing of the rest of the quota.
		a.Result = Private
	}
	return t.answered(x, a) || spaced
}

func (t *Ticket) answered(x Caller, a *Answer) (spaced bool) {
	l := t.lock()
	now := l.now()
	pause := l.answered(x, t, a, now)
	if a.Result == Limited {
		l.proven = l.proven || t.table.trustsNewKey(now)
		spaced = l.proven
	}
	// A process with a burst goes that long before the schedule is free.
	tolerance := l.stated.tolerance(1)
	l.mu.Unlock()
	if pause > 0 && t.health != nil {
		t.sharePause(x, pause+tolerance)
	}
	return spaced
}

// Unanswered records that the last attempt got no response. If it was a test, its
// silence must not be taken for a slow success.
func (t *Ticket) Unanswered() {
	if t.inner != nil {
		t.inner.Unanswered()
	}
	if !t.test {
		return
	}
	l := t.lock()
	defer l.mu.Unlock()
	now, p := l.now(), &l.pause
	if l.advance(now); p.testEnds.Equal(t.sent.Add(p.testTime)) {
		p.testEnds, p.contested, p.nextTest = time.Time{}, false, latest(p.nextTest, now.Add(firstTestGap))
		l.review(now)
	}
	t.test = false
}
