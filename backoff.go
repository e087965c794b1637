package httpretry

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// Backoff spaces the attempts of a call.
//
// If no field is set, at any level, the waits adapt. They are at most 40ms,
// 0.33s, 2.7s and 15s, and start at a second after a rate limit. They end early when
// other calls' retries succeed, and shrink to fit a deadline.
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

// userLimits are the limits that a policy and those above it have set. A field is
// zero where the default applies, since an unset limit yields to one that is set.
type userLimits struct {
	maxAttempts int
	maxResumes  int
	maxElapsed  time.Duration
	maxWait     time.Duration // Budget.MaxWait
	backoff     Backoff
}

func (l userLimits) with(own Policy) userLimits {
	return userLimits{
		maxAttempts: cmp.Or(own.MaxAttempts, l.maxAttempts),
		maxResumes:  cmp.Or(own.MaxResumes, l.maxResumes),
		maxElapsed:  cmp.Or(own.MaxElapsed, l.maxElapsed),
		maxWait:     cmp.Or(own.Budget.MaxWait, l.maxWait),
		backoff:     own.Backoff.inherit(l.backoff),
	}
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

// maxServerJitter bounds what is added to a wait that the server names.
const maxServerJitter = 5 * time.Second

// before returns the wait before retry n, counted from 1. An unset b gives the
// defaults' wait, for callers that cannot adapt.
func (b Backoff) before(n int) time.Duration {
	if b == (Backoff{}) {
		b = defaults.Backoff
	}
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
