//go:build unix

package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func briefly() time.Duration { return 30 * time.Millisecond }

func TestProxyLimitsTheRate(t *testing.T) {
	eachProxy(t, settings{Limit: true}, func(r *rig) {
		// Bursts, until one is fast enough to meet the limit.
		for i := 0; i < 20 && r.retried.Load() == 0; i++ {
			share(16, 16, func(int) { r.call() })
		}
		assert.Positive(r.t, r.retried.Load())
	})
}

func TestBackendIsKilledAndRestarted(t *testing.T) {
	eachProxy(t, settings{}, func(r *rig) {
		r.underLoad(briefly, func() {
			require.NoError(r.t, r.backend.Close())
			time.Sleep(1500 * time.Millisecond)
			r.startBackend()
		})
		assert.Positive(r.t, r.retried.Load())
	})
}

// HAProxy grants no HTTP/2 window for an upload that it refuses, so the connections
// that are made during an outage may never carry another.
func TestUploadsWorkAgainAfterAnOutage(t *testing.T) {
	t.Parallel()
	t.Run("of every route", func(t *testing.T) { uploadThroughAnOutage(t, false) })
	t.Run("while other calls succeed", func(t *testing.T) { uploadThroughAnOutage(t, true) })
}

func uploadThroughAnOutage(t *testing.T, otherCalls bool) {
	t.Helper()
	data := content(0, 100_000)
	eachProxy(t, settings{HTTP2: true}, func(r *rig) {
		send := func(method, path string, body []byte) (status int) {
			ctx, cancel := context.WithTimeout(r.t.Context(), 20*time.Second)
			defer cancel()
			ctx = httpretry.WithCall(ctx, httpretry.Call{MaxAttempts: 1})
			req, _ := http.NewRequestWithContext(ctx, method, r.url(path), bytes.NewReader(body))
			resp, err := r.client.Do(req)
			if err != nil {
				return 0
			}
			defer resp.Body.Close()
			return resp.StatusCode
		}
		upload := func() int { return send("PUT", fmt.Sprintf("/?%x", sha256.Sum256(data)), data) }
		require.Equal(r.t, http.StatusOK, upload())
		require.NoError(r.t, r.backend.Close())
		for i := range 20 {
			require.NotEqual(r.t, http.StatusOK, upload())
			if otherCalls && i > 0 {
				require.Equal(r.t, http.StatusOK, send("GET", "/status", nil))
			}
		}
		r.startBackend()
		assert.Equal(r.t, http.StatusOK, upload())
	})
}

func TestProxyReloadsUnderLoad(t *testing.T) {
	eachProxy(t, settings{}, func(r *rig) {
		r.underLoad(briefly, func() {
			for range 8 {
				r.reload()
				time.Sleep(400 * time.Millisecond)
			}
		})
		assert.Greater(r.t, r.calls.Load(), int64(12))
	})
}

func TestKeepAliveTimeoutRacesWithUploads(t *testing.T) {
	eachProxy(t, settings{KeepAlive: "20ms"}, func(r *rig) {
		// One caller, so that the connection is idle for about as long as it may be.
		for range 250 {
			r.call()
			time.Sleep(17*time.Millisecond + rand.N(5*time.Millisecond))
		}
		r.t.Logf("%d of 250 calls retried", r.retried.Load())
	})
}

func TestHTTP2ConnectionGoesSilent(t *testing.T) {
	eachProxy(t, settings{HTTP2: true}, func(r *rig) {
		var era atomic.Int32
		r.address = relay(r.t, r.address, func() func(bool, []byte) action {
			born := era.Load()
			return func(bool, []byte) action {
				if era.Load() != born {
					return swallow
				}
				return forward
			}
		})
		r.call()
		r.underLoad(briefly, func() { era.Add(1) })
		assert.Positive(r.t, r.retried.Load())
	})
}

func TestDownloadIsCut(t *testing.T) {
	eachProxy(t, settings{}, func(r *rig) {
		r.address = relay(r.t, r.address, func() func(bool, []byte) action {
			var carried atomic.Int64
			return func(_ bool, data []byte) action {
				if carried.Add(int64(len(data))) > 3<<20 {
					return forwardAndCut
				}
				return forward
			}
		})
		download := func() ([]byte, error) {
			resp, err := r.client.Get(r.url("/large"))
			require.NoError(r.t, err)
			defer resp.Body.Close()
			return io.ReadAll(resp.Body)
		}

		got, err := download()
		require.Error(r.t, err, "by default the caller is told")
		assert.True(r.t, bytes.HasPrefix(largeFile, got))

		require.NoError(r.t, r.transport().SetPolicies(httpretry.Policy{MaxResumes: 3}, nil))
		got, err = download()
		require.NoError(r.t, err)
		assert.True(r.t, bytes.Equal(largeFile, got))
	})
}
