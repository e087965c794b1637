package guide

import (
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestPriceSurvivesA503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // waits take no real time
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "https://api.test/price",
			httpmock.NewStringResponder(503, "busy").Then(httpmock.NewStringResponder(200, "42")))
		client := &http.Client{Transport: httpretry.Wrap(mock)}

		resp, err := client.Get("https://api.test/price") // or your own code, given client
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
		assert.Equal(t, 2, mock.GetTotalCallCount())
	})
}

// refusesOnce returns the URL of a server whose first answer is status.
func refusesOnce(t *testing.T, status int, retryAfter string) string {
	t.Helper()
	var refused atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !refused.Swap(true) {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func succeeds(t *testing.T) func(*http.Response, error) {
	return func(resp *http.Response, err error) {
		t.Helper()
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, 200, resp.StatusCode)
	}
}

func TestService(t *testing.T) {
	client, err := newServiceClient()
	require.NoError(t, err)
	succeeds(t)(client.Get(refusesOnce(t, 503, "")))
}

func TestProxy(t *testing.T) {
	backend, err := url.Parse(refusesOnce(t, 503, ""))
	require.NoError(t, err)
	front := httptest.NewServer(newProxy(backend))
	defer front.Close()
	succeeds(t)(front.Client().Get(front.URL))
}

func TestTool(t *testing.T) {
	var stderr strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&stderr)
	client, err := newToolClient()
	require.NoError(t, err)
	succeeds(t)(client.Get(refusesOnce(t, 503, "0.5")))
	assert.Contains(t, stderr.String(), " 503: retrying in 1s (attempt 2 of 5)\n")
}

func TestBatch(t *testing.T) {
	client, err := newBatchClient()
	require.NoError(t, err)
	succeeds(t)(client.Post(refusesOnce(t, 429, "0.01"), "text/plain", strings.NewReader("job")))
}
