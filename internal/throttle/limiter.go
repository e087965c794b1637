package throttle

import (
	"sync"
	"sync/atomic"
	"time"
)

// A limiter is the state of one quota, in this process. Its methods expect mu to
// be held, unless they take it.
type limiter struct {
	key     Key
	created time.Time

	// split says that some endpoint has a limit of its own, so that calls pass their
	// endpoint's limiter before this one.
	split atomic.Bool

	mu    sync.Mutex
	queue queue
	timer *time.Timer // runs dispatch when time alone will let a call go; nil until needed

	stated      schedule
	pause       pause
	learned     learnedRate
	concurrency concurrencyLimit
	noise       noise
	buckets     *buckets  // nil unless calls estimate their tokens
	bookings    *bookings // nil unless calls have a Store

	version uint64 // version of the settings that the stated rate comes from
	source  Source // policy that states the rate, or else that of the first call to queue; nil if neither

	attempts uint64        // requests sent so far
	meanCost float64       // zero until a request has had a cost
	latency  time.Duration // mean for requests that were served
	healthy  bool          // the last answer was a success
	proven   bool          // the key is known to be one that calls really share
	lenient  bool          // the server goes on serving when it says that nothing remains

	refusedBeside int // requests in flight beside the refusal that the rate was last learned from

	used    bool // a call has used the limiter since the table's last sweep
	dropped bool // the table no longer has the limiter

	origin, policy string    // of the call that was first held back
	since          time.Time // when that was
}

// now reads only the monotonic clock, which takes half as long as time.Now.
func (l *limiter) now() time.Time { return l.created.Add(time.Since(l.created)) }

// configure adopts the settings of a call. Where policies share a key, the lowest
// stated rate holds.
func (l *limiter) configure(x Caller, c *Config, now time.Time) {
	if c.FollowsTokens && l.buckets == nil {
		l.buckets = &buckets{began: now}
	}
	if c.Store != nil && l.bookings == nil {
		l.bookings = new(bookings)
	}
	if c.Version > l.version {
		l.reload(now)
		l.version = c.Version
	}
	stricter := c.Rate > 0 && (l.stated.rate == 0 || c.Rate < l.stated.rate)
	if stricter && c.Version == l.version {
		l.source = x.Source()
		l.setRate(c.Rate, c.Burst, now)
	}
}

// reload takes the stated rate afresh from its source.
func (l *limiter) reload(now time.Time) {
	if l.source != nil {
		c := l.source()
		l.version = c.Version
		l.setRate(c.Rate, c.Burst, now)
	}
}

func (l *limiter) setRate(rate, burst float64, now time.Time) {
	if rate != l.stated.rate {
		l.bookings.forget()
	}
	l.stated.configure(rate, burst, now)
}

// learns reports whether the learned rate applies to t. Cut off from its Store, a
// process cannot know its share of a stated rate, so it learns that.
func (l *limiter) learns(t *Ticket) bool {
	return l.stated.rate == 0 || (t.health != nil && t.health.down())
}

// take records that t is sent now, and has wanted to go since joined.
func (l *limiter) take(t *Ticket, joined, now time.Time) {
	if t.load.cost > 0 {
		l.meanCost = average(l.meanCost, t.load.cost)
	}
	l.stated.take(t.load.cost, joined, now)
	l.learned.take(l.weight(t.load), joined, now)
	l.concurrency.take(now)
	l.buckets.take(t, now)
	l.attempts++
	t.attempt = l.attempts
	t.sent = now
}

// weight returns a load in requests of the usual cost, as the learned rate counts.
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
