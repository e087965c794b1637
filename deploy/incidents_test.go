// Package deploy_test ties the alerts' tests to what the library emits.
package deploy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

// patience is how long a caller waits. It is short enough for every call to end
// before the next scrape.
const patience = time.Second

// An incident is one way for every call to fail.
type incident struct {
	policy httpretry.Policy
	method string
	server roundTripper

	clientTimeout bool  // The caller's limit is Client.Timeout, not a context's deadline.
	cancels       bool  // The caller cancels before its deadline.
	taskErr       error // The calls go through a Retrier, and return this.
}

// twice has no chance in it, so that each run gives the same counts.
var twice = httpretry.Policy{
	MaxAttempts: 2,
	Backoff:     httpretry.Backoff{Initial: time.Millisecond, Jitter: httpretry.Off},
	Budget:      httpretry.Budget{Ratio: httpretry.Off},
}

// incidents has the name of each as a test in alerts_test.yml has it.
var incidents = map[string]incident{
	"a hang, until the deadline":     {server: hang},
	"a hang, until Client.Timeout":   {server: hang, clientTimeout: true},
	"a 500":                          {server: answer(500, "")},
	"an unknown host":                {server: unknownHost},
	"a POST that gets a 503":         {server: answer(503, ""), method: "POST"},
	"a GET that gets a 503":          {server: answer(503, ""), policy: twice},
	"ErrThrottled":                   {server: answer(200, ""), policy: httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 10, Cost: costlyInIncident}}},
	"a 403 that is a rate limit":     {server: answer(403, "3600"), policy: httpretry.Policy{Statuses: []int{403}}},
	"a body that breaks":             {server: brokenBody},
	"a 404":                          {server: answer(404, "")},
	"a caller that cancels":          {server: hang, cancels: true},
	"a permanent error in a Retrier": {taskErr: httpretry.Permanent(errors.New("no such row"))},
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func answer(status int, retryAfter string) roundTripper {
	return func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: http.NoBody, Request: req}, nil
	}
}

func hang(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func unknownHost(req *http.Request) (*http.Response, error) {
	return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Name: req.URL.Host, IsNotFound: true}}
}

func brokenBody(req *http.Request) (*http.Response, error) {
	body := io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body, ContentLength: -1, Request: req}, nil
}

// brokenPath marks the calls that are made during the incident.
const brokenPath = "/broken"

// costlyInIncident makes the incident's first call use up the quota for good.
func costlyInIncident(req *http.Request) float64 {
	if req.URL.Path == brokenPath {
		return 1e6
	}
	return 1
}

// start returns what to scrape, and a function that makes one call.
func (in incident) start(t *testing.T) (promretry.Source, func(broken bool)) {
	in.policy.Name = "api"
	if in.taskErr != nil {
		return in.startRetrier(t)
	}
	transport, err := httpretry.New(httpretry.Config{Policy: in.policy, Base: roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == brokenPath {
			return in.server(req)
		}
		return answer(200, "")(req)
	})})
	require.NoError(t, err)
	return transport, func(broken bool) { in.call(t, transport, broken) }
}

func (in incident) call(t *testing.T, transport http.RoundTripper, broken bool) {
	client, url := &http.Client{Transport: transport}, "https://api.test"
	if broken {
		url += brokenPath
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if in.clientTimeout {
		ctx, client.Timeout = t.Context(), patience
	}
	if in.cancels {
		defer time.AfterFunc(patience/2, cancel).Stop()
	}
	req, err := http.NewRequestWithContext(ctx, in.method, url, strings.NewReader(""))
	require.NoError(t, err)
	if resp, err := client.Do(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
}

func (in incident) startRetrier(t *testing.T) (promretry.Source, func(broken bool)) {
	retrier, err := httpretry.NewRetrier(httpretry.Config{Policy: in.policy})
	require.NoError(t, err)
	return retrier, func(broken bool) {
		_, _ = httpretry.Do(t.Context(), retrier, func(context.Context) (struct{}, error) {
			if broken {
				return struct{}{}, in.taskErr
			}
			return struct{}{}, nil
		})
	}
}
