package preset

import (
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

// GitHub is for api.github.com and GitHub Enterprise Server.
//
// GitHub refuses a request over a limit with 403 or 429, and says to send it
// again: after Retry-After; else, if no requests remain, at the reset time; else
// after a minute, and longer each time. Any other 403 is about permissions and is
// never retried. GitHub has no idempotency keys. Limits follow the token, and
// search and GraphQL have their own.
func GitHub() httpretry.Policy {
	return httpretry.Policy{
		Name:               "github",
		MaxElapsed:         4 * time.Minute, // room for two waits on a secondary limit
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           onFailure(classifyGitHub),
		Throttle:           &httpretry.Throttle{Key: func(req *http.Request) string { return quotaOf(req, githubResource(req)) }},
	}
}

func classifyGitHub(a httpretry.Attempt) httpretry.Decision {
	status, h := a.Response.StatusCode, a.Response.Header
	if status != http.StatusForbidden && status != http.StatusTooManyRequests {
		return noOpinion
	}
	if h.Get("Retry-After") != "" {
		return notApplied
	}
	limited := status == http.StatusTooManyRequests || mentions(a, "rate limit", "rate-limit", "abuse detection")
	// A request that lacks permission may happen to be the last of its quota.
	if h.Get("X-RateLimit-Remaining") == "0" && (limited || !mentions(a, `"message"`)) {
		return notApplied
	}
	if limited {
		return httpretry.Decision{Verdict: httpretry.RetryNotApplied, Wait: time.Minute << min(max(a.Number-1, 0), 6)}
	}
	return stop
}

func githubResource(req *http.Request) string {
	path := strings.TrimPrefix(strings.TrimPrefix(req.URL.Path, "/api"), "/v3")
	for _, resource := range []string{"/search/code", "/search/", "/graphql", "/rate_limit"} {
		if strings.HasPrefix(path, resource) {
			return resource
		}
	}
	return "core"
}
