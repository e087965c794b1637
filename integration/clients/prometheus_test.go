package clients

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

var queryResult = says(200, `{"status":"success","data":{"resultType":"scalar","result":[1,"1"]}}`)

// queryOften fails the test if it loses a query. Each is a POST that the client
// marks as idempotent, with an Idempotency-Key that has no value.
func queryOften(t *testing.T, server *fake, queries int, rest func() time.Duration) {
	t.Helper()
	server.Start()
	client, err := api.NewClient(api.Config{Address: server.URL, RoundTripper: httpretry.Wrap(api.DefaultRoundTripper.(*http.Transport).Clone())})
	require.NoError(t, err)
	for range queries {
		_, _, _, err := prometheus.NewAPI(client).Query(t.Context(), "up", time.Time{})
		require.NoError(t, err)
		time.Sleep(rest())
	}
	assert.Equal(t, []string{"query=up"}, slices.Compact(server.received()))
}

func TestPrometheusClientLosesNoCallInAKeepAliveRace(t *testing.T) {
	t.Parallel()
	const idle = 2 * time.Millisecond
	server := unstartedFake(t, queryResult)
	server.Config.IdleTimeout = idle
	queryOften(t, server, 1000, func() time.Duration { return idle/2 + rand.N(idle) })
}

// The server closes each connection as its second request arrives, which is how a
// lost race looks to the client.
func TestPrometheusClientLosesNoCallIfEveryRaceIsLost(t *testing.T) {
	t.Parallel()
	type usedKey struct{}
	var dropped atomic.Int32
	server := unstartedFake(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(usedKey{}).(*atomic.Bool).Swap(true) {
			dropped.Add(1)
			drops(w, r)
		}
		queryResult(w, r)
	})
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, usedKey{}, new(atomic.Bool))
	}
	queryOften(t, server, 200, func() time.Duration { return 0 })
	assert.Greater(t, dropped.Load(), int32(100))
}
