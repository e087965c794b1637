package httpretry_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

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
