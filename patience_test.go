package httpretry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func inHandler(ctx context.Context) context.Context {
	return context.WithValue(ctx, http.ServerContextKey, new(http.Server))
}

func TestPatience(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		policy      httpretry.Policy
		deadline    time.Duration
		handler     bool
		answer      step
		least, most time.Duration
	}{
		"a deadline":                      {deadline: 4 * s, least: 2 * s, most: 3 * s},
		"a handler":                       {handler: true, least: s, most: 2 * s},
		"a handler with a deadline":       {handler: true, deadline: s, least: s / 4, most: s / 2},
		"a handler with a longer MaxWait": {handler: true, policy: httpretry.Policy{Budget: httpretry.Budget{MaxWait: 8 * s}}, least: 5 * s, most: 8 * s},
		"a handler with no queue":         {handler: true, policy: httpretry.Policy{Budget: httpretry.Budget{MaxWait: httpretry.Off}}, least: s, most: 2 * s},
		"a handler with no budget":        {handler: true, policy: httpretry.Policy{Budget: noBudget}, least: s, most: 2 * s},
		"a set Backoff is followed":       {handler: true, deadline: 5 * s, policy: httpretry.Policy{Backoff: second}, least: 4 * s, most: 4 * s},
		"a named wait is followed":        {handler: true, deadline: 7 * s, answer: answer(503, "Retry-After", "1"), least: 4 * s, most: 6 * s},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, base := t.Context(), play(answer(503))
			if tc.answer != nil {
				base = play(tc.answer)
			}
			if tc.handler {
				ctx = inHandler(ctx)
			}
			if tc.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, tc.deadline)
				defer cancel()
			}
			got := roundTrip(with(t, base, tc.policy), request(ctx, "GET", testURL, nil))
			assert.Equal(t, 503, got.status)
			assert.Equal(t, 5, base.count(), "every attempt fits")
			assert.GreaterOrEqual(t, got.took, tc.least)
			assert.LessOrEqual(t, got.took, tc.most)
		})
	}
}

func TestTimeoutsFitAShortDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, play(hang, hang, answer(200)), httpretry.Policy{AttemptTimeout: time.Second / 10})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		assert.Equal(t, 200, roundTrip(transport, request(ctx, "GET", testURL, nil)).status)
	})
}

func TestEndlessAttemptsDoNotSpinBeforeADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(503))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got := send(with(t, base, httpretry.Policy{MaxAttempts: 1 << 30, Budget: noBudget}), request(ctx, "GET", testURL, nil))
		assert.Equal(t, httpretry.ReasonDeadline, got.reason)
		assert.Less(t, base.count(), 50)
	})
}

func TestHandlersFailAtOnceEvenInAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(after(time.Millisecond, answer(503)))
		inParallel(8, func(int) {
			for i := range 10 {
				if got := roundTrip(transport, request(inHandler(t.Context()), "GET", testURL, nil)); i > 2 {
					assert.Equal(t, time.Millisecond, got.took)
				}
			}
		})
	})
}

// A user's table of failing cases shares one client, and may pause between them.
func TestFailingCasesInARowStayQuick(t *testing.T) {
	p := httpretry.Policy{Backoff: httpretry.Backoff{Initial: time.Millisecond, Max: time.Millisecond}}
	check := func(t *testing.T, attemptsOfCase func() int) {
		var took time.Duration
		for i := range 50 {
			if time.Sleep(time.Millisecond); i%10 == 5 {
				time.Sleep(time.Second)
			}
			start := time.Now()
			assert.Equal(t, 5, attemptsOfCase())
			took += time.Since(start)
		}
		assert.Less(t, took, time.Second/2)
	}
	for _, failure := range []step{answer(503), answer(429), answer(502), fail(context.DeadlineExceeded)} {
		virtual(t, "RoundTrip", func(t *testing.T) {
			base := play(after(time.Millisecond/5, failure))
			transport := with(t, base, p)
			check(t, func() int {
				before := base.count()
				get(transport, testURL)
				return base.count() - before
			})
		})
	}
	virtual(t, "Do", func(t *testing.T) {
		r := retrier(t, httpretry.Config{Policy: p})
		check(t, func() int {
			runs, _ := httpretry.Do(t.Context(), r, failing(errBoom))
			return runs
		})
	})
}

func TestLongNamedWaitIsFollowedOrRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(during(time.Minute, answer(429, "Retry-After", "120"), answer(200)))
		var sent atomic.Int32
		inParallel(50, func(int) {
			if got := get(transport, testURL); got.status == 200 {
				sent.Add(1)
			} else {
				assert.Zero(t, got.took)
			}
		})
		assert.Positive(t, sent.Load())
	})
}

func TestCallsWaitOutAWindowThatTheServerNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opens := time.Now().Add(time.Minute)
		transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			if left := time.Until(opens); left > 0 {
				return answer(429, "Retry-After", fmt.Sprint(int(left.Seconds())+1))(req)
			}
			return answer(200)(req)
		}))
		var calls sync.WaitGroup
		every(&calls, time.Second/2, 60, func(int) { get(transport, testURL) })
		time.Sleep(29 * time.Second)
		assert.Greater(t, transport.Status().Origins[0].Waiting, 50, "no call has failed at once, though the origin is down")
		calls.Wait()
	})
}

func TestWaitingCallsAreBoundedAcrossOrigins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := build(t, httpretry.Config{
			Base: bare503, Policy: httpretry.Policy{MaxAttempts: 2, Backoff: second},
		})
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		var refused atomic.Int32
		for i := range 20_100 {
			calls.Go(func() {
				if got := roundTrip(transport, request(ctx, "GET", fmt.Sprint("https://h", i%20, ".test"), nil)); got.status == 503 {
					refused.Add(1)
				}
			})
		}
		synctest.Wait()
		assert.EqualValues(t, 100, refused.Load())

		cancel()
		calls.Wait()
		assert.Equal(t, time.Second, get(transport, testURL).took)
	})
}

func TestCancelDuringAWaitGivesItsCause(t *testing.T) {
	errShutdown := errors.New("shutting down")
	cancelled := func(t *testing.T) context.Context {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second/2, func() { cancel(errShutdown) })
		return ctx
	}
	p := httpretry.Policy{Backoff: second}
	virtual(t, "RoundTrip", func(t *testing.T) {
		require.Same(t, errShutdown, roundTrip(with(t, answer(503), p), request(cancelled(t), "GET", testURL, nil)).err)
	})
	virtual(t, "Do", func(t *testing.T) {
		_, err := httpretry.Do(cancelled(t), retrier(t, httpretry.Config{Policy: p}), failing(errBoom))
		for _, want := range []error{errShutdown, context.Canceled, errBoom} {
			assert.ErrorIs(t, err, want)
		}
	})
}

func TestUnlimitedAttemptsWithNoMaxElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := httpretry.Policy{MaxAttempts: httpretry.Unlimited, MaxElapsed: httpretry.Off, Budget: noBudget}
		got := get(with(t, during(3*time.Hour, answer(503), answer(200)), p), testURL)
		assert.Equal(t, 200, got.status)
	})
}
