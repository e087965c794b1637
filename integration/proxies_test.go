//go:build unix

package integration

import (
	"bytes"
	"io"
	"math/rand/v2"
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
