package httpretry_test

import (
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/httpretry/httpretry"
)

var noBudget = httpretry.Budget{Ratio: httpretry.Off}

// waits returns the n waits of one call that keeps failing.
func waits(t require.TestingT, b httpretry.Backoff, n int) []time.Duration {
	base := play(answer(503))
	get(with(t, base, httpretry.Policy{Backoff: b, MaxAttempts: n + 1, MaxElapsed: math.MaxInt64, Budget: noBudget}), testURL)
	require.Len(t, base.gaps(), n)
	return base.gaps()
}

func TestBackoffShapes(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		backoff httpretry.Backoff
		centres []time.Duration
		jitter  float64
	}{
		"fixed":       {second, []time.Duration{s, s, s}, 0},
		"randomised":  {httpretry.Backoff{Initial: s, Multiplier: 1, Jitter: 0.2}, []time.Duration{s, s, s}, 0.2},
		"exponential": {httpretry.Backoff{Initial: s, Multiplier: 2, Max: 5 * s, Jitter: httpretry.Off}, []time.Duration{s, 2 * s, 4 * s, 5 * s}, 0},
		"defaults":    {httpretry.Backoff{Multiplier: 3}, []time.Duration{s / 5, 3 * s / 5, 9 * s / 5, 27 * s / 5}, 0.5},
	} {
		virtual(t, name, func(t *testing.T) {
			got := waits(t, tc.backoff, len(tc.centres))
			assert.Equal(t, tc.jitter == 0, slices.Equal(tc.centres, got))
			for i, centre := range tc.centres {
				assert.InDelta(t, centre, got[i], tc.jitter*float64(centre))
			}
		})
	}
}

func TestUnsetBackoffOutlastsARestart(t *testing.T) {
	for range 50 {
		synctest.Test(t, func(t *testing.T) {
			base := play(answer(503))
			got := send(httpretry.Wrap(base), request(t.Context(), "GET", testURL, nil))
			assert.Equal(t, httpretry.ReasonAttempts, got.reason)
			assert.Less(t, base.gaps()[0], 50*time.Millisecond)
			assert.Greater(t, got.took, 13*time.Second)
			assert.Less(t, got.took, 18*time.Second)
		})
	}
}

func TestUnsetBackoffEndsOnGoodNews(t *testing.T) {
	for name, tc := range map[string]struct {
		backoff httpretry.Backoff
		answer  step
		early   bool
	}{
		"unset":        {httpretry.Backoff{}, answer(502), true},
		"set":          {httpretry.Backoff{Multiplier: 3}, answer(502), false},
		"a named wait": {httpretry.Backoff{}, answer(503, "Retry-After", "1"), false},
		"a rate limit": {httpretry.Backoff{}, answer(429), false},
	} {
		virtual(t, name, func(t *testing.T) {
			transport := with(t, step(func(req *http.Request) (*http.Response, error) {
				if n := httpretry.AttemptNumber(req.Context()); n == 1 || (req.URL.RawQuery == "unlucky" && n <= 3) {
					if req.URL.RawQuery == "unlucky" {
						return tc.answer(req)
					}
					return answer(502)(req)
				}
				return answer(200)(req)
			}), httpretry.Policy{Backoff: tc.backoff})
			var calls sync.WaitGroup
			every(&calls, time.Second/10, 100, func(i int) {
				if i != 30 {
					get(transport, testURL)
					return
				}
				got := get(transport, testURL+"?unlucky")
				assert.Equal(t, 200, got.status)
				assert.Equal(t, tc.early, got.took < time.Second, got.took)
			})
			calls.Wait()
		})
	}
}

func TestRateLimitWithoutAWaitStartsAtASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(429))
		get(httpretry.Wrap(base), testURL)
		assert.InDelta(t, time.Second, base.gaps()[0], float64(time.Second/4))
	})
}

func TestMaxElapsedCutsTheLastAdaptiveWaitShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, during(9*time.Second, answer(503), answer(200)), httpretry.Policy{MaxElapsed: 10 * time.Second})
		assert.Equal(t, reply{status: 200, body: "body 200", took: 10 * time.Second}, get(transport, testURL))
	})
}

func TestLongInitialIsCutOnlyByASetMax(t *testing.T) {
	const m, off = time.Minute, httpretry.Off
	for name, tc := range map[string]struct {
		all, host httpretry.Backoff
		want      time.Duration
	}{
		"no Max":                          {host: httpretry.Backoff{Initial: m, Jitter: off}, want: m},
		"over a Backoff with no Max":      {httpretry.Backoff{Jitter: off}, httpretry.Backoff{Initial: m}, m},
		"an inherited Max":                {httpretry.Backoff{Max: m / 2, Jitter: off}, httpretry.Backoff{Initial: m}, m / 2},
		"a Max below an inherited one":    {httpretry.Backoff{Initial: m, Jitter: off}, httpretry.Backoff{Max: m / 4}, m / 4},
		"a Max below the default Initial": {host: httpretry.Backoff{Max: time.Millisecond, Jitter: off}, want: time.Millisecond},
	} {
		virtual(t, name, func(t *testing.T) {
			transport := build(t, httpretry.Config{
				Base: play(answer(503), answer(200)), Policy: httpretry.Policy{Backoff: tc.all},
				Hosts: map[string]httpretry.Policy{"api.test": {Backoff: tc.host}},
			})
			assert.Equal(t, tc.want, get(transport, testURL).took)
		})
	}
	virtual(t, "jitter spreads it both ways", func(t *testing.T) {
		got := waits(t, httpretry.Backoff{Initial: m, Multiplier: 1}, 100)
		assert.GreaterOrEqual(t, slices.Min(got), m/2)
		assert.Greater(t, slices.Max(got), m)
	})
}

func TestBackoffStaysInRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		initial := rapid.Int64Range(1, int64(time.Hour)).Draw(t, "initial")
		b := httpretry.Backoff{
			Initial:    time.Duration(initial),
			Max:        time.Duration(rapid.Int64Range(initial, int64(24*time.Hour)).Draw(t, "max")),
			Multiplier: rapid.Float64Range(1, math.MaxFloat64).Draw(t, "multiplier"),
			Jitter:     rapid.OneOf(rapid.Just[float64](httpretry.Off), rapid.Float64Range(0, 1)).Draw(t, "jitter"),
		}
		n := rapid.IntRange(1, 200).Draw(t, "retries")
		rapid.SyncTest(t, func(t *rapid.T) {
			got := waits(t, b, n)
			assert.GreaterOrEqual(t, slices.Min(got), time.Duration(0))
			assert.LessOrEqual(t, slices.Max(got), b.Max)
		})
	})
}

func TestBackoffIsSpreadAtTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := waits(t, httpretry.Backoff{Max: 10 * time.Second}, 2000)[1000:]
		slices.Sort(got)
		for i, want := range map[int]time.Duration{0: 5000, 500: 7500, 999: 10_000} {
			assert.InDelta(t, want*time.Millisecond, got[i], float64(time.Second/2))
		}
		assert.LessOrEqual(t, got[999], 10*time.Second)
	})
}

// busiest returns the most of the sorted times that fall in any window.
func busiest(times []time.Time, window time.Duration) (most int) {
	from := 0
	for i, at := range times {
		for at.Sub(times[from]) >= window {
			from++
		}
		most = max(most, i-from+1)
	}
	return most
}

func TestJitterBreaksUpAHerd(t *testing.T) {
	// The busiest window holds about 120, and chance takes one herd in fifty past
	// 140, so the test takes the median herd.
	var peaks []int
	for range 9 {
		synctest.Test(t, func(t *testing.T) {
			base := play(answer(503))
			transport := with(t, base, httpretry.Policy{
				MaxAttempts: 2, Budget: noBudget,
				Backoff: httpretry.Backoff{Initial: 500 * time.Millisecond, Multiplier: 2, Jitter: 0.5},
			})
			var wg sync.WaitGroup
			for range 1000 {
				wg.Go(func() { get(transport, testURL) })
			}
			wg.Wait()
			require.Len(t, base.times, 2000)
			peaks = append(peaks, busiest(base.times[1000:], 50*time.Millisecond))
		})
	}
	slices.Sort(peaks)
	assert.LessOrEqual(t, peaks[4], 140)
}
