package throttle

import "time"

const (
	// maxQueue bounds the calls that wait for one quota, to about a gigabyte of stacks.
	maxQueue = 100_000

	// LongQueue is more calls than a pool has workers. A pool whose calls failed at once
	// would burn through its batch, so only a longer queue is taken for an overload.
	LongQueue = 256

	// noticeable is the least wait that a caller is told of. Shorter ones are
	// routine under a rate, and would only fill the log.
	noticeable = time.Second

	// optimism is how many times higher a learned or estimated rate may prove. A call
	// is turned away only if it would be late even then.
	optimism = 1.25
)

// join puts w in the queue. It may have its verdict at once.
func (l *limiter) join(w *waiter, now time.Time) {
	t := w.ticket
	w.load = l.buckets.bounded(t.load)
	switch {
	case t.load.cost == 0:
		w.priority = free
	case l.passesBatch(w, now):
		w.priority = urgent
	case !t.sent.IsZero():
		w.priority = retrying
	default:
		w.priority = normal
	}
	ahead := l.queue.ahead(w.priority)
	l.queue.add(w)
	if ahead.requests >= maxQueue {
		l.dismiss(w, TooLate)
		return
	}
	l.judge(w, ahead, now)
}

// passesBatch reports whether w would miss its deadline behind calls to an LLM
// API that can well afford to let it pass.
func (l *limiter) passesBatch(w *waiter, now time.Time) bool {
	last := l.queue.tail()
	if l.buckets == nil || last == nil {
		return false
	}
	_, expected := l.forecast(w.ticket, l.queue.total(), now)
	return expected.After(w.Deadline) && last.Deadline.Sub(now)/2 > expected.Sub(now)
}

// review judges every waiting call again, after an event that changes the forecast.
func (l *limiter) review(now time.Time) {
	var ahead load
	for w := range l.queue.all() {
		l.queue.reweigh(w, l.buckets.bounded(w.ticket.load))
		l.judge(w, ahead, now)
		if w.verdict == 0 {
			ahead = ahead.plus(w.load)
		}
	}
}

// judge turns w away if it plainly cannot go in time, and otherwise tells it of a long wait.
func (l *limiter) judge(w *waiter, ahead load, now time.Time) {
	soonest, expected := l.forecast(w.ticket, ahead, now)
	if p := &l.pause; p.active() {
		desperate := !l.canSitOut(w, now)
		probeAt := p.probeAt(w, desperate)
		switch {
		case p.probing() || !probeAt.After(now):
			expected = now // The probe's answer will say more.
		case desperate && w.Movable:
			l.dismiss(w, Paused)
			return
		case desperate && (p.until.Sub(now) > w.MaxPause || probeAt.After(w.Deadline)):
			l.dismiss(w, TooLate)
			return
		case ahead.requests == 0:
			expected = probeAt
		}
	}
	if soonest.After(w.Deadline) {
		l.dismiss(w, TooLate)
		return
	}
	if wait := earliest(expected, w.Deadline).Sub(now); wait >= noticeable && !w.notified {
		w.notice = wait
		w.notified = true
		w.signal()
	}
}

// forecast returns the soonest that t can go with this load ahead of it, if any pause
// is lifted, and when it probably will.
func (l *limiter) forecast(t *Ticket, ahead load, now time.Time) (soonest, expected time.Time) {
	var paused time.Duration
	if l.pause.active() {
		paused = max(l.pause.until.Sub(now), 0)
	}
	if t.load.cost == 0 {
		return now, now.Add(paused)
	}
	stated := l.stated
	stated.free = latest(stated.free, now).Add(stated.span(ahead.cost))
	soonest = latest(now, stated.slot(t.load.cost))
	expected = soonest

	if rate := l.learned.at(now); rate > 0 && l.learns(t) {
		expected = latest(expected, l.learned.next.Add(seconds(l.weight(ahead)/rate)))
		if ahead.requests >= LongQueue && l.learned.steady {
			// The rate overshoots the limit before each pause, so only strong growth counts.
			best := optimism * max(l.learned.base, rate/2)
			soonest = latest(soonest, now.Add(seconds(l.weight(ahead)/best)))
		}
	}
	expected = expected.Add(paused)
	if wait := l.buckets.timeFor(t, ahead, now); wait > 0 {
		expected = latest(expected, now.Add(wait))
		if ahead.requests > 0 && l.buckets.seenLow() { // At the head, a call may probe the buckets.
			soonest = latest(soonest, now.Add(seconds(wait.Seconds()/optimism)))
		}
	}
	return soonest, expected
}
