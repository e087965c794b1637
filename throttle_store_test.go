package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/internal/testkit/throttletest"
)

// A fakeStore takes a millisecond to say that the schedule is free, or stalls.
type fakeStore struct {
	mu      sync.Mutex
	stalled bool
	keys    []string
}

func (s *fakeStore) Book(ctx context.Context, key string, _, _ time.Duration) (time.Duration, error) {
	s.mu.Lock()
	stalled := s.stalled
	s.keys = append(s.keys, key)
	s.mu.Unlock()
	if stalled {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	return 0, nil
}

func (s *fakeStore) Pause(ctx context.Context, key string, _ time.Duration) error {
	_, err := s.Book(ctx, key, 0, 0)
	return err
}

func TestStore(t *testing.T) {
	virtual(t, "serves many calls in one round trip, and sees no credential", func(t *testing.T) {
		store := new(fakeStore)
		transport := with(t, answer(200), httpretry.Policy{Throttle: &httpretry.Throttle{
			Store: store, Key: func(r *http.Request) string { return r.Header.Get("Authorization") },
		}})
		inParallel(1000, func(int) {
			assert.LessOrEqual(t, get(transport, testURL, "Authorization", "SECRET").took, 2*time.Millisecond)
		})
		assert.Regexp(t, "^[0-9a-f]{32}$", store.keys[0])
	})
	virtual(t, "that stalls fails no call that is in a hurry", func(t *testing.T) {
		transport := with(t, answer(200), httpretry.Policy{Throttle: &httpretry.Throttle{Store: &fakeStore{stalled: true}}})
		var last reply
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), 40*time.Millisecond)
			last = roundTrip(transport, request(ctx, "GET", testURL, nil))
			require.NoError(t, last.err)
			cancel()
		}
		assert.Zero(t, last.took)
		time.Sleep(time.Second)
	})
	virtual(t, "that stalls delays one call, and is taken back", func(t *testing.T) {
		store, kinds := &fakeStore{stalled: true}, make(chan httpretry.EventKind, 9)
		transport := build(t, httpretry.Config{
			Base: answer(200), Policy: httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 10, Store: store}},
			Hosts: map[string]httpretry.Policy{"other.test": {}},
			OnEvent: func(_ context.Context, e httpretry.Event) {
				if e.CallKind() == "" {
					kinds <- e.Kind
				}
			},
		})
		assert.Equal(t, 80*time.Millisecond, get(transport, testURL).took)
		assert.Equal(t, []httpretry.StoreStatus{{Policy: "default", Since: time.Now(), Cause: "timeout"}}, transport.Status().Stores)
		assert.Equal(t, 100*time.Millisecond, get(transport, testURL).took, "the rate still holds")
		for range 5 {
			time.Sleep(2 * time.Second)
			assert.Zero(t, get(transport, "http://other.test").took)
		}
		time.Sleep(2 * time.Second)
		store.mu.Lock()
		store.stalled = false
		store.mu.Unlock()
		get(transport, testURL)
		time.Sleep(time.Second)
		assert.Equal(t, time.Millisecond, get(transport, testURL).took)
		assert.Empty(t, transport.Status().Stores)
		require.Len(t, kinds, 2)
		assert.Equal(t, []httpretry.EventKind{httpretry.EventStoreDown, httpretry.EventStoreUp}, []httpretry.EventKind{<-kinds, <-kinds})
	})
}

// A busyStore has a schedule that other processes have filled until a time.
type busyStore struct{ until time.Time }

func (s busyStore) Book(context.Context, string, time.Duration, time.Duration) (time.Duration, error) {
	return max(time.Until(s.until), 0), nil
}

func (busyStore) Pause(context.Context, string, time.Duration) error { return nil }

func TestCallWaitsAsLongAsTheStoreSays(t *testing.T) {
	for _, wait := range []time.Duration{100 * time.Millisecond, 5 * time.Second} {
		virtual(t, wait.String(), func(t *testing.T) {
			p := httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 100, Store: busyStore{time.Now().Add(wait)}}}
			assert.Equal(t, reply{status: 200, body: "body 200", took: wait}, get(with(t, answer(200), p), testURL))
		})
	}
}

// A memoryStore is a correct Store that answers after a delay.
type memoryStore struct {
	delay time.Duration

	mu   sync.Mutex
	free map[string]time.Time
}

func (s *memoryStore) update(key string, f func(wait time.Duration) (busy time.Duration)) time.Duration {
	time.Sleep(s.delay / 2)
	defer time.Sleep(s.delay / 2)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free == nil {
		s.free = map[string]time.Time{}
	}
	wait := max(time.Until(s.free[key]), 0)
	s.free[key] = time.Now().Add(max(wait, f(wait)))
	return wait
}

func (s *memoryStore) Book(_ context.Context, key string, span, within time.Duration) (time.Duration, error) {
	return s.update(key, func(wait time.Duration) time.Duration {
		if wait > within {
			return 0
		}
		return wait + span
	}), nil
}

func (s *memoryStore) Pause(_ context.Context, key string, d time.Duration) error {
	s.update(key, func(time.Duration) time.Duration { return d })
	return nil
}

func TestStoreConformance(t *testing.T) {
	store := new(memoryStore)
	throttletest.RunVirtually(t, func() httpretry.Store { return store })
}

func TestSlowStoreFailsNoCall(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 78 * time.Millisecond} {
		for _, rate := range []float64{90, 0} {
			s := sim.Scenario{Name: fmt.Sprint(delay, " ", rate), Rate: 85, Duration: 15 * time.Second, Deadline: 2 * time.Second, Server: sim.Flaky(0, 429)}
			p := httpretry.Policy{Throttle: &httpretry.Throttle{Rate: rate, Store: &memoryStore{delay: delay}}}
			checkScenario(t, s, p, bounds{0, 1, p99(500 * time.Millisecond)})
		}
	}
}

func TestFleetSharesTheRateThroughASlowStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, p := play(answer(200)), httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 100, Store: &memoryStore{delay: 50 * time.Millisecond}}}
		start := time.Now()
		inParallel(4, func(int) {
			process := with(t, base, p)
			inParallel(250, func(int) { assert.Equal(t, 200, get(process, testURL).status) })
		})
		assert.LessOrEqual(t, busiest(base.times, time.Second), 102)
		assert.Less(t, time.Since(start), 11*time.Second)
	})
}

func TestWildWaitFromTheStoreFailsNoCall(t *testing.T) {
	for _, rate := range []float64{90, 0} {
		virtual(t, fmt.Sprint(rate), func(t *testing.T) {
			store := new(memoryStore)
			transport := with(t, answer(200), httpretry.Policy{Throttle: &httpretry.Throttle{Rate: rate, Store: store}})
			get(transport, testURL)
			for key := range store.free { // The Store's clock steps back.
				store.free[key] = time.Now().Add(8 * time.Hour)
			}
			for range 20 {
				got := get(transport, testURL)
				assert.Equal(t, 200, got.status)
				assert.Less(t, got.took, time.Second)
				time.Sleep(30 * time.Minute)
			}
		})
	}
}

func TestStoreUpFollowsSetPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kinds := make(chan httpretry.EventKind, 9)
		transport := build(t, httpretry.Config{
			Base: answer(200), Policy: httpretry.Policy{Throttle: &httpretry.Throttle{Store: &fakeStore{stalled: true}}},
			OnEvent: func(_ context.Context, e httpretry.Event) {
				if e.CallKind() == "" {
					kinds <- e.Kind
				}
			},
		})
		get(transport, testURL)
		require.NoError(t, transport.SetPolicies(httpretry.Policy{Throttle: &httpretry.Throttle{Store: new(fakeStore)}}, nil))
		time.Sleep(2 * time.Second)
		get(transport, testURL)
		time.Sleep(time.Second)
		require.Len(t, kinds, 2)
		assert.Equal(t, []httpretry.EventKind{httpretry.EventStoreDown, httpretry.EventStoreUp}, []httpretry.EventKind{<-kinds, <-kinds})
	})
}

// A rate is learned all along, but applies only while the Store is down.
func TestStoreThatFailsAfterAPauseHoldsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(fakeStore)
		p := httpretry.Policy{MaxAttempts: 1, Throttle: &httpretry.Throttle{Rate: 1000, Store: store}}
		transport := with(t, closedFor(time.Second, 429), p)
		for range 1000 {
			get(transport, testURL)
		}
		store.mu.Lock()
		store.stalled = true
		store.mu.Unlock()
		for range 3 {
			got := get(transport, testURL)
			assert.Equal(t, 200, got.status)
			assert.Less(t, got.took, time.Second)
		}
		time.Sleep(2 * time.Second)
	})
}
