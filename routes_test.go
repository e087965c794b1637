package httpretry_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

type routes = map[string]httpretry.Policy

func TestWhichRouteMatches(t *testing.T) {
	var last httpretry.Event
	transport := build(t, httpretry.Config{
		Base: answer(200), OnEvent: lastEvent(&last),
		Policy: httpretry.Policy{Routes: routes{"/v1/": {}, "GET /{$}": {Name: "home"}}},
		Hosts: map[string]httpretry.Policy{
			"bare.test": {},
			"api.test":  {Name: "api", Routes: routes{"PUT /v1/pki/issue/": {}, "POST /v2/{index}/_search": {}, "GET /v1/items/{id}": {}}},
		},
	})
	for call, want := range map[string]string{
		"PUT https://api.test/v1/pki/issue/web":     "api PUT /v1/pki/issue/",
		"GET https://api.test/v1/pki/issue/web":     "api /v1/",
		"PUT https://api.test/v1/pki/issue":         "api /v1/",
		"PUT https://api.test/v1":                   "api",
		"POST https://api.test/v2/a%2Fb/_search?q=": "api POST /v2/{index}/_search",
		"HEAD https://api.test/v1/items/7":          "api GET /v1/items/{id}",
		" https://api.test/v1/items/7":              "api GET /v1/items/{id}",
		"GET https://api.test":                      "home",
		"POST https://api.test/":                    "api",
		"GET https://api.test/v1/../v1/items/7":     "api",
		"GET https://api.test/v1//items":            "api",
		"POST https://api.test/v2/%2e%2e/_search":   "api",
		"GET https://bare.test/v1/items/7":          "bare.test /v1/",
		"GET https://other.test/v1/items/7":         "default /v1/",
	} {
		method, url, _ := strings.Cut(call, " ")
		req := request(t.Context(), method, url, nil)
		req.Method = method
		roundTrip(transport, req)
		assert.Equal(t, want, last.Policy, call)

		for _, opaque := range []string{req.URL.EscapedPath(), "//" + req.URL.Host + req.URL.EscapedPath()} {
			req.URL.Opaque = opaque
			roundTrip(transport, req)
			assert.Equal(t, want, last.Policy, "%s, as %s", call, opaque)
		}
	}
}

func TestRouteIsLaidOverItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for call, want := range map[string]int{"POST /search": 3, "POST /pay": 1, "PUT /issue/web": 1, "PUT /kv": 3, "PUT /both": 1} {
			base := play(answer(503))
			transport := build(t, httpretry.Config{
				Base:   base,
				Policy: httpretry.Policy{Routes: routes{"PUT /issue/": {Methods: []string{}}, "/both": {Methods: []string{}}}},
				Hosts: map[string]httpretry.Policy{"api.test": {
					MaxAttempts: 3, Routes: routes{"POST /search": {Methods: []string{"POST"}}, "/both": {MaxAttempts: 9}},
				}},
			})
			method, path, _ := strings.Cut(call, " ")
			roundTrip(transport, request(t.Context(), method, "https://api.test"+path, nil))
			assert.Equal(t, want, base.count(), call)
		}
	})
}

func TestUncleanPathGetsOnlyTheLimitsOfARoute(t *testing.T) {
	decide := func(d httpretry.Decision) func(httpretry.Attempt) httpretry.Decision {
		return func(httpretry.Attempt) httpretry.Decision { return d }
	}
	for name, tc := range map[string]struct {
		route          httpretry.Policy
		method, key    string
		clean, unclean int // requests sent
	}{
		"forbids the method":   {httpretry.Policy{Methods: []string{}}, "PUT", "", 1, 1},
		"forbids the key":      {httpretry.Policy{IdempotencyHeaders: []string{}}, "POST", "k", 1, 1},
		"forbids the status":   {httpretry.Policy{Statuses: []int{502}}, "PUT", "", 1, 1},
		"has one attempt":      {httpretry.Policy{MaxAttempts: 1}, "PUT", "", 1, 1},
		"records no body":      {httpretry.Policy{ReplayBuffer: httpretry.Off}, "PUT", "", 1, 1},
		"stops in Classify":    {httpretry.Policy{Classify: decide(httpretry.Decision{Verdict: httpretry.Stop})}, "PUT", "", 1, 1},
		"forbids as it allows": {httpretry.Policy{Methods: []string{"POST"}}, "PUT", "", 1, 1},
		"keeps the method":     {httpretry.Policy{Methods: []string{"put"}}, "PUT", "", 3, 3},
		"allows the method":    {httpretry.Policy{Methods: []string{"POST"}}, "POST", "", 3, 1},
		"allows the status":    {httpretry.Policy{NotApplied: []int{504}}, "POST", "", 3, 1},
		"has more attempts":    {httpretry.Policy{MaxAttempts: 4}, "PUT", "", 4, 3},
		"allows in Classify":   {httpretry.Policy{Classify: decide(httpretry.Decision{Idempotent: true})}, "POST", "", 3, 1},
	} {
		virtual(t, name, func(t *testing.T) {
			sent := func(path string) int {
				base := play(answer(504))
				transport := with(t, base, httpretry.Policy{MaxAttempts: 3, Routes: routes{"/v1/issue/{role}": tc.route}})
				roundTrip(transport, request(t.Context(), tc.method, "https://api.test"+path, oneShot("x"), "Idempotency-Key", tc.key))
				return base.count()
			}
			assert.Equal(t, tc.clean, sent("/v1/issue/web"))
			for _, path := range []string{"//v1/issue/web", "/v1/issue//web", "/v1/./issue/web", "/v1/x/%2e%2e/issue/web", "/v1/issue%2Fweb"} {
				assert.Equal(t, tc.unclean, sent(path), path)
			}
		})
	}
}

func TestUncleanPathIsNotHedgedResumedOrMovedAgainstItsRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{"api.test": play(answer(503), after(time.Minute, file(alphabet, `"v"`, 5))), "eu.test": play(answer(200))}
		p := httpretry.Policy{HedgeAfter: time.Second, MaxResumes: 3, Routes: routes{
			"/once": {HedgeAfter: httpretry.Off, MaxResumes: httpretry.Off, Fallbacks: []string{}},
		}}
		assert.Equal(t, "abcde", get(withFallbacks(t, base, p, "https://eu.test"), "https://api.test//once").body)
		assert.Equal(t, 2, base["api.test"].count())
	})
}

// net/http reads the setting once, as the process starts.
func TestRoutesDoNotDependOnTheServeMuxSetting(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^(TestWhichRouteMatches|TestBadRoutesAreNamed)$")
	cmd.Env = append(os.Environ(), "GODEBUG=httpmuxgo121=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, 2, strings.Count(string(out), "--- PASS"))
}

func TestBadRoutesAreNamed(t *testing.T) {
	for _, pattern := range []string{"", "items", "api.test/items", "GET", "get /items", "GET /{", "/{a}/{a}", "/a/../b", "/a//b", "/a?b=c", "/{rest...}/x", "GET  /a /b", "GET /{b}/x", "/caf\xe9"} {
		_, err := httpretry.New(httpretry.Config{
			Policy: httpretry.Policy{Routes: routes{"GET /x/{a}": {}}},
			Hosts:  map[string]httpretry.Policy{"api.test": {Routes: routes{pattern: {}}}},
		})
		require.ErrorContains(t, err, fmt.Sprintf(`Hosts["api.test"].Routes key is %q`, pattern))
		assert.NotContains(t, err.Error(), ".go:")
	}

	_, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{Routes: routes{"/a": {MaxAttempts: -2, Routes: routes{"/b": {}}}}}})
	require.ErrorContains(t, err, `Policy.Routes["/a"].MaxAttempts is -2`)
	require.ErrorContains(t, err, "routes do not nest")

	_, err = httpretry.New(httpretry.Config{Policy: httpretry.Policy{Routes: routes{"/a": {Throttle: &httpretry.Throttle{Burst: 5}}}}})
	require.ErrorContains(t, err, `Policy.Routes["/a"].Throttle.Burst is 5`)

	many := routes{}
	for i := range 1001 {
		many[fmt.Sprint("/", i)] = httpretry.Policy{}
	}
	_, err = httpretry.New(httpretry.Config{Policy: httpretry.Policy{Routes: many}})
	require.ErrorContains(t, err, "at most 1000 for a host")
}

func TestRoutesAreCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, p := play(answer(503)), httpretry.Policy{Routes: routes{"/": {Methods: []string{"GET"}}}}
		transport := with(t, base, p)
		p.Routes["/"].Methods[0] = "POST"
		transport.Status().Policy.Routes["/"].Methods[0] = "POST"
		roundTrip(transport, request(t.Context(), "POST", testURL, nil))
		assert.Equal(t, 1, base.count())
	})
}

func TestClassifyMayDeclareARequestIdempotent(t *testing.T) {
	for status, want := range map[int]int{503: 3, 400: 1} {
		virtual(t, http.StatusText(status), func(t *testing.T) {
			base := play(answer(status))
			transport := build(t, httpretry.Config{Base: base, Hosts: map[string]httpretry.Policy{"api.test": {
				MaxAttempts: 3,
				Classify: func(a httpretry.Attempt) httpretry.Decision {
					return httpretry.Decision{Idempotent: a.Request.Header.Get("Operation") == "query"}
				},
			}}})
			roundTrip(transport, request(t.Context(), "POST", testURL, strings.NewReader("{}"), "Operation", "query"))
			assert.Equal(t, want, base.count())
			roundTrip(transport, request(t.Context(), "POST", testURL, strings.NewReader("{}"), "Operation", "mutation"))
			assert.Equal(t, want+1, base.count())
		})
	}
}
