package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const (
	ordinary = 7 * time.Millisecond // the backoff in waitAfter
	tooLong  = -1
)

// waitAfter returns the wait that follows a 429 with the given headers.
func waitAfter(t *testing.T, header ...string) time.Duration {
	t.Helper()
	base := play(answer(429, header...), answer(200))
	backoff := httpretry.Backoff{Initial: ordinary, Max: ordinary, Jitter: httpretry.Off}
	if got := get(with(t, base, httpretry.Policy{Backoff: backoff, MaxElapsed: time.Hour / 2}), testURL); got.status != 200 {
		assert.Equal(t, reply{status: 429, body: "body 429"}, got)
		return tooLong
	}
	return base.gaps()[0]
}

// eachClock gives f the server's time, right and wrong, and its Date header.
func eachClock(t *testing.T, f func(t *testing.T, now time.Time, date []string)) {
	t.Helper()
	virtual(t, "no Date", func(t *testing.T) { f(t, time.Now().UTC(), nil) })
	for _, skew := range []time.Duration{-7 * time.Minute, 7 * time.Minute, 27 * 365 * 24 * time.Hour} {
		virtual(t, skew.String(), func(t *testing.T) {
			now := time.Now().UTC().Add(skew)
			f(t, now, []string{"Date", now.Format(http.TimeFormat)})
		})
	}
}

func TestWaitHeaders(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for _, tc := range []struct {
		want   time.Duration
		header []string
	}{
		{1500 * ms, []string{"Retry-After-Ms", "1500"}},
		{1500 * time.Microsecond, []string{"Retry-After-Ms", "1.5"}},
		{250 * ms, []string{"x-ms-retry-after-ms", "250"}},
		{250 * ms, []string{"x-amz-retry-after", "250"}},
		{250 * ms, []string{"Retry-After", "9", "Retry-After-Ms", "250"}},
		{9 * s, []string{"Retry-After", "9", "Retry-After-Ms", "soon"}},
		{120 * s, []string{"Retry-After", "30", "Retry-After", "120", "Retry-After", "5"}},
		{tooLong, []string{"Retry-After-Ms", "99999999999999999999"}},
	} {
		virtual(t, fmt.Sprint(tc.header), func(t *testing.T) { assert.Equal(t, tc.want, waitAfter(t, tc.header...)) })
	}
	for value, want := range map[string]time.Duration{
		"30": 30 * s, " 30 ": 30 * s, "2.0": 2 * s, "0.493": 493 * ms, "1m0s": 60 * s, "30,120": 120 * s, "120, 30": 120 * s,
		"": ordinary, "0": ordinary, "-5": ordinary, "soon": ordinary, "NaN": ordinary, "Inf": ordinary, "1.2.3": ordinary, "-1m": ordinary,
		"3600": tooLong, "999999999": tooLong, "9223372037": tooLong, "9223372036854775807": tooLong,
		"99999999999h": tooLong, strings.Repeat("9", 400): tooLong, "Fri, 31 Dec 9999 23:59:59 GMT": tooLong,
	} {
		virtual(t, value, func(t *testing.T) { assert.Equal(t, want, waitAfter(t, "Retry-After", value)) })
	}
}

func TestWaitDates(t *testing.T) {
	for name, format := range map[string]func(time.Time) string{
		"IMF":      func(t time.Time) string { return t.Format(http.TimeFormat) },
		"RFC 850":  func(t time.Time) string { return t.Format("Monday, 02-Jan-06 15:04:05 GMT") },
		"asctime":  func(t time.Time) string { return t.Format(time.ANSIC) },
		"UTC":      func(t time.Time) string { return t.Format(time.RFC1123) },
		"RFC 3339": func(t time.Time) string { return t.In(time.FixedZone("", 7200)).Format(time.RFC3339) },
		"Unix":     func(t time.Time) string { return fmt.Sprint(t.Unix()) },
		"list": func(t time.Time) string {
			return t.Add(-time.Hour).Format(http.TimeFormat) + ", " + t.Format(http.TimeFormat)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachClock(t, func(t *testing.T, now time.Time, date []string) {
				assert.Equal(t, 45*time.Second, waitAfter(t, append(slices.Clip(date), "Retry-After", format(now.Add(45*time.Second)))...))
				assert.Equal(t, ordinary, waitAfter(t, append(slices.Clip(date), "Retry-After", format(now.Add(-time.Minute)))...))
			})
		})
	}
}

func TestQuotaHeadersSetTheWait(t *testing.T) {
	eachClock(t, func(t *testing.T, now time.Time, date []string) {
		const s = time.Second
		at := now.Add(30 * s)
		var calls sync.WaitGroup
		defer calls.Wait()
		unix := fmt.Sprint(at.Unix())
		for _, tc := range []struct {
			want   time.Duration
			header []string
		}{
			{30 * s, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", unix}},
			{30 * s, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(at.UnixMilli())}},
			{30 * s, []string{"X-RateLimit-Remaining", "0.0", "X-RateLimit-Reset", "30"}},
			{30 * s, []string{"X-Rate-Limit-Remaining", "0", "X-Rate-Limit-Reset", unix}},
			{30 * s, []string{"RateLimit-Remaining", "0", "RateLimit-Reset", "30"}},
			{30 * s, []string{"RateLimit-Remaining", "0", "RateLimit-Reset", unix}},
			{30 * s, []string{"Anthropic-RateLimit-Requests-Remaining", "0", "Anthropic-RateLimit-Requests-Reset", at.Format(time.RFC3339)}},
			{30 * s, []string{"Anthropic-RateLimit-Tokens-Remaining", "0", "Anthropic-RateLimit-Tokens-Reset", at.Format(time.RFC3339)}},
			{50 * s, []string{"RateLimit", "limit=100, remaining=0, reset=50"}},
			{30 * s, []string{"RateLimit", `"day";r=9;t=900, "burst";r=0;t=30`}},
			{90 * s, []string{"RateLimit", `"a"; r=0; t=30`, "RateLimit", `"b";t=90;r=0;pk=:YQ==:`}},
			{360 * s, []string{
				"X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "1s",
				"X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "6m0s",
			}},
			{s, []string{
				"X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "1s",
				"X-RateLimit-Remaining-Tokens", "5", "X-RateLimit-Reset-Tokens", "6m0s",
			}},
			{30 * s, []string{"RateLimit", `day;a=9;w=900, burst;a=0;w=30`}},
			{120 * s, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", now.Add(120 * s).Format("2006-01-02T15:04Z")}},
			{30 * s, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "Age", "0"}},
			{ordinary, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "Age", "7200"}},
			{ordinary, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "X-From-Cache", "1"}},

			// These resets say when a bucket is full. It can be used much sooner.
			{10 * s, []string{"X-RateLimit-Limit-Requests", "8640", "X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "24h0m0s"}},
			{ordinary, []string{"X-RateLimit-Limit-Tokens", "30000", "X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "1m0s"}},
			{6 * s, []string{
				"Anthropic-RateLimit-Requests-Limit", "5", "Anthropic-RateLimit-Requests-Remaining", "0",
				"Anthropic-RateLimit-Requests-Reset", at.Format(time.RFC3339),
			}},

			{2 * s, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "Retry-After", "2"}},
			{1500 * time.Millisecond, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", unix, "X-RateLimit-Reset-After", "1.5"}},
			{ordinary, []string{"X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", unix}},
			{ordinary, []string{"X-RateLimit-Remaining", "-1", "X-RateLimit-Reset", "30"}},
			{ordinary, []string{"X-RateLimit-Reset", "30"}},
			{ordinary, []string{"RateLimit", "limit=100, remaining=1, reset=50"}},
		} {
			// Each case starts at the same moment, since some name a time.
			calls.Go(func() { assert.Equal(t, tc.want, waitAfter(t, append(tc.header, date...)...), tc.header) })
		}
	})
}

func TestRetryAfterIsAMinimum(t *testing.T) {
	for asked, most := range map[time.Duration]time.Duration{1: 1500, 60: 65_000, 119: 120_000, 120: 120_000} {
		virtual(t, fmt.Sprint(int(asked)), func(t *testing.T) {
			var got []time.Duration
			for range 200 {
				base := play(answer(429, "Retry-After", fmt.Sprint(int(asked))), answer(200))
				require.Equal(t, 200, get(httpretry.Wrap(base), testURL).status)
				got = append(got, base.gaps()...)
			}
			assert.GreaterOrEqual(t, slices.Min(got), asked*time.Second)
			assert.LessOrEqual(t, slices.Max(got), most*time.Millisecond)
			assert.GreaterOrEqual(t, slices.Max(got)-slices.Min(got), (most*time.Millisecond-asked*time.Second)/2)
		})
	}
}

func TestWaitThatCannotEndInTimeIsNotBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := reply{status: 429, body: "body 429"}
		assert.Equal(t, want, get(httpretry.Wrap(answer(429, "Retry-After", "3600")), testURL))

		transport := httpretry.Wrap(answer(429, "Retry-After", "10"))
		assert.Equal(t, want, get(step((&http.Client{Transport: transport, Timeout: 5 * time.Second}).Do), testURL))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		assert.Equal(t, want, roundTrip(transport, request(ctx, "GET", testURL, nil)))
	})
}

func TestWaitHeaderAloneIsNoReasonToRetry(t *testing.T) {
	for _, status := range []int{200, 301, 403, 500} {
		base := play(answer(status, "Retry-After", "1"))
		get(httpretry.Wrap(base), testURL)
		assert.Equal(t, 1, base.count())
	}
}

func FuzzWaitHeaders(f *testing.F) {
	for _, seed := range []string{"30", "0.493", "1m0s", "30,120", "946684830", "Sat, 01 Jan 2000 00:01:00 GMT", "2000-01-01T00:01:00Z", `"a";r=0;t=30`} {
		for name := range uint8(5) {
			f.Add(name, seed, "Sat, 01 Jan 2000 00:00:00 GMT")
		}
	}
	names := []string{"Retry-After", "Retry-After-Ms", "X-RateLimit-Reset", "X-RateLimit-Remaining", "RateLimit"}
	f.Fuzz(func(t *testing.T, name uint8, value, date string) {
		synctest.Test(t, func(t *testing.T) {
			wait := waitAfter(t, names[int(name)%len(names)], value, "Date", date, "X-RateLimit-Remaining", "0")
			assert.True(t, wait == tooLong || wait > 0 && wait <= time.Hour/2, wait)
		})
	})
}
