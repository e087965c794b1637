package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/httpretry/httpretry"
)

// plainLoopLasts returns the least time from the first failure to the last attempt of a
// loop with p's limits and no budget. A server may name every wait.
func plainLoopLasts(p httpretry.Policy, retries int, named time.Duration) (total time.Duration) {
	const s = time.Second
	adaptive := []time.Duration{30 * time.Millisecond, s / 4, 2 * s, 11 * s, 15 * s, 22 * s}
	for n := range retries {
		wait := adaptive[min(n, len(adaptive)-1)]
		switch {
		case named > 0:
			wait = named
		case p.Backoff.Initial > 0:
			wait = p.Backoff.Initial
		}
		if p.MaxElapsed > 0 && total+2*wait > p.MaxElapsed { // Jitter may take the next attempt past it.
			break
		}
		total += wait
	}
	return total
}

// cutDownload serves the start of a file and breaks, and serves the rest by rest.
func cutDownload(rest step) step {
	return func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Range") != "" {
			return rest(req)
		}
		body := io.MultiReader(strings.NewReader("body"), iotest.ErrReader(io.ErrUnexpectedEOF))
		resp, err := answerWith(200, func() io.Reader { return body }, "ETag", `"v1"`, "Accept-Ranges", "bytes")(req)
		resp.ContentLength = 8
		return resp, err
	}
}

func TestNoCallIsLostThatAPlainLoopWouldSave(t *testing.T) {
	const s = time.Second
	rapid.Check(t, func(t *rapid.T) {
		way := rapid.SampledFrom([]string{"Policy", "Call", "Do", "resume"}).Draw(t, "way")
		retries := rapid.IntRange(1, 20).Draw(t, "retries")
		p := httpretry.Policy{MaxElapsed: rapid.SampledFrom([]time.Duration{0, httpretry.Off, 20 * s, 10 * time.Minute}).Draw(t, "MaxElapsed")}
		if wait := rapid.SampledFrom([]time.Duration{0, s / 10, 2 * s, 45 * s}).Draw(t, "Backoff"); wait > 0 {
			p.Backoff = httpretry.Backoff{Initial: wait, Multiplier: 1, Jitter: httpretry.Off}
		}
		named := rapid.SampledFrom([]time.Duration{0, 0, s, 30 * s}).Draw(t, "Retry-After")
		if way == "Do" || way == "resume" {
			named = 0
		}
		status := rapid.SampledFrom([]int{502, 503}).Draw(t, "status")
		callers := rapid.IntRange(1, 50).Draw(t, "callers")
		apart := rapid.SampledFrom([]time.Duration{0, s / 100, s / 2, 5 * s}).Draw(t, "apart")
		lasts := plainLoopLasts(p, retries, named)
		// The outage may be older than some calls. Only those that it does not outlast count.
		outage := time.Duration(rapid.Float64Range(0.1, 2).Draw(t, "outage") * float64(lasts))

		rapid.SyncTest(t, func(t *rapid.T) {
			back := time.Now().Add(outage)
			refusal := answer(status, "Retry-After", fmt.Sprint(named.Seconds()))
			call := callerFor(t, way, p, retries, back, refusal)
			var lost atomic.Int32
			inParallel(callers, func(i int) {
				time.Sleep(time.Duration(i) * apart)
				savable := lasts > 0 && time.Until(back) < lasts
				if !call() && savable {
					lost.Add(1)
				}
			})
			assert.Zero(t, lost.Load())
		})
	})
}

// callerFor returns a function that makes one call in the given way, to a server that
// refuses until back, and reports whether it succeeded.
func callerFor(t *rapid.T, way string, p httpretry.Policy, retries int, back time.Time, refusal step) func() bool {
	ctx := context.Background()
	base := during(time.Until(back), refusal, answer(200))
	switch way {
	case "Do":
		p.MaxAttempts = retries + 1
		r, err := httpretry.NewRetrier(httpretry.Config{Policy: p})
		assert.NoError(t, err)
		return func() bool {
			_, err := httpretry.Do(ctx, r, func(context.Context) (int, error) {
				if time.Now().Before(back) {
					return 0, errBoom
				}
				return 0, nil
			})
			return err == nil
		}
	case "resume":
		p.MaxResumes = retries
		rest := answerWith(206, func() io.Reader { return strings.NewReader(" 200") }, "ETag", `"v1"`, "Content-Range", "bytes 4-7/8")
		base = cutDownload(during(time.Until(back), refusal, rest))
	case "Call":
		ctx = httpretry.WithCall(ctx, httpretry.Call{MaxAttempts: retries + 1})
	default:
		p.MaxAttempts = retries + 1
	}
	transport := with(t, base, p)
	return func() bool { return roundTrip(transport, request(ctx, "GET", testURL, nil)).body == "body 200" }
}

func TestUnsetMaxElapsedYields(t *testing.T) {
	const m = time.Minute
	minute := httpretry.Backoff{Initial: m, Multiplier: 1, Jitter: httpretry.Off}
	for name, tc := range map[string]struct {
		policy     httpretry.Policy
		retryAfter string
		attempts   int
		reason     httpretry.Reason
	}{
		"not by default":                 {httpretry.Policy{}, "100", 2, httpretry.ReasonElapsed},
		"to MaxAttempts":                 {httpretry.Policy{MaxAttempts: 4}, "100", 4, httpretry.ReasonAttempts},
		"but still bounds a named wait":  {httpretry.Policy{MaxAttempts: 4}, "121", 1, httpretry.ReasonElapsed},
		"to a long Backoff":              {httpretry.Policy{Backoff: minute}, "", 5, httpretry.ReasonAttempts},
		"to a long MaxWait":              {httpretry.Policy{Budget: httpretry.Budget{MaxWait: 10 * m}}, "100", 5, httpretry.ReasonAttempts},
		"and one that is set never does": {httpretry.Policy{MaxAttempts: 9, MaxElapsed: 2 * m}, "100", 2, httpretry.ReasonElapsed},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(answer(503, "Retry-After", tc.retryAfter))
			got := send(with(t, base, tc.policy), request(t.Context(), "GET", testURL, nil))
			assert.Equal(t, tc.reason, got.reason)
			assert.Equal(t, tc.attempts, base.count())
		})
	}
}

func TestAdaptiveWaitsGrowToHalfAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := waits(t, httpretry.Backoff{}, 20)
		assert.Greater(t, slices.Min(got[10:]), 20*time.Second)
		assert.LessOrEqual(t, slices.Max(got), 30*time.Second)
	})
}

func TestBudgetTakesRequestsAndNotTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(after(time.Millisecond, answer(503)))
		transport := with(t, base, httpretry.Policy{MaxAttempts: 31, Backoff: second})
		var calls sync.WaitGroup
		every(&calls, time.Second/20, 1200, func(i int) {
			assert.GreaterOrEqual(t, get(transport, testURL).took, 30*time.Second, i)
		})
		calls.Wait()
		assert.Less(t, base.count(), 2*1200, "a plain loop sends 31 for each call")
	})
}

func TestReasonNamesWhatEndedTheQueue(t *testing.T) {
	for reason, tc := range map[httpretry.Reason]struct {
		policy   httpretry.Policy
		deadline time.Duration
	}{
		httpretry.ReasonBudget:   {deadline: time.Hour},
		httpretry.ReasonDeadline: {deadline: 4 * time.Second},
		httpretry.ReasonElapsed:  {httpretry.Policy{MaxElapsed: 4 * time.Second}, time.Hour},
	} {
		virtual(t, string(reason), func(t *testing.T) {
			transport := with(t, after(time.Millisecond, answer(503)), tc.policy)
			var calls sync.WaitGroup
			every(&calls, time.Second/20, 400, func(i int) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
				defer cancel()
				if got := send(transport, request(ctx, "GET", testURL, nil)); i == 20 {
					assert.Equal(t, reason, got.reason)
				}
			})
			calls.Wait()
		})
	}
}

func TestOnlyACallThatAClientAwaitsIsAHandlers(t *testing.T) {
	for name, tc := range map[string]struct {
		detached bool
		deadline time.Duration
		policy   httpretry.Policy
		status   int
	}{
		"a handler":                       {status: 503},
		"with a deadline of a minute":     {deadline: time.Minute, status: 503},
		"with fewer attempts":             {policy: httpretry.Policy{MaxAttempts: 4}, status: 503},
		"with more attempts":              {policy: httpretry.Policy{MaxAttempts: 6}, status: 200},
		"a job that cannot be cancelled":  {detached: true, status: 200},
		"a job with a deadline of 5 mins": {detached: true, deadline: 5 * time.Minute, status: 200},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx := inHandler(t.Context())
			if tc.detached {
				ctx = context.WithoutCancel(ctx)
			}
			if tc.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, tc.deadline)
				defer cancel()
			}
			transport := with(t, during(2100*time.Millisecond, answer(503), answer(200)), tc.policy)
			assert.Equal(t, tc.status, roundTrip(transport, request(ctx, "GET", testURL, nil)).status)
		})
	}
}

func TestWaitsAfterARateLimitShrinkToFitADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		got := send(httpretry.Wrap(answer(429)), request(ctx, "GET", testURL, nil))
		assert.Equal(t, httpretry.ReasonAttempts, got.reason)
		assert.LessOrEqual(t, got.took, 4*time.Second)
	})
}

func TestExactWaitIsFollowedAsItIs(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Millisecond, time.Minute} {
		virtual(t, wait.String(), func(t *testing.T) {
			base := play(answer(429, "Retry-After", "30"))
			exact := func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Wait: wait, Exact: true} }
			get(with(t, base, httpretry.Policy{MaxAttempts: 4, Backoff: second, Classify: exact}), testURL)
			assert.Equal(t, []time.Duration{wait, wait, wait}, base.gaps())
		})
	}
}

func TestCallsOfOneProcessEndANamedWaitTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(429, "Retry-After", "60"))
		transport := with(t, base, httpretry.Policy{MaxAttempts: 2, Budget: noBudget})
		inParallel(10, func(int) { get(transport, testURL) })
		assert.Less(t, base.times[19].Sub(base.times[10]), time.Second/4)
	})
}

func TestTableOfCasesDoesNotDependOnItsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cases := rapid.SliceOfN(rapid.IntRange(0, 6), 1, 8).Draw(t, "failures of each case")
		rapid.SyncTest(t, func(t *rapid.T) {
			var current step
			transport := httpretry.Wrap(after(time.Millisecond, func(req *http.Request) (*http.Response, error) { return current(req) }))
			for _, failures := range cases {
				base := play(append(slices.Repeat([]step{answer(503)}, failures), answer(200))...)
				current = base.RoundTrip
				get(transport, testURL)
				assert.Equal(t, min(failures+1, 5), base.count())
			}
		})
	})
}

func TestRetriedNotFoundNeedsNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, during(3*time.Second, answer(404), answer(200)), httpretry.Policy{
			Statuses: []int{404}, Budget: httpretry.Budget{Reserve: 1, MaxWait: httpretry.Off},
		})
		inParallel(20, func(int) { assert.Equal(t, 200, get(transport, testURL).status) })
		assert.Empty(t, transport.Status().Origins)
	})
}

func TestPatientCallsAreNotStarvedByOnesThatAlwaysFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, after(10*time.Millisecond, func(req *http.Request) (*http.Response, error) {
			if req.URL.RawQuery == "dead" || httpretry.AttemptNumber(req.Context()) == 1 {
				return answer(503)(req)
			}
			return answer(200)(req)
		}), httpretry.Policy{MaxAttempts: httpretry.Unlimited, MaxElapsed: time.Minute})
		var calls sync.WaitGroup
		var lost atomic.Int32
		every(&calls, time.Second/2, 400, func(i int) {
			if i%2 == 0 {
				get(transport, testURL+"?dead")
			} else if get(transport, testURL).status != 200 {
				lost.Add(1)
			}
		})
		calls.Wait()
		assert.Zero(t, lost.Load())
	})
}

func TestMaxElapsedEndsUnlimitedAttemptsUnderAThrottlesMaxWait(t *testing.T) {
	virtual(t, "at a constant 429", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		p := httpretry.Policy{MaxAttempts: httpretry.Unlimited, MaxElapsed: 5 * time.Minute, Throttle: &httpretry.Throttle{MaxWait: time.Minute}}
		transport := with(t, after(50*time.Millisecond, answer(429, "Retry-After", "1")), p)
		inParallel(4, func(int) {
			assert.Less(t, roundTrip(transport, request(ctx, "GET", testURL, nil)).took, 7*time.Minute)
		})
	})
}
