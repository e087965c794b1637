package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

var millisecondHeaders = []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"}

// retryAfter returns the wait that h asks for, or zero. The most exact header
// wins: one in milliseconds, then Retry-After, then the reset of a spent quota.
func retryAfter(h http.Header) time.Duration {
	for _, name := range millisecondHeaders {
		if wait := ratelimit.LongestMilliseconds(h, name); wait > 0 {
			return wait
		}
	}
	if wait := ratelimit.LongestWait(h, "Retry-After"); wait > 0 {
		return wait
	}
	return ratelimit.ReadQuota(h).Wait
}
