package throttle

import "time"

// probeSearch is how far into the queue a probe is looked for. It keeps the work for
// each event small when thousands of calls wait.
const probeSearch = 32

// update must follow every event. It runs dispatch, and sets the timer for the next run.
func (l *limiter) update(now time.Time) {
	wakeAt := l.dispatch(now)
	switch {
	case l.queue.len == 0:
		if l.timer != nil {
			l.timer.Stop()
		}
	case l.timer == nil:
		l.timer = time.AfterFunc(wakeAt.Sub(now), l.tick)
	default:
		l.timer.Reset(wakeAt.Sub(now))
	}
}

func (l *limiter) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.update(l.now())
}

// dispatch lets go every call whose time has come, and turns away the next one if its
// time will come too late. If calls remain, it returns when it must run again.
func (l *limiter) dispatch(now time.Time) (wakeAt time.Time) {
	for l.queue.len > 0 {
		l.advance(now)
		next := l.nextInLine
		if l.pause.active() {
			next = l.nextInPause
		}
		w, verdict, at := next(now)
		if at.After(now) {
			return at
		}
		if verdict == Granted {
			l.grant(w, now)
		}
		l.dismiss(w, verdict)
	}
	return time.Time{}
}

// ownSlot returns when this process's limits let t go, if it is next and there is no pause.
func (l *limiter) ownSlot(t *Ticket, now time.Time) time.Time {
	if t.load.cost == 0 {
		return now
	}
	slot := latest(l.stated.slot(t.load.cost), l.concurrency.slot())
	if l.learns(t) {
		slot = latest(slot, l.learned.next)
	}
	return slot
}

// nextInLine returns the head of the queue, what becomes of it, and when.
func (l *limiter) nextInLine(now time.Time) (*waiter, Verdict, time.Time) {
	w := l.queue.head()
	t := w.ticket
	if w.priority == free {
		return w, Granted, now
	}
	slot := l.ownSlot(t, now)
	if tokensAt := l.buckets.slot(t, now); !w.skipsBuckets && tokensAt.After(now) {
		// A bucket fills within the usual window, so a much longer wait is in doubt.
		canWait := w.outlasts(tokensAt, now)
		switch {
		case (!canWait || tokensAt.Sub(now) > 2*usualWindow) && l.buckets.mayProbe(t, now):
			w.skipsBuckets = true
		case canWait:
			slot = latest(slot, tokensAt)
		default:
			return w, TooLate, now
		}
	}
	if w.store != nil {
		slot = l.bookedSlot(w, slot, now)
	}
	if latest(l.stated.slot(t.load.cost), l.bookings.slot(&l.stated, t.load.cost)).After(w.Deadline) {
		return w, TooLate, now
	}
	return w, Granted, slot
}

// nextInPause returns the call that probes the pause or gives up on it next, and when.
func (l *limiter) nextInPause(now time.Time) (*waiter, Verdict, time.Time) {
	p := &l.pause
	head := l.queue.head()
	if head.priority == free && !now.Before(p.until) {
		return head, Granted, now
	}
	if p.probing() {
		return head, TooLate, p.probe.passes // The pause ends first, so the verdict never applies.
	}
	next, at := l.nextProbe(now)
	if givesUp := l.standstillEnds(head); at.After(now) && givesUp.Before(earliest(at, p.until)) {
		return head, TooLate, givesUp
	}
	if head.priority == free && p.until.Before(at) {
		return head, Granted, p.until
	}
	return next, Granted, at
}

// nextProbe returns the call that can be the probe soonest, and when. It looks at the
// front of the queue, and at the call that came last.
func (l *limiter) nextProbe(now time.Time) (next *waiter, at time.Time) {
	consider := func(w *waiter) {
		slot := l.probeSlot(w, now)
		if next == nil || slot.Before(at) || (slot.Equal(at) && l.pause.prefers(w, next)) {
			next = w
			at = slot
		}
	}
	searched := 0
	for w := range l.queue.all() {
		consider(w)
		searched++
		if searched == probeSearch {
			break
		}
	}
	consider(l.queue.tail())
	return next, at
}

// standstillEnds returns when w has spent as long in this pause as it will.
func (l *limiter) standstillEnds(w *waiter) time.Time {
	return latest(w.joined, l.pause.since).Add(w.MaxStandstill)
}

// canSitOut reports whether w will still be there when the pause is over.
func (l *limiter) canSitOut(w *waiter, now time.Time) bool {
	until := l.pause.until
	if !until.After(now) {
		return true
	}
	return !w.Movable && w.outlasts(until, now) && !until.After(l.standstillEnds(w))
}

// probeSlot returns when w may be sent as the probe. A probe keeps to the limits that
// are known, unless it would fail for that.
func (l *limiter) probeSlot(w *waiter, now time.Time) time.Time {
	t := w.ticket
	desperate := !l.canSitOut(w, now)
	slot := latest(now, l.pause.probeAt(w, desperate))
	slot = latest(slot, l.stated.slot(t.load.cost))
	if !desperate {
		slot = latest(slot, earliest(l.concurrency.slot(), l.pause.until))
		if tokensAt := l.buckets.slot(t, now); w.outlasts(tokensAt, now) {
			slot = latest(slot, tokensAt)
		}
	}
	return slot
}

// grant gives w its slot.
func (l *limiter) grant(w *waiter, now time.Time) {
	t := w.ticket
	l.take(t, w.joined, now)
	switch {
	case w.priority == free && !now.Before(l.pause.until): // Its answer would say nothing.
	case l.pause.active():
		l.startProbe(w, now)
	default:
		l.bookings.take(t.load.cost, &l.stated)
	}
}

// dismiss takes w out of the queue, and tells it why.
func (l *limiter) dismiss(w *waiter, verdict Verdict) {
	l.queue.remove(w)
	if l.queue.len == 0 {
		l.bookings.idle()
	}
	w.verdict = verdict
	w.signal()
}
