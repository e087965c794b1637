package preset

import (
	"time"

	"github.com/httpretry/httpretry"
)

// Neon is for Neon's management API, at console.neon.tech.
//
// Neon says that 423, a resource locked by another operation, and 503 are safe
// to retry for any method. After anything else only GET, HEAD and OPTIONS are:
// it counts PUT and DELETE as not idempotent. A lock lasts as long as the
// provisioning does, so a call keeps trying for about three minutes. The
// throttle follows the API key.
func Neon() httpretry.Policy {
	return httpretry.Policy{
		Name:               "neon",
		MaxAttempts:        24,
		Backoff:            httpretry.Backoff{Initial: 500 * time.Millisecond, Multiplier: 2, Max: 12 * time.Second},
		MaxElapsed:         5 * time.Minute,
		AttemptTimeout:     generousTimeout,
		Methods:            []string{"GET", "HEAD", "OPTIONS"},
		NotApplied:         []int{423, 503},
		IdempotencyHeaders: []string{},
		Budget:             httpretry.Budget{MaxWait: 3 * time.Minute},
		Throttle:           &httpretry.Throttle{},
	}
}
