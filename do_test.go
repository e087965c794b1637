package httpretry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

var errBoom = errors.New("boom")

func retrier(t require.TestingT, cfg httpretry.Config) *httpretry.Retrier {
	r, err := httpretry.NewRetrier(cfg)
	require.NoError(t, err)
	return r
}

// failing returns an operation whose value is its attempt number, and whose
// errors are these, the last one for ever.
func failing(errs ...error) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		n := httpretry.AttemptNumber(ctx)
		return n, errs[min(n, len(errs))-1]
	}
}

func TestDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := retrier(t, httpretry.Config{Policy: httpretry.Policy{
			Name: "db", MaxAttempts: 3, Backoff: second,
			Classify: func(a httpretry.Attempt) (d httpretry.Decision) {
				if errors.Is(a.Err, io.EOF) {
					d.Verdict = httpretry.Stop
				}
				return d
			},
		}})
		for _, tc := range []struct {
			errs []error
			runs int
			text string
		}{
			{[]error{nil}, 1, ""},
			{[]error{errBoom, errBoom, nil}, 3, ""},
			{[]error{errBoom}, 3, "after 3 attempts: boom"},
			{[]error{httpretry.Permanent(errBoom)}, 1, "after 1 attempt: boom"},
			{[]error{errBoom, io.EOF}, 2, "after 2 attempts: EOF"},
		} {
			runs, err := httpretry.Do(t.Context(), r, failing(tc.errs...))
			assert.Equal(t, tc.runs, runs)
			require.ErrorIs(t, err, tc.errs[len(tc.errs)-1])
			if tc.text != "" {
				require.EqualError(t, err, tc.text)
			}
		}
		assert.Equal(t, map[string]float64{
			"calls_total successful_without_retry db": 1, "calls_total successful_with_retry db": 1,
			"calls_total failed_without_retry db": 1, "calls_total failed_with_retry db": 2,
			"retries_total other db": 5, "stops_total db attempts": 1, "stops_total db permanent": 2, "wait_seconds_total db": 5,
			"failures_total other db": 1, "failures_total permanent db": 1, "failures_total connection db": 1,
		}, series(t, registryOf(t, r)))
	})
	require.ErrorIs(t, httpretry.Permanent(errBoom), errBoom)
	require.NoError(t, httpretry.Permanent(nil))
}

func TestDoAndTime(t *testing.T) {
	r := func(t *testing.T, p httpretry.Policy) *httpretry.Retrier {
		p.Backoff = second
		return retrier(t, httpretry.Config{Policy: p})
	}
	virtual(t, "cancelled in a wait", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(1500*time.Millisecond, cancel)
		_, err := httpretry.Do(ctx, r(t, httpretry.Policy{}), failing(errBoom))
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, errBoom)
		require.EqualError(t, err, "context canceled after 2 attempts: boom")

		runs, err := httpretry.Do(ctx, r(t, httpretry.Policy{}), failing(nil))
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, runs)
	})
	virtual(t, "a deadline", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		_, err := httpretry.Do(ctx, r(t, httpretry.Policy{}), failing(errBoom))
		require.EqualError(t, err, "after 3 attempts: boom")
		assert.NoError(t, ctx.Err())
	})
	virtual(t, "AttemptTimeout", func(t *testing.T) {
		start := time.Now()
		_, err := httpretry.Do(t.Context(), r(t, httpretry.Policy{MaxAttempts: 2, AttemptTimeout: time.Minute}), func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		})
		assert.True(t, os.IsTimeout(err))
		assert.Equal(t, 121*time.Second, time.Since(start))
	})
}

func TestDoHasABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := retrier(t, httpretry.Config{Policy: httpretry.Policy{MaxAttempts: 3, Backoff: quick, Budget: httpretry.Budget{Reserve: 3, MaxWait: httpretry.Off}}})
		total := 0
		for range 50 {
			runs, _ := httpretry.Do(t.Context(), r, failing(errBoom))
			total += runs
		}
		assert.Equal(t, 54, total)
		require.Len(t, r.Status().Origins, 1)
		for range 30 {
			_, _ = httpretry.Do(t.Context(), r, failing(nil))
		}
		assert.Empty(t, r.Status().Origins, "successes earn the permits back")
	})
}

func TestDoAroundTheTransport(t *testing.T) {
	for name, tc := range map[string]struct {
		method   string
		answer   step
		requests int
	}{
		"adds attempts":                     {"GET", answer(503), 9},
		"stops after an unsafe 503":         {"POST", answer(503), 1},
		"stops after an unsafe 500":         {"POST", answer(500), 1},
		"stops after the request's timeout": {"POST", hang, 1},
		"repeats a POST that was refused":   {"POST", answer(409), 5},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(tc.answer)
			client := &http.Client{Transport: httpretry.Wrap(base), Timeout: time.Minute}
			_, err := httpretry.Do(t.Context(), retrier(t, httpretry.Config{}), func(ctx context.Context) (int, error) {
				ctx = httpretry.WithCall(ctx, httpretry.Call{Report: new(httpretry.Report)})
				return roundTrip(step(client.Do), request(ctx, tc.method, testURL, nil)).status, errBoom
			})
			require.ErrorIs(t, err, errBoom)
			assert.Equal(t, tc.requests, base.count())
		})
	}
}

func TestNewRetrierRefusesHTTPSettings(t *testing.T) {
	_, err := httpretry.NewRetrier(httpretry.Config{Base: hang, Hosts: map[string]httpretry.Policy{"a.test": {}}})
	require.ErrorContains(t, err, "Base is set")
	require.ErrorContains(t, err, "Hosts is set")
	_, err = httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{MaxAttempts: -1}})
	require.ErrorContains(t, err, "Policy.MaxAttempts")
}
