package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

// closedFor takes a millisecond to refuse with Retry-After, until d has passed.
func closedFor(d time.Duration, status int, header ...string) step {
	opens := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if left := time.Until(opens); left > 0 {
			return after(time.Millisecond, answer(status, append([]string{"Retry-After", fmt.Sprint(left.Seconds())}, header...)...))(req)
		}
		return answer(200)(req)
	}
}

// failuresOf makes 20 GETs a second for a minute, and counts those that fail.
func failuresOf(transport http.RoundTripper, deadline time.Duration) (failed int, slowest time.Duration) {
	var calls sync.WaitGroup
	var mu sync.Mutex
	for range 20 * 60 {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			got := roundTrip(transport, request(ctx, "GET", testURL, nil))
			mu.Lock()
			defer mu.Unlock()
			if slowest = max(slowest, got.took); got.status != 200 {
				failed++
			}
		})
		time.Sleep(time.Second / 20)
	}
	calls.Wait()
	return failed, slowest
}

func TestPause(t *testing.T) {
	const d = 10 * time.Second
	for name, server := range map[string]func() []step{
		"Retry-After":          func() []step { return []step{closedFor(d, 429)} },
		"Retry-After on a 503": func() []step { return []step{closedFor(d, 503)} },
		"a 429 that is final":  func() []step { return []step{closedFor(d, 429, "X-Should-Retry", "false")} },
		"a quota that is spent": func() []step {
			return []step{answer(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "10"), closedFor(d, 429)}
		},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(server()...)
			transport := with(t, base, throttled(0))
			roundTrip(transport, request(t.Context(), "POST", testURL, nil))
			inParallel(100, func(int) { get(transport, testURL) })
			assert.GreaterOrEqual(t, base.times[4].Sub(base.times[0]), d, "more than three calls tested the pause")
			assert.Less(t, busiest(base.times, time.Second/10), 20, "they resume in a wave")
			assert.Less(t, time.Since(base.times[0]), 2*d)
		})
	}
	virtual(t, "follows an error that Classify calls a shared limit", func(t *testing.T) {
		p := throttled(0)
		p.MaxAttempts, p.Classify = 1, func(httpretry.Attempt) httpretry.Decision {
			return httpretry.Decision{Verdict: httpretry.Retry, Limit: httpretry.LimitShared, Wait: d}
		}
		transport := with(t, fail(assert.AnError), p)
		get(transport, testURL)
		assert.Equal(t, d, get(transport, testURL).took)
	})
	virtual(t, "holds those already in the queue", func(t *testing.T) {
		base := play(closedFor(time.Second/2, 429))
		transport := with(t, base, throttled(10))
		inParallel(5, func(int) { assert.Equal(t, 200, get(transport, testURL).status) })
		assert.Equal(t, []time.Duration{100 * time.Millisecond, 401 * time.Millisecond}, base.gaps()[:2])
	})
	virtual(t, "refuses those in the queue as soon as it is confirmed", func(t *testing.T) {
		base := play(closedFor(time.Hour, 429))
		transport := with(t, base, throttled(10))
		inParallel(50, func(int) { assert.Less(t, get(transport, testURL).took, time.Second) })
		assert.Equal(t, 2, base.count())
	})
	virtual(t, "is not lifted by a test that ends in an error", func(t *testing.T) {
		closed := closedFor(time.Minute, 429)
		transport := with(t, play(closed, fail(assert.AnError), closed), throttled(0))
		roundTrip(transport, request(t.Context(), "POST", testURL, nil))
		get(transport, testURL)
		assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", testURL, nil)).status)
	})
	virtual(t, "is seldom tested if it is real", func(t *testing.T) {
		base := play(closedFor(time.Hour, 429))
		transport := with(t, base, throttled(0))
		for range 3000 {
			get(transport, testURL)
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, base.count(), 12)
	})
	virtual(t, "is not tested by a call that can wait and cannot be repeated", func(t *testing.T) {
		spent := answer(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30")
		transport := with(t, play(spent, closedFor(30*time.Second, 429)), throttled(0))
		for range 3 {
			assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", testURL, nil)).status)
		}
	})
	virtual(t, "is tested by a call behind one that cannot be repeated", func(t *testing.T) {
		limited := answer(429, "Retry-After", "100")
		transport := with(t, play(limited, limited, answer(200)), throttled(0))
		var calls sync.WaitGroup
		for _, method := range []string{"GET", "GET", "POST"} {
			calls.Go(func() { roundTrip(transport, request(t.Context(), method, testURL, nil)) })
			time.Sleep(time.Millisecond)
		}
		assert.Less(t, get(transport, testURL).took, 10*time.Second)
		calls.Wait()
	})
	virtual(t, "is not announced to the call that is about to test it", func(t *testing.T) {
		var announced atomic.Int32
		transport := build(t, httpretry.Config{
			Base: closedFor(100*time.Second, 429, "X-Should-Retry", "false"), Policy: throttled(0),
			OnEvent: func(_ context.Context, e httpretry.Event) {
				if e.Kind == httpretry.EventWaiting {
					announced.Add(1)
				}
			},
		})
		for range 3 {
			assert.Less(t, get(transport, testURL).took, time.Second)
			time.Sleep(time.Second / 10)
		}
		assert.Zero(t, announced.Load())
	})
	virtual(t, "does not follow from one call's own wait", func(t *testing.T) {
		p := throttled(0)
		p.Classify = func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Wait: time.Hour} }
		p.Statuses = []int{409}
		transport := with(t, play(answer(409), answer(409), answer(200)), p)
		get(transport, testURL)
		get(transport, testURL)
		assert.Equal(t, reply{status: 200, body: "body 200"}, get(transport, testURL))
	})
	virtual(t, "lasts an hour at most", func(t *testing.T) {
		refusal := after(time.Millisecond, answer(429, "Retry-After", "99999999"))
		transport := with(t, play(refusal, refusal, answer(200)), throttled(0))
		inParallel(2, func(int) { get(transport, testURL) })
		time.Sleep(time.Hour)
		inParallel(3, func(int) { assert.Less(t, get(transport, testURL).took, 2*time.Second) })
	})
}

func TestLimitedRouteDoesNotHoldOthers(t *testing.T) {
	for name, tc := range map[string]struct {
		limited   step
		calls     int
		deadline  time.Duration
		mayFail   int
		mayLast   time.Duration
		otherTake time.Duration
	}{
		"one call":                       {answer(429, "Retry-After", "20"), 1, 10 * time.Second, 0, time.Second / 10, 20 * time.Millisecond},
		"one call, and patient others":   {answer(429, "Retry-After", "20"), 1, time.Hour, 0, time.Second / 10, 20 * time.Millisecond},
		"one call, and slow others":      {answer(429, "Retry-After", "20"), 1, 10 * time.Second, 0, 9 * time.Second, 8 * time.Second},
		"one call that is given no wait": {answer(429), 1, 10 * time.Second, 0, time.Second / 10, 20 * time.Millisecond},
		"a header in one success":        {answer(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3000"), 1, time.Second, 0, time.Second / 10, 20 * time.Millisecond},
		"two calls":                      {answer(429, "Retry-After", "20"), 2, 10 * time.Second, 21, time.Second, 20 * time.Millisecond},
	} {
		virtual(t, name, func(t *testing.T) {
			transport := with(t, step(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == "/limited" {
					return after(20*time.Millisecond, tc.limited)(req)
				}
				return after(tc.otherTake, answer(200))(req)
			}), throttled(0))
			var limited sync.WaitGroup
			defer limited.Wait()
			for range tc.calls {
				limited.Go(func() {
					time.Sleep(5 * time.Second)
					get(transport, "https://api.test/limited")
				})
			}
			failed, slowest := failuresOf(transport, tc.deadline)
			assert.LessOrEqual(t, failed, tc.mayFail)
			assert.LessOrEqual(t, slowest, tc.mayLast)
		})
	}
}

func TestSpentQuotaOnAServerThatNeverRefuses(t *testing.T) {
	for _, reset := range []string{"1", "86400"} {
		virtual(t, reset, func(t *testing.T) {
			base := after(200*time.Millisecond, answer(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset))
			failed, slowest := failuresOf(with(t, base, throttled(0)), time.Second)
			assert.Zero(t, failed)
			assert.LessOrEqual(t, slowest, 400*time.Millisecond)
		})
	}
}

func TestClassifySaysWhomALimitConcerns(t *testing.T) {
	for name, tc := range map[string]struct {
		status   int
		decision httpretry.Decision
		sent     int32
	}{
		"a 200 that is a limit":        {200, httpretry.Decision{Verdict: httpretry.Retry, Wait: time.Hour, Limit: httpretry.LimitShared}, 2},
		"a 400 that is a final limit":  {400, httpretry.Decision{Wait: time.Hour, Limit: httpretry.LimitShared}, 2},
		"a 400 that is merely retried": {400, httpretry.Decision{Verdict: httpretry.Retry, Wait: time.Hour}, 10},
		"a 429":                        {429, httpretry.Decision{Wait: time.Hour}, 2},
		"a 429 for one call":           {429, httpretry.Decision{Wait: time.Hour, Limit: httpretry.LimitCall}, 10},
	} {
		virtual(t, name, func(t *testing.T) {
			var sent atomic.Int32
			p := throttled(0)
			p.Classify = func(httpretry.Attempt) httpretry.Decision {
				sent.Add(1)
				return tc.decision
			}
			// The host's Classify has no opinion, so the decision comes through the chain.
			host := httpretry.Policy{Classify: func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{} }}
			transport := build(t, httpretry.Config{Base: answer(tc.status), Policy: p, Hosts: map[string]httpretry.Policy{"api.test": host}})
			for range 10 {
				get(transport, testURL)
			}
			assert.Equal(t, tc.sent, sent.Load())
		})
	}
}

func TestCostOfZeroWaitsOnlyForThePause(t *testing.T) {
	virtual(t, "behind a long queue", func(t *testing.T) {
		p := throttled(1)
		p.MaxAttempts, p.Throttle.Cost = 1, func(r *http.Request) float64 { return float64(len(r.URL.RawQuery)) }
		transport := with(t, play(answer(429, "Retry-After", "2"), answer(200)), p)
		get(transport, testURL+"?a")
		var calls sync.WaitGroup
		for range 60 {
			calls.Go(func() { get(transport, testURL+"?a") })
		}
		time.Sleep(time.Second)
		got := get(transport, testURL)
		assert.Equal(t, 200, got.status)
		assert.Equal(t, time.Second, got.took)
		calls.Wait()
	})
}

func TestWritesOutlastAnotherRoutesRefusals(t *testing.T) {
	for _, every := range []time.Duration{time.Second, 10 * time.Second} {
		virtual(t, every.String(), func(t *testing.T) {
			transport := with(t, step(func(req *http.Request) (*http.Response, error) {
				if req.Method == "GET" {
					return after(30*time.Millisecond, answer(429, "Retry-After", "60"))(req)
				}
				return after(30*time.Millisecond, answer(200))(req)
			}), throttled(0))
			var calls sync.WaitGroup
			for at := time.Duration(0); at < 5*time.Minute; at += time.Second / 4 {
				if at%every == 0 {
					calls.Go(func() { get(transport, testURL+"/export") })
					time.Sleep(7 * time.Millisecond)
				}
				calls.Go(func() {
					got := roundTrip(transport, request(t.Context(), "POST", testURL+"/pay", nil))
					assert.Equal(t, 200, got.status, at)
					assert.True(t, at < 3*time.Minute || got.took < time.Second, "the call at %v took %v", at, got.took)
				})
				time.Sleep(time.Second / 4)
			}
			calls.Wait()
		})
	}
}

func TestTurningTheThrottleOffFreesWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, play(answer(200)), throttled(0.5))
		time.AfterFunc(time.Second, func() { assert.NoError(t, transport.SetPolicies(httpretry.Policy{}, nil)) })
		inParallel(50, func(int) {
			got := get(transport, testURL)
			assert.Equal(t, 200, got.status)
			assert.LessOrEqual(t, got.took, time.Second)
		})
	})
}

func TestRetryIsAnnouncedEarlyOnlyIfTheThrottleIsFree(t *testing.T) {
	for _, paused := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var kinds []httpretry.EventKind
			p := throttled(1000)
			p.MaxAttempts = 2
			transport := build(t, httpretry.Config{Policy: p, Base: step(func(req *http.Request) (*http.Response, error) {
				if req.Method == "PUT" {
					return after(time.Second, answer(502))(req)
				}
				return answer(429, "Retry-After", "600")(req)
			}), OnEvent: func(_ context.Context, e httpretry.Event) {
				if e.Method == "PUT" {
					kinds = append(kinds, e.Kind)
				}
			}})
			want := httpretry.EventRetry
			if paused {
				want = httpretry.EventWaiting
				time.AfterFunc(time.Second/2, func() { get(transport, testURL) })
			}
			roundTrip(transport, request(t.Context(), "PUT", testURL, nil))
			assert.Equal(t, want, kinds[0])
		})
	}
}

func TestUnsetMaxElapsedDoesNotEndAPauseThatMaxWaitCovers(t *testing.T) {
	for _, maxWait := range []time.Duration{90 * time.Second, 2 * time.Minute, 2*time.Minute + time.Second} {
		virtual(t, maxWait.String(), func(t *testing.T) {
			limited := answer(429, "Retry-After", "61")
			base := play(limited, limited, answer(200))
			got := send(with(t, base, httpretry.Policy{Throttle: &httpretry.Throttle{MaxWait: maxWait}}), request(t.Context(), "GET", testURL, nil))
			assert.Equal(t, 200, got.status, "%s after %s", got.reason, got.took)
		})
	}
}

func TestMaxWaitBoundsAPause(t *testing.T) {
	patient := httpretry.Policy{Throttle: &httpretry.Throttle{MaxWait: 10 * time.Minute}}
	for _, status := range []int{502, 503, 504} {
		virtual(t, fmt.Sprint("of ", status, "s too"), func(t *testing.T) {
			busy := answer(status, "Retry-After", "61")
			assert.Equal(t, 200, get(with(t, play(busy, busy, busy, answer(200)), patient), testURL).status)
		})
	}
	virtual(t, "and not the wait for the budget", func(t *testing.T) {
		policy := httpretry.Policy{MaxAttempts: 60, Throttle: &httpretry.Throttle{MaxWait: 100 * time.Second}}
		transport := with(t, after(10*time.Millisecond, during(4*time.Minute, answer(503, "Retry-After", "10"), answer(200))), policy)
		inParallel(30, func(tenant int) {
			got := send(transport, request(t.Context(), "GET", testURL, nil, "Authorization", fmt.Sprint(tenant)))
			assert.Equal(t, 200, got.status, got.reason)
		})
	})
	virtual(t, "and is named when a pause is longer", func(t *testing.T) {
		got := send(with(t, answer(429, "Retry-After", "900"), patient), request(t.Context(), "GET", testURL, nil))
		assert.Equal(t, 429, got.status)
		assert.Equal(t, httpretry.ReasonThrottled, got.reason)
	})
}
