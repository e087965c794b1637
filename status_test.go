package httpretry_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestStatusShowsACopyOfTheResolvedPolicies(t *testing.T) {
	transport := build(t, httpretry.Config{
		Policy: httpretry.Policy{MaxAttempts: 3, Throttle: &httpretry.Throttle{Rate: 5}},
		Hosts:  map[string]httpretry.Policy{"*.Internal": {MaxElapsed: time.Second}},
	})
	for range 2 {
		host := transport.Status().Hosts["*.Internal"]
		assert.Equal(t, "*.Internal", host.Name)
		assert.Equal(t, 3, host.MaxAttempts)
		assert.Equal(t, time.Second, host.MaxElapsed)
		assert.Equal(t, []int{429, 502, 503, 504}, host.Statuses)
		assert.InDelta(t, 5, host.Throttle.Rate, 0)
		host.Statuses[0], host.Throttle.Rate = 500, 9
	}
}

func TestStatusKeepsTheLastEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(fail(errBoom))
		for i := range 250 {
			get(transport, fmt.Sprint("http://h", i))
		}
		recent := transport.Status().Recent
		require.Len(t, recent, 100)
		assert.Equal(t, "h249", recent[0].Host)
		assert.Equal(t, "h150", recent[99].Host)
		assert.NoError(t, recent[0].Err)
	})
}

func TestOriginHealsWithTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, answer(503), httpretry.Policy{Backoff: quick, Budget: httpretry.Budget{Reserve: 1}})
		drain(t, transport)
		require.Len(t, transport.Status().Origins, 1)
		time.Sleep(time.Minute)
		assert.Empty(t, transport.Status().Origins)
	})
}

func TestStatusShowsAPausedQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, answer(429, "Retry-After", "100"), throttled(0))
		roundTrip(transport, request(t.Context(), "POST", testURL, nil, "Authorization", "SECRET"))
		quotas := transport.Status().Quotas
		require.Len(t, quotas, 1)
		assert.Equal(t, "api.test:443", quotas[0].Origin)
		assert.Equal(t, 100*time.Second, time.Until(quotas[0].PausedUntil))
	})
}
