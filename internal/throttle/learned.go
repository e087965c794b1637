package throttle

import (
	"math"
	"time"
)

const (
	// firstRate is the least that a first guess can be, in requests a second. It is low
	// enough for the strictest APIs to refuse only a few.
	firstRate = 2.0

	// deepestCut is the part of a rate that one pause always leaves. A run may be short by
	// chance, and a few in a row must not bring the calls to a crawl.
	deepestCut = 0.6

	// liftAt is the growth at which a rate is dropped: it clearly limits nothing.
	liftAt = 1000

	// A steady rate starts about dip below what the server took, which is enough for
	// a bucket to regain some room.
	dip = 0.1

	// Finding the limit again costs a refusal, so a period lasts for periodRequests, within
	// bounds in seconds that keep the rate from changing too fast or too slowly.
	periodRequests = 20
	shortestPeriod = 4
	longestPeriod  = 30
)

// A learnedRate follows a server's limit. Traffic comes in runs, each ended by a pause,
// and what the server took in one run sets the rate of the next.
//
// A first guess may stem from a stray 429, so it doubles every second. After a second
// pause the rate is steady: it starts just below what was taken, reaches that after one
// period, and only later climbs fast, as in TCP's CUBIC.
//
// It counts in requests of the usual cost.
type learnedRate struct {
	base   float64   // requests a second that the run is paced around; zero for no limit
	steady bool      // a second pause has confirmed that there is a limit
	since  time.Time // when the rate began to grow
	next   time.Time // time before which no request goes
	quota  float64   // most that the server has said remains

	began  time.Time // start of the run
	last   time.Time // when the last request was sent
	taken  float64   // requests of the run that were not refused
	recent float64   // part of taken that was sent in about the second up to last
}

func (r *learnedRate) lift() {
	r.base = 0
	r.steady = false
	r.next = time.Time{}
}

// at returns the rate at now, or zero for no limit.
func (r *learnedRate) at(now time.Time) float64 {
	if r.base == 0 {
		return 0
	}
	growth := r.growth(max(now.Sub(r.since).Seconds(), 0))
	if growth > liftAt {
		r.lift()
	}
	return r.base * min(growth, liftAt)
}

// growth returns the factor on base after so many seconds.
func (r *learnedRate) growth(age float64) float64 {
	if !r.steady {
		return math.Exp2(age)
	}
	x := age/min(max(periodRequests/r.base, shortestPeriod), longestPeriod) - 1
	return math.Exp(dip * x * x * x)
}

// take counts a request that has wanted to go since joined.
func (r *learnedRate) take(weight float64, joined, now time.Time) {
	if rate := r.at(now); rate > 0 {
		// A request that went early, because the rate did not apply to it, leaves no debt.
		r.next = earliest(startOf(r.next, joined, now), now).Add(seconds(weight / rate))
	}
	if r.began.IsZero() {
		r.began = now
	}
	r.recent = r.recent*math.Exp(-now.Sub(r.last).Seconds()) + weight
	r.taken += weight
	r.last = now
}

// refused takes back the count of a request.
func (r *learnedRate) refused(weight float64) {
	r.taken = max(r.taken-weight, 0)
	r.recent = max(r.recent-weight, 0)
}

// served takes in how much the server says remains. A server that counts down shows its
// limit without refusing: a rate has grown enough once the requests in flight will spend
// the quota. A count that was never much higher may be a constant, and is ignored.
func (r *learnedRate) served(remaining float64, inFlight int, now time.Time) {
	if math.IsInf(remaining, 1) {
		return
	}
	r.quota = max(r.quota, remaining)
	if r.at(now) > 0 && remaining < r.quota/2 && remaining <= float64(inFlight+1) {
		r.since = now
		r.steady = true
	}
}

// restart begins a run after the pause p, which ends now.
func (r *learnedRate) restart(p *pause, now time.Time) {
	var probe float64 // The probe belongs to the new run.
	if p.probing() {
		probe = p.probe.weight
		r.refused(probe)
	}
	paused := now.Sub(p.since)
	span := max(p.since.Sub(r.began), paused)
	limited := r.at(p.since) > 0
	least := max(deepestCut*r.base, 1/shortWait.Seconds())
	if !limited {
		least = firstRate
	}
	// The recent count matters when a burst ends a long, quiet run.
	took := max(r.taken/max(span, timerSlack).Seconds(), r.recent/max(paused, shortestWindow).Seconds())
	// A short run may have had the end of one window and all of the next. The server's count
	// shows what one window holds, less the request that it answered.
	if whole := r.quota + 1; r.quota > 0 && paused >= shortestWindow && r.taken <= 2*whole {
		took = min(took, whole/shortestWindow.Seconds())
	}

	r.base = max(took, least)
	r.steady = limited && (p.cause == refusal || p.cause == spentQuota)
	r.since = now
	r.next = r.last.Add(seconds(1 / r.base))
	r.began = now
	r.taken = probe
}
