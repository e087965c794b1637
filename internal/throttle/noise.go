package throttle

import "time"

const (
	// noiseLasts is how long refusals are taken for noise. Finding that out again slows
	// the calls for some seconds.
	noiseLasts = 5 * time.Minute

	// Amid noise, each call that is refused is a strike, and each success takes back
	// forgiveness. So it takes a run of refusals, or one in three, to reach maxStrikes.
	maxStrikes  = 5
	forgiveness = 0.5

	// noiseRatio is a fall in the successes that the swings under a real limit rarely reach.
	noiseRatio = 3

	// doubtDecay is what a success takes from the doubts. A real limit now and then
	// gives a sign of noise too, but then serves dozens of requests before the next.
	doubtDecay = 0.05
)

// noise finds out when 429s are no rate limit, but come from a lock or one hot resource.
// Slowing down does not cure those, so the learned limits would shrink without end.
//
// Under a real limit, three things hold that do not hold for noise:
//   - slowing down cuts the refusals and leaves the successes;
//   - at a low rate, a probe that follows a refusal promptly is refused too;
//   - a call that was refused fares no worse than the others when it is paced.
type noise struct {
	until   time.Time // end of the time in which refusals are taken for noise
	strikes float64

	doubts float64 // recent prompt probes that were served, and paced retries that were refused

	sample sample
	best   float64 // most successes a second in a sample
}

// A sample counts the successes during a few pauses in a row.
type sample struct {
	began  time.Time // zero before the first pause has ended
	served int
	pauses int
}

func (n *noise) served() {
	n.sample.served++
	n.strikes = max(n.strikes-forgiveness, 0)
	n.doubts = max(n.doubts-doubtDecay, 0)
}

// explains counts a refusal, and reports whether it can be ignored. A call is a strike
// only once, since its resource may stay locked.
func (n *noise) explains(again bool, now time.Time) bool {
	if !now.Before(n.until) {
		return false
	}
	if !again {
		n.strikes = min(n.strikes+1, maxStrikes)
	}
	return n.strikes < maxStrikes
}

func (n *noise) pacedRetryRefused()  { n.doubts++ }
func (n *noise) promptProbeRefused() { n.doubts = max(n.doubts-1, 0) }

// pauseEnded takes in the end of a pause that a refusal began. It reports whether
// the refusals have now proved to be noise.
func (n *noise) pauseEnded(p *pause, now time.Time) bool {
	if p.probe.prompt {
		n.doubts++
	}
	collapsed := n.successesFell(p.refusedProbes >= enough, now)
	if n.doubts < enough && !collapsed {
		return false
	}
	*n = noise{until: now.Add(noiseLasts)}
	return true
}

// successesFell reports whether a sample has ended with a small part of the best one's
// successes. A solid pause may be a window that is closed, so it spoils its sample. It leaves
// the best one: noise too refuses a few probes in a row, and a rate that had fallen by
// then would never recover.
func (n *noise) successesFell(solid bool, now time.Time) bool {
	s := &n.sample
	if solid || s.began.IsZero() {
		n.sample = sample{began: now}
		return false
	}
	s.pauses++
	length := now.Sub(s.began)
	if s.pauses <= enough || length < shortestWindow {
		return false
	}
	rate := float64(s.served) / length.Seconds()
	n.sample = sample{began: now}
	n.best = max(n.best, rate)
	return rate < n.best/noiseRatio
}
