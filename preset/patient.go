package preset

import (
	"cmp"
	"time"

	"github.com/httpretry/httpretry"
)

// usualPatience keeps a d that was left at zero from meaning no limit at all.
const usualPatience = 2 * time.Minute

// Patient is for a tool, a provider or a batch job, where a late answer is better than
// none. A call keeps trying for d after its first failure, and the calls that share a
// quota pace themselves at a rate limit. The caller's deadline still ends a call, and a
// request that is not safe to repeat is still sent once.
//
// d may be [httpretry.Off], for no limit. If d is zero, a call tries for two minutes.
func Patient(d time.Duration) httpretry.Policy {
	return httpretry.Policy{
		Name:        "patient",
		MaxAttempts: httpretry.Unlimited,
		MaxElapsed:  cmp.Or(d, usualPatience),
		Throttle:    &httpretry.Throttle{},
	}
}
