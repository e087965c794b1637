package httpretry_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim/quota"
)

// drainBatch has workers share so many calls. It returns how many failed, and how long all took.
func drainBatch(transport http.RoundTripper, workers, calls int, method string) (lost int, took time.Duration) {
	var next, failed atomic.Int64
	start := time.Now()
	inParallel(workers, func(int) {
		for id := next.Add(1); id <= int64(calls); id = next.Add(1) {
			if roundTrip(transport, request(context.Background(), method, fmt.Sprint(testURL, "/", id), nil)).status != 200 {
				failed.Add(1)
			}
		}
	})
	return int(failed.Load()), time.Since(start)
}

func TestUnsetMaxElapsedYieldsToTheThrottle(t *testing.T) {
	const m = time.Minute
	for name, tc := range map[string]struct {
		policy httpretry.Policy
		closed time.Duration
		lost   int
	}{
		"a queue at a stated rate":    {throttled(0.1), 0, 0},
		"unless MaxElapsed is set":    {httpretry.Policy{MaxElapsed: 2 * m, Throttle: &httpretry.Throttle{Rate: 0.1}}, 0, 37},
		"a queue after a full wait":   {throttled(0), 2 * m, 0},
		"not a longer pause":          {throttled(0), 5 * m, 50},
		"unless MaxWait covers it":    {httpretry.Policy{Throttle: &httpretry.Throttle{MaxWait: 10 * m}}, 5 * m, 0},
		"and MaxElapsed is not set":   {httpretry.Policy{MaxElapsed: m, Throttle: &httpretry.Throttle{MaxWait: 10 * m}}, 5 * m, 50},
		"or MaxElapsed is turned off": {httpretry.Policy{MaxElapsed: httpretry.Off, Throttle: &httpretry.Throttle{}}, 5 * m, 0},
	} {
		virtual(t, name, func(t *testing.T) {
			lost, _ := drainBatch(with(t, closedFor(tc.closed, 429), tc.policy), 50, 50, "GET")
			assert.Equal(t, tc.lost, lost)
		})
	}
	virtual(t, "a long run of refusals, with unlimited attempts", func(t *testing.T) {
		opens := time.Now().Add(10 * m)
		base := step(func(req *http.Request) (*http.Response, error) {
			if time.Now().Before(opens) {
				return answer(429)(req)
			}
			return answer(200)(req)
		})
		lost, _ := drainBatch(with(t, base, httpretry.Policy{MaxAttempts: httpretry.Unlimited, Throttle: &httpretry.Throttle{}}), 50, 50, "GET")
		assert.Zero(t, lost)
	})
}

func TestLongQueueFailsNoOtherCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky := play(answer(503), answer(200))
		transport := build(t, httpretry.Config{Hosts: map[string]httpretry.Policy{"api.test": throttled(100)}, Base: step(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "other.test" {
				return flaky.RoundTrip(req)
			}
			return answer(200)(req)
		})})
		var batch sync.WaitGroup
		batch.Go(func() {
			lost, _ := drainBatch(transport, 21_000, 21_000, "GET")
			assert.Zero(t, lost)
		})
		synctest.Wait()
		for range 2 {
			assert.Equal(t, 200, get(transport, testURL, "Authorization", "another tenant").status)
		}
		assert.Equal(t, 200, get(transport, "https://other.test").status)
		batch.Wait()
	})
}

func TestAnswerThatUsedNoQuotaLeavesThePause(t *testing.T) {
	for name, noEvidence := range map[string]step{
		"cached": answer(200, "Age", "5"), "304": answer(304), "401": answer(401), "500": answer(500), "error": fail(assert.AnError),
	} {
		virtual(t, name, func(t *testing.T) {
			closed := closedFor(time.Minute, 429)
			transport := with(t, play(closed, noEvidence, closed), throttled(0))
			drainBatch(transport, 1, 1, "POST")
			time.AfterFunc(time.Second, func() { get(transport, testURL) })
			lost, _ := drainBatch(transport, 10, 10, "POST")
			assert.Zero(t, lost)
		})
	}
}

func TestQueuedCallsMoveToAFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := throttled(10)
		p.Fallbacks = []string{"https://eu.test"}
		closed := closedFor(100*time.Second, 429)
		transport := build(t, httpretry.Config{Hosts: map[string]httpretry.Policy{"api.test": p}, Base: step(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "eu.test" {
				return answer(200)(req)
			}
			return closed(req)
		})})
		lost, took := drainBatch(transport, 10, 10, "GET")
		assert.Zero(t, lost)
		assert.Less(t, took, 5*time.Second)
	})
}

func TestReloadKeepsTheLowestRateOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := httpretry.Policy{Throttle: &httpretry.Throttle{Key: func(*http.Request) string { return "one" }}}
		hosts := map[string]httpretry.Policy{"api.test": throttled(1)}
		transport := build(t, httpretry.Config{Base: answer(200), Policy: p, Hosts: hosts})
		get(transport, testURL)
		require.NoError(t, transport.SetPolicies(p, hosts))
		assert.Equal(t, time.Second, get(transport, "https://other.test").took)
	})
}

func TestFirstStatedRateReachesWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := answer(429, "Retry-After", "10")
		transport := with(t, play(refusal, answer(200)), throttled(0))
		start := time.Now()
		var calls sync.WaitGroup
		for range 50 {
			calls.Go(func() { roundTrip(transport, request(t.Context(), "POST", testURL, nil)) })
			synctest.Wait()
		}
		require.NoError(t, transport.SetPolicies(throttled(1), nil))
		calls.Wait()
		assert.GreaterOrEqual(t, time.Since(start), 58*time.Second, "the pause, and then one a second")
	})
}

func TestFewRefusalsDoNotCollapseTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ok, refusal := after(10*time.Millisecond, answer(200)), after(10*time.Millisecond, answer(429, "Retry-After-Ms", "20"))
		script := append(slices.Repeat([]step{ok}, 300), refusal, ok, refusal, refusal, ok)
		_, took := drainBatch(with(t, play(script...), throttled(0)), 1, 800, "GET")
		assert.Less(t, took, 12*time.Second)
	})
}

func TestLockedResourcesDoNotSlowABatchToACrawl(t *testing.T) {
	var took []time.Duration
	for seed := range uint64(21) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			random, locks := rand.New(rand.NewPCG(seed, 0)), map[string]int{}
			lost, d := drainBatch(with(t, step(func(req *http.Request) (*http.Response, error) {
				mu.Lock()
				if _, seen := locks[req.URL.Path]; !seen {
					locks[req.URL.Path] = max(random.IntN(15)-11, 0) // One in five refuses one to three requests.
				}
				locks[req.URL.Path]--
				reply := answer(200)
				if locks[req.URL.Path] >= 0 {
					reply = answer(429)
				}
				mu.Unlock()
				return after(150*time.Millisecond, reply)(req)
			}), throttled(0)), 10, 300, "GET")
			assert.Zero(t, lost)
			took = append(took, d)
		})
	}
	slices.Sort(took)
	assert.Less(t, took[len(took)/2], 90*time.Second, "three times as long as with no throttle")
}

// Workers that keep in step all meet a cold resource at once, which looks like a closed window.
func TestWorkersThatAllMeetColdResourcesSoonGoOn(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			workers := 8 + random.IntN(12)
			refusal := answer(429)
			if seed%2 == 0 {
				refusal = answer(429, "Retry-After", "1")
			}
			start := time.Now()
			var firstServed time.Duration
			var once sync.Once
			lost, _ := drainBatch(with(t, step(func(req *http.Request) (*http.Response, error) {
				if httpretry.AttemptNumber(req.Context()) <= 3 {
					return after(150*time.Millisecond, refusal)(req)
				}
				once.Do(func() { firstServed = time.Since(start) })
				return after(150*time.Millisecond, answer(200))(req)
			}), throttled(0)), workers, workers, "GET")
			assert.Zero(t, lost, "seed %d", seed)
			assert.Less(t, firstServed, 30*time.Second, "seed %d, %d workers", seed, workers)
		})
	}
}

func playThrottled(t *testing.T, c quota.Case) quota.Score {
	return c.Play(t, func(base http.RoundTripper) http.RoundTripper { return with(t, base, throttled(0)) })
}

func TestLimitsThatAreNoRate(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		api  quota.API
		most quota.Score
	}{
		"concurrency":              {quota.API{Algorithm: quota.Concurrency, Limit: 8}, quota.Score{Lost: 0.1, Time: 1.3, Refused: 5}},
		"concurrency, with a wait": {quota.API{Algorithm: quota.Concurrency, Limit: 8, RetryAfter: true}, quota.Score{Lost: 0.1, Time: 1.3, Refused: 5}},
		"strays that name a wait":  {quota.API{Algorithm: quota.Concurrency, Limit: 1000, RetryAfter: true, Strays: 0.01}, quota.Score{Lost: 0.1, Time: 3, Refused: 2}},
	} {
		tc.api.Service = 50 * ms
		tc.api.RoundTrip = 4 * ms
		got := playThrottled(t, quota.Case{API: tc.api, Processes: 1, Workers: 24, Calls: 6000})
		assert.LessOrEqual(t, got.Lost, tc.most.Lost, name)
		assert.LessOrEqual(t, got.Time, tc.most.Time, name)
		assert.LessOrEqual(t, got.Refused, tc.most.Refused, name)
	}
}

// The benchmarks play many more cases, beside other libraries.
func TestThrottleHelpsOnRandomAPIs(t *testing.T) {
	var on, off []quota.Score
	for _, kind := range slices.Concat(quota.Kinds, quota.HeldOut) {
		for _, c := range kind.Draw(1, 8) {
			if c.Calls <= 600 {
				on = append(on, playThrottled(t, c))
				off = append(off, c.Play(t, func(base http.RoundTripper) http.RoundTripper { return httpretry.Wrap(base) }))
			}
		}
	}
	t.Logf("%d cases: %+v with the throttle, %+v without", len(on), quota.Mean(on), quota.Mean(off))
	assert.Less(t, quota.Mean(on).Lost, 0.7*quota.Mean(off).Lost)
	assert.Less(t, quota.Mean(on).Refused, 0.7*quota.Mean(off).Refused)
}

func TestRoutesNewRateDoesNotBecomeItsHosts(t *testing.T) {
	for _, first := range []string{"/search", "/pay"} {
		virtual(t, "first call to "+first, func(t *testing.T) {
			policy := func(search httpretry.Policy) httpretry.Policy {
				return httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 100}, Routes: map[string]httpretry.Policy{"/search": search}}
			}
			transport := with(t, answer(200), policy(httpretry.Policy{MaxAttempts: 2}))
			get(transport, "https://api.test"+first)
			require.NoError(t, transport.SetPolicies(policy(httpretry.Policy{MaxAttempts: 2, Throttle: &httpretry.Throttle{Rate: 1}}), nil))
			time.Sleep(time.Hour)
			errs := make([]error, 50)
			inParallel(50, func(i int) {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
				defer cancel()
				errs[i] = roundTrip(transport, request(ctx, "POST", "https://api.test/pay", nil)).err
			})
			lost := 0
			for _, err := range errs {
				if err != nil {
					require.ErrorIs(t, err, httpretry.ErrThrottled)
					lost++
				}
			}
			assert.Zero(t, lost, "of 50 calls to /pay, whose Rate is 100")
		})
	}
}
