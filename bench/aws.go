package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// awsRetries runs the retry middleware of aws-sdk-go-v2, with its standard retryer
// at its defaults, over a base transport.
type awsRetries struct {
	base    http.RoundTripper
	attempt *retry.Attempt
}

func newAWSRetries(base http.RoundTripper) http.RoundTripper {
	return awsRetries{base, retry.NewAttemptMiddleware(retry.NewStandard(), smithyhttp.RequestCloner)}
}

var errStatus = errors.New("the status is an error")

func (a awsRetries) RoundTrip(req *http.Request) (*http.Response, error) {
	in := middleware.FinalizeInput{Request: &smithyhttp.Request{Request: req}}
	out, _, err := a.attempt.HandleFinalize(req.Context(), in, middleware.FinalizeHandlerFunc(a.send))
	resp, _ := out.Result.(*http.Response)
	return resp, err
}

// send wraps failures as the SDK's own handlers do, so that its retryer knows them.
func (a awsRetries) send(ctx context.Context, in middleware.FinalizeInput) (out middleware.FinalizeOutput, _ middleware.Metadata, err error) {
	resp, err := a.base.RoundTrip(in.Request.(*smithyhttp.Request).WithContext(ctx))
	switch {
	case err != nil:
		err = &smithyhttp.RequestSendError{Err: err}
	case resp.StatusCode >= http.StatusBadRequest:
		resp.Body.Close()
		err = &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: errStatus}
	default:
		out.Result = resp
	}
	return out, middleware.Metadata{}, err
}
