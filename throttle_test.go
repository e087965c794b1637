package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/internal/testkit/throttletest"
)

func throttled(rate float64) httpretry.Policy {
	return httpretry.Policy{Throttle: &httpretry.Throttle{Rate: rate}}
}

func TestThrottleConformance(t *testing.T) {
	throttletest.RunVirtually(t, nil)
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
	for _, retryAfter := range []string{"1", ""} { // A fast limit serves some of the calls that test a pause.
		fast := sim.Scenario{Name: "fast " + retryAfter, Workers: 64, Calls: 5000, RoundTrip: 27 * time.Millisecond, Server: sim.Limiter(500, 429, retryAfter)}
		checkScenario(t, fast, throttled(0), bounds{0, 1.1, doneIn(12 * s)})
	}
	// One run in twenty takes 11 s to find out that these are noise, and the last call may then back off.
	checkScenario(t, pool("stray 429s", 3000, sim.Flaky(0.02, 429)), throttled(0), bounds{0, 1.04, doneIn(25 * s)})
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

func TestLearnedRateLiftsWhileIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := answer(429, "Retry-After", "1")
		transport := with(t, play(refusal, refusal, answer(200), refusal, answer(200)), throttled(0))
		for range 4 {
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

func TestSlotThatComesTooLate(t *testing.T) {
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
		p := throttled(0.001)
		p.MaxElapsed = time.Minute
		got := send(with(t, answer(503), p), request(t.Context(), "GET", testURL, nil))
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
			refusal := answer(429, "Retry-After", "600")
			transport := with(t, play(refusal, refusal, answer(200)), throttled(0))
			a, b := tenant("a"), tenant("b")
			assert.Equal(t, 429, get(transport, a.url, a.header...).status)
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

func TestRotatingKeysDoNotBypassTheBudget(t *testing.T) {
	for _, callsPerKey := range []int64{1, 5} {
		virtual(t, fmt.Sprint(callsPerKey), func(t *testing.T) {
			var calls atomic.Int64
			p := httpretry.Policy{Throttle: &httpretry.Throttle{Key: func(*http.Request) string { return fmt.Sprint(calls.Add(1) / callsPerKey) }}}
			got := sim.Scenario{Rate: 50, Duration: 30 * time.Second, Server: sim.Limiter(0, 429, "1")}.
				Run(func(base http.RoundTripper) http.RoundTripper { return with(t, base, p) })
			assert.Less(t, got.Load(), 1.5)
		})
	}
}

func TestSlowLimitWithNoHint(t *testing.T) {
	const limit = 20 // a minute
	for name, server := range map[string]func() sim.Server{
		"window": func() sim.Server {
			window := sim.Window(limit, time.Minute, false)()
			return func(now time.Duration, attempt int) sim.Answer {
				return sim.Answer{Status: window(now, attempt).Status}
			}
		},
		"bucket": func() sim.Server {
			bucket := sim.Limiter(limit, 429, "")()
			return func(now time.Duration, attempt int) sim.Answer { return bucket(now/60, attempt) }
		},
	} {
		for _, workers := range []int{1, 4, 16} {
			s := sim.Scenario{Name: fmt.Sprint(name, " ", workers), Workers: workers, Calls: 5 * limit, Server: server}
			// A rate that is too high falls over several pauses, and now and then one call
			// spends all its attempts on the way down.
			checkScenario(t, s, throttled(0), bounds{1, 2.5, doneIn(450 * time.Second)})
		}
	}
}

func TestQueueHoldsOnlyCallsThatMayBeServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The server can take 600 calls within MaxElapsed, of the 1,500 that arrive in that time.
		p := throttled(0)
		p.MaxElapsed = 30 * time.Second
		var waiting atomic.Int32
		got := sim.Scenario{Rate: 50, Duration: 90 * time.Second, Server: sim.Limiter(20, 429, "1")}.Run(func(base http.RoundTripper) http.RoundTripper {
			transport := with(t, base, p)
			return step(func(req *http.Request) (*http.Response, error) {
				defer waiting.Add(-1)
				assert.Less(t, waiting.Add(1), int32(1100))
				return transport.RoundTrip(req)
			})
		})
		assert.Greater(t, got.Calls-got.Failed, 20*100)
	})
}

func TestBurstAndCost(t *testing.T) {
	const s = time.Second
	cost := func(r *http.Request) float64 {
		n, _ := strconv.ParseFloat(r.URL.RawQuery, 64)
		return n
	}
	for name, tc := range map[string]struct {
		burst int
		costs []string
		gaps  []time.Duration
	}{
		"a burst, then the rate":       {20, []string{"10", "10", "10", "10"}, []time.Duration{0, s, s}},
		"more than the burst":          {0, []string{"50", "10", "1"}, []time.Duration{5 * s, s}},
		"a large one waits for room":   {30, []string{"20", "30", "10"}, []time.Duration{2 * s, s}},
		"what is free does not wait":   {0, []string{"50", "0", "1"}, []time.Duration{0, 5 * s}},
		"nonsense counts as a request": {0, []string{"NaN", "-5", "Inf", "1"}, []time.Duration{s / 10, s / 10, s / 10}},
	} {
		for _, store := range []httpretry.Store{nil, new(memoryStore)} {
			virtual(t, fmt.Sprintf("%s, %T", name, store), func(t *testing.T) {
				base := play(answer(200))
				transport := with(t, base, httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 10, Burst: tc.burst, Cost: cost, Store: store}})
				for _, c := range tc.costs {
					assert.Equal(t, 200, get(transport, testURL+"?"+c).status)
				}
				assert.Equal(t, tc.gaps, base.gaps())
			})
		}
	}
}

func TestMaxWaitOutlastsMaxElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(200))
		transport := with(t, base, httpretry.Policy{MaxElapsed: time.Second, Throttle: &httpretry.Throttle{Rate: 1, MaxWait: 9500 * time.Millisecond}})
		inParallel(20, func(int) { get(transport, testURL) })
		assert.Equal(t, 10, base.count())
	})
}

func TestSetPoliciesChangesTheRateAtOnce(t *testing.T) {
	for _, store := range []httpretry.Store{nil, new(memoryStore)} {
		virtual(t, fmt.Sprintf("%T", store), func(t *testing.T) {
			transport := with(t, answer(200), httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 0.001, Store: store}})
			get(transport, testURL)
			require.NoError(t, transport.SetPolicies(httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 1000, Store: store}}, nil))
			inParallel(100, func(int) {
				got := get(transport, testURL)
				assert.Equal(t, 200, got.status)
				assert.Less(t, got.took, time.Second)
			})
		})
	}
}

func TestRetryDoesNotBringBackAnOldRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, play(after(2*time.Second, answer(502)), answer(200)), throttled(0.1))
		var old sync.WaitGroup
		old.Go(func() { get(transport, testURL) })
		synctest.Wait()
		require.NoError(t, transport.SetPolicies(throttled(10), nil))
		inParallel(100, func(int) { assert.Equal(t, 200, get(transport, testURL).status) })
		old.Wait()
	})
}

func TestKeyInUseOutlastsManyOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, free, throttled(1))
		get(transport, testURL, "Authorization", "hot")
		var waiting sync.WaitGroup
		waiting.Go(func() { get(transport, testURL, "Authorization", "hot") })
		synctest.Wait()
		for i := range 20_000 {
			get(transport, testURL, "Authorization", fmt.Sprint(i))
		}
		assert.Equal(t, 2*time.Second, get(transport, testURL, "Authorization", "hot").took)
		waiting.Wait()
	})
}

func TestWaitIsAnnouncedOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		rate  float64
		base  func() http.RoundTripper
		waits []time.Duration
	}{
		"a slow rate": {0.1, func() http.RoundTripper { return answer(200) }, slices.Repeat([]time.Duration{10 * time.Second}, 8)},
		"a fast rate": {100, func() http.RoundTripper { return answer(200) }, nil},
		"a pause":     {0, func() http.RoundTripper { return closedFor(100*time.Second, 429) }, []time.Duration{100 * time.Second}},
	} {
		virtual(t, name, func(t *testing.T) {
			var waits []time.Duration
			events := make(chan httpretry.Event, 100)
			transport := build(t, httpretry.Config{
				Base: tc.base(), Policy: httpretry.Policy{MaxAttempts: 1, Throttle: &httpretry.Throttle{Rate: tc.rate}},
				OnEvent: func(_ context.Context, e httpretry.Event) { events <- e },
			})
			if tc.rate == 0 { // So many refusals leave no doubt about the pause.
				inParallel(8, func(int) { get(transport, testURL) })
			} else {
				for range 8 {
					get(transport, testURL)
				}
			}
			took := get(transport, testURL).took
			for close(events); len(events) > 0; {
				if e := <-events; e.Kind == httpretry.EventWaiting {
					assert.Equal(t, "throttle", e.Cause)
					assert.Equal(t, took, e.Wait)
					waits = append(waits, e.Wait)
				}
			}
			assert.Equal(t, tc.waits, waits)
		})
	}
}

func TestLearnedRateLifts(t *testing.T) {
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

func TestRouteWithARateHasItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := throttled(10)
		p.Routes = map[string]httpretry.Policy{"/search": throttled(1), "/other": {MaxAttempts: 2}}
		transport := with(t, answer(200), p)
		var took []time.Duration
		for _, path := range []string{"/search", "/", "/other", "/search"} {
			took = append(took, get(transport, "http://api.test"+path).took)
		}
		assert.Equal(t, []time.Duration{0, 0, 100 * time.Millisecond, 900 * time.Millisecond}, took)
	})
}

func TestFallbackHasItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := throttled(0.001)
		p.Fallbacks = []string{"https://eu.test"}
		transport := build(t, httpretry.Config{Base: play(answer(503), answer(200)), Hosts: map[string]httpretry.Policy{"api.test": p}})
		assert.Equal(t, 200, get(transport, testURL).status)
	})
}

func TestKeysAreBounded(t *testing.T) {
	transport := with(t, free, throttled(0))
	before := liveHeap()
	for i := range 50_000 {
		get(transport, testURL, "Authorization", fmt.Sprint(i))
	}
	assert.Less(t, liveHeap()-before, int64(8<<20))
	assert.Equal(t, 200, get(transport, testURL).status)
}

func TestHostsThatShareAKeyKeepTheLowestRate(t *testing.T) {
	for _, other := range []float64{0, 100} {
		synctest.Test(t, func(t *testing.T) {
			shared := throttled(other)
			shared.Throttle.Key = func(*http.Request) string { return "tenant" }
			transport := build(t, httpretry.Config{Base: free, Policy: shared, Hosts: map[string]httpretry.Policy{"slow.test": throttled(1)}})
			start := time.Now()
			for range 10 {
				get(transport, "https://slow.test/")
				get(transport, "https://other.test/")
			}
			assert.Equal(t, 19*time.Second, time.Since(start))
		})
	}
}
