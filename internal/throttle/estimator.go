package throttle

import (
	"math"
	"time"
)

const (
	// firstRate is the least that a first guess can be, in requests a second. It
	// is low enough for the strictest APIs, and doubles every second.
	firstRate = 2.0
	// leastRate lets a request through every ten seconds, so that there is news.
	leastRate = 0.1
	// liftAt is the growth at which a rate is dropped: it clearly limits nothing.
	liftAt = 1000

	// A confirmed rate starts this far below what the server took, reaches that
	// after one period, and follows a cubic curve for cubicPeriods. After those
	// the limit has surely moved, and the rate doubles fastDoublings times a period.
	cubicDip      = 0.1
	cubicPeriods  = 3
	fastDoublings = 4

	// Finding the limit again costs a refusal, so a period lasts for this many
	// requests, within bounds that keep the rate from changing too fast or too slowly.
	periodRequests = 25
	shortestPeriod = 4  // seconds
	longestPeriod  = 30 // seconds

	// A server that has refused everything for this long counts in long windows. When
	// the next opens, the calls that have waited must go quickly.
	longWindow = 15 * time.Second

	// Calls that were told to wait add up to this much jitter. After a long pause a
	// first guess does not grow until they are back, or they would find the quota spent.
	stragglers = 5 * time.Second

	// A count that has been this high is a real quota, and not a constant.
	leastQuota = 4
	// A quota is nearly spent when what remains would last this long.
	nearlySpent = 0.04 // seconds
)

// An estimator learns a server's limit. Traffic comes in runs, each ended by a
// pause, and what the server took in one run sets the rate of the next.
//
// A first guess may stem from a stray 429, so it doubles every second. A guess
// that a second pause has confirmed starts just below what was taken, stays near
// it for a while, and only then climbs, as TCP's CUBIC does.
//
// It counts in requests of the usual cost.
type estimator struct {
	rate      float64 // It is what the run began with, and zero if there is no limit.
	confirmed bool
	since     time.Time // The rate has grown since then.
	next      time.Time // No slot comes sooner.
	quota     float64   // It is the most that the server has said remains.
	run       run
	previous  run // It is the last run in which the server took anything.
}

// A run counts the requests that were sent, and not refused, since the last pause.
type run struct {
	began, last time.Time
	taken       float64
	recent      float64 // It counts those of about the second before last.
}

// at returns the rate at now, or zero for no limit.
func (e *estimator) at(now time.Time) float64 {
	if e.rate == 0 {
		return 0
	}
	growth := e.growth(max(now.Sub(e.since).Seconds(), 0))
	if growth > liftAt {
		e.rate = 0
		return 0
	}
	return e.rate * growth
}

func (e *estimator) isConfirmed(now time.Time) bool { return e.confirmed && e.at(now) > 0 }

func (e *estimator) growth(age float64) float64 {
	if !e.confirmed {
		return math.Exp2(age)
	}
	periods := age / min(max(periodRequests/e.rate, shortestPeriod), longestPeriod)
	x := min(periods, cubicPeriods) - 1
	return (1 + cubicDip*x*x*x) * math.Exp2(fastDoublings*max(periods-cubicPeriods, 0))
}

// timeFor returns about how long n requests will take, from now.
func (e *estimator) timeFor(n float64, now time.Time) time.Duration {
	rate := e.at(now)
	switch {
	case rate == 0:
		return 0
	case e.confirmed:
		return seconds(n / rate)
	}
	return seconds(math.Log2(1 + n*math.Ln2/rate))
}

// take counts a request that has wanted to go since joined.
func (e *estimator) take(weight float64, joined, now time.Time) {
	if rate := e.at(now); rate > 0 {
		// A request that went early, because the rate did not apply to it, leaves no debt.
		e.next = earliest(startOf(e.next, joined, now), now).Add(seconds(weight / rate))
	}
	r := &e.run
	if r.began.IsZero() {
		r.began, r.last = now, now
	}
	r.recent = r.recent*math.Exp(min(r.last.Sub(now).Seconds(), 0)) + weight
	r.taken, r.last = r.taken+weight, now
}

// refused takes back the count of a request.
func (e *estimator) refused(weight float64) {
	e.run.taken, e.run.recent = max(e.run.taken-weight, 0), max(e.run.recent-weight, 0)
}

// served takes in how much the server says remains. A server that counts down
// shows its limit without refusing, so a rate that nearly spends the quota has
// grown enough.
func (e *estimator) served(remaining float64, now time.Time) {
	if math.IsInf(remaining, 1) {
		return
	}
	e.quota = max(e.quota, remaining)
	if rate := e.at(now); rate > 0 && remaining < e.quota/2 && remaining <= 1+rate*nearlySpent {
		e.rate, e.confirmed, e.since = max(rate, e.rate), true, now
	}
}

// restart begins a run after a pause from paused to resumed. limited says that
// a rate limit caused the pause, and not an outage.
func (e *estimator) restart(paused, resumed time.Time, limited bool) {
	r, rate := e.run, firstRate
	confirmed := limited && (e.rate > 0 || e.quota >= leastQuota)
	switch {
	case r.taken > 0:
		// Limits are rarely counted over less than a second. The recent count matters
		// when a burst ends a long, quiet run.
		pause := max(resumed.Sub(paused).Seconds(), 1)
		if e.previous = r; e.rate > 0 {
			rate = e.rate / 2
		}
		rate = max(rate, r.taken/max(paused.Sub(r.began).Seconds(), pause), r.recent/pause)
	case e.previous.taken > 0 && resumed.Sub(e.previous.last) < longWindow:
		// The server has taken nothing more, so that run was slower than it seemed.
		rate = e.previous.taken / max(resumed.Sub(e.previous.began).Seconds(), 1)
	default:
		if confirmed = false; e.rate > 0 {
			rate = min(e.rate/2, firstRate)
		}
	}
	e.rate, e.confirmed = max(rate, leastRate), confirmed
	e.since, e.next, e.run = resumed, resumed, run{began: resumed, last: resumed}
	if !confirmed && resumed.Sub(paused) >= longWindow {
		e.since = resumed.Add(stragglers)
	}
}
