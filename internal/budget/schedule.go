package budget

import (
	"math"
	"math/rand/v2"
	"time"
)

// shortestWaits are the adaptive waits before jitter, which adds up to a third.
// The first is quick enough to hide a stray failure. Together they outlast a
// restart of 13 s. Later retries wait as long as the last.
var shortestWaits = [...]time.Duration{30 * time.Millisecond, 250 * time.Millisecond, 2 * time.Second, 11 * time.Second}

// rateLimitWaits replace them after a rate limit, since quotas are rarely counted
// over less than a second.
var rateLimitWaits = [len(shortestWaits)]time.Duration{900 * time.Millisecond, 1800 * time.Millisecond, 3600 * time.Millisecond, 7200 * time.Millisecond}

// A Retry describes the retry that a call wants.
type Retry struct {
	Number int // It is 1 for the first.
	Left   int // The call may make this many more attempts, this one included.

	// Wait is the wait before the retry if Source says so.
	Wait   time.Duration
	Source Source

	RateLimited bool // The last attempt met a rate limit.
	Exempt      bool // The retry needs no permit.
	InHandler   bool // The call is made while serving a request.

	Now      time.Time
	TimeLeft time.Duration // The retry must start within this time.
	Patience time.Duration // The adaptive waits and the queue may take this much more.
}

// Patient is the patience of a call that has no bound on it.
const Patient time.Duration = math.MaxInt64

// A Source says who chose a wait.
type Source int

// The sources of a wait.
const (
	Adaptive Source = iota // This package chooses it.
	Set                    // The policy's Backoff did.
	Named                  // The server did.
)

// adaptiveWait returns the longest that r waits, for an origin whose attempts
// take about latency. It reports false if no wait fits.
func adaptiveWait(r Retry, latency time.Duration) (time.Duration, bool) {
	at := func(waits *[len(shortestWaits)]time.Duration, n int) time.Duration {
		return waits[min(n, len(waits))-1]
	}
	room := min(r.Patience, r.TimeLeft)
	if r.RateLimited {
		wait := at(&rateLimitWaits, r.Number)
		return wait + rand.N(max(min(wait/3, room-wait), 0)+1), wait <= room
	}

	// For a call of limited patience, the schedule shrinks until the next attempts and
	// their longest waits fit. MaxElapsed alone only cuts the last wait short.
	ahead := min(r.Left, len(shortestWaits))
	var longest time.Duration
	for i := range ahead {
		longest += at(&shortestWaits, r.Number+i) * 4 / 3
	}
	wait := at(&shortestWaits, r.Number)
	wait += rand.N(wait / 3)
	if fit := min(room, r.TimeLeft-time.Duration(ahead)*latency); fit < longest && r.Patience < Patient/2 {
		wait = time.Duration(float64(wait) * float64(max(fit, 0)) / float64(longest))
	}
	// The floor keeps a call with many attempts and little time from spinning.
	wait = max(min(wait, room), time.Millisecond)
	return wait, wait <= room
}
