package main

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/cenkalti/backoff/v5"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/httpretry/httpretry"
)

// do times an operation that does nothing, with the least backoff.
func do(*testing.T) {
	heading("Do: time and allocations", "Failures before a success", "httpretry", "cenkalti/backoff", "failsafe-go")
	for _, failures := range []int{0, 2} {
		retrier := must(httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{Backoff: httpretry.Backoff{Initial: 1, Max: 1}}}))
		executor, least := failsafe.With(retrypolicy.NewBuilder[int]().WithDelay(1).Build()), backoff.NewConstantBackOff(1)
		runs := 0
		operation := func() (int, error) {
			if runs++; runs%(failures+1) != 0 {
				return 0, io.EOF
			}
			return runs, nil
		}
		looped := func(f func(context.Context) (int, error)) testing.BenchmarkResult {
			return testing.Benchmark(func(b *testing.B) {
				for b.Loop() {
					must(f(b.Context()))
				}
			})
		}
		withContext := func(context.Context) (int, error) { return operation() }
		c := []testing.BenchmarkResult{
			looped(func(ctx context.Context) (int, error) { return httpretry.Do(ctx, retrier, withContext) }),
			looped(func(ctx context.Context) (int, error) {
				return backoff.Retry(ctx, operation, backoff.WithBackOff(least))
			}),
			looped(func(context.Context) (int, error) { return executor.Get(operation) }),
		}
		cells := []string{fmt.Sprint(failures)}
		for _, r := range c {
			cells = append(cells, fmt.Sprintf("%d ns, %d", r.NsPerOp(), r.AllocsPerOp()))
		}
		row(cells...)
	}
}
