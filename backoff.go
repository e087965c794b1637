package httpretry

import (
	"math"
	"math/rand/v2"
	"time"
)

// Backoff makes the wait before retry n Initial × Multiplier^(n-1), spread by
// ±Jitter and never above Max.
//
//	Backoff{Initial: time.Second, Multiplier: 1, Jitter: Off} // fixed
//	Backoff{Initial: time.Second, Multiplier: 1}              // randomised
//	Backoff{Initial: time.Second, Multiplier: 2, Jitter: Off} // exponential
//	Backoff{Initial: time.Second, Multiplier: 2}              // both
type Backoff struct {
	Initial    time.Duration // default 200ms
	Max        time.Duration // default 30s; does not shorten a wait that the server names
	Multiplier float64       // default 3
	Jitter     float64       // default 0.5; at most 1; may be Off
}

// maxServerJitter bounds what is added to a wait that the server names.
const maxServerJitter = 5 * time.Second

// before returns the wait before retry n, counted from 1.
func (b Backoff) before(n int) time.Duration {
	jitter, limit := max(b.Jitter, 0), float64(b.Max)
	// The range is cut before the draw, or waits would pile up at Max.
	centre := min(float64(b.Initial)*math.Pow(b.Multiplier, float64(n-1)), limit)
	lo, hi := centre*(1-jitter), min(centre*(1+jitter), limit)
	if wait := lo + rand.Float64()*(hi-lo); wait < limit {
		return time.Duration(wait)
	}
	return b.Max
}

// after spreads callers who were all told to wait asked, as far as room allows.
func (b Backoff) after(asked, left time.Duration) time.Duration {
	if b.Jitter == Off || asked >= left {
		return asked
	}
	return asked + rand.N(min(asked/2, maxServerJitter, left-asked)+1)
}
