package preset

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry"
)

// Stripe is for api.stripe.com.
//
// Stripe stores the result of a request with an Idempotency-Key and replays it,
// so a keyed POST is safe to repeat; stripe-go adds the key. While the first is
// still running, a repeat gets a 409, which is retried. A 429, for the rate limit
// or a lock, is safe to retry without a key. Stripe-Should-Retry overrides the
// status, either way. The rate limit is per account, but a 429 about one object
// or one endpoint does not slow the other calls. An attempt may take 80 s, as in
// stripe-go.
func Stripe() httpretry.Policy {
	return httpretry.Policy{
		Name:               "stripe",
		AttemptTimeout:     80 * time.Second,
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
	d := advice(a, "Stripe-Should-Retry")
	switch a.Response.StatusCode {
	case http.StatusTooManyRequests:
		switch reason := a.Response.Header.Get("Stripe-Rate-Limited-Reason"); {
		case reason == "resource-specific" || mentions(a, "lock_timeout"):
			d.Limit = httpretry.LimitCall
		case reason == "endpoint-rate" || reason == "endpoint-concurrency":
			d.Limit = httpretry.LimitEndpoint
		}
	case http.StatusConflict:
		// After a resend of ours, the request in the way is most likely our own.
		if d == noOpinion && (a.Number > 1 || mentions(a, "idempoten")) {
			return retry
		}
	}
	return d
}
