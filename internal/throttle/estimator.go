package throttle

import (
	"math"
	"time"
)

const (
	firstRate  = 2.0  // a second; the least that a first guess can be
	leastRate  = 0.1  // a second
	liftAt     = 1000 // a pace that has grown this many times over is dropped
	maxStrikes = 5
)

// An estimator learns a server's limit from its refusals. Traffic comes in runs, each
// ended by a pause, and what the server took in one run sets the rate of the
// next.
//
// A first guess may stem from a stray 429, so it doubles every second. A guess
// that a second pause has confirmed starts just below what was taken, lingers
// there, and only then climbs, as TCP's CUBIC does.
type estimator struct {
	rate      float64 // a second; zero while there is no pace
	confirmed bool
	since     time.Time // when rate began to grow

	began   time.Time // of this run
	stopped time.Time // when a pause ended it; zero until then
	pause   time.Duration
	taken   float64   // requests sent in it and not refused
	recent  float64   // those of about its last second
	last    time.Time // when one was last sent

	limited  bool    // this run has met a rate limit, and not just an outage
	refusals float64 // in this run, that named no wait
	counted  float64 // the most that the server has said remains
	strikes  float64 // recent refusals, less a part of each success
	clean    int     // successes since the last refusal

	peak  float64 // the best rate in a series of runs that were each mildly refused
	noisy bool    // slowing down has not made refusals rarer
}

// at returns the rate for a slot at now, or zero for no limit.
func (p *estimator) at(now time.Time) float64 {
	if !p.stopped.IsZero() {
		p.restart(now)
	}
	growth := p.growth(now)
	if growth > liftAt {
		p.rate = 0
	}
	return p.rate * min(growth, liftAt)
}

func (p *estimator) growth(now time.Time) float64 {
	if p.rate == 0 {
		return 1
	}
	x := max(now.Sub(p.since).Seconds(), 0)
	if !p.confirmed {
		return math.Exp2(x)
	}
	// Each probe of the limit costs a refusal, so a slow pace probes seldom.
	if x /= min(max(25/p.rate, 4), 30); x < 3 {
		return 1 + (x-1)*(x-1)*(x-1)/10
	}
	return 1.8 * math.Exp2(4*(x-3))
}

// restart begins a run. It waits until now to learn from the last one, because
// refusals go on arriving during the pause.
func (p *estimator) restart(now time.Time) {
	pause := max(p.pause.Seconds(), 1)
	guess := max(p.taken/max(p.stopped.Sub(p.began).Seconds(), pause), p.recent/pause)
	floor := firstRate
	if p.rate > 0 {
		floor = max(p.rate/2, leastRate)
	}
	next := estimator{
		rate: max(guess, floor), confirmed: p.limited && p.taken > 0 && (p.rate > 0 || p.counted >= 4),
		since: p.stopped.Add(p.pause), began: now, counted: p.counted, noisy: p.noisy,
	}
	// A limit that refuses less than half is cured by going three times slower.
	// Refusals that go on then have some other cause, such as a lock.
	if p.refusals >= maxStrikes && p.refusals < p.taken {
		next.peak = max(p.peak, next.rate)
	}
	if next.rate < next.peak/3 {
		next = estimator{noisy: true}
	}
	*p = next
}

func (p *estimator) sent(now time.Time) {
	if p.began.IsZero() {
		p.began = now
	}
	p.recent = p.recent*math.Exp(min(p.last.Sub(now).Seconds(), 0)) + 1
	p.taken, p.last = p.taken+1, now
}

func (p *estimator) unsent() {
	p.taken, p.recent = max(p.taken-1, 0), max(p.recent-1, 0)
}

// stop ends the run, if it has not ended, with a pause that lasts until then.
func (p *estimator) stop(now, until time.Time) {
	if p.stopped.IsZero() {
		p.stopped = now
	}
	p.pause = until.Sub(p.stopped)
}

// refused reports whether refusals are frequent enough to mean a limit, even if
// they name no wait: more than about one answer in five.
func (p *estimator) refused(bare bool) bool {
	p.unsent()
	if bare {
		p.refusals++
	}
	p.strikes, p.clean, p.limited = p.strikes+1, 0, true
	return p.strikes >= maxStrikes
}

func (p *estimator) accepted(remaining float64) {
	p.clean++
	p.noisy = p.noisy && p.clean < 50
	if p.noisy {
		p.strikes -= 2
	}
	p.strikes = max(p.strikes-0.25, 0)
	if math.IsInf(remaining, 1) {
		return
	}

	// A server that counts down shows its limit without refusing, so a pace that
	// nearly spends the quota has grown enough.
	p.counted, p.limited = max(p.counted, remaining), p.limited || remaining == 0
	now := time.Now()
	growth := p.growth(now)
	if p.rate > 0 && p.stopped.IsZero() && remaining < p.counted/2 && remaining <= 1+p.rate*growth/25 {
		p.rate, p.confirmed, p.since = p.rate*max(growth, 1), true, now
	}
}
