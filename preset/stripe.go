package preset

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry"
)

const (
	// stripeTimeout is what stripe-go allows for one attempt.
	stripeTimeout = 80 * time.Second
	// maxStripeAnswer is more than a full page of expanded objects takes.
	maxStripeAnswer = 32 << 20
)

// Stripe is for api.stripe.com.
//
// Stripe stores the result of a request with an Idempotency-Key and replays it,
// so a keyed POST is safe to repeat; stripe-go adds the key. While the first is
// still running, a repeat gets a 409, which is retried. A 429, for the rate limit
// or a lock, is safe to retry without a key. Stripe-Should-Retry overrides the
// status, either way. The rate limit is per account, but a 429 about one object
// or one endpoint does not slow the other calls.
//
// As in stripe-go, an attempt is not over until its whole answer has arrived. One
// that is cut, that is silent for 80 s, or whose error is not JSON, is retried.
func Stripe() httpretry.Policy {
	return httpretry.Policy{
		Name:               "stripe",
		AttemptTimeout:     stripeTimeout,
		StallTimeout:       stripeTimeout,
		ReadAhead:          maxStripeAnswer,
		Statuses:           []int{500, 502, 503, 504},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{"Idempotency-Key"},
		Classify:           onFailure(classifyStripe),
		Throttle:           &httpretry.Throttle{Key: stripeQuota},
	}
}

func stripeQuota(req *http.Request) string {
	return quotaOf(req, req.Header.Get("Stripe-Account"), req.Header.Get("Stripe-Context"))
}

func classifyStripe(a httpretry.Attempt) httpretry.Decision {
	d := advice(a, "Stripe-Should-Retry")
	// Stripe sends a broken error again, whole. An error that is not JSON is a proxy's.
	if brokenJSON(a) || (d == noOpinion && notJSON(a)) {
		d = retry
	}
	switch a.Response.StatusCode {
	case http.StatusTooManyRequests:
		switch reason := a.Response.Header.Get("Stripe-Rate-Limited-Reason"); {
		case reason == "resource-specific" || mentions(a, "lock_timeout"):
			d.Limit = httpretry.LimitCall
		case reason == "endpoint-rate" || reason == "endpoint-concurrency":
			d.Limit = httpretry.LimitEndpoint
		}
	case http.StatusConflict:
		// Even a first attempt may find its key in use, by an earlier call or another process.
		if d == noOpinion && mentions(a, "idempoten") {
			return retry
		}
	}
	return d
}
