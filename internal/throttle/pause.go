package throttle

import "time"

const (
	// maxPause keeps one wild header from shutting a quota for good.
	maxPause = time.Hour

	// Each test that is refused puts the next off for testGrowth times as long, so
	// a real limit costs a handful of requests and then one in longestTestGap.
	firstTestGap   = time.Second
	testGrowth     = 4
	longestTestGap = 10 * time.Minute

	// Servers refuse quickly and may serve slowly. So a test has passed once it has
	// gone unanswered for testLatencies times as long as the answer that began the
	// pause took, and for at least shortestTest.
	testLatencies = 3
	shortestTest  = time.Second

	// A call that can wait does not test a pause this short if a limit is likely.
	// One from the Store would be tested by every process of a fleet.
	shortPause = 10 * time.Second
)

// A cause is why a quota is paused.
type cause int

const (
	namedLimit   cause = iota // A refusal named a wait.
	guessedLimit              // Refusals named none.
	spentQuota                // A success said that nothing remains.
	unrelated                 // A refusal named a wait, but says nothing of the learned rate.
	outage                    // Failures in a row named a wait.
	heard                     // The Store told of another process's pause.
)

// A pause holds every call of a quota. What it rests on may concern one call or
// one route, so another call is let through to test it. The pause lifts if that
// call is served.
type pause struct {
	since, until time.Time // since is zero unless a pause is open.
	cause        cause
	confirmed    bool          // A second call was refused during this pause.
	testTime     time.Duration // A test has passed after this long.
	endpoint     Endpoint      // The call that began the pause went here.
	widespread   bool          // A call to another endpoint has been refused too.
	contested    bool          // Another call was refused while the test was under way.
	testEnds     time.Time     // It is zero unless a test is under way.

	// These outlast a pause, so that a limit which is real is seldom tested.
	testGap  time.Duration
	nextTest time.Time
	narrow   Endpoint // A pause that rested on this endpoint alone has proved wrong for another.
}

func (p *pause) open() bool    { return !p.since.IsZero() }
func (p *pause) testing() bool { return !p.testEnds.IsZero() }

// hold opens or extends the pause, and reports whether that is news. The answer
// that asks for it took latency.
func (p *pause) hold(d time.Duration, why cause, latency time.Duration, now time.Time) bool {
	until := now.Add(min(d, maxPause))
	if !p.open() {
		p.since, p.cause, p.confirmed = now, why, false
		p.testTime = max(testLatencies*latency, shortestTest)
	} else if !until.After(p.until) {
		return false
	}
	if why == namedLimit && p.cause != unrelated {
		p.cause = why
	}
	p.until = until
	return true
}

// confirm notes that another call was refused too.
func (p *pause) confirm(now time.Time) {
	p.testGap = min(max(testGrowth*p.testGap, firstTestGap), longestTestGap)
	p.confirmed, p.contested, p.nextTest = true, p.contested || p.testing(), now.Add(p.testGap)
}

// blame notes that a call to e gave cause for the pause, which it found open or began.
func (p *pause) blame(e Endpoint, wasOpen bool) {
	if !wasOpen {
		p.endpoint = e
	}
	if p.widespread = p.widespread || e != p.endpoint; p.widespread {
		p.narrow = Endpoint{}
	}
}

// disprove notes that a test was served. A real limit serves one now and then, so
// the gap shrinks and does not vanish.
func (p *pause) disprove(by Endpoint) {
	p.testGap, p.nextTest = p.testGap/(testGrowth*testGrowth), time.Time{}
	if p.spares(by) {
		p.narrow = p.endpoint
	}
}

// spares reports whether the pause rests only on an endpoint other than e.
func (p *pause) spares(e Endpoint) bool {
	return p.endpoint != Endpoint{} && !p.widespread && e != p.endpoint
}

func (p *pause) close() {
	p.since, p.testEnds, p.contested, p.endpoint, p.widespread = time.Time{}, time.Time{}, false, Endpoint{}, false
}

// testAt returns when w may test the pause. If that is never, it returns the end
// of the pause. nearLimit says that calls are known to be near a real limit.
func (p *pause) testAt(w *waiter, nearLimit bool, now time.Time) time.Time {
	wasRefused, scheduled := w.ticket.refusals > 0, earliest(p.nextTest, p.until)
	if p.testing() {
		return p.until
	}
	spared := p.spares(w.ticket.endpoint)
	if !w.outlasts(p.until, now) { // The call has nothing to lose.
		switch {
		case (!p.confirmed || spared) && (!wasRefused || p.cause == guessedLimit):
			return now
		case wasRefused:
			return p.until
		}
		return scheduled
	}

	likely := p.cause == heard || (nearLimit && p.cause != guessedLimit)
	switch {
	case spared && p.narrow == p.endpoint && !wasRefused:
		return now
	case !w.canTest():
	case likely && p.until.Sub(now) <= shortPause:
	case p.cause == guessedLimit && p.until.Sub(p.since) <= shortestGuess: // Only a series of refusals makes such a pause.
	case p.nextTest.After(p.since) && p.until.Sub(p.nextTest) < shortestTest: // Waits are rounded up, so a test this late proves nothing.
	default:
		return scheduled
	}
	return p.until
}
