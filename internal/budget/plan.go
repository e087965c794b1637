package budget

import (
	"container/heap"
	"time"
)

// A Plan says how a call waits for its retry.
type Plan struct {
	Wait time.Duration   // longest that the backoff lasts
	Wake <-chan struct{} // closed to end the backoff early; may be nil

	// Granted says that the retry goes when the backoff ends. If not, the call must
	// then [Ticket.Queue], for at most MaxQueue.
	Granted  bool
	MaxQueue time.Duration

	until     time.Time // when the call leaves the queue
	limit     Limit     // what makes it leave then
	limitsSet bool      // as in Retry

	// manyAttempts says that the call has more attempts left than the default gives. It has
	// waited long, so one last retry adds little even to an overload.
	manyAttempts bool
}

// A Limit is what keeps a call from its retry. Zero means that nothing does.
type Limit int

// The limits.
const (
	MaxWait    Limit = iota + 1 // no permit comes within Config.MaxWait
	Patience                    // Retry.Patience is used up
	MaxElapsed                  // the policy allows no more time
	Deadline                    // the caller's deadline is too near
)

const (
	// defaultRetries is how many retries the default policy makes.
	defaultRetries = 4

	// lateRetry is the first retry that needs lateWakeRate to go early, unless the call
	// has that many attempts to spare.
	lateRetry = 3

	// freshProbe is how long the first attempt of a new call stands in for the last
	// attempt of a queued one. At a call a second or more, most last attempts are saved.
	freshProbe = time.Second

	// slowGap is the time between calls beyond which a client has too few attempts to
	// tell overload from bad luck.
	slowGap = 2 * time.Second
)

// Plan decides how the call waits for r.
func (t *Ticket) Plan(r Retry) (Plan, Limit) {
	if t.cfg.Disabled || r.Exempt {
		return backoff(&r, 0)
	}
	q := t.lockForPlan(&r)
	if q == nil { // The call has moved to an origin with no trouble.
		return Plan{Wait: r.Wait, Granted: true}, 0
	}
	defer q.account.mu.Unlock()

	p, limit := backoff(&r, q.latency.failure)
	if limit != 0 {
		return p, limit
	}
	if r.Source == Adaptive {
		t.adapt(q, &r, &p)
	}
	q.named = r.Source == Named
	q.callers.noticePool(r.Now)
	p.Granted = t.takePermit(q, &r, p.Wait) || t.goesAlone(q, &r)
	if !p.Granted {
		limit = t.admit(q, &r, &p)
	}
	q.serve(r.Now)
	return p, limit
}

// lockForPlan returns the call's queue, locked, or nil if its origin has no account.
func (t *Ticket) lockForPlan(r *Retry) *queue {
	if t.attached() {
		t.queue.account.mu.Lock()
		return t.queue
	}
	a := t.table.lock(t.key())
	if a == nil {
		return nil
	}
	a.touch(r.Now)
	q := a.queueFor(pathGroup(t.url), r.Now)
	q.callers.start(r.Now) // The call has moved here, and is new to this origin.
	t.attach(q, r.Now)
	if q.run.length == 0 {
		r.Number = 1 // Its failures elsewhere are no reason to wait long here.
	}
	return q
}

// backoff returns the plan of a call that needs no permit.
func backoff(r *Retry, latency time.Duration) (Plan, Limit) {
	if r.Source != Adaptive {
		return Plan{Wait: r.Wait, Granted: true}, 0
	}
	wait, fits := r.adaptiveWait(latency)
	switch {
	case fits:
		return Plan{Wait: wait, Granted: true}, 0
	case r.Patience < r.TimeLeft:
		return Plan{}, Patience
	}
	return Plan{}, r.TimeLimit
}

// adapt lets the rescue of another call end an adaptive wait early. That must not
// shorten a call whose limits are set, so its last wait makes up the time.
func (t *Ticket) adapt(q *queue, r *Retry, p *Plan) {
	if r.LimitsSet && r.Left == 1 {
		behind := t.scheduled - r.Now.Sub(t.firstFailure)
		p.Wait = min(p.Wait+max(behind, 0), r.Patience, r.TimeLeft)
		return
	}
	t.scheduled += p.Wait + q.latency.failure
	if !r.RateLimited {
		late := r.Number >= lateRetry && r.Left < lateRetry
		p.Wake = q.wakeChannel(late && q.last != Unreached)
	}
}

// takePermit reports whether the call has a permit for a retry after wait.
func (t *Ticket) takePermit(q *queue, r *Retry, wait time.Duration) bool {
	if q.inStall() || (q.holdsBack(r.Now.Add(wait)) && !q.inOutage()) {
		t.giveBack(q)
		return false
	}
	if !t.holds && q.hasPermit() && len(q.waiters) == 0 {
		q.take()
		t.holds = true
	}
	return t.holds
}

// goesAlone reports whether the call needs no permit, since its retry adds to no other load.
func (t *Ticket) goesAlone(q *queue, r *Retry) bool {
	if t.cfg.MaxWait == 0 { // The user wants a call with no permit to fail.
		return false
	}
	alone := q.callers.isAlone(r.Now)
	workers := q.callers.workers()
	switch {
	case alone && r.LimitsSet:
		return true
	case q.run.stalled && q.callers.samples == 0 && r.Source != Set && r.Patience > 2*usualTimeout:
		return false // Nothing is known of the callers yet, and the call has time to find out.
	case q.callers.inLoop() && !r.InHandler:
		return true
	case q.run.length > longRun || q.run.stalled:
		return false
	case q.last == RateLimited && workers > 0 && workers <= q.Reserve:
		return true
	}
	return alone && q.callers.gap > slowGap
}

// admit completes the plan of a call that has no permit, unless a limit stops the call.
func (t *Ticket) admit(q *queue, r *Retry, p *Plan) Limit {
	p.limitsSet = r.LimitsSet && t.cfg.FollowsLimits
	p.manyAttempts = r.Left > defaultRetries
	p.MaxQueue, p.limit = t.maxQueue(q, r, p)
	if !p.limitsSet || t.hadLastChance {
		// A long wait is not worth beginning if it leaves next to no time to queue.
		cramped := r.Source != Adaptive && r.TimeLeft-p.Wait < min(p.Wait/10, t.cfg.MaxWait)
		if p.MaxQueue <= 0 || cramped {
			return p.limit
		}
	}
	p.MaxQueue = max(p.MaxQueue, 0)
	p.until = r.Now.Add(p.Wait + p.MaxQueue)
	t.waiting = true
	q.waiting++
	return 0
}

// maxQueue returns how long the call may queue after its backoff, and what limits that.
func (t *Ticket) maxQueue(q *queue, r *Retry, p *Plan) (time.Duration, Limit) {
	patience := r.Patience
	if r.Source == Adaptive {
		patience -= p.Wait
	}
	longest, limit := q.stretch(t.cfg.MaxWait)-t.queued, MaxWait
	if t.retries == 0 && failsAtOnce(q, r) {
		longest = 0
	} else if patience < longest {
		longest, limit = patience, Patience
	}
	if p.limitsSet { // The budget takes away requests, and not time.
		own := r.rest(q.latency.failure) + freshProbe - t.queued
		if own > longest {
			longest, limit = own, MaxWait
		}
		if r.Source == Adaptive && patience < longest {
			longest, limit = patience, Patience
		}
	}
	// A long queue must not send each call just too late to be answered.
	usable := r.untilDeadline() - p.Wait
	usable -= min(2*q.latency.success, usable/2)
	if usable < longest {
		longest, limit = usable, Deadline
	}
	if left := r.TimeLeft - p.Wait; left < longest {
		longest, limit = left, r.TimeLimit
	}
	return longest, limit
}

// failsAtOnce reports whether a new call with no permit has no reason to queue.
func failsAtOnce(q *queue, r *Retry) bool {
	switch {
	case q.callers.pool > 0 && !r.InHandler: // It would burn through its batch.
		return false
	case r.Source == Named && !q.run.retried: // The server's word has not yet proved wrong.
		return false
	}
	return q.hopeless(r.Now, r.Patience)
}

// Waiter is how a call blocks.
type Waiter interface {
	// Wait blocks until ready, for at most d. ok is false if the caller gave up.
	Wait(ready <-chan struct{}, d time.Duration) (came, ok bool)
}

// Queue waits until the retry that is now due may go. If it may not, the result is the
// limit that ended the wait. That is also the result if the caller gave up.
func (t *Ticket) Queue(caller Waiter, p Plan) Limit {
	w := &waiter{due: t.firstFailure.Add(t.cfg.MaxWait), order: t.order, granted: make(chan struct{})}
	if p.until.Before(w.due) {
		w.due = p.until
	}
	q, start := t.lock()
	heap.Push(&q.waiters, w)
	q.serve(start)
	served := w.index < 0
	q.account.mu.Unlock()

	ok := true
	if !served {
		_, ok = caller.Wait(w.granted, p.until.Sub(start))
	}

	_, now := t.lock()
	defer q.account.mu.Unlock()
	t.queued += now.Sub(start)
	t.stopWaiting(q)
	if w.index >= 0 {
		heap.Remove(&q.waiters, w.index)
		ok = ok && t.takeLastChance(q, now, &p)
		q.serve(now)
	} else {
		t.holds = w.paid
	}
	if !ok {
		return p.limit
	}
	return 0
}

// takeLastChance reports whether a call whose time in the queue is up may send its
// retry all the same. It may once, unless other calls show that the retry would fail.
func (t *Ticket) takeLastChance(q *queue, now time.Time, p *Plan) bool {
	if t.hadLastChance {
		return false
	}
	switch {
	case p.limitsSet:
		probed := now.Sub(q.callers.lastStart) < freshProbe
		futile := q.inOutage() && !q.run.since.After(t.firstFailure)
		if p.manyAttempts { // The scouts may all have been calls that can never succeed.
			q.run.expired++
			futile = futile && q.run.expired > longRun
		} else {
			futile = futile || q.verdict == harmful
		}
		t.hadLastChance = !probed || !futile
	case q.callers.blocked():
		t.hadLastChance = !q.inOutage()
	}
	return t.hadLastChance
}
