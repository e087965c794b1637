// Package throttletest checks whole transports that keep their schedule in memory, or
// share it through a Store. Package storetest checks a Store alone.
//
// It asserts only that nothing is sent too
// early, so it can run on a real clock and a busy machine.
package throttletest

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// Run checks the Stores that connect returns, each as one process of a fleet.
// If connect is nil, it checks the memory of one Transport.
func Run(t *testing.T, connect func() httpretry.Store) {
	t.Helper()
	check(connect, func(name string, f func(*testing.T)) { t.Run(name, f) })
}

// RunVirtually is Run in virtual time, for a Store that does no I/O.
func RunVirtually(t *testing.T, connect func() httpretry.Store) {
	t.Helper()
	check(connect, func(name string, f func(*testing.T)) { t.Run(name, func(t *testing.T) { synctest.Test(t, f) }) })
}

func check(connect func() httpretry.Store, run func(string, func(*testing.T))) {
	run("a stated rate is shared", func(t *testing.T) {
		f := newFleet(t, connect, httpretry.Throttle{Rate: 100})
		start := time.Now()
		f.burst(60)
		for i, at := range f.arrivals() {
			assert.GreaterOrEqual(t, at.Sub(start), time.Duration(i-1)*10*time.Millisecond)
		}
		assert.Len(t, f.arrivals(), 60)
	})
	run("a burst and costs are shared", func(t *testing.T) {
		f := newFleet(t, connect, httpretry.Throttle{Rate: 500, Burst: 100, Cost: func(*http.Request) float64 { return 10 }})
		start := time.Now()
		f.burst(40)
		for i, at := range f.arrivals() {
			assert.GreaterOrEqual(t, at.Sub(start), time.Duration(i-10)*20*time.Millisecond)
		}
	})
	run("a burst does not wait", func(t *testing.T) {
		f := newFleet(t, connect, httpretry.Throttle{Rate: 0.001, Burst: 6, MaxWait: time.Minute})
		f.burst(6)
		require.ErrorIs(t, f.call(t.Context(), 0, f.tenant), httpretry.ErrThrottled)
	})
	for name, throttle := range map[string]httpretry.Throttle{"stated": {Rate: 1000, Burst: 400}, "learned": {}} {
		run("a pause holds everyone at a "+name+" rate", func(t *testing.T) {
			f := newFleet(t, connect, throttle)
			start := time.Now()
			f.refuse(2, "0.5")
			f.burst(6)
			assert.GreaterOrEqual(t, f.arrivals()[2].Sub(start), 499*time.Millisecond)
		})
		run("a pause that rests on one call lifts at a "+name+" rate", func(t *testing.T) {
			f := newFleet(t, connect, throttle)
			f.refuse(1, "600")
			f.burst(30)
		})
	}
	run("a long pause refuses calls unsent, of that tenant only", func(t *testing.T) {
		f := newFleet(t, connect, httpretry.Throttle{})
		f.refuse(2, "600")
		for process := range f.processes {
			if process > 0 { // Each process tests the pause once.
				f.retryAfter = "600"
				require.NoError(t, f.call(t.Context(), process, f.tenant))
				f.retryAfter = ""
			}
			require.ErrorIs(t, f.call(t.Context(), process, f.tenant), httpretry.ErrThrottled)
			require.NoError(t, f.call(t.Context(), process, rand.Text()))
		}
		assert.Len(t, f.arrivals(), 1+2*len(f.processes))
	})
	run("calls that give up leave their slots to others", func(t *testing.T) {
		f := newFleet(t, connect, httpretry.Throttle{Rate: 5})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		var calls sync.WaitGroup
		for i := range 300 { // a minute's worth
			calls.Go(func() { _ = f.call(ctx, i%len(f.processes), f.tenant) })
		}
		calls.Wait()
		ctx, cancel = context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		require.NoError(t, f.call(ctx, 0, f.tenant))
	})
}

// A fleet is some processes, and the server that they call.
type fleet struct {
	t         *testing.T
	tenant    string
	processes []*httpretry.Transport

	mu         sync.Mutex
	times      []time.Time
	retryAfter string // wait that the server refuses with; empty while it serves
}

func newFleet(t *testing.T, connect func() httpretry.Store, throttle httpretry.Throttle) *fleet {
	t.Helper()
	f := &fleet{t: t, tenant: rand.Text()}
	for len(f.processes) == 0 || connect != nil && len(f.processes) < 3 {
		if connect != nil {
			throttle.Store = connect()
		}
		transport, err := httpretry.New(httpretry.Config{Base: f, Policy: httpretry.Policy{MaxAttempts: 1, Throttle: &throttle}})
		require.NoError(t, err)
		f.processes = append(f.processes, transport)
	}
	return f
}

// RoundTrip is the server.
func (f *fleet) RoundTrip(*http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.times = append(f.times, time.Now())
	if wait := f.retryAfter; wait != "" {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {wait}}, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (f *fleet) call(ctx context.Context, process int, tenant string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil)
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

// refuse has the first process make n calls, which the server refuses.
func (f *fleet) refuse(n int, retryAfter string) {
	f.retryAfter = retryAfter
	for range n {
		require.NoError(f.t, f.call(f.t.Context(), 0, f.tenant))
	}
	f.retryAfter = ""
}

func (f *fleet) burst(n int) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { assert.NoError(f.t, f.call(f.t.Context(), i%len(f.processes), f.tenant)) })
	}
	calls.Wait()
}

func (f *fleet) arrivals() []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.times)
}
