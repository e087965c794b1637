package throttle

import (
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// A Result is what a response means for the quota.
type Result int

// The results.
const (
	Served          Result = iota // The server took the request, whatever it made of it.
	Limited                       // It refused the request, because of the quota.
	Failed                        // It had a transient failure.
	Private                       // The response concerns this call alone.
	EndpointLimited               // It refused the request, because of a limit on its [Endpoint] alone.
)

// An Answer is what the throttle needs to know of a response.
type Answer struct {
	Result  Result
	Wait    time.Duration // The server asked for this wait.
	Quota   ratelimit.Quota
	Buckets *ratelimit.Buckets // It is nil unless the response describes some.
}

// reviewAfter is how far a pause must move before the queue is reviewed again. A
// burst of refusals would otherwise walk the queue once for each.
const reviewAfter = 100 * time.Millisecond

// answered learns from a. It returns the length of the pause that a has begun or
// extended, if any.
func (l *limiter) answered(x Caller, t *Ticket, a *Answer, now time.Time) time.Duration {
	l.advance(now)
	before := l.pause
	if t.test {
		l.pause.testEnds = time.Time{}
	}
	news, explained := l.buckets.answered(t, a, now)

	var wait time.Duration
	var why cause
	switch a.Result {
	case Served:
		wait, why = l.served(t, a, now), spentQuota
	case Limited:
		wait, why = l.limited(t, a, explained, now)
	case Failed:
		// A single 503 may come from one bad replica, so it takes two failures in a
		// row to pause every call.
		if wait, why = a.Quota.Wait, outage; !l.healthy {
			wait = a.Wait
		}
	}
	if a.Result != Private {
		l.healthy = a.Result == Served
	}

	held := false
	if wait > 0 {
		l.label(x, now)
		if t.test && why == namedLimit && l.pause.open() {
			l.pause.until = now // The newest word replaces the older, even if it is shorter.
		}
		held = l.pause.hold(wait, why, now.Sub(t.sent), now)
	}
	if l.pause.open() && (wait > 0 || a.Result == Limited || (t.test && a.Result == Failed)) {
		l.pause.blame(t.endpoint, before.open())
	}
	if l.pause.open() && confirms(t, a, before.open()) {
		l.pause.confirm(now)
	}
	t.test = false
	if a.Result == Limited {
		t.refusals++
	}

	p := &l.pause
	if news || p.open() != before.open() || p.testing() != before.testing() || p.confirmed != before.confirmed ||
		p.until.Sub(before.until) > reviewAfter {
		l.review(now)
	}
	if !held {
		return 0
	}
	l.bookings.forget()
	return p.until.Sub(now)
}

// confirms reports whether a is a second call's evidence for a pause.
func confirms(t *Ticket, a *Answer, paused bool) bool {
	if t.test {
		return a.Result == Limited || a.Result == Failed
	}
	return paused && a.Result == Limited && t.refusals == 0
}

// served returns how long to pause for a quota that is spent.
func (l *limiter) served(t *Ticket, a *Answer, now time.Time) time.Duration {
	l.proven, l.latency = true, average(l.latency, now.Sub(t.sent))
	if l.refusals.served(now) {
		l.learned.rate = 0
	}
	// A test proves little if others were refused meanwhile: a real limit serves some calls too.
	if t.test && !l.pause.contested {
		l.lenient = l.lenient || (l.pause.cause == spentQuota && a.Quota.Wait > 0)
		if l.pause.disprove(t.endpoint); l.pause.open() && !t.sent.Before(l.pause.since) {
			l.lift(now)
		}
	}
	if a.Buckets != nil { // They say more than the counts do.
		return 0
	}
	if !l.pause.open() {
		l.learned.served(a.Quota.Remaining, now)
	}
	if l.lenient {
		return 0
	}
	return a.Quota.Wait
}

// limited returns how long to pause after a refusal.
func (l *limiter) limited(t *Ticket, a *Answer, explained bool, now time.Time) (time.Duration, cause) {
	l.lenient = false
	// A request that left before the last pause says nothing of the rate since.
	stale := t.sent.Before(l.learned.run.began)
	if !stale {
		l.learned.refused(l.weight(t.load))
	}
	switch {
	case explained, stale:
		return a.Wait, unrelated
	case a.Wait > 0:
		return a.Wait, namedLimit
	}
	wait := l.refusals.refused(t.refusals > 0, l.queue.len(), now)
	if l.pause.open() && (t.refusals == 0 || t.sent.Before(l.pause.since)) {
		return 0, guessedLimit // The pause already answers this refusal.
	}
	return wait, guessedLimit
}
