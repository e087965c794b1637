package preset

import (
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/prompt"
	"github.com/httpretry/httpretry/internal/throttle"
)

const (
	// inferenceTimeout is what both vendors' SDKs allow for response headers.
	inferenceTimeout = 10 * time.Minute
	// batchWait lets a batch that starts a goroutine for each prompt run all day. A
	// call with a deadline does not wait past it.
	batchWait = 24 * time.Hour

	statusOverloaded = 529
)

// OpenAI is for api.openai.com.
//
// OpenAI says to wait and resend a request that met a rate limit, so a 429 is
// retried for any method, unless waiting cannot cure it: an exhausted bill, or a
// request that is larger than the limit. It makes no such promise for other
// failures and does not deduplicate inference, so a POST is not repeated after
// them. X-Should-Retry overrides the status.
//
// Each API key, organization, project and model has its own quota. The throttle
// keeps within the limits on requests and tokens that the responses report.
func OpenAI() httpretry.Policy {
	return httpretry.Policy{
		Name:               "openai",
		AttemptTimeout:     inferenceTimeout,
		Statuses:           []int{408, 409, 500, 502, 503, 504},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           onFailure(classifyOpenAI),
		// OpenAI counts the prompt or the most that may be generated, whichever is more.
		Throttle: modelThrottle(func(p prompt.Summary) float64 { return max(p.Input, p.MaxOutput) }, "Openai-Organization", "Openai-Project"),
	}
}

func classifyOpenAI(a httpretry.Attempt) httpretry.Decision {
	if a.Response.StatusCode == http.StatusTooManyRequests &&
		mentions(a, "insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "usage_limit_exceeded", "request too large") {
		return hopeless
	}
	return advice(a, "X-Should-Retry")
}

// Anthropic is for api.anthropic.com.
//
// Anthropic's SDK holds that a 429 cannot have been processed, so it is retried
// for any method, unless it is marked as a spend cap. A 529 means that the API is
// overloaded. The SDK resends a message after one, but nothing that creates a
// resource, such as a batch, and so does this preset. There are no idempotency
// keys. X-Should-Retry overrides the status.
//
// Each API key, workspace and model has its own quota. The throttle keeps within
// the limits on requests, input tokens and output tokens that the responses report.
func Anthropic() httpretry.Policy {
	return httpretry.Policy{
		Name:               "anthropic",
		AttemptTimeout:     inferenceTimeout,
		Statuses:           []int{408, 409, 500, 502, 503, 504, statusOverloaded},
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           onFailure(classifyAnthropic),
		Throttle:           modelThrottle(func(p prompt.Summary) float64 { return p.Input }, "Anthropic-Workspace-Id"),
	}
}

func classifyAnthropic(a httpretry.Attempt) httpretry.Decision {
	told := advice(a, "X-Should-Retry")
	switch path := a.Request.URL.Path; a.Response.StatusCode {
	case http.StatusTooManyRequests:
		if mentions(a, "spend_limit_reached") {
			return hopeless
		}
	case statusOverloaded:
		if told != stop && (strings.HasSuffix(path, "/v1/messages") || strings.HasSuffix(path, "/v1/messages/count_tokens")) {
			return notApplied
		}
	}
	return told
}

// modelThrottle gives each model, and each value of the headers, its own quota.
func modelThrottle(tokens func(prompt.Summary) float64, headers ...string) *httpretry.Throttle {
	return &httpretry.Throttle{
		MaxWait: batchWait,
		Key: func(req *http.Request) string {
			var buf origin.Buffer
			name := throttle.DefaultName(&buf, req)
			add := func(label, value string) {
				if value != "" { // A request with none of these keeps the default key.
					name = append(append(append(append(name, 0), label...), '='), value...)
				}
			}
			for _, header := range headers {
				add(header, req.Header.Get(header))
			}
			add("model", prompt.Model(req))
			if countsTokens(req) || modelIsElsewhere(req) {
				add("path", req.URL.Path)
			}
			return string(name)
		},
		Tokens: func(req *http.Request) float64 {
			if p := prompt.Read(req); !countsTokens(req) && (p.Model != "" || modelIsElsewhere(req)) {
				return tokens(p)
			}
			return 0
		},
	}
}

// countsTokens reports whether req names a model without running it.
func countsTokens(req *http.Request) bool {
	return strings.HasSuffix(req.URL.Path, "/count_tokens") || strings.HasSuffix(req.URL.Path, "/input_tokens")
}

// modelIsElsewhere reports whether the path must stand in for the model: Azure and
// Vertex AI name it there, and audio and images are sent as forms.
func modelIsElsewhere(req *http.Request) bool {
	return req.Method == http.MethodPost && (strings.Contains(req.URL.Path, "/deployments/") || strings.Contains(req.URL.Path, "/models/") ||
		strings.HasPrefix(req.Header.Get("Content-Type"), "multipart/"))
}
