package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/internal/throttletest"
)

func throttled(rate float64) httpretry.Policy {
	return httpretry.Policy{Throttle: &httpretry.Throttle{Rate: rate}}
}

func TestThrottleConformance(t *testing.T) {
	throttletest.Run(t, nil)
}

func TestThrottleScenarios(t *testing.T) {
	pool := func(name string, calls int, server func() sim.Server) sim.Scenario {
		return sim.Scenario{Name: name, Workers: 64, Calls: calls, Server: server}
	}
	const s = time.Second
	checkScenario(t, sim.Pool, throttled(0), bounds{0, 1.06, doneIn(35 * s)})
	checkScenario(t, sim.Pool, throttled(100), bounds{0, 1.005, doneIn(31 * s)})
	checkScenario(t, sim.Burst, throttled(0), bounds{0, 2, doneIn(14 * s)})
	checkScenario(t, pool("quota headers", 3000, sim.Window(100, s, true)), throttled(0), bounds{0, 1.03, doneIn(34 * s)})
	checkScenario(t, pool("one a second", 3000, sim.Limiter(1, 429, "1")), throttled(0), bounds{0.1, 1.08, doneIn(3600 * s)})
	checkScenario(t, pool("quota of one", 300, sim.Window(1, s, true)), throttled(0), bounds{0, 1.25, doneIn(345 * s)})
	checkScenario(t, pool("a minute's window", 3000, sim.Window(600, 60*s, false)), throttled(0), bounds{0, 1.06, doneIn(300 * s)})
	checkScenario(t, pool("no Retry-After", 3000, sim.Limiter(100, 429, "")), throttled(0), bounds{0.2, 1.2, doneIn(40 * s)})
	checkScenario(t, pool("stray 429s", 3000, sim.Flaky(0.02, 429)), throttled(0), bounds{0, 1.04, doneIn(15 * s)})
}

func TestThrottleAwayFromTheUsualLimiter(t *testing.T) {
	const s = time.Second
	steady := func(name string, server func() sim.Server) sim.Scenario {
		return sim.Scenario{Name: name, Rate: 20, Duration: 300 * s, Server: server}
	}
	checkScenario(t, steady("429s that slowing down does not cure", sim.Flaky(0.25, 429)), throttled(0), bounds{1, 1.4, doneIn(330 * s)})
	checkScenario(t, steady("one backend in ten names a wait", func() sim.Server {
		flaky := sim.Flaky(0.1, 503)()
		return func(now time.Duration, attempt int) sim.Answer {
			a := flaky(now, attempt)
			a.Header = http.Header{"Retry-After": {"1"}}
			return a
		}
	}), throttled(0), bounds{0.1, 1.2, p99(10 * s)})
	checkScenario(t, sim.Scenario{Name: "a count that is always low", Workers: 64, Calls: 3000, Server: func() sim.Server {
		return func(now time.Duration, _ int) sim.Answer {
			if now == 0 {
				return sim.Answer{Status: 429, Header: http.Header{"Retry-After": {"1"}}}
			}
			return sim.Answer{Status: 200, Header: http.Header{"X-Ratelimit-Remaining": {"1"}}}
		}
	}}, throttled(0), bounds{0, 1.1, doneIn(30 * s)})

	// A sixth of these calls cannot be served. The rest must leave in time to be answered.
	late := sim.Scenario{Name: "too many calls, with deadlines", Rate: 60, Duration: 120 * s, RoundTrip: 300 * time.Millisecond, Deadline: 5 * s, Server: sim.Limiter(50, 429, "1")}
	checkScenario(t, late, throttled(50), bounds{18, 1, nil})
	checkScenario(t, late, throttled(0), bounds{25, 1, nil})
}

func TestLearnedPaceLiftsWhileIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := answer(429, "Retry-After", "1")
		transport := with(t, play(refusal, answer(200), refusal, answer(200)), throttled(0))
		for range 3 {
			roundTrip(transport, request(t.Context(), "POST", testURL, nil))
		}
		time.Sleep(3 * time.Minute)
		inParallel(200, func(int) { assert.Zero(t, get(transport, testURL).took) })
	})
}

func TestStatedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(200))
		transport := with(t, base, throttled(4))
		inParallel(9, func(int) { get(transport, testURL) })
		assert.Equal(t, slices.Repeat([]time.Duration{time.Second / 4}, 8), base.gaps())
	})
}

func TestPause(t *testing.T) {
	for name, first := range map[string]step{
		"Retry-After":           answer(429, "Retry-After", "10"),
		"Retry-After on a 503":  answer(503, "Retry-After", "10"),
		"a 429 that is final":   answer(429, "Retry-After", "10", "X-Should-Retry", "false"),
		"a quota that is spent": answer(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "10"),
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(first, answer(200))
			transport := with(t, base, throttled(0))
			roundTrip(transport, request(t.Context(), "POST", testURL, nil))
			inParallel(100, func(int) { assert.Equal(t, 200, get(transport, testURL).status) })
			assert.Equal(t, 10*time.Second, base.gaps()[0])
			assert.Less(t, busiest(base.times, time.Second/10), 20, "they resume in a wave")
			assert.Less(t, time.Since(base.times[0]), 20*time.Second)
		})
	}
	virtual(t, "holds those already in the queue", func(t *testing.T) {
		base := play(after(95*time.Millisecond, answer(429, "Retry-After", "10")), answer(200))
		transport := with(t, base, throttled(10))
		inParallel(5, func(int) { get(transport, testURL) })
		assert.Equal(t, 10_095*time.Millisecond, base.gaps()[0])
	})
	virtual(t, "does not follow from one call's own wait", func(t *testing.T) {
		p := throttled(0)
		p.Classify = func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Wait: time.Hour} }
		p.Statuses = []int{409}
		transport := with(t, play(answer(409), answer(200)), p)
		get(transport, testURL)
		assert.Equal(t, reply{status: 200, body: "body 200"}, get(transport, testURL))
	})
	virtual(t, "lasts an hour at most", func(t *testing.T) {
		transport := with(t, play(answer(429, "Retry-After", "99999999"), answer(200)), throttled(0))
		get(transport, testURL)
		time.Sleep(time.Hour)
		assert.Equal(t, 200, get(transport, testURL).status)
	})
}

func TestTurnThatComesTooLate(t *testing.T) {
	virtual(t, "for a first attempt", func(t *testing.T) {
		base := play(answer(200))
		transport := with(t, base, throttled(1))
		ctx, cancel := context.WithTimeout(t.Context(), 5500*time.Millisecond)
		defer cancel()
		inParallel(50, func(int) {
			body := oneShot("payload")
			if got := send(transport, request(ctx, "POST", testURL, body)); got.err != nil {
				assert.Equal(t, reply{err: httpretry.ErrThrottled, reason: httpretry.ReasonThrottled}, got)
			}
			assert.EqualValues(t, 1, body.closes.Load())
		})
		assert.Equal(t, 6, base.count())
	})
	virtual(t, "for a retry", func(t *testing.T) {
		got := send(with(t, answer(503), throttled(0.001)), request(t.Context(), "GET", testURL, nil))
		assert.Equal(t, "body 503", got.body)
		assert.Equal(t, httpretry.ReasonThrottled, got.reason)
		assert.Less(t, got.took, time.Second)
	})
}

func TestTenantsAreKeptApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type caller struct {
			url    string
			header []string
		}
		for _, tenant := range []func(string) caller{
			func(id string) caller { return caller{testURL, []string{"Authorization", id}} },
			func(id string) caller { return caller{testURL, []string{"x-api-key", id}} },
			func(id string) caller { return caller{url: "https://" + id + "@api.test"} },
			func(id string) caller { return caller{url: "https://api.test?page=1&api_key=" + id} },
			func(id string) caller { return caller{url: "https://" + id + ".test"} },
		} {
			transport := with(t, play(answer(429, "Retry-After", "600"), answer(200)), throttled(0))
			a, b := tenant("a"), tenant("b")
			assert.Equal(t, 429, get(transport, a.url, a.header...).status)
			assert.Equal(t, reply{status: 200, body: "body 200"}, get(transport, b.url, b.header...))
			assert.Equal(t, reply{err: httpretry.ErrThrottled}, get(transport, a.url, a.header...))
		}
	})
}

func TestRateLimitsSpareTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, answer(429, "Retry-After", "1"), throttled(0))
		inParallel(30, func(int) { get(transport, testURL) })
		assert.Empty(t, transport.Status().Origins)
	})
}

func TestLearnedPaceLifts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := sim.Scenario{Workers: 16, Calls: 20_000, Server: func() sim.Server {
			limited := sim.Limiter(10, 429, "1")()
			return func(now time.Duration, attempt int) sim.Answer {
				if now < 30*time.Second {
					return limited(now, attempt)
				}
				return sim.Answer{Status: 200}
			}
		}}.Run(func(base http.RoundTripper) http.RoundTripper { return with(t, base, throttled(0)) })
		assert.Zero(t, got.Failed)
		assert.InDelta(t, 10, got.PerSecond[20], 10)
		assert.Equal(t, 800, got.PerSecond[55], "as fast as the workers can go")
	})
}

func TestThrottleInheritance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := build(t, httpretry.Config{
			Base:   answer(200),
			Policy: httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 1, Key: func(r *http.Request) string { return r.URL.Path }}},
			Hosts:  map[string]httpretry.Policy{"fast.test": throttled(10), "free.test": throttled(httpretry.Off), "same.test": {}},
		})
		for host, want := range map[string]time.Duration{"fast.test": time.Second / 10, "free.test": 0, "same.test": time.Second} {
			get(transport, "http://"+host+"/"+host)
			assert.Zero(t, get(transport, "http://"+host+"/other/"+host).took)
			assert.Equal(t, want, get(transport, "http://"+host+"/"+host).took, host)
		}
	})
	_, err := httpretry.New(httpretry.Config{Policy: throttled(-2)})
	require.ErrorContains(t, err, "Policy.Throttle.Rate is -2; want")
}

func TestKeysAreBounded(t *testing.T) {
	transport := with(t, free, throttled(0))
	before := liveHeap()
	for i := range 100_000 {
		get(transport, testURL, "Authorization", fmt.Sprint(i))
	}
	assert.Less(t, liveHeap()-before, int64(8<<20))
	assert.Equal(t, 200, get(transport, testURL).status)
}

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
