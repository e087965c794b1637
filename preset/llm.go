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
	// longestPause is the longest Retry-After that openai-go waits for. Left unset,
	// MaxElapsed would follow batchWait, and one call could sleep for hours.
	longestPause = 2 * time.Minute

	statusOverloaded = 529
)

// llmStatuses returns the statuses that both vendors' SDKs retry, other than 429.
func llmStatuses() []int {
	statuses := []int{http.StatusRequestTimeout, http.StatusConflict}
	for status := 500; status <= 599; status++ { // A CDN in front adds its own, such as 522.
		statuses = append(statuses, status)
	}
	return statuses
}

// OpenAI is for api.openai.com.
//
// OpenAI says to wait and resend a request that met a rate limit, so a 429 is
// retried for any method, unless waiting cannot cure it: an exhausted bill, or a
// request that is larger than the limit. It makes no such promise for other
// failures and does not deduplicate inference, so a POST is not repeated after
// them, unless it only counts tokens. X-Should-Retry overrides the status.
//
// Each API key, organization, project and model has its own quota. The throttle
// keeps within the limits on requests and tokens that the responses report.
func OpenAI() httpretry.Policy {
	return httpretry.Policy{
		Name:               "openai",
		MaxElapsed:         longestPause,
		AttemptTimeout:     inferenceTimeout,
		Statuses:           llmStatuses(),
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           safeIf(countsTokens, onFailure(classifyOpenAI)),
		Throttle:           modelThrottle(openAITokens, "Openai-Organization", "Openai-Project"),
	}
}

// openAITokens follows OpenAI, which counts the prompt or the most that may be
// generated, whichever is more.
func openAITokens(p prompt.Summary) float64 { return max(p.Input, p.MaxOutput) }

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
// keys, so no other POST is repeated, unless it only counts tokens. X-Should-Retry
// overrides the status. A body fails once it has been silent for 10 minutes, which
// is what the SDK allows for a message.
//
// Each API key, workspace and model has its own quota. The throttle keeps within
// the limits on requests, input tokens and output tokens that the responses report.
func Anthropic() httpretry.Policy {
	return httpretry.Policy{
		Name:               "anthropic",
		MaxElapsed:         longestPause,
		AttemptTimeout:     inferenceTimeout,
		StallTimeout:       inferenceTimeout,
		Statuses:           llmStatuses(),
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           safeIf(countsTokens, onFailure(classifyAnthropic)),
		Throttle:           modelThrottle(anthropicTokens, "Anthropic-Workspace-Id"),
	}
}

// anthropicTokens leaves out the output, which Anthropic limits apart.
func anthropicTokens(p prompt.Summary) float64 { return p.Input }

func classifyAnthropic(a httpretry.Attempt) httpretry.Decision {
	status := a.Response.StatusCode
	told := advice(a, "X-Should-Retry")
	switch {
	case status == http.StatusTooManyRequests && mentions(a, "spend_limit_reached"):
		return hopeless
	case told == stop:
		return stop
	case status == statusOverloaded && (strings.HasSuffix(a.Request.URL.Path, "/v1/messages") || countsTokens(a.Request)):
		return notApplied
	case brokenJSON(a): // The SDK takes that for a broken connection.
		return retry
	}
	return told
}

// modelThrottle gives each model, and each value of the headers, its own quota.
func modelThrottle(tokens func(prompt.Summary) float64, headers ...string) *httpretry.Throttle {
	return &httpretry.Throttle{
		MaxWait: batchWait,
		Key:     func(req *http.Request) string { return modelQuota(req, headers) },
		Tokens: func(req *http.Request) float64 {
			if countsTokens(req) {
				return 0
			}
			summary := prompt.Read(req)
			if summary.Model == "" && !modelIsElsewhere(req) { // The request is no prompt.
				return 0
			}
			return tokens(summary)
		},
	}
}

// modelQuota adds to the default name of req's quota. A request with no model and
// none of the headers keeps that name.
func modelQuota(req *http.Request, headers []string) string {
	var buf origin.Buffer
	name := throttle.DefaultName(&buf, req)
	add := func(label, value string) {
		if value == "" {
			return
		}
		name = append(name, 0)
		name = append(name, label...)
		name = append(name, '=')
		name = append(name, value...)
	}
	for _, header := range headers {
		add(header, req.Header.Get(header))
	}
	add("model", prompt.Model(req))
	if countsTokens(req) || modelIsElsewhere(req) {
		add("path", req.URL.Path)
	}
	return string(name)
}

// countsTokens reports whether req names a model without running it.
func countsTokens(req *http.Request) bool {
	return strings.HasSuffix(req.URL.Path, "/count_tokens") || strings.HasSuffix(req.URL.Path, "/input_tokens")
}

// modelIsElsewhere reports whether the path must stand in for the model: Azure and
// Vertex AI name it there, and audio and images are sent as forms.
func modelIsElsewhere(req *http.Request) bool {
	if req.Method != http.MethodPost {
		return false
	}
	inPath := strings.Contains(req.URL.Path, "/deployments/") || strings.Contains(req.URL.Path, "/models/")
	return inPath || strings.HasPrefix(req.Header.Get("Content-Type"), "multipart/")
}
