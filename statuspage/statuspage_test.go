package statuspage_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
	"github.com/httpretry/httpretry/statuspage"
)

// troubled returns a transport with so many host policies, which has failed to
// reach each of these hosts.
func troubled(t require.TestingT, policies int, hosts ...string) *httpretry.Transport {
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(func(req *http.Request) (*http.Response, error) {
		return nil, &url.Error{Op: "Get", URL: req.URL.String(), Err: io.EOF}
	})
	cfg := httpretry.Config{
		Base: mock, Hosts: map[string]httpretry.Policy{},
		Policy: httpretry.Policy{Name: "<b>all</b>", MaxAttempts: 2, Backoff: httpretry.Backoff{Initial: 1}},
	}
	for i := range policies {
		cfg.Hosts[fmt.Sprint("api", i, ".test")] = preset.Stripe()
	}
	transport, err := httpretry.New(cfg)
	require.NoError(t, err)
	for _, host := range hosts {
		u := &url.URL{Scheme: "https", User: url.User("SECRET"), Host: host, Path: "/SECRET", RawQuery: "SECRET"}
		_, err := transport.RoundTrip(&http.Request{URL: u, Header: http.Header{"Authorization": {"SECRET"}}})
		require.Error(t, err)
	}
	return transport
}

func fetch(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	req.Header.Set("Accept", accept)
	h.ServeHTTP(w, req)
	return w
}

type document struct {
	Origins []struct {
		Origin string
		Free   float64
	}
	Policies []struct {
		Host     string
		Settings map[string]string
	}
	Events                    []struct{ Kind, Cause, Reason string }
	MoreOrigins, MorePolicies int
}

func TestBothFormats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := statuspage.New(troubled(t, 1, "<script>alert(1)</script>"))

		html := fetch(h, "GET", "/", "text/html").Body.String()
		assert.Contains(t, html, "&lt;script&gt;alert(1)&lt;/script&gt;:443")
		assert.Contains(t, html, "<dt>throttle<dd>learned rate")
		assert.True(t, strings.HasSuffix(html, "</html>\n"))

		w := fetch(h, "GET", "/?format=json", "")
		assert.Equal(t, w.Body.String(), fetch(h, "GET", "/", "application/json").Body.String())
		assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
		var doc document
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &doc))
		assert.InDelta(t, 9, doc.Origins[0].Free, 0)
		assert.Equal(t, "api0.test", doc.Policies[1].Host)
		assert.Equal(t, "2", doc.Policies[1].Settings["maxAttempts"])
		assert.Equal(t, "[{gave_up connection attempts} {retry connection }]", fmt.Sprint(doc.Events))

		assert.NotRegexp(t, "SECRET|<script|<b>", html+w.Body.String())
		assert.Equal(t, http.StatusMethodNotAllowed, fetch(h, "POST", "/", "").Code)
	})
}

func manyHosts(n, length int) (hosts []string) {
	for i := range n {
		hosts = append(hosts, fmt.Sprint(i, strings.Repeat("h", length)))
	}
	return hosts
}

func TestIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := statuspage.New(troubled(t, 250, manyHosts(300, 10_000)...))
		var doc document
		require.NoError(t, json.Unmarshal(fetch(h, "GET", "/?format=json", "").Body.Bytes(), &doc))
		assert.Equal(t, []int{200, 100, 201, 50, 100}, []int{len(doc.Origins), doc.MoreOrigins, len(doc.Policies), doc.MorePolicies, len(doc.Events)})
		assert.Less(t, fetch(h, "GET", "/", "").Body.Len(), 256<<10)
		assert.Contains(t, text(t, h), "300 origins degraded")
	})
}

// A snapshot is a source with more trouble than a test could cause in good time.
type snapshot httpretry.Status

func (s snapshot) Status() httpretry.Status { return httpretry.Status(s) }

func TestEveryListIsBoundedAndEscaped(t *testing.T) {
	const rows = 250
	s := snapshot{Metrics: map[string]httpretry.Metrics{}, Policy: httpretry.Policy{Routes: map[string]httpretry.Policy{}}}
	for _, host := range manyHosts(rows, 10_000) {
		name := "<script>" + host
		s.Origins = append(s.Origins, httpretry.OriginStatus{Origin: name, Route: name})
		s.Quotas = append(s.Quotas, httpretry.QuotaStatus{Origin: name, Policy: name})
		s.Retired = append(s.Retired, httpretry.RetiredStatus{Origin: name})
		s.Fallbacks = append(s.Fallbacks, httpretry.FallbackStatus{Host: name, Route: name, Using: name})
		s.Metrics[name], s.Policy.Routes[name] = httpretry.Metrics{Waiting: 1}, httpretry.Policy{Name: name}
	}
	s.Origins[rows-1].Down, s.Quotas[rows-1].PausedUntil = true, time.Now()
	h := statuspage.New(s)

	body := fetch(h, "GET", "/?format=json", "").Body.String()
	for _, list := range []string{"Origins", "Quotas", "Retired", "Fallbacks", "Metrics", "Routes"} {
		assert.Contains(t, body, `"more`+list+`":50`)
	}
	html := fetch(h, "GET", "/", "").Body.String()
	assert.NotContains(t, html, "<script")
	assert.NotContains(t, html+body, strings.Repeat("h", 300))
	assert.Regexp(t, "Down .* Quota paused", text(t, h), "the worst rows come last in the snapshot")
}

func TestShowsRoutes(t *testing.T) {
	transport, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{"api.test": {Routes: map[string]httpretry.Policy{
		"POST /search": {Name: "search", Methods: []string{"POST"}, Statuses: []int{}, Budget: httpretry.Budget{Reserve: 5}},
	}}}})
	require.NoError(t, err)
	h := statuspage.New(transport)
	assert.Contains(t, text(t, h), "api.test no difference POST /search policy search budget reserve 5 methods POST statuses none")
	assert.Contains(t, fetch(h, "GET", "/?format=json", "").Body.String(),
		`"routes":[{"pattern":"POST /search","name":"search","settings":{"budget":"reserve 5","methods":"POST","statuses":"none"}}]`)
}

func TestShowsARetrier(t *testing.T) {
	r, err := httpretry.NewRetrier(httpretry.Config{Policy: preset.SQL()})
	require.NoError(t, err)
	assert.Contains(t, fetch(statuspage.New(r), "GET", "/", "").Body.String(), "<dt>maxAttempts<dd>10")
}

func BenchmarkPage(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(n, " hosts"), func(b *testing.B) {
			h := statuspage.New(troubled(b, n, manyHosts(n, 10)...))
			for b.Loop() {
				fetch(h, "GET", "/", "")
			}
		})
	}
}
