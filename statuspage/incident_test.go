package statuspage_test

import (
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/statuspage"
)

// text returns what a reader sees of the page, on one line.
func text(t *testing.T, h http.Handler) string {
	t.Helper()
	_, body, _ := strings.Cut(fetch(h, "GET", "/", "").Body.String(), "</style>")
	require.True(t, strings.HasSuffix(body, "</html>\n"), "the template stopped early")
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " "))), " ")
}

func jsonOf(h http.Handler) string { return fetch(h, "GET", "/?format=json", "").Body.String() }

// clientFor returns a function that gets a URL under policy p for api.test, and the page.
func clientFor(t *testing.T, base http.RoundTripper, p httpretry.Policy) (get func(url string), page http.Handler) {
	transport, err := httpretry.New(httpretry.Config{Base: base, Hosts: map[string]httpretry.Policy{"api.test": p}})
	require.NoError(t, err)
	return func(url string) {
		if resp, err := (&http.Client{Transport: transport}).Get(url); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
		}
	}, statuspage.New(transport)
}

func answering(responder httpmock.Responder) *httpmock.MockTransport {
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(responder)
	return mock
}

func status(code int) httpmock.Responder { return httpmock.NewStringResponder(code, "") }

func TestSaysWhenNothingIsWrong(t *testing.T) {
	get, page := clientFor(t, answering(status(404)), httpretry.Policy{})
	get("https://api.test")
	assert.Contains(t, text(t, page), "No origin is in trouble")
	assert.Contains(t, text(t, page), "api.test 0 0 1 0 failed on 404 ×1 stopped by permanent ×1")
	assert.NotContains(t, text(t, page), "Where the budget is off")
	assert.Contains(t, jsonOf(page), `"origins":[],"quotas":[],"stores":[],"fallbacks":[],"retired":[],"metrics":[{"policy":"api.test",`)

	_, page = clientFor(t, answering(status(404)), httpretry.Policy{Budget: httpretry.Budget{Ratio: httpretry.Off}})
	assert.Contains(t, text(t, page), "Where the budget is off")
}

func TestShowsAnOriginThatGoesDownAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := answering(status(503))
		get, page := clientFor(t, mock, httpretry.Policy{MaxAttempts: 1})
		for range 20 {
			get("https://api.test")
			time.Sleep(time.Second)
		}
		assert.Contains(t, text(t, page), "1 origin down")
		assert.Contains(t, text(t, page), "Down last failure: 503 api.test:443 00:00:00 20s ago")
		assert.Contains(t, text(t, page), "origin_down api.test 503")
		assert.Contains(t, jsonOf(page), `"down":true,"since":"2000-01-01T00:00:00Z","cause":"503"`)

		mock.RegisterNoResponder(status(200))
		get("https://api.test")
		assert.NotContains(t, text(t, page), "origin down")
		assert.Contains(t, text(t, page), "origin_up api.test")
	})
}

func TestShowsAPausedQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := answering(status(429).HeaderSet(http.Header{"Retry-After": {"100"}}))
		get, page := clientFor(t, mock, httpretry.Policy{Throttle: &httpretry.Throttle{}})
		var calls sync.WaitGroup
		calls.Go(func() { get("https://api.test") })
		time.Sleep(100 * time.Millisecond)

		assert.Contains(t, text(t, page), "1 quota paused")
		assert.Contains(t, text(t, page), "Quota paused api.test:443 policy api.test 00:00:00 0s ago Holding calls for 1m40s more, until 00:01:40.")
		assert.Contains(t, jsonOf(page), `"pausedUntil":"2000-01-01T00:01:40Z"`)
		mock.RegisterNoResponder(status(200))
		calls.Wait()
	})
}

func TestShowsCallsQueuedBehindARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get, page := clientFor(t, answering(status(200)), httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 0.5}})
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() { get("https://api.test") })
		}
		synctest.Wait()
		assert.Contains(t, text(t, page), "Pacing calls at 0.5 a second. 2 calls in the queue")
		assert.Contains(t, text(t, page), "waiting GET api.test about 4s for the rate limit")
		calls.Wait()
	})
}

func TestShowsAFallbackInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := answering(status(503))
		mock.RegisterResponder("GET", "https://eu.test/", status(200))
		get, page := clientFor(t, mock, httpretry.Policy{Fallbacks: []string{"https://eu.test"}})
		for range 10 {
			get("https://api.test/")
		}
		assert.Regexp(t, `Fallback in use api.test 00:00:0\d \ds ago Sending calls to https://eu.test.`, text(t, page))
		assert.Contains(t, text(t, page), "success GET eu.test (api.test) 200, attempt 2 of 5, retried 503 ×1")
		assert.Contains(t, jsonOf(page), `"fallbacks":[{"host":"api.test","using":"https://eu.test"`)
	})
}

func TestShowsRetiredConnectionsAndBrokenBodies(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/short" {
			w.Header().Set("Content-Length", "100")
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	transport, err := httpretry.New(httpretry.Config{Base: server.Client().Transport, Policy: httpretry.Policy{MaxAttempts: 1}})
	require.NoError(t, err)
	for _, path := range []string{"/", "/", "/", "/short"} {
		resp, err := (&http.Client{Transport: transport}).Get(server.URL + path)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		require.NoError(t, resp.Body.Close())
	}
	page := statuspage.New(transport)
	assert.Regexp(t, "Bad connections "+server.Listener.Addr().String()+` .* \d connections? retired`, text(t, page))
	assert.Contains(t, text(t, page), "body broke connection ×1")
	assert.Contains(t, jsonOf(page), `"bodyFailures":{"connection":1}`)
}
