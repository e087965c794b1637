package preset

import (
	"net/http"

	"github.com/httpretry/httpretry"
)

// Stripe is for api.stripe.com.
//
// Stripe stores the result of a request with an Idempotency-Key and replays it,
// so a keyed POST is safe to repeat; stripe-go adds the key. While the first is
// still running, a repeat gets a 409, which is retried. A 429, for the rate limit
// or a lock, is safe to retry without a key. Stripe-Should-Retry overrides the
// status, either way. The rate limit is per account.
func Stripe() httpretry.Policy {
	return httpretry.Policy{
		Name:               "stripe",
		Statuses:           []int{500, 502, 503, 504},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{"Idempotency-Key"},
		Classify:           onFailure(classifyStripe),
		Throttle: &httpretry.Throttle{Key: func(req *http.Request) string {
			return quotaOf(req, req.Header.Get("Stripe-Account"), req.Header.Get("Stripe-Context"))
		}},
	}
}

func classifyStripe(a httpretry.Attempt) httpretry.Decision {
	if d := advice(a, "Stripe-Should-Retry"); d != noOpinion {
		return d
	}
	// After a resend of ours, the request in the way is most likely our own.
	if a.Response.StatusCode == http.StatusConflict && (a.Number > 1 || mentions(a, "idempoten")) {
		return retry
	}
	return noOpinion
}
