package budget

import (
	"container/heap"
	"math"
	"time"
)

// A Plan says how a call waits for its retry.
type Plan struct {
	Wait time.Duration   // The backoff lasts at most this long.
	News <-chan struct{} // It ends the backoff early when it is closed. It may be nil.

	// Granted says that the retry goes when the backoff ends. If not, the call must
	// then [Ticket.Queue], for at most MaxQueue.
	Granted  bool
	MaxQueue time.Duration

	limit time.Duration // It is for idleAt.
	due   time.Time     // It orders the queue.
}

// A Refusal says why there is no plan.
type Refusal int

// The refusals.
const (
	NoTime   Refusal = iota + 1 // No adaptive wait fits.
	NoPermit                    // The call cannot expect a permit in time.
)

// lateRetry is the first retry that needs good news to go early. Before it a call
// has attempts to spare.
const lateRetry = 3

// Plan decides how the call waits for r.
func (t *Ticket) Plan(r Retry) (Plan, Refusal) {
	if t.cfg.Disabled || r.Exempt {
		return backoff(r, 0)
	}
	var q *queue
	now := r.Now
	if t.attached() {
		q = t.queue
		q.account.mu.Lock()
	} else if a := t.table.lock(t.key()); a != nil {
		a.touch(now)
		q = t.attach(a, now)
		q.callers.start(now) // The call has moved here, and is new to this origin.
		if q.run == 0 {
			r.Number = 1 // Its failures elsewhere are no reason to wait long here.
		}
	} else {
		return Plan{Wait: r.Wait, Granted: true}, 0 // It has moved to an origin with no trouble.
	}
	defer q.account.mu.Unlock()

	p, refusal := backoff(r, q.latency.failure)
	if refusal != 0 {
		return p, refusal
	}
	if r.Source == Adaptive && !r.RateLimited {
		p.News = q.news(r.Number >= lateRetry && q.last != Unreached)
	}
	q.callers.look(now)
	p.Granted = t.takePermit(q, now, r, p.Wait)
	if !p.Granted && !t.admit(q, now, r, &p) {
		refusal = NoPermit
	}
	q.serve(now)
	return p, refusal
}

// backoff returns the plan of a call that needs no permit.
func backoff(r Retry, latency time.Duration) (Plan, Refusal) {
	p := Plan{Wait: r.Wait, Granted: true}
	if r.Source == Adaptive {
		var fits bool
		if p.Wait, fits = adaptiveWait(r, latency); !fits {
			return p, NoTime
		}
	}
	return p, 0
}

// takePermit reports whether the call has a permit for a retry after wait.
func (t *Ticket) takePermit(q *queue, now time.Time, r Retry, wait time.Duration) bool {
	due := now.Add(wait)
	// Late retries are few, so those that cannot outwait a held slot need not.
	lastChance := r.Number >= lateRetry && slotEnd(due).Sub(now) > r.Patience
	if q.inOutage() || (q.holdsBack(due) && !lastChance) {
		t.giveBack(q)
		return false
	}
	if !t.holds && q.hasPermit() && len(q.waiters) == 0 {
		q.permits--
		q.held++
		t.holds = true
	}
	return t.holds
}

// admit completes the plan of a call that has no permit, unless it should give up.
func (t *Ticket) admit(q *queue, now time.Time, r Retry, p *Plan) bool {
	if !t.retried && t.givesUp(q, now, r) {
		return false
	}
	switch {
	case r.Source == Set: // The user has said how often to try.
		p.limit = r.Wait
	case !t.retried: // The call's one retry at an idle origin must fit.
		p.limit = min(r.Patience, t.cfg.MaxWait) / 2
	default:
		p.limit = math.MaxInt64
	}
	// Nothing else will be sent during the backoff of a pool's only call.
	if q.callers.pool == 1 && q.callers.failing == 1 && !q.idleAt(p.limit).After(now.Add(p.Wait)) {
		p.Granted = true
		return true
	}
	patience := r.Patience
	if r.Source == Adaptive {
		patience -= p.Wait
	}
	p.MaxQueue = min(t.cfg.MaxWait-t.queued, patience, r.TimeLeft-p.Wait)
	// A long wait is not worth beginning if it leaves next to no time to queue.
	if p.MaxQueue <= 0 || (r.Source != Adaptive && r.TimeLeft-p.Wait < min(p.Wait/10, t.cfg.MaxWait)) {
		return false
	}
	if p.due = t.firstFailure.Add(t.cfg.MaxWait); p.MaxQueue < p.due.Sub(now)-p.Wait {
		p.due = now.Add(p.Wait + p.MaxQueue)
	}
	t.waiting = true
	q.waiting++
	return true
}

// givesUp reports whether a call with no permit for its first retry here fails at once.
func (t *Ticket) givesUp(q *queue, now time.Time, r Retry) bool {
	switch {
	case t.cfg.MaxWait == 0:
		return true
	case q.callers.pool > 0 && !r.InHandler: // It would burn through its batch.
		return false
	case r.Source == Named && !q.retryFailed: // The server's word has not yet proved wrong.
		return false
	}
	return q.hopeless(now, r.Patience)
}

// Waiter is how a call blocks.
type Waiter interface {
	// Wait blocks until ready, for at most d. ok is false if the caller gave up.
	Wait(ready <-chan struct{}, d time.Duration) (came, ok bool)
	// TimeToQueue is how long a call whose attempts take latency may still queue.
	TimeToQueue(latency time.Duration) time.Duration
}

// Queue reports whether the retry that is now due was granted within patience.
func (t *Ticket) Queue(caller Waiter, p Plan, patience time.Duration) bool {
	w := &waiter{due: p.due, order: t.order, limit: p.limit, granted: make(chan struct{})}
	q, start := t.lock()
	heap.Push(&q.waiters, w)
	q.serve(start)
	latency, served := q.latency.success, w.index < 0
	q.account.mu.Unlock()

	ok := true
	if !served {
		_, ok = caller.Wait(w.granted, min(patience, t.cfg.MaxWait-t.queued, caller.TimeToQueue(latency)))
	}

	_, now := t.lock()
	defer q.account.mu.Unlock()
	t.queued += now.Sub(start)
	t.stopWaiting(q)
	if w.index >= 0 {
		heap.Remove(&q.waiters, w.index)
		q.serve(now)
		return false
	}
	t.holds = w.paid
	return ok
}
