package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim/quota"
)

var (
	quotaSeed  = flag.Uint64("quota.seed", 7, "seed of the random rate-limited APIs")
	quotaCases = flag.Int("quota.cases", 25, "how many rate-limited APIs of each kind")
)

// quotas plays each client against random rate-limited APIs of every kind.
func quotas(t *testing.T) {
	clients := []quota.Client{
		quota.Client(ours(httpretry.Policy{Throttle: &httpretry.Throttle{}})),
		quota.Client(ours(httpretry.Policy{})),
		libraries[atRetryablehttp].client,
		newAWSAdaptive,
	}
	heading("Random rate-limited APIs: calls lost, time over the ideal, requests refused",
		"Kind", "httpretry with `Throttle{}`", "httpretry", "retryablehttp", "AWS SDK, adaptive")
	all := make([][]quota.Score, len(clients))
	for i, kind := range slices.Concat(quota.Kinds, quota.HeldOut) {
		cells := []string{kind.Name}
		if i >= len(quota.Kinds) {
			cells[0] += " (held out)"
		}
		for j, client := range clients {
			var scores []quota.Score
			for _, c := range kind.Draw(*quotaSeed, *quotaCases) {
				scores = append(scores, c.Play(t, client))
			}
			all[j] = append(all[j], scores...)
			cells = append(cells, quotaCell(scores))
		}
		row(cells...)
	}
	cells := []string{"All"}
	for _, scores := range all {
		cells = append(cells, quotaCell(scores))
	}
	row(cells...)
}

func quotaCell(scores []quota.Score) string {
	mean := quota.Mean(scores)
	return fmt.Sprintf("%.1f%%, %.2f, %.0f%%", mean.Lost, mean.Time, mean.Refused)
}

// awsAdaptive runs the retry middleware of aws-sdk-go-v2 with its adaptive retryer, which
// learns a rate, over a base transport.
type awsAdaptive struct {
	base    http.RoundTripper
	attempt *retry.Attempt
}

func newAWSAdaptive(base http.RoundTripper) http.RoundTripper {
	return awsAdaptive{base, retry.NewAttemptMiddleware(retry.NewAdaptiveMode(), smithyhttp.RequestCloner)}
}

func (a awsAdaptive) RoundTrip(req *http.Request) (*http.Response, error) {
	send := func(context.Context, middleware.FinalizeInput) (middleware.FinalizeOutput, middleware.Metadata, error) {
		resp, err := a.base.RoundTrip(req)
		return middleware.FinalizeOutput{Result: resp}, middleware.Metadata{}, asAWSError(resp, err)
	}
	in := middleware.FinalizeInput{Request: &smithyhttp.Request{Request: req}}
	out, _, err := a.attempt.HandleFinalize(tickingContext{req.Context()}, in, middleware.FinalizeHandlerFunc(send))
	if err != nil {
		return nil, err
	}
	resp, ok := out.Result.(*http.Response)
	if !ok {
		return nil, errors.New("the SDK gave no response")
	}
	return resp, nil
}

// asAWSError returns the error that an AWS service's client makes of an outcome.
func asAWSError(resp *http.Response, err error) error {
	switch {
	case err != nil:
		return &smithyhttp.RequestSendError{Err: err}
	case resp.StatusCode == http.StatusTooManyRequests:
		return &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: &smithy.GenericAPIError{Code: "ThrottlingException"}}
	}
	return nil
}

// A tickingContext moves virtual time whenever the SDK sleeps on it. The SDK's limiter
// can ask for a sleep of zero, and would then spin for ever.
type tickingContext struct{ context.Context }

func (c tickingContext) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}
