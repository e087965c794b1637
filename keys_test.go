package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestKeyedWriteThatMeetsItsOwn409(t *testing.T) {
	keyed := []string{"Idempotency-Key", "k"}
	for name, tc := range map[string]struct {
		method string
		header []string
		steps  []step
		want   int
	}{
		"after a gateway's timeout":    {"POST", keyed, []step{answer(504), answer(409), answer(409)}, 201},
		"after a lost connection":      {"POST", keyed, []step{fail(io.EOF), answer(409)}, 201},
		"after a 503":                  {"PUT", keyed, []step{answer(503), answer(409)}, 201},
		"not on a first attempt":       {"POST", keyed, []step{answer(409)}, 409},
		"not after a refusal":          {"POST", keyed, []step{answer(429), answer(409)}, 409},
		"not without a key":            {"PUT", nil, []step{answer(504), answer(409)}, 409},
		"not for a read":               {"GET", keyed, []step{answer(504), answer(409)}, 409},
		"not if the server forbids it": {"POST", keyed, []step{answer(504), answer(409, "X-Should-Retry", "false")}, 409},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(append(tc.steps, answer(201))...)
			assert.Equal(t, tc.want, roundTrip(httpretry.Wrap(base), request(t.Context(), tc.method, testURL, nil, tc.header...)).status)
		})
	}
}

func TestDoNeverSendsAWriteAgainUnderAnotherKey(t *testing.T) {
	// A write is "path key status". Every run but the last fails after its writes.
	for name, tc := range map[string]struct {
		runs    [][]string
		arrived string
		stops   bool
	}{
		"the same key":                        {[][]string{{"/pay a 504"}, {"/pay a 200"}}, "a a", false},
		"a new key after a timeout":           {[][]string{{"/pay a 504"}, {"/pay b 200"}}, "a", true},
		"a new key after a success":           {[][]string{{"/pay a 200"}, {"/pay b 200"}}, "a", true},
		"no key after a timeout":              {[][]string{{"/pay a 504"}, {"/pay  200"}}, "a", true},
		"a new key after a refusal":           {[][]string{{"/pay a 429"}, {"/pay b 200"}}, "a b", false},
		"a new key after a redirect":          {[][]string{{"/pay a 307"}, {"/pay b 200"}}, "a b", false},
		"a new key two runs later":            {[][]string{{"/pay a 504"}, {}, {"/pay b 200"}}, "a", true},
		"a refusal does not clear a key":      {[][]string{{"/pay a 504"}, {"/pay a 429"}, {"/pay b 200"}}, "a a", true},
		"nor that of its twin":                {[][]string{{"/pay a 504", "/pay a 429"}, {"/pay b 200"}}, "a a", true},
		"a run that gets further":             {[][]string{{"/pay a 200"}, {"/pay a 200", "/pay b 200"}}, "a a b", false},
		"a batch that keeps its place":        {[][]string{{"/pay a 200", "/pay b 504"}, {"/pay b 200", "/pay c 200"}}, "a b b c", false},
		"also after a refusal":                {[][]string{{"/pay a 200", "/pay b 429"}, {"/pay b 200", "/pay c 200"}}, "a b b c", false},
		"and after a run without writes":      {[][]string{{"/pay a 200", "/pay b 504"}, {}, {"/pay b 200", "/pay c 200"}}, "a b b c", false},
		"and when it stops twice":             {[][]string{{"/pay a 200", "/pay b 504"}, {"/pay b 200", "/pay c 504"}, {"/pay c 200", "/pay d 200"}}, "a b b c c d", false},
		"or has skipped a refused write":      {[][]string{{"/pay a 429", "/pay b 200", "/pay c 504"}, {"/pay c 200", "/pay d 200"}}, "a b c c d", false},
		"a refused write keeps its key":       {[][]string{{"/pay a 429"}, {}, {"/pay a 200"}}, "a a", false},
		"not once another key has been tried": {[][]string{{"/pay a 402", "/pay b 504"}, {"/pay a 200"}}, "a b", true},
		"or has worked":                       {[][]string{{"/pay a 429", "/pay b 200"}, {}, {"/pay a 200"}}, "a b", true},
		"until that one is repeated":          {[][]string{{"/pay a 429", "/pay b 200"}, {"/pay b 200", "/pay a 200"}}, "a b b a", false},
		"and is then the place to go on from": {[][]string{{"/pay a 429", "/pay b 200"}, {"/pay b 200", "/pay a 504"}, {"/pay a 200", "/pay c 200"}}, "a b b a a c", false},
		"so the other key no longer is":       {[][]string{{"/pay a 429"}, {"/pay b 429"}, {"/pay a 504"}, {"/pay b 200"}}, "a b a", true},
		"a refused repeat is no repeat":       {[][]string{{"/pay a 504"}, {"/pay a 429", "/pay b 200"}}, "a a", true},
		"even of the last write":              {[][]string{{"/pay a 200", "/pay b 504"}, {"/pay b 429", "/pay a 200", "/pay c 200"}}, "a b b a", true},
		"a refused repeat settles nothing":    {[][]string{{"/pay a 504", "/pay a 429", "/pay b 200"}, {"/pay b 200", "/pay c 200"}}, "a a b b", true},
		"even if the refusal is final":        {[][]string{{"/pay a 504", "/pay a 402", "/pay b 200"}, {"/pay b 200", "/pay c 200"}}, "a a b b", true},
		"a run that stops sooner":             {[][]string{{"/pay a 200", "/pay b 504"}, {"/pay a 503"}, {"/pay a 200", "/pay c 200"}}, "a b a a", true},
		"a write in doubt is passed by":       {[][]string{{"/pay a 504", "/pay b 200"}, {"/pay b 200", "/pay c 200"}}, "a b b", true},
		"some writes before the last":         {[][]string{{"/pay a 504", "/pay b 200", "/pay c 200"}, {"/pay c 200", "/pay d 200"}}, "a b c c", true},
		"the first write is made again":       {[][]string{{"/pay a 200", "/pay b 200", "/pay a 200"}, {"/pay a 200", "/pay c 200"}}, "a b a a", true},
		"one of two keys is new":              {[][]string{{"/pay a 200", "/pay b 504"}, {"/pay a 200", "/pay a 200", "/pay c 200"}}, "a b a a", true},
		"another target":                      {[][]string{{"/pay a 504"}, {"/refund b 200"}}, "a b", false},
		"another query":                       {[][]string{{"/pay?t=1 a 504"}, {"/pay?t=2 b 200"}}, "a", true},
	} {
		for _, nested := range []bool{false, true} {
			virtual(t, name, func(t *testing.T) {
				var arrived []string
				transport := with(t, step(func(req *http.Request) (*http.Response, error) {
					arrived = append(arrived, req.Header.Get("Idempotency-Key"))
					return answer(map[string]int{"200": 200, "307": 307, "402": 402, "429": 429, "503": 503, "504": 504}[req.Header.Get("Status")])(req)
				}), httpretry.Policy{MaxAttempts: 1})
				r := retrier(t, httpretry.Config{Policy: httpretry.Policy{Backoff: second}})
				write := func(ctx context.Context, text string) error {
					w := strings.Split(text, " ")
					body := oneShot("amount=1")
					defer func() { assert.EqualValues(t, 1, body.closes.Load()) }()
					return roundTrip(transport, request(ctx, "POST", "https://api.test"+w[0], body, "Idempotency-Key", w[1], "Status", w[2])).err
				}

				var report httpretry.Report
				_, err := httpretry.Do(httpretry.WithCall(t.Context(), httpretry.Call{Report: &report}), r, func(ctx context.Context) (n int, err error) {
					n = httpretry.AttemptNumber(ctx)
					for _, text := range tc.runs[n-1] {
						if nested {
							_, err = httpretry.Do(ctx, r, func(ctx context.Context) (int, error) { return 0, write(ctx, text) })
						} else {
							err = write(ctx, text)
						}
					}
					if n < len(tc.runs) {
						return n, errBoom
					}
					return n, err
				})
				assert.Equal(t, tc.arrived, strings.Join(arrived, " "))
				if !tc.stops {
					require.NoError(t, err)
					return
				}
				require.ErrorIs(t, err, errBoom, "the caller needs the failure that left the write in doubt")
				require.ErrorContains(t, err, "another idempotency key")
				assert.Equal(t, httpretry.ReasonUnsafe, report.Reason())
			})
		}
	}
}

// The inner transport repeats the write, as net/http may, and then meets a refusal.
func TestRefusalOfARepeatDoesNotClearTheSendBeforeIt(t *testing.T) {
	inner := func(base http.RoundTripper) http.RoundTripper {
		forgetful := with(t, base, httpretry.Policy{MaxAttempts: 2, Backoff: second})
		return rewriter{passThrough{forgetful}, func(req *http.Request) { req.Header.Del("If-Match") }}
	}
	virtual(t, "a conditional write", func(t *testing.T) {
		base := play(answer(504), answer(429), answer(200))
		got := send(httpretry.Wrap(inner(base)), request(t.Context(), "PUT", testURL, nil, "If-Match", `"a"`))
		assert.Equal(t, httpretry.ReasonUnsafe, got.reason)
		assert.Equal(t, 2, base.count())
	})
	virtual(t, "a keyed write with a fallback", func(t *testing.T) {
		base := play(answer(504), answer(429), answer(200))
		transport := build(t, httpretry.Config{
			Base: inner(step(func(req *http.Request) (*http.Response, error) {
				assert.Equal(t, "api.test", req.URL.Host)
				return base.RoundTrip(req)
			})),
			Hosts: map[string]httpretry.Policy{"api.test": {Fallbacks: []string{"https://spare.test"}}},
		})
		assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", testURL, nil, "Idempotency-Key", "k")).status)
	})
}

func withSpare(t *testing.T, base step) *httpretry.Transport {
	t.Helper()
	return build(t, httpretry.Config{Base: base, Hosts: map[string]httpretry.Policy{"api.test": {Fallbacks: []string{"https://spare.test"}}}})
}

func TestDoKeepsAKeyAtTheOriginThatMayHaveAppliedIt(t *testing.T) {
	virtual(t, "though that origin is now down", func(t *testing.T) {
		hosts := map[string]bool{}
		transport := withSpare(t, func(req *http.Request) (*http.Response, error) {
			hosts[req.URL.Host] = true
			return answer(504)(req)
		})
		_, _ = httpretry.Do(t.Context(), retrier(t, httpretry.Config{}), func(ctx context.Context) (int, error) {
			return roundTrip(transport, request(ctx, "POST", testURL, nil, "Idempotency-Key", "k")).status, errBoom
		})
		assert.Equal(t, map[string]bool{"api.test": true}, hosts)
	})
}

func TestKeyThatDoStoppedStaysStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(500))
		transport := httpretry.Wrap(base)
		always := func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Verdict: httpretry.Retry} }
		key := "a"
		_, err := httpretry.Do(t.Context(), retrier(t, httpretry.Config{Policy: httpretry.Policy{Classify: always}}), func(ctx context.Context) (int, error) {
			got := roundTrip(transport, request(ctx, "POST", testURL, nil, "Idempotency-Key", key))
			key = "b"
			return got.status, nil // The function drops the error, so Do goes on.
		})
		require.NoError(t, err)
		assert.Equal(t, 1, base.count())
	})
}

// The rows above are examples. This is the rule: while an earlier run's write is in doubt,
// no new key goes out until this run has put that write to the server again.
func TestNoNewKeyPassesAWriteInDoubt(t *testing.T) {
	for seed := range uint64(2000) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var history []string
			known := map[string]bool{}     // keys that may have been applied
			succeeded := map[string]bool{} // those of them that surely were
			owed := map[string]bool{}      // keys that an earlier run left in doubt, and this one has not repeated
			transport := with(t, step(func(req *http.Request) (*http.Response, error) {
				key := req.Header.Get("Idempotency-Key")
				status := pick(random, 200, 402, 429, 504)
				history = append(history, fmt.Sprint(key, status))
				assert.True(t, known[key] || len(owed) == 0, "seed %d: %v", seed, history)
				if status/100 != 4 {
					known[key] = true
					succeeded[key] = succeeded[key] || status == 200
					delete(owed, key)
				}
				return answer(status)(req)
			}), httpretry.Policy{MaxAttempts: 1})

			_, _ = httpretry.Do(t.Context(), retrier(t, httpretry.Config{}), func(ctx context.Context) (int, error) {
				history = append(history, "|")
				for key := range known {
					if !succeeded[key] {
						owed[key] = true
					}
				}
				for range random.IntN(4) {
					if err := roundTrip(transport, request(ctx, "POST", testURL, nil, "Idempotency-Key", pick(random, "a", "b", "c"))).err; err != nil {
						return 0, err
					}
				}
				return 0, errBoom
			})
		})
	}
}
