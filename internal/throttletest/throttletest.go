// Package throttletest is the conformance suite for where a throttle keeps its
// schedule: in memory, or in a Store. It asserts only that nothing is sent too
// early, so it can run on a real clock and a busy machine.
package throttletest

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// Run checks the Stores that connect returns, each as one process of a fleet.
// If connect is nil, it checks the memory of one Transport.
func Run(t *testing.T, connect func() httpretry.Store) {
	t.Helper()
	t.Run("a stated rate is shared", func(t *testing.T) {
		f := newFleet(t, connect, 100)
		start := time.Now()
		f.burst(60)
		for i, at := range f.arrivals() {
			assert.GreaterOrEqual(t, at.Sub(start), time.Duration(i-1)*10*time.Millisecond)
		}
		assert.Len(t, f.arrivals(), 60)
	})
	for name, rate := range map[string]float64{"stated": 1000, "learned": 0} {
		t.Run("a pause holds everyone at a "+name+" rate", func(t *testing.T) {
			f := newFleet(t, connect, rate)
			start := time.Now()
			require.NoError(t, f.call(t.Context(), 0, f.tenant, "0.5"))
			f.burst(6)
			assert.GreaterOrEqual(t, f.arrivals()[1].Sub(start), 499*time.Millisecond)
		})
	}
	t.Run("a long pause refuses calls unsent, of that tenant only", func(t *testing.T) {
		f := newFleet(t, connect, 0)
		require.NoError(t, f.call(t.Context(), 0, f.tenant, "600"))
		for process := range f.processes {
			require.ErrorIs(t, f.call(t.Context(), process, f.tenant, ""), httpretry.ErrThrottled)
			require.NoError(t, f.call(t.Context(), process, rand.Text(), ""))
		}
		assert.Len(t, f.arrivals(), 1+len(f.processes))
	})
	t.Run("calls that give up leave their turns to others", func(t *testing.T) {
		f := newFleet(t, connect, 5)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		var calls sync.WaitGroup
		for i := range 300 { // a minute's worth
			calls.Go(func() { _ = f.call(ctx, i%len(f.processes), f.tenant, "") })
		}
		calls.Wait()
		ctx, cancel = context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		require.NoError(t, f.call(ctx, 0, f.tenant, ""))
	})
}

// A fleet is some processes, and the server that they call.
type fleet struct {
	t         *testing.T
	tenant    string
	processes []*httpretry.Transport

	mu    sync.Mutex
	times []time.Time
}

func newFleet(t *testing.T, connect func() httpretry.Store, rate float64) *fleet {
	t.Helper()
	f := &fleet{t: t, tenant: rand.Text()}
	for len(f.processes) == 0 || connect != nil && len(f.processes) < 3 {
		throttle := &httpretry.Throttle{Rate: rate}
		if connect != nil {
			throttle.Store = connect()
		}
		transport, err := httpretry.New(httpretry.Config{Base: f, Policy: httpretry.Policy{MaxAttempts: 1, Throttle: throttle}})
		require.NoError(t, err)
		f.processes = append(f.processes, transport)
	}
	return f
}

// RoundTrip refuses a request that asks to be.
func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.times = append(f.times, time.Now())
	if wait := req.URL.RawQuery; wait != "" {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {wait}}, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (f *fleet) call(ctx context.Context, process int, tenant, retryAfter string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/?"+retryAfter, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", tenant)
	resp, err := f.processes[process].RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (f *fleet) burst(n int) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { assert.NoError(f.t, f.call(f.t.Context(), i%len(f.processes), f.tenant, "")) })
	}
	calls.Wait()
}

func (f *fleet) arrivals() []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.times)
}
