package preset

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/ratelimit"
)

// GitHub is for api.github.com and GitHub Enterprise Server.
//
// GitHub refuses a request over a limit with 403 or 429, or in GraphQL with a 200
// that has no data, and says to send it again: after Retry-After; else, if the
// quota is spent, at the reset time; else after a minute, and longer each time.
// Any other 403 is about permissions and is never retried.
//
// GitHub has no idempotency keys. It also commits and merges by PUT, and a repeat
// would fail against its own success, so those PUTs are treated as POSTs.
//
// A token has a separate quota for each of GitHub's resources, such as search,
// GraphQL and the audit log.
func GitHub() httpretry.Policy {
	return httpretry.Policy{
		Name:               "github",
		MaxElapsed:         4 * time.Minute, // room for two waits on a secondary limit
		AttemptTimeout:     generousTimeout,
		NotApplied:         []int{},                                      // An inherited list, meant for other hosts, would repeat a POST.
		Methods:            []string{"GET", "HEAD", "OPTIONS", "DELETE"}, // Classify adds the harmless PUTs.
		IdempotencyHeaders: []string{},
		Classify:           safeIf(isHarmlessPUT, classifyGitHub),
		Throttle:           &httpretry.Throttle{Key: githubQuota},
	}
}

// isHarmlessPUT reports whether req is a PUT that only sets a state, such as a star or
// a secret. It looks at every segment, so that no prefix can hide an unsafe one.
func isHarmlessPUT(req *http.Request) bool {
	if req.Method != http.MethodPut {
		return false
	}
	for segment := range strings.SplitSeq(strings.ToLower(req.URL.Path), "/") {
		switch segment {
		case "contents", // commits a file
			"pulls",  // merges, updates a branch or dismisses a review
			"import": // starts an import
			return false
		}
	}
	return true
}

func classifyGitHub(a httpretry.Attempt) httpretry.Decision {
	if a.Response == nil {
		return noOpinion
	}
	d := classifyGitHubStatus(a)
	switch githubResource(a.Request) {
	case githubCore:
		named := a.Response.Header.Get("X-Ratelimit-Resource")
		if named != "" && named != githubCore { // a resource that we do not know by its path
			d.Limit = httpretry.LimitCall
		}
	case githubRateLimit:
		if d == noOpinion { // This endpoint's headers are about core, which it does not use.
			d.Limit = httpretry.LimitCall
		}
	case githubGraphQL:
		if a.Response.StatusCode == http.StatusOK {
			return classifyGraphQL(a)
		}
	}
	return d
}

func classifyGitHubStatus(a httpretry.Attempt) httpretry.Decision {
	status := a.Response.StatusCode
	if status != http.StatusForbidden && status != http.StatusTooManyRequests {
		return noOpinion
	}
	if a.Response.Header.Get("Retry-After") != "" {
		return notApplied
	}
	limited := status == http.StatusTooManyRequests ||
		mentions(a, "rate limit", "secondary-rate-limit", "abuse-rate-limit", "abuse detection")
	// A request that lacks permission may happen to be the last of its quota.
	if githubQuotaSpent(a) && (limited || !mentions(a, `"message"`)) {
		return notApplied
	}
	if limited {
		return httpretry.Decision{Verdict: httpretry.RetryNotApplied, Wait: githubSecondaryWait(a)}
	}
	return stop
}

func githubQuotaSpent(a httpretry.Attempt) bool {
	return a.Response.Header.Get("X-Ratelimit-Remaining") == "0"
}

// githubSecondaryWait is for a refusal that names no wait. It starts at GitHub's
// minute and doubles, up to about the hour after which every quota has been reset.
func githubSecondaryWait(a httpretry.Attempt) time.Duration {
	const maxDoublings = 6
	return time.Minute << min(a.Earlier("403")+a.Earlier("429")+a.Earlier("200"), maxDoublings)
}

// maxGraphQLRefusal is more than a refusal takes. It is small, since every answer is looked at.
const maxGraphQLRefusal = 4 << 10

// classifyGraphQL finds the 200 by which GraphQL refuses a query.
func classifyGraphQL(a httpretry.Attempt) httpretry.Decision {
	message, refused := graphQLRefusal(a.Peek(maxGraphQLRefusal))
	if !refused {
		return noOpinion
	}
	d := httpretry.Decision{Verdict: httpretry.RetryNotApplied, Limit: httpretry.LimitShared}
	if a.Response.Header.Get("Retry-After") != "" {
		return d
	}
	// A query can cost more points than remain, so the primary limit may refuse it above zero.
	if githubQuotaSpent(a) || strings.HasPrefix(message, "API rate limit") {
		d.Wait = ratelimit.LongestWait(a.Response.Header, "X-Ratelimit-Reset")
		return d
	}
	d.Wait = githubSecondaryWait(a)
	return d
}

// graphQLRefusal reports whether body says that a rate limit kept a query from
// running at all, and returns the error's message. The data may follow the errors,
// so a body that was cut short proves nothing.
func graphQLRefusal(body []byte) (message string, refused bool) {
	var result struct {
		Data   *struct{}
		Errors []struct {
			Type, Message   string
			Path, Locations []json.RawMessage
		}
	}
	if json.Unmarshal(body, &result) != nil || result.Data != nil {
		return "", false
	}
	for _, e := range result.Errors {
		if len(e.Path) > 0 { // A field failed, so the fields before it may have run.
			return "", false
		}
		// An error with a location is about the query's text, which it may quote.
		saysSo := len(e.Locations) == 0 && strings.Contains(e.Message, "rate limit")
		if e.Type == "RATE_LIMITED" || e.Type == "RATE_LIMIT" || saysSo {
			message = e.Message
			refused = true
		}
	}
	return message, refused
}

func githubQuota(req *http.Request) string { return quotaOf(req, githubResource(req)) }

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
	name := strings.TrimPrefix(req.URL.Path, "/api")
	name = strings.TrimPrefix(name, "/v3")
	for _, prefix := range githubPrefixes {
		if strings.HasPrefix(name, prefix) {
			return prefix
		}
	}
	for _, p := range githubPatterns {
		if p.method != "" && p.method != req.Method {
			continue
		}
		if path.Base(p.pattern) != path.Base(name) { // This is quicker than Match, and rules out most paths.
			continue
		}
		if matches, _ := path.Match(p.pattern, name); matches {
			return p.resource
		}
	}
	return githubCore
}
