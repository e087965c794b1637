// Operations retries things other than HTTP requests: on a result, with a
// fallback, and together with a circuit breaker. It is a module of its own, so
// that the library does not require the breaker.
//
//	go run -C examples/operations .
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/httpretry/httpretry"
)

var errDown = errors.New("the service is down")

func main() {
	retrier, err := httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{
		MaxAttempts: 3,
		Backoff:     httpretry.Backoff{Initial: 10 * time.Millisecond},
	}})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	onAResult(ctx, retrier)
	withAFallback(ctx, retrier)
	breakerBelow(ctx, retrier)
	breakerAround(ctx, retrier)
}

// onAResult retries a value by returning an error with it.
func onAResult(ctx context.Context, retrier *httpretry.Retrier) {
	states := []string{"queued", "running", "done"}
	state, err := httpretry.Do(ctx, retrier, func(ctx context.Context) (string, error) {
		state := states[httpretry.AttemptNumber(ctx)-1]
		if state != "done" {
			return state, errors.New("the job is still " + state)
		}
		return state, nil
	})
	fmt.Println("result:", state, err)
}

func withAFallback(ctx context.Context, retrier *httpretry.Retrier) {
	price, err := httpretry.Do(ctx, retrier, func(context.Context) (string, error) { return "", errDown })
	if errors.Is(err, errDown) {
		price = "yesterday's price"
	}
	fmt.Printf("fallback: %s, because %v\n", price, err)
}

func newBreaker() *gobreaker.CircuitBreaker[int] {
	return gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= 2 },
	})
}

// breakerBelow lets the breaker see every attempt. An open circuit is not retried.
func breakerBelow(ctx context.Context, retrier *httpretry.Retrier) {
	breaker := newBreaker()
	for range 2 {
		_, err := httpretry.Do(ctx, retrier, func(context.Context) (int, error) {
			n, err := breaker.Execute(func() (int, error) { return 0, errDown })
			if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
				err = httpretry.Permanent(err)
			}
			return n, err
		})
		fmt.Println("breaker below:", err)
	}
}

// breakerAround lets the breaker see only the calls that retries could not save.
func breakerAround(ctx context.Context, retrier *httpretry.Retrier) {
	breaker := newBreaker()
	for range 3 {
		_, err := breaker.Execute(func() (int, error) {
			return httpretry.Do(ctx, retrier, func(context.Context) (int, error) { return 0, errDown })
		})
		fmt.Println("breaker around:", err)
	}
}
