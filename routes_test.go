package httpretry_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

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
