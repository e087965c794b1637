package throttle

import (
	"sync"
	"time"
)

// A limiter is the state of one quota, in this process. Its methods expect mu to
// be held, unless they take it.
type limiter struct {
	key     Key
	created time.Time

	mu       sync.Mutex
	queue    queue
	version  uint64 // The stated rate comes from settings of this version.
	stated   schedule
	pause    pause
	learned  estimator
	refusals refusals
	buckets  *buckets  // It is nil unless calls estimate their tokens.
	bookings *bookings // It is nil unless calls have a Store.

	meanCost float64
	latency  time.Duration // It is the mean for requests that were not refused.
	healthy  bool          // The last answer was a success.
	proven   bool          // The key is known to be one that calls really share.
	lenient  bool          // The server goes on serving when it says that nothing remains.

	used    bool // A call has used the limiter since the table's last sweep.
	dropped bool // The table no longer has the limiter.

	origin, policy string
	since          time.Time
}

// now reads only the monotonic clock, which takes half as long as time.Now.
func (l *limiter) now() time.Time { return l.created.Add(time.Since(l.created)) }

// configure adopts t's settings if they are newer, so that new policies also reach
// the calls that are waiting. Where hosts share a key, the lowest stated rate holds.
func (l *limiter) configure(t *Ticket, now time.Time) {
	c := &t.config
	if c.FollowsTokens && l.buckets == nil {
		l.buckets = &buckets{began: now}
	}
	if c.Store != nil && l.bookings == nil {
		l.bookings = new(bookings)
	}
	stricter := c.Rate > 0 && (l.stated.rate == 0 || c.Rate < l.stated.rate)
	if c.Version < l.version || (c.Version == l.version && !stricter) {
		return
	}
	changed := l.stated.rate != c.Rate
	l.version = c.Version
	l.stated.configure(c.Rate, c.Burst, now)
	if changed {
		l.bookings.forget()
		l.queue.wakeHead()
	}
}

// advance ends a pause that has run out, or whose test has not been refused in time.
func (l *limiter) advance(now time.Time) {
	switch p := &l.pause; {
	case !p.open():
	case p.testing() && !now.Before(p.testEnds) && p.testEnds.Before(p.until) && !p.contested:
		l.lift(now)
	case !now.Before(p.until):
		l.resume(p.until, p.cause != outage && p.cause != heard)
	case p.testing() && p.contested:
		p.testEnds = time.Time{} // Whatever becomes of that test, it will not lift the pause.
		l.review(now)
	}
}

// resume closes the pause, and lets the calls go at a rate and not in a wave.
func (l *limiter) resume(at time.Time, limited bool) {
	if l.pause.cause != unrelated {
		l.learned.restart(l.pause.since, at, limited)
	}
	l.stated.drain(at)
	l.pause.close()
}

// lift ends a pause that a test has shown to be wrong. Only one that was confirmed
// before leaves a rate behind.
func (l *limiter) lift(now time.Time) {
	l.bookings.bypass(l.pause.until)
	if p := &l.pause; p.confirmed {
		// A limit was real if tests were refused for a while, or if only its length was our guess.
		l.resume(now, p.cause == guessedLimit || (p.cause == namedLimit && now.Sub(p.since) > 2*firstTestGap))
	}
	l.pause.close()
	l.review(now)
}

// learns reports whether the learned rate applies to t. Cut off from its Store, a
// process cannot know its share of a stated rate, so it learns that.
func (l *limiter) learns(t *Ticket) bool {
	return l.stated.rate == 0 || (t.health != nil && t.health.down())
}

// slot returns when the rates let t go, if it is next and there is no pause.
func (l *limiter) slot(t *Ticket, now time.Time) time.Time {
	slot := l.stated.slot(t.load.cost)
	if l.learned.rate > 0 && l.learns(t) {
		slot = latest(slot, l.learned.next)
	}
	return latest(slot, l.buckets.slot(t, now))
}

// take records that t is sent now, and has wanted to go since joined.
func (l *limiter) take(t *Ticket, joined, now time.Time) {
	if t.load.cost > 0 {
		l.meanCost = average(l.meanCost, t.load.cost)
	}
	l.stated.take(t.load.cost, joined, now)
	l.learned.take(l.weight(t.load), joined, now)
	l.buckets.take(t, now)
	t.sent, t.test = now, false
}

// weight returns a load in requests of the usual cost, as the estimator counts.
func (l *limiter) weight(of load) float64 {
	if l.meanCost == 0 {
		return of.requests
	}
	return of.cost / l.meanCost
}

// holdsBack reports whether forgetting the limiter would let a call go sooner.
func (l *limiter) holdsBack(now time.Time) bool {
	l.advance(now)
	return l.restricted(now) || l.stated.free.After(now) || l.buckets.holdsBack(now)
}
