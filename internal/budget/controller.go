package budget

import "time"

// Config is the settings of one budget.
type Config struct {
	Disabled  bool
	Ratio     float64
	Reserve   int
	MaxWait   time.Duration
	DownAfter time.Duration // An origin with no success for this long is down.
}

// A Failure is a kind of failed attempt, by what it says of the origin's load.
type Failure int

// The kinds of failure.
const (
	Refused         Failure = iota // The origin turned the request away, perhaps for its load.
	Unreached                      // The request found no server, so it cost none anything.
	RateLimited                    // The origin says that it is sent too much.
	TimedOut                       // The request was lost, or is still in a queue.
	GatewayTimedOut                // A gateway says so, which may have taken it no time at all.
)

const (
	// bonus is what a retry that succeeds earns beyond Ratio, as a multiple of Ratio.
	// It lets the permits in use grow quickly enough for an origin that is far away.
	bonus = 1.5

	// overloadPrice is the permits that a failed retry costs when retries do harm. By
	// default it holds them to about a tenth of the calls.
	overloadPrice = 4

	// shortRun is the most failures in a row that are no outage. It lets a lone call
	// make the default five attempts.
	shortRun = 4

	// chanceRun lengthens that run, times the share of attempts that fail. When half
	// fail, chance then makes a longer one once in 8,000 attempts.
	chanceRun = 16

	// retryWindow is about how many retries make up their recent success rate.
	retryWindow = 16

	// A retry that succeeds ends the backoff of other calls, if more than this share of
	// recent retries succeeded. Fair news is a flaky origin, and good news one that has
	// recovered.
	fairNews, goodNews = 0.4, 0.8
)

// A controller decides how many retries one origin is sent. It is a token bucket
// of permits that successes fill, and that time does not. This file has what it
// learns from each attempt, and pace.go says when it lets a queued retry go.
type controller struct {
	Config
	permits float64 // A costly failure can make them negative.

	run      int       // It counts the failures since the last success.
	runLimit int       // A longer run is an outage.
	runSince time.Time // The first of them came then.
	last     Failure   // It is the kind of the last.
	stalling bool      // One of them was a timeout that may have come from a queue.

	retrySuccess float64 // It is the share of recent retries that succeeded.
	retryFailed  bool    // A retry has failed since the last success.

	// The paid retries in flight are counted in batches, so that a batch which takes
	// long can give its permits back early.
	batch, inFlight int
	quietSince      time.Time // The first attempt after the last failure was sent then.

	lastSent   time.Time
	lastPaid   time.Time // The queue last took a permit then.
	lastUnpaid time.Time // It last let a retry go without one then.

	callers    callers
	latency    latency
	experiment experiment
	// settled is the experiment as of the last success. Prices come from it, since
	// the failures after that may be the start of an outage, which no retry has caused.
	settled experiment
}

// An attempt is what the controller needs to remember of one request.
type attempt struct {
	sent  time.Time // It is zero if the origin was not yet in trouble.
	retry bool
	paid  bool // It took a permit.
	batch int
}

func newController(cfg Config, now time.Time) controller {
	return controller{
		Config: cfg, permits: float64(cfg.Reserve), runLimit: shortRun, retrySuccess: (fairNews + goodNews) / 2,
		lastSent: now, lastUnpaid: now, callers: callers{lastStart: now, prompt: 1},
	}
}

// send records an attempt that is being sent.
func (c *controller) send(now time.Time, retry, paid bool) attempt {
	c.lastSent = now
	if c.quietSince.IsZero() {
		c.quietSince = now
	}
	if paid {
		c.inFlight++
	}
	return attempt{sent: now, retry: retry, paid: paid, batch: c.batch}
}

// land takes a out of flight. If its permit came back early, that is undone.
func (c *controller) land(a attempt) {
	switch {
	case !a.paid:
	case a.batch == c.batch:
		c.inFlight--
	default:
		c.permits--
	}
}

// succeeded records a healthy answer to a.
func (c *controller) succeeded(now time.Time, a attempt) {
	c.land(a)
	c.permits += c.Ratio
	if a.paid {
		c.permits++
	}
	if a.retry {
		c.permits += bonus * c.Ratio
		c.retrySuccess += (1 - c.retrySuccess) / retryWindow
	}
	if !a.sent.IsZero() {
		c.latency.succeeded(now, now.Sub(a.sent))
		c.experiment.observe(now, a.sent, false)
	}
	c.callers.lastEnd = now
	c.run, c.stalling, c.retryFailed, c.settled = 0, false, false, c.experiment
	c.runLimit = shortRun + int(chanceRun*c.experiment.failureRate())
}

// failed records that a failed, and reports whether its call keeps the permit.
func (c *controller) failed(now time.Time, a attempt, kind Failure) (keeps bool) {
	c.land(a)
	var took time.Duration
	if !a.sent.IsZero() {
		took = now.Sub(a.sent)
		c.latency.failed(took)
		if !c.inOutage() {
			c.experiment.observe(now, a.sent, true)
		}
	}
	if a.retry {
		c.retrySuccess -= c.retrySuccess / retryWindow
		c.retryFailed = true
	}

	kind = c.latency.explain(kind, took)
	price := c.price(kind)
	if a.paid {
		c.permits = max(c.permits-max(price-1, 0), min(c.permits, -float64(c.Reserve)))
	}
	c.extendRun(now, kind)
	return a.paid && price == 0
}

// price returns how many permits a retry loses by failing in this way.
func (c *controller) price(kind Failure) float64 {
	switch {
	case kind == RateLimited || kind == TimedOut:
		return overloadPrice
	case kind == Unreached && !c.settled.mostFail(certain):
		return 0
	}
	switch verdict := c.settled.verdict(); {
	case verdict == harmful:
		return overloadPrice
	case verdict == harmless && !c.callers.blocked(): // A pool never holds back, so it has no proof.
		return 0
	}
	return 1
}

func (c *controller) extendRun(now time.Time, kind Failure) {
	if c.run++; c.run == 1 {
		c.runSince = now
	}
	c.last, c.quietSince = kind, time.Time{}
	switch {
	case kind == TimedOut:
		if c.stalling {
			c.latency.stalled(now)
		}
		c.stalling = true
	case kind != RateLimited && c.inOutage():
		c.permits = max(c.permits, 1) // The queue needs one to drain when the outage ends.
	}
}

// abandoned records an attempt that came to no outcome, which loses its permit.
func (c *controller) abandoned(a attempt) {
	c.land(a)
	c.quietSince = time.Time{}
}

// inOutage reports whether saved permits are no evidence of health. Each request
// that joins a stalled queue delays its recovery, so one timeout is enough, if
// calls can wait for better news.
func (c *controller) inOutage() bool {
	return c.run > c.runLimit || (c.stalling && c.MaxWait > 0)
}

// hasPermit allows for rounding: ten tenths make a permit.
func (c *controller) hasPermit() bool { return c.permits > 1-1e-9 && !c.inOutage() }

// trim drops the permits beyond Reserve, but for those that waiting calls will use.
func (c *controller) trim(waiting int) {
	c.permits = min(c.permits, float64(c.Reserve)+float64(waiting))
}

// hopeless reports whether nothing has succeeded for longer than a call would wait.
func (c *controller) hopeless(now time.Time, patience time.Duration) bool {
	return c.inOutage() && now.Sub(c.runSince) > min(patience, c.DownAfter)
}
