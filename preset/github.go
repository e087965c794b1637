package preset

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

// GitHub is for api.github.com and GitHub Enterprise Server.
//
// GitHub refuses a request over a limit with 403 or 429, and says to send it
// again: after Retry-After; else, if no requests remain, at the reset time; else
// after a minute, and longer each time. Any other 403 is about permissions and is
// never retried. GitHub has no idempotency keys. A token has a separate quota for
// each of GitHub's resources, such as search, GraphQL and the audit log.
func GitHub() httpretry.Policy {
	return httpretry.Policy{
		Name:               "github",
		MaxElapsed:         4 * time.Minute, // room for two waits on a secondary limit
		AttemptTimeout:     generousTimeout,
		NotApplied:         []int{}, // One that was meant for other hosts would repeat a POST.
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Classify:           classifyGitHub,
		Throttle:           &httpretry.Throttle{Key: func(req *http.Request) string { return quotaOf(req, githubResource(req)) }},
	}
}

func classifyGitHub(a httpretry.Attempt) httpretry.Decision {
	if a.Response == nil {
		return noOpinion
	}
	d := githubVerdict(a)
	switch named := a.Response.Header.Get("X-Ratelimit-Resource"); githubResource(a.Request) {
	case githubCore:
		if named != "" && named != githubCore { // It is a resource that we do not know by its path.
			d.Limit = httpretry.LimitCall
		}
	case githubRateLimit:
		if d == noOpinion { // Its headers are about core, which it does not use.
			d.Limit = httpretry.LimitCall
		}
	case githubGraphQL:
		if refusedQuery(a) {
			return httpretry.Decision{Verdict: httpretry.RetryNotApplied, Limit: httpretry.LimitShared}
		}
	}
	return d
}

// refusedQuery reports whether a is the 200 by which GraphQL refuses a query. With
// any data in it, a part may have been applied. The data may follow the errors, so
// a body that was cut short proves nothing.
func refusedQuery(a httpretry.Attempt) bool {
	return a.Response.StatusCode == http.StatusOK && a.Response.Header.Get("X-Ratelimit-Remaining") == "0" &&
		json.Valid(a.Peek(maxErrorBody)) && mentions(a, `"rate_limited"`, `"rate_limit"`) && !mentions(a, `"data"`)
}

func githubVerdict(a httpretry.Attempt) httpretry.Decision {
	status, h := a.Response.StatusCode, a.Response.Header
	if status != http.StatusForbidden && status != http.StatusTooManyRequests {
		return noOpinion
	}
	if h.Get("Retry-After") != "" {
		return notApplied
	}
	limited := status == http.StatusTooManyRequests || mentions(a, "rate limit", "secondary-rate-limit", "abuse-rate-limit", "abuse detection")
	// A request that lacks permission may happen to be the last of its quota.
	if h.Get("X-RateLimit-Remaining") == "0" && (limited || !mentions(a, `"message"`)) {
		return notApplied
	}
	if limited {
		return httpretry.Decision{Verdict: httpretry.RetryNotApplied, Wait: time.Minute << min(max(a.Number-1, 0), 6)}
	}
	return stop
}

// These names are part of the keys that a fleet shares, so they must not change.
const (
	githubCore      = "core"
	githubGraphQL   = "/graphql"
	githubRateLimit = "/rate_limit"
)

// githubPrefixes are the resources that a path starts with.
var githubPrefixes = []string{"/search/code", "/search/", githubGraphQL, githubRateLimit, "/scim/"}

// githubPatterns are the other resources. An empty method is any.
var githubPatterns = []struct{ method, pattern, resource string }{
	{"", "/orgs/*/audit-log", "audit_log"},
	{"", "/enterprises/*/audit-log", "audit_log"},
	{"POST", "/app-manifests/*/conversions", "integration_manifest"},
	{"PUT", "/repos/*/*/import", "source_import"},
	{"POST", "/repos/*/*/code-scanning/sarifs", "code_scanning_upload"},
	{"POST", "/repos/*/*/dependency-graph/snapshots", "dependency_snapshots"},
	{"", "/repos/*/*/dependency-graph/sbom", "dependency_sbom"},
	{"", "/repos/*/*/dependency-graph/sbom/generate-report", "dependency_sbom"},
}

// githubResource names the quota that req draws on. GitHub Enterprise Server has
// the same paths under /api/v3, and GraphQL under /api.
func githubResource(req *http.Request) string {
	name := strings.TrimPrefix(strings.TrimPrefix(req.URL.Path, "/api"), "/v3")
	for _, prefix := range githubPrefixes {
		if strings.HasPrefix(name, prefix) {
			return prefix
		}
	}
	for _, p := range githubPatterns {
		if path.Base(p.pattern) != path.Base(name) || (p.method != "" && p.method != req.Method) {
			continue
		}
		if matches, _ := path.Match(p.pattern, name); matches {
			return p.resource
		}
	}
	return githubCore
}
