package httpretry_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
)

// bounds are loose enough never to flake. The targets are in bench/.
type bounds struct {
	failed, load float64
	also         func(*testing.T, sim.Result)
}

func checkScenario(t *testing.T, s sim.Scenario, p httpretry.Policy, want bounds) {
	t.Helper()
	virtual(t, s.Name, func(t *testing.T) {
		got := s.Run(func(base http.RoundTripper) http.RoundTripper { return with(t, base, p) })
		assert.LessOrEqual(t, got.FailedPercent(), want.failed)
		assert.LessOrEqual(t, got.Load(), want.load)
		if want.also != nil {
			want.also(t, got)
		}
	})
}

func doneIn(d time.Duration) func(*testing.T, sim.Result) {
	return func(t *testing.T, r sim.Result) { assert.LessOrEqual(t, r.Took, d) }
}

func p99(d time.Duration) func(*testing.T, sim.Result) {
	return func(t *testing.T, r sim.Result) { assert.LessOrEqual(t, r.P99(), d) }
}

func TestScenarios(t *testing.T) {
	check := func(s sim.Scenario, want bounds) { checkScenario(t, s, httpretry.Policy{}, want) }
	check(sim.FlakyHost, bounds{0.1, 1.22, p99(time.Second / 2)})
	check(sim.HalfDead, bounds{5, 2.05, p99(12 * time.Second)})
	check(sim.Herd, bounds{0, 3, nil})
	check(sim.Restart, bounds{0.2, 1.22, func(t *testing.T, r sim.Result) {
		assert.LessOrEqual(t, r.Wasted, 60)
		assert.LessOrEqual(t, slices.Max(r.PerSecond), 3*200)
	}})
	failsAtOnce := func(t *testing.T, r sim.Result) { assert.Less(t, r.MedianFailure(), time.Second/10) }
	check(sim.LongOutage, bounds{100, 1.03, failsAtOnce})
	check(sim.QuietOutage, bounds{100, 1.3, failsAtOnce})
	check(sim.PoolOutage, bounds{1.8, 1.1, nil})
	check(sim.Overload, bounds{50, 1.9, nil})
	check(sim.SlightOverload, bounds{10, 1.65, nil})
	check(sim.Stall, bounds{9, 1.2, func(t *testing.T, r sim.Result) { assert.Less(t, r.LastRefusal, 30*time.Second) }})
	check(sim.Burst, bounds{0.2, 2.2, doneIn(15 * time.Second)})
	check(sim.Pool, bounds{3.5, 1.2, nil})
	check(sim.Scenario{Name: "a pool far above its limit", Workers: 64, Calls: 1000, Server: sim.Limiter(1, 429, "1")}, bounds{90, 2.8, nil})
	check(sim.Nested, bounds{100, 13, nil})

	check(sim.Scenario{Name: "a herd of 4,000", Workers: 4000, Calls: 4000, Server: sim.FailsFirst(2)}, bounds{0, 3, nil})
	check(sim.Scenario{Name: "half dead, with deadlines", Rate: 200, Duration: time.Minute, RoundTrip: 300 * time.Millisecond, Deadline: 5 * time.Second, Server: sim.HalfDead.Server}, bounds{11, 2.05, nil})
	check(sim.Scenario{Name: "one timeout is forgotten", Rate: 200, Duration: time.Minute, RoundTrip: 600 * time.Millisecond, Timeout: time.Second, Server: func() sim.Server {
		flaky, once := sim.FlakyHost.Server(), true
		return func(now time.Duration, attempt int) sim.Answer {
			if attempt > 1 && once {
				once = false
				return sim.Answer{Status: 200, Delay: time.Hour}
			}
			return flaky(now, attempt)
		}
	}}, bounds{0.5, 1.22, nil})
	check(sim.Scenario{Name: "504s as quick as a success", Rate: 200, Duration: time.Minute, RoundTrip: 300 * time.Millisecond, Server: sim.Flaky(0.15, 504)}, bounds{0.1, 1.22, nil})
	check(sim.Scenario{Name: "a restart, and little to spare after it", Rate: 200, Duration: time.Minute, Timeout: time.Second, Server: func() sim.Server {
		outage, queue := sim.Restart.Server(), sim.Queue(300, 0, 0)()
		return func(now time.Duration, attempt int) sim.Answer {
			if a := outage(now, attempt); a.Status != 200 {
				return a
			}
			return queue(now, attempt)
		}
	}}, bounds{0.2, 1.12, func(t *testing.T, r sim.Result) { assert.Less(t, r.LastRefusal, 15*time.Second) }})
	check(sim.Scenario{Name: "half dead, and latencies far apart", Rate: 200, Duration: time.Minute, Server: func() sim.Server {
		flaky, random := sim.HalfDead.Server(), rand.New(rand.NewPCG(3, 4))
		return func(now time.Duration, attempt int) sim.Answer {
			a := flaky(now, attempt)
			a.Delay = time.Duration(math.Exp(1.2*random.NormFloat64()) * float64(100*time.Millisecond))
			return a
		}
	}}, bounds{8, 2.05, nil})
	slow := sim.Restart
	slow.Name, slow.RoundTrip = "a restart, 2 s away", 2*time.Second
	check(slow, bounds{0.2, 1.22, nil})
}

func TestFleetScenarios(t *testing.T) {
	check := func(s sim.Scenario, want bounds) { checkScenario(t, s, httpretry.Policy{}, want) }
	check(sim.FleetHalf, bounds{25, 2.05, nil})
	check(sim.FleetRestart, bounds{0.5, 1.4, nil})
	check(sim.FleetTight, bounds{4.4, 1.3, nil})
	check(sim.CostlyOverload, bounds{19, 1.3, nil})
	check(sim.FleetOverload, bounds{23, 1.35, nil})
	check(sim.FleetStall, bounds{13, 1.15, nil})
	check(sim.HugeFleetStall, bounds{60, 1.3, func(t *testing.T, r sim.Result) { assert.Less(t, r.LastRefusal, 100*time.Second) }})
	check(sim.FleetOutage, bounds{100, 1.07, nil})
	virtual(t, "with a short Backoff", func(t *testing.T) {
		got := sim.FleetOutage.Run(func(base http.RoundTripper) http.RoundTripper { return with(t, base, httpretry.Policy{Backoff: quick}) })
		assert.Less(t, got.Load(), 1.1)
	})
}

func TestCallerScenarios(t *testing.T) {
	check := func(s sim.Scenario, want bounds) { checkScenario(t, s, httpretry.Policy{}, want) }
	check(sim.FlakyHurried, bounds{0.5, 1.22, nil})
	check(sim.HalfDeadHurried, bounds{7, 2.05, nil})
	check(sim.HalfRefused, bounds{15, 2.05, nil})
	check(sim.HurriedHandler, bounds{100, 1.1, func(t *testing.T, r sim.Result) { assert.Less(t, r.Slowest(), 600*time.Millisecond) }})
	check(sim.Proxy, bounds{100, 1.1, func(t *testing.T, r sim.Result) { assert.Less(t, r.Slowest(), 2500*time.Millisecond) }})
	check(sim.Sequential, bounds{100, 5, nil})
	check(sim.PoolDeadlines, bounds{1.3, 1.1, nil})
	check(sim.BusyBlip, bounds{0, 1.25, nil})
}

func TestSlowAnswersDoNotStarveTheQueue(t *testing.T) {
	blip := func(length, answerTakes time.Duration) func() sim.Server {
		return func() sim.Server {
			return func(now time.Duration, _ int) sim.Answer {
				if now < length {
					return sim.Answer{Status: 503}
				}
				return sim.Answer{Status: 200, Delay: answerTakes}
			}
		}
	}
	for _, s := range []sim.Scenario{
		{Name: "a batch", Workers: 1000, Calls: 1000, Server: blip(time.Second/10, 2*time.Second)},
		{Name: "answers slower than MaxWait", Workers: 64, Calls: 64, Server: blip(time.Second/10, 30*time.Second)},
		{Name: "steady traffic", Rate: 20, Duration: 20 * time.Second, Server: blip(5*time.Second, 30*time.Second)},
	} {
		checkScenario(t, s, httpretry.Policy{}, bounds{0, 2.2, nil})
	}
}

func TestFailFast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(503))
		transport := with(t, base, httpretry.Policy{MaxAttempts: 3, Backoff: quick, Budget: httpretry.Budget{Reserve: 3, MaxWait: httpretry.Off}})
		var last reply
		for range 50 {
			last = send(transport, request(t.Context(), "GET", testURL, nil))
		}
		assert.Equal(t, 54, base.count())
		assert.Equal(t, reply{status: 503, body: "body 503", reason: httpretry.ReasonBudget}, last)
	})
}

// drain leaves testURL's origin with no permit, at an account whose Reserve is 1.
func drain(t *testing.T, transport *httpretry.Transport) {
	t.Helper()
	ctx := httpretry.WithCall(t.Context(), httpretry.Call{MaxAttempts: 2})
	require.Equal(t, 503, roundTrip(transport, request(ctx, "GET", testURL, nil)).status)
}

func TestQueueOrder(t *testing.T) {
	p := httpretry.Policy{MaxAttempts: 2, Backoff: quick, Budget: httpretry.Budget{Reserve: 1}}
	virtual(t, "serves the oldest first", func(t *testing.T) {
		var mu sync.Mutex
		var order []string
		transport := with(t, step(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if httpretry.AttemptNumber(req.Context()) > 1 {
				order = append(order, req.URL.RawQuery)
			}
			return answer(503)(req)
		}), p)
		inParallel(4, func(i int) {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond)
			get(transport, fmt.Sprint(testURL, "?", i))
		})
		assert.Equal(t, []string{"0", "1", "2", "3"}, order)
	})
	virtual(t, "serves first a call that must leave sooner", func(t *testing.T) {
		transport := httpretry.Wrap(during(5*time.Second, answer(503), answer(200)))
		var calls sync.WaitGroup
		every(&calls, time.Second/100, 700, func(i int) {
			if i != 490 {
				get(transport, testURL)
				return
			}
			ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
			defer cancel()
			got := roundTrip(transport, request(ctx, "GET", testURL, nil))
			assert.Equal(t, 200, got.status)
			assert.Less(t, got.took, time.Second, "the calls before it take 3 s")
		})
		calls.Wait()
	})
}

func TestOriginsHaveTheirOwnBudgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, step(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/dead" || httpretry.AttemptNumber(req.Context()) == 1 {
				return answer(503)(req)
			}
			return answer(200)(req)
		}), httpretry.Policy{Backoff: second})
		inParallel(1003, func(i int) {
			if i < 1000 {
				get(transport, []string{"https://a.test/dead", "https://A.test.:443/dead"}[i%2])
				return
			}
			time.Sleep(5 * time.Second)
			other := []string{"https://b.test", "http://a.test", "https://a.test:8443"}[i-1000]
			assert.Equal(t, reply{status: 200, body: "body 200", took: time.Second}, get(transport, other))
		})
		origins := transport.Status().Origins
		require.NotEmpty(t, origins)
		assert.True(t, origins[0].Down)
		assert.Equal(t, "a.test:443", origins[0].Origin)
	})
}

// every starts n calls, gap apart.
func every(calls *sync.WaitGroup, gap time.Duration, n int, call func(i int)) {
	calls.Go(func() {
		for i := range n {
			calls.Go(func() { call(i) })
			time.Sleep(gap)
		}
	})
}

// liveHeap returns the bytes in use, stacks included.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

var bare503 = step(func(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: 503, Body: http.NoBody}, nil
})

func TestManyFailingHostsLeaveLittleBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Time stands all but still, so no account heals.
		transport := with(t, bare503, httpretry.Policy{MaxAttempts: 2, Backoff: httpretry.Backoff{Initial: 1}})
		before := liveHeap()
		req := request(t.Context(), "GET", testURL, nil)
		for i := range 30_000 {
			req.URL.Host = fmt.Sprint("host-", i, ".test")
			roundTrip(transport, req)
		}
		assert.Less(t, liveHeap()-before, int64(12<<20))
		assert.Len(t, transport.Status().Origins, 4096)
	})
}

func TestSmallScenarios(t *testing.T) {
	check := func(s sim.Scenario, want bounds) { checkScenario(t, s, httpretry.Policy{}, want) }
	check(sim.StrayLimits, bounds{3, 1.6, nil})
	check(sim.FailsTwice, bounds{0, 3, nil})
	check(sim.FailsOnce, bounds{0, 2, nil})
	check(sim.Poller, bounds{6, 2.1, nil})
	check(sim.Scenario{Name: "a burst that takes a while to start", Rate: 400, Duration: time.Second, Server: sim.SmallBurst.Server}, bounds{0.5, 2.3, nil})
	check(sim.SmallBurst, bounds{0.5, 2.3, nil})
	check(sim.Scenario{Name: "8 a second, each fails three times", Rate: 8, Duration: time.Minute, Server: sim.FailsFirst(3)}, bounds{0, 4, nil})
	check(sim.Scenario{Name: "200 at once, each gets up to three 429s", Workers: 200, Calls: 200, Server: sim.FailsUpTo(3, 429)}, bounds{1, 2.9, nil})
	check(sim.Scenario{Name: "5 a second, each gets up to four 429s", Rate: 5, Duration: 80 * time.Second, Server: sim.FailsUpTo(4, 429)}, bounds{1, 3.4, nil})
	check(sim.Scenario{Name: "ten workers, 60 a minute", Workers: 10, Calls: 300, Server: sim.Window(60, time.Minute, false)}, bounds{1, 1.2, nil})
	check(sim.Scenario{Name: "ten workers, 1 a second", Workers: 10, Calls: 300, Server: sim.Limiter(1, 429, "")}, bounds{40, 4, nil})
}
