package integration

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

const (
	charged     = `{"id":"ch_1","object":"charge"}`
	stripeError = `{"error":{"type":"api_error","message":"no"}}`
	keyInUse    = `{"error":{"type":"invalid_request_error","code":"idempotency_key_in_use"}}`
)

func stripeConfig(url string) stripe.BackendConfig {
	return stripe.BackendConfig{URL: &url, LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull}}
}

func charge(ctx context.Context, client *stripe.Client, amount int) error {
	_, err := client.V1Charges.Create(ctx, &stripe.ChargeCreateParams{Amount: stripe.Int64(int64(amount)), Currency: stripe.String("eur")})
	return err
}

func TestStripeKeepsItsTypedError(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		handler          handler
		status, requests int
	}{
		"always 503":       {says(503, stripeError), 503, 5},
		"told not to":      {says(503, stripeError, "Stripe-Should-Retry", "false"), 503, 1},
		"an hour to wait":  {says(429, stripeError, "Retry-After", "3600"), 429, 1},
		"a card's refusal": {says(402, stripeError), 402, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, tc.handler)
			var typed *stripe.Error
			require.ErrorAs(t, charge(t.Context(), newStripe("sk_test_fake", stripeConfig(f.URL)), 1), &typed)
			assert.Equal(t, tc.status, typed.HTTPStatusCode)
			assert.Equal(t, "no", typed.Msg)
			assert.Equal(t, tc.requests, f.count())
		})
	}
}

func TestStripeResendsTheSameBytesAndKey(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 9)
	answers := inTurn(drops, says(409, stripeError), says(200, charged))
	f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
		body, _ := io.ReadAll(r.Body)
		seen <- fmt.Sprint(r.TransferEncoding, " ", string(body), " ", r.Header.Get("Idempotency-Key"))
		answers(w, r, n)
	})
	require.NoError(t, charge(t.Context(), newStripe("sk_test_fake", stripeConfig(f.URL)), 7))
	require.Len(t, seen, 3)
	first := <-seen
	assert.Regexp(t, `^\[chunked\] amount=7&currency=eur \S+$`, first)
	assert.Equal(t, []string{first, first}, []string{<-seen, <-seen})
}

func TestStripeChargesOnceThroughFailures(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	finished := map[string]time.Time{} // by key
	applied := map[string]int{}        // by amount
	decide := func(key, amount string) handler {
		mu.Lock()
		defer mu.Unlock()
		fault := random.IntN(100)
		at, known := finished[key]
		switch {
		case fault < 4:
			return says(503, stripeError)
		case fault < 7:
			return says(429, stripeError)
		case known && time.Now().Before(at):
			return says(409, keyInUse)
		case !known:
			applied[amount]++
			finished[key] = time.Now().Add(time.Duration(random.IntN(200)) * time.Millisecond)
		}
		switch {
		case fault < 11:
			return drops
		case fault < 15:
			return says(502, "Bad Gateway")
		}
		return says(200, charged)
	}
	f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
		decide(r.Header.Get("Idempotency-Key"), r.FormValue("amount"))(w, r, n)
	})

	client := newStripe("sk_test_fake", stripeConfig(f.URL))
	var failed atomic.Int32
	share(32, 2000, func(amount int) {
		if charge(t.Context(), client, amount) != nil {
			failed.Add(1)
		}
	})
	t.Logf("%d of 2000 charges failed, in %d requests", failed.Load(), f.count())
	assert.Less(t, int(failed.Load()), 10)
	assert.GreaterOrEqual(t, len(applied), 2000-int(failed.Load()))
	for amount, times := range applied {
		assert.Equal(t, 1, times, amount)
	}
}

// stripe-go makes a new key for each call, so each run of Do has its own.
func TestDoAroundStripeChargesOnce(t *testing.T) {
	t.Parallel()
	cutShort := says(200, charged[:10], "Content-Length", fmt.Sprint(len(charged)))
	for name, tc := range map[string]struct {
		firstRun handler // answers each of the first run's attempts
		key      *string // the caller's own
		keys     int
		succeeds bool
	}{
		"the outcome is unknown":  {firstRun: cutShort, keys: 1},
		"a 503 proves nothing":    {firstRun: says(503, stripeError), keys: 1},
		"the caller sets the key": {firstRun: cutShort, key: new("order-1"), keys: 1, succeeds: true},
		"nothing was applied":     {firstRun: says(429, stripeError, "Retry-After-Ms", "1"), keys: 2, succeeds: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			keys := map[string]bool{}
			f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
				mu.Lock()
				keys[r.Header.Get("Idempotency-Key")] = true
				mu.Unlock()
				inTurn(tc.firstRun, tc.firstRun, says(200, charged))(w, r, n)
			})
			policy := preset.Stripe()
			policy.MaxAttempts = 2
			policy.Backoff = quick
			config := stripeConfig(f.URL)
			config.HTTPClient = retrying(policy)
			config.MaxNetworkRetries = stripe.Int64(0)
			client := stripe.NewClient("sk_test_fake", stripe.WithBackends(stripe.NewBackendsWithConfig(&config)))
			retrier, err := httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{Backoff: quick}})
			require.NoError(t, err)

			report := new(httpretry.Report)
			_, err = httpretry.Do(httpretry.WithCall(t.Context(), httpretry.Call{Report: report}), retrier, func(ctx context.Context) (*stripe.Charge, error) {
				return client.V1Charges.Create(ctx, &stripe.ChargeCreateParams{Params: stripe.Params{IdempotencyKey: tc.key}, Amount: stripe.Int64(1)})
			})
			mu.Lock()
			defer mu.Unlock()
			assert.Len(t, keys, tc.keys)
			if tc.succeeds {
				assert.NoError(t, err)
				return
			}
			assert.Error(t, err)
			assert.True(t, report.MaybeApplied())
			assert.Equal(t, httpretry.ReasonUnsafe, report.Reason())
		})
	}
}

// stripe-go gives no sign of its own retries, which is why the recipe turns them off.
func TestStripeMultipliesWithItsRetriesLeftOn(t *testing.T) {
	t.Parallel()
	f := newFake(t, says(503, "not JSON"))
	config := stripeConfig(f.URL)
	config.HTTPClient = retrying(httpretry.Policy{Backoff: quick, Budget: httpretry.Budget{Ratio: httpretry.Off}})
	require.Error(t, charge(t.Context(), stripe.NewClient("sk_test_fake", stripe.WithBackends(stripe.NewBackendsWithConfig(&config))), 1))
	assert.Equal(t, 15, f.count())
}
