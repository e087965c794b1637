package throttle

import "time"

const (
	// Each refusal is a strike, and each success takes back a part of one. So
	// maxStrikes are reached when more than about one answer in five is a refusal.
	maxStrikes  = 5
	forgiveness = 0.25

	// Under a rate limit, slowing down cuts the refusals and leaves the successes.
	// If it has cut the successes by noiseRatio and refusals go on, they have another
	// cause, such as a lock. For noiseLasts, it then takes two in three to count.
	noiseRatio       = 3
	noiseLasts       = 5 * time.Minute
	noiseForgiveness = 2
	// A sample of the successes ends at this many that follow a refusal. It lasts
	// longer than most windows, within which successes come in bursts.
	sampleRecoveries = 4
	shortestSample   = 2 * time.Second
	// relief is a streak of successes that one refusal in five rarely leaves.
	relief = 16

	// A pause that the server did not name is at least shortestGuess, the window of
	// most limits, and at most longestGuess, the window of nearly all the others.
	shortestGuess = time.Second
	longestGuess  = time.Minute
	// A server that has refused everything for closedAfter has closed its window,
	// which is more than chance. The next pause is guessGrowth times as long as
	// that has lasted, so that the five attempts of a lone call span a minute.
	// A call that is refused twice shows that sooner.
	closedAfter      = 400 * time.Millisecond
	closedAfterRetry = 100 * time.Millisecond
	guessGrowth      = 4
)

// refusals decides when 429s that name no wait mean a limit, and how long to pause.
type refusals struct {
	strikes     float64
	first, last time.Time // They bound the refusals since the last success.

	streak     int // It counts the successes since the last refusal.
	sample     sample
	best       float64 // It is the most successes a second in a sample since the last relief.
	noiseUntil time.Time
}

// A sample counts successes while they are mixed with refusals.
type sample struct {
	began              time.Time
	served, recoveries int
}

// served notes a success. It reports whether the refusals have just proved to be noise.
func (r *refusals) served(now time.Time) (noise bool) {
	if now.Before(r.noiseUntil) {
		r.strikes = max(r.strikes-noiseForgiveness, 0)
	} else {
		r.strikes = max(r.strikes-forgiveness, 0)
	}
	recovered := !r.first.IsZero()
	if r.first, r.streak = (time.Time{}), r.streak+1; r.streak == relief {
		r.sample, r.best = sample{}, 0
	}
	s := &r.sample
	if s.served++; !recovered {
		return false
	}
	if s.began.IsZero() {
		*s = sample{began: now}
	} else if s.recoveries++; s.recoveries >= sampleRecoveries && now.Sub(s.began) >= shortestSample {
		rate := float64(s.served) / now.Sub(s.began).Seconds()
		*s, r.best, noise = sample{began: now}, max(r.best, rate), rate < r.best/noiseRatio
	}
	if noise {
		r.strikes, r.best, r.noiseUntil = 0, 0, now.Add(noiseLasts)
	}
	return noise
}

// refused returns how long to pause, or zero. With more calls waiting the pause
// is shorter, since they can share the cost of finding out when it may end.
func (r *refusals) refused(retry bool, waiting int, now time.Time) time.Duration {
	if r.first.IsZero() || now.Sub(r.last) > 2*longestGuess {
		r.first = now
	}
	r.strikes, r.streak, r.last = min(r.strikes+1, maxStrikes), 0, now
	closed := now.Sub(r.first)
	isClosed := closed >= closedAfter || (retry && closed >= closedAfterRetry)
	if isClosed && (!now.Before(r.noiseUntil) || r.strikes >= maxStrikes-1) {
		longest := max(longestGuess/time.Duration(1+waiting), guessGrowth*shortestGuess)
		return min(guessGrowth*max(closed, shortestGuess), longest)
	}
	if r.strikes < maxStrikes {
		return 0
	}
	return shortestGuess
}
