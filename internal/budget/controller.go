package budget

import "time"

// Config is the settings of one budget.
type Config struct {
	Disabled  bool
	Ratio     float64       // part of a permit that a success earns
	Reserve   int           // most permits that can be saved
	MaxWait   time.Duration // longest time that a call queues, in all; zero means no queue
	DownAfter time.Duration // time without a success after which an origin is down

	// FollowsLimits lets a call queue beyond MaxWait, if its limits are set or it is a
	// pool's at a rate limit.
	FollowsLimits bool
}

// A Failure is a kind of failed attempt, by what it says of the origin's load.
type Failure int

// The kinds of failure.
const (
	Refused         Failure = iota // the origin turned the request away, perhaps for its load
	Unreached                      // the request found no server, so it cost none anything
	RateLimited                    // the origin says that it is sent too much
	TimedOut                       // the request was lost, or is still in a queue
	GatewayTimedOut                // a gateway reports a timeout, which may have taken no time at all
)

const (
	// overloadPrice is the permits that a failed retry costs when retries do harm. By
	// default it holds them to about a tenth of the calls.
	overloadPrice = 4

	// shortRun is the most failures in a row that are no outage. One more is a whole
	// call with the default five attempts.
	shortRun = 4

	// longRun is the most failures in a row that chance explains. Where half of the
	// attempts fail, it makes a longer run once in 100,000.
	longRun = 16

	// scoutEvery is how many failures in a row earn one more scout. A scout's four
	// retries then add a fiftieth to the load on a dead origin.
	scoutEvery = 200
)

// A verdict says what retries do to an origin.
type verdict int

const (
	unknown  verdict = iota // too few attempts fail to ask
	harmless                // many attempts fail, with or without retries
	harmful                 // retries make attempts fail, or most fail anyway and calls are wasted
)

// A controller decides how many retries one origin is sent. It is given the time, and
// holds no lock. This file has its permits, and pace.go says when a queued retry goes.
type controller struct {
	Config
	permits float64 // free permits; negative after costly failures
	held    int     // permits that calls have

	run   run
	last  Failure // kind of the latest failure
	named bool    // the server named the latest wait

	// verdict is as of the last success. The failures since then may be the start of
	// an outage, which no retry has caused.
	verdict verdict

	pace
	callers    callers
	latency    latency
	retries    retries
	experiment experiment
}

// A run is the failures since the last success.
type run struct {
	length  int
	since   time.Time // time of the first failure
	stalled bool      // one was a timeout that may have come from a queue
	retried bool      // one was a retry
	expired int       // calls with many attempts whose time in the queue has ended meanwhile
}

// An attempt is what the controller needs to know of one request.
type attempt struct {
	sent  time.Time     // zero if the origin was not yet in trouble
	retry int           // 1 for the call's first retry here; zero for a first attempt
	age   time.Duration // time from the call's first failure until it was sent
	paid  bool          // the call holds a permit
	batch int           // value of pace.batch when it was sent
}

func newController(cfg Config, now time.Time) controller {
	return controller{
		Config:  cfg,
		permits: float64(cfg.Reserve),
		pace:    pace{lastSent: now, lastUnpaid: now},
		callers: callers{lastStart: now, prompt: 1},
		retries: retries{successRate: (wakeRate + lateWakeRate) / 2},
	}
}

// succeeded records a healthy answer to a. The permit of its call comes back.
func (c *controller) succeeded(now time.Time, a attempt, waiting int) {
	c.land(a)
	if a.paid {
		c.giveBack()
	}
	c.permits += c.Ratio
	if a.retry > 0 {
		c.rescued(now, a, waiting)
	}
	if !a.sent.IsZero() {
		c.latency.succeeded(now, now.Sub(a.sent))
		c.experiment.observe(now, a.sent, false)
	}
	c.callers.lastEnd = now
	c.endRun()
	c.verdict = c.judge()
	if a.retry > 0 && c.verdict == harmless && !c.poolAtLimit() {
		c.leavePermit() // Where most successes need a retry, a debt could never be paid.
	}
}

// judge returns the verdict on the attempts so far. The experiment counts only for
// refusals, since no other retry is held back.
func (c *controller) judge() verdict {
	e := &c.experiment
	switch {
	case e.mostFail() && c.retries.successRate < wakeRate && c.retries.wasteful():
		return harmful
	case !e.running():
		return unknown
	case c.last == Refused && e.worse():
		return harmful
	}
	return harmless
}

// rescued records that the retry a saved its call.
func (c *controller) rescued(now time.Time, a attempt, waiting int) {
	c.retries.succeeded(now, a)
	c.quickenProbes()
	if a.retry > 1 && a.retry == c.retries.fewest {
		// Every call needs several retries here, so each keeps its permit for long.
		c.permits = max(c.permits, float64(c.Reserve)+float64(waiting))
	}
}

// endRun ends the run of failures. An outage leaves a permit for the queue to drain
// with, unless the origin's load may have caused it.
func (c *controller) endRun() {
	byLoad := c.poolAtLimit() || c.run.stalled || (c.verdict == harmful && c.run.length <= longRun)
	if c.inOutage() && !byLoad {
		c.leavePermit()
	}
	c.run = run{}
}

// failed records that a failed, and reports whether its call still holds a permit.
func (c *controller) failed(now time.Time, a attempt, kind Failure) (holds bool) {
	c.land(a)
	c.quietSince = time.Time{}
	var took time.Duration
	if !a.sent.IsZero() {
		took = now.Sub(a.sent)
		c.latency.failed(took)
	}
	c.last = c.latency.explain(kind, took)
	if a.retry > 0 {
		c.retries.failed()
	}
	if c.last != TimedOut && c.retries.tooEarly(now, a) {
		return a.paid // This origin fails such an attempt whatever its health.
	}

	if !a.sent.IsZero() && !c.inOutage() {
		c.experiment.observe(now, a.sent, true)
	}
	c.extendRun(now)
	if a.retry > 0 {
		c.run.retried = true
		c.slowProbes()
	}
	if a.paid && c.didHarm(a) {
		c.giveBack()
		c.charge(overloadPrice)
		return false
	}
	return a.paid
}

// didHarm reports whether there is evidence that a, the retry that has just failed,
// added to an overload.
func (c *controller) didHarm(a attempt) bool {
	return c.retries.couldSucceed(a) && (c.verdict == harmful || c.poolAtLimit())
}

// poolAtLimit reports whether a large pool asks for more than the origin allows. Its calls
// would spend their attempts in competing with each other. A refusal alone does not show that:
// the server must name a wait, or calls must have been wasted.
func (c *controller) poolAtLimit() bool {
	switch {
	case c.callers.workers() <= c.Reserve, !c.named && !c.retries.wasteful():
		return false
	case c.last == Refused:
		return c.callers.blocked() && c.retries.successRate < mostFailing
	}
	return c.last == RateLimited
}

func (c *controller) extendRun(now time.Time) {
	c.run.length++
	if c.run.length == 1 {
		c.run.since = now
	}
	if c.run.length%scoutEvery == 0 {
		c.leavePermit()
	}
	if c.last == TimedOut {
		if c.run.stalled {
			c.latency.stalledAt = now
		}
		c.run.stalled = true
	}
}

// take gives a free permit to a call.
func (c *controller) take() {
	c.permits--
	c.held++
}

// giveBack frees a call's permit.
func (c *controller) giveBack() {
	c.permits++
	c.held--
}

// leavePermit cancels any debt, and lets one more call retry.
func (c *controller) leavePermit() { c.permits = max(c.permits, 1) }

// charge takes price from the permits. The debt stops at Reserve, so that a healthy
// origin soon pays it off.
func (c *controller) charge(price float64) {
	floor := min(c.permits, -float64(c.Reserve))
	c.permits = max(c.permits-price, floor)
}

// wasted charges a call that had a permit for n retries, and failed all the same.
func (c *controller) wasted(n int) {
	switch {
	case c.inOutage(): // The price is double, so that the reserve buys only a scout or two.
		c.charge(2 * float64(n))
	case c.verdict != harmless:
		c.charge(float64(n))
	}
}

// inOutage reports whether saved permits are no evidence of health.
func (c *controller) inOutage() bool { return c.run.length > shortRun || c.inStall() }

// inStall reports whether no call may use a permit. Each request that joins a stalled
// queue delays its recovery, so one timeout is enough, if calls can wait for better news.
func (c *controller) inStall() bool { return c.run.stalled && c.MaxWait > 0 }

// hasPermit reports whether one more call may take a permit. In an outage only one call
// at a time may, as a scout.
func (c *controller) hasPermit() bool {
	const one = 1 - 1e-9 // Ten tenths must make a permit.
	if c.inStall() || (c.inOutage() && c.held > 0) {
		return false
	}
	return c.permits > one
}

// trim drops the permits beyond Reserve, but for those that waiting calls will use.
func (c *controller) trim(waiting int) {
	c.permits = min(c.permits, float64(c.Reserve)+float64(waiting))
}

// hopeless reports whether nothing has succeeded for longer than a call would wait.
func (c *controller) hopeless(now time.Time, patience time.Duration) bool {
	return c.inOutage() && now.Sub(c.run.since) > min(patience, c.DownAfter)
}
