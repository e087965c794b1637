package preset

import (
	"net/http"
	"strings"

	"github.com/httpretry/httpretry"
)

// OpenAI is for api.openai.com.
//
// OpenAI says to wait and resend a request that met a rate limit, so a 429 is
// retried for any method, unless it is for an exhausted bill, which waiting
// cannot cure. It makes no such promise for other failures and does not
// deduplicate inference, so a POST is not repeated after them. X-Should-Retry
// overrides the status. The throttle follows the API key.
func OpenAI() httpretry.Policy {
	return httpretry.Policy{
		Name:               "openai",
		Statuses:           []int{408, 500, 502, 503, 504},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify: onFailure(func(a httpretry.Attempt) httpretry.Decision {
			if a.Response.StatusCode == http.StatusTooManyRequests &&
				mentions(a, "insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "usage_limit_exceeded") {
				return stop
			}
			return advice(a, "X-Should-Retry")
		}),
		Throttle: &httpretry.Throttle{},
	}
}

const statusOverloaded = 529

// Anthropic is for api.anthropic.com.
//
// Anthropic's SDK holds that a 429 cannot have been processed, so it is retried
// for any method; but a 429 that names no wait is a spend cap. A 529 means that
// the API is overloaded. The SDK resends a message after one, but nothing that
// creates a resource, such as a batch, and so does this preset. There are no
// idempotency keys. X-Should-Retry overrides the status. The throttle follows
// the API key.
func Anthropic() httpretry.Policy {
	return httpretry.Policy{
		Name:               "anthropic",
		Statuses:           []int{408, 500, 502, 503, 504, statusOverloaded},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           onFailure(classifyAnthropic),
		Throttle:           &httpretry.Throttle{},
	}
}

func classifyAnthropic(a httpretry.Attempt) httpretry.Decision {
	told := advice(a, "X-Should-Retry")
	if told == stop {
		return stop
	}
	switch h, path := a.Response.Header, a.Request.URL.Path; a.Response.StatusCode {
	case http.StatusTooManyRequests:
		if h.Get("Retry-After") == "" && h.Get("Retry-After-Ms") == "" {
			return stop
		}
	case statusOverloaded:
		if strings.HasSuffix(path, "/v1/messages") || strings.HasSuffix(path, "/v1/messages/count_tokens") {
			return notApplied
		}
	}
	return told
}
