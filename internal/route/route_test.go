package route

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func request(t *testing.T, call string) *http.Request {
	t.Helper()
	method, path, _ := strings.Cut(call, " ")
	u, err := url.Parse("https://api.test" + path)
	require.NoError(t, err)
	return &http.Request{Method: method, URL: u}
}

func TestMatch(t *testing.T) {
	const issue, merge, search = "PUT /pki/issue/", "PUT /pulls/{n}/merge", "POST /v2/{index}/_search"
	m, errs := New([]string{issue, merge, search, "/v2/", "GET /{$}"})
	require.Empty(t, errs)
	for _, tc := range []struct {
		rule, call, certain string
		possible            []string
	}{
		{"a subtree", "PUT /pki/issue/web", issue, nil},
		{"a subtree needs its slash", "PUT /pki/issue", "", nil},
		{"the most specific wins", "POST /v2/logs/_search", search, nil},
		{"no method is GET, and no path is the root", " ", "GET /{$}", nil},
		{"an escaped letter is that letter", "PUT /pki/%69ssue/web", issue, nil},
		{"an escaped slash is data", "POST /v2/a%2Fb/_search", search, nil},
		{"an escaped slash may be a separator", "PUT /pki%2fissue/web", "", []string{issue}},
		{"a doubled slash at the start", "PUT //pki/issue/web", "", []string{issue}},
		{"a doubled slash at the end", "PUT /pulls/1/merge//", "", []string{merge}},
		{"a cleaned path may keep its slash", "PUT //pki/issue/", "", []string{issue}},
		{"dots may be resolved", "PUT /x/../pulls/./1/merge", "", []string{merge}},
		{"dots may be left alone", "PUT /pki/issue/../x", "", []string{issue}},
		{"escaped dots may be resolved", "PUT /x/%2e%2e/pki/issue/web", "", []string{issue}},
		{"dots stop at the root", "PUT /../../pki/issue/web", "", []string{issue}},
		{"an unclean path with an escaped slash", "PUT //pulls/a%2Fb/merge", "", []string{merge}},
		{"an unclean path may match the less specific too", "POST //v2/logs/_search", "", []string{search, "/v2/"}},
		{"an unclean path still needs the method", "GET //pki/issue/web", "", nil},
	} {
		certain, possible := m.Match(request(t, tc.call))
		assert.Equal(t, tc.certain, certain, tc.rule)
		assert.Equal(t, tc.possible, possible, tc.rule)
	}

	_, possible := m.Match(&http.Request{Method: "PUT", URL: &url.URL{Path: "pki/issue/web"}})
	assert.Equal(t, []string{issue}, possible, "a path with no leading slash")
	certain, _ := m.Match(&http.Request{Method: "PUT", URL: &url.URL{Opaque: "/pki/issue/100%"}})
	assert.Equal(t, issue, certain, "an opaque path that does not parse")
}

func TestCleanPathAllocatesNothing(t *testing.T) {
	m, _ := New([]string{"GET /items/{id}", "/"})
	req := request(t, "GET /items/7")
	assert.Zero(t, testing.AllocsPerRun(10, func() { m.Match(req) }))
}

func TestBadPatterns(t *testing.T) {
	for pattern, want := range map[string]string{
		"items":       "must be a path",
		" /items":     "must be a path",
		"get /items":  "in capitals",
		"GET, /items": "in capitals",
		"/a//b":       "must be clean",
		"/a?b":        "no query",
		"/a{b}":       "a whole segment",
		"/{":          "a whole segment",
		"/{$}/a":      "at the end",
		"/{a...}/b":   "at the end",
		"/{}":         "needs a name",
		"/{1a}":       "needs a name",
		"/{a}/{a}":    "needs a name",
		"/x/{b}":      "the same requests",
		"/{a}/y":      "neither is more specific",
	} {
		_, errs := New([]string{"/x/{a}", pattern})
		assert.ErrorContains(t, errs[pattern], want, pattern)
	}
}

func TestAgreesWithServeMux(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 2000 {
		m := new(Matcher)
		mux := http.NewServeMux()
		for range 6 {
			text := pick("", "GET ", "HEAD ", "PUT ")
			for i := range random.IntN(3) {
				text += pick("/a", "/%62", fmt.Sprintf("/{w%d}", i))
			}
			text += pick("/a", "/b", "/", "/{$}", "/{last}", "/{rest...}")
			require.Equal(t, accepts(mux, text), m.add(text) == nil, text)
		}
		for range 20 {
			call := pick("GET ", "HEAD ", "PUT ", "POST ")
			for range random.IntN(3) {
				call += pick("/a", "/b", "/a%2Fb")
			}
			req := request(t, call+pick("/a", "/b", "/c", "/"))
			handler, want := mux.Handler(req)
			if _, direct := handler.(http.HandlerFunc); !direct {
				continue // The mux would add a slash, which a client must not assume.
			}
			got, _ := m.Match(req)
			require.Equal(t, want, got, "%s %s", req.Method, req.URL)
		}
	}
}

func accepts(mux *http.ServeMux, pattern string) (ok bool) {
	defer func() { ok = recover() == nil }()
	mux.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) {})
	return true
}
