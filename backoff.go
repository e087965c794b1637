package httpretry

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// Backoff spaces the attempts of a call.
//
// If no field is set, at any level, the waits adapt. The first hides a stray failure,
// and the default attempts outlast a short restart. The waits start longer after a rate
// limit, end early when other calls' retries succeed, and shrink to fit a deadline.
//
// Otherwise the wait before retry n is Initial × Multiplier^(n-1), spread by
// ±Jitter and never above Max.
//
//	Backoff{Initial: time.Second, Multiplier: 1, Jitter: Off} // fixed
//	Backoff{Initial: time.Second, Multiplier: 1}              // randomised
//	Backoff{Initial: time.Second, Multiplier: 2, Jitter: Off} // exponential
//	Backoff{Initial: time.Second, Multiplier: 2}              // both
type Backoff struct {
	Initial    time.Duration // default 200ms
	Max        time.Duration // default 30s, or enough for a longer Initial; does not shorten a wait that the server names
	Multiplier float64       // default 3
	Jitter     float64       // default 0.5; at most 1; may be Off
}

func (b Backoff) inherit(parent Backoff) Backoff {
	return Backoff{
		Initial:    cmp.Or(b.Initial, parent.Initial),
		Max:        cmp.Or(b.Max, parent.Max),
		Multiplier: cmp.Or(b.Multiplier, parent.Multiplier),
		Jitter:     cmp.Or(b.Jitter, parent.Jitter),
	}
}

// settled fills in the defaults, unless b is unset and so adapts.
func (b Backoff) settled() Backoff {
	if b == (Backoff{}) {
		return b
	}
	full := b.inherit(defaults.Backoff)
	if b.Max == 0 && full.Initial > full.Max {
		spread := time.Duration(float64(full.Initial/2) * max(full.Jitter, 0))
		full.Max = full.Initial + 2*min(spread, (math.MaxInt64-full.Initial)/2)
	}
	return full
}

// span returns the shortest and the longest wait before retry n, counted from 1.
func (b Backoff) span(n int) (lo, hi float64) {
	jitter := max(b.Jitter, 0)
	limit := float64(b.Max)
	// The range is cut before the draw, or waits would pile up at Max.
	centre := min(float64(b.Initial)*math.Pow(b.Multiplier, float64(n-1)), limit)
	return centre * (1 - jitter), min(centre*(1+jitter), limit)
}

// before returns the wait before retry n, counted from 1.
func (b Backoff) before(n int) time.Duration {
	lo, hi := b.span(n)
	if wait := lo + rand.Float64()*(hi-lo); wait < float64(b.Max) {
		return time.Duration(wait)
	}
	return b.Max
}

// longest returns the most that count waits take, from the one before retry n.
func (b Backoff) longest(n, count int) time.Duration {
	// Few backoffs still grow after so many waits. Any more count as the last one does.
	const summed = 32

	_, last := b.span(n + count - 1)
	total := last * float64(max(count-summed, 0))
	for i := range min(count, summed) {
		_, hi := b.span(n + i)
		total += hi
	}
	return time.Duration(min(total, float64(forever)))
}
