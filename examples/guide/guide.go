// Package guide has the code of docs/guide.md, so that it is compiled and tested.
package guide

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
	"github.com/httpretry/httpretry/promretry"
)

func newToolClient() *http.Client {
	policy := preset.Patient(5 * time.Minute)
	policy.Classify = retryServerErrors
	policy.NotApplied = []int{429} // see below
	policy.MaxResumes = 5
	config := httpretry.Config{Policy: policy, Logger: slog.Default()}
	return &http.Client{Transport: httpretry.Must(httpretry.New(config))}
}

func retryServerErrors(a httpretry.Attempt) httpretry.Decision {
	if a.Response != nil && a.Response.StatusCode >= 500 && a.Response.StatusCode != 501 {
		return httpretry.Decision{Verdict: httpretry.Retry}
	}
	return httpretry.Decision{}
}

func newServiceClient(attemptTimeout time.Duration) (*http.Client, error) {
	transport, err := httpretry.New(httpretry.Config{
		Policy: httpretry.Policy{AttemptTimeout: attemptTimeout},
		Hosts: map[string]httpretry.Policy{
			"search.internal": {Routes: map[string]httpretry.Policy{
				"POST /query": {Methods: []string{"POST"}}, // this POST only reads
			}},
		},
	})
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: transport}, promretry.Register(prometheus.DefaultRegisterer, transport)
}

func newProxy(backend *url.URL) *httputil.ReverseProxy {
	proxy := httputil.NewSingleHostReverseProxy(backend)
	proxy.Transport = httpretry.NewClient().Transport
	return proxy
}

func newWebhookClient(base http.RoundTripper) *http.Client {
	policy := httpretry.Policy{
		MaxAttempts:        httpretry.Unlimited,
		MaxElapsed:         time.Minute,
		AttemptTimeout:     30 * time.Second,
		StallTimeout:       30 * time.Second,
		Classify:           retryServerErrors,
		IdempotencyHeaders: []string{"Webhook-Id"},
	}
	return &http.Client{
		Transport: httpretry.Must(httpretry.New(httpretry.Config{Base: base, Policy: policy})),
		// Following a 301 would turn the POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func waitFor[T any](ctx context.Context, check func(context.Context) (T, error)) (T, error) {
	poller, err := httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{
		MaxAttempts: httpretry.Unlimited,
		MaxElapsed:  httpretry.Off,
		Backoff:     httpretry.Backoff{Initial: 2 * time.Second, Multiplier: 1},
		Budget:      httpretry.Budget{Ratio: httpretry.Off}, // "not ready" is no outage
	}})
	if err != nil {
		return *new(T), err
	}
	return httpretry.Do(httpretry.WithCall(ctx, httpretry.Call{Idempotent: true}), poller, check)
}

type autoKey struct {
	*httpretry.Transport
	host string // as in the URL
}

func (a autoKey) RoundTrip(req *http.Request) (*http.Response, error) {
	write := req.Method == "POST" || req.Method == "PATCH"
	if write && req.URL.Host == a.host && req.Header.Get("Idempotency-Key") == "" {
		req = req.Clone(req.Context())
		req.Header.Set("Idempotency-Key", rand.Text())
	}
	return a.Transport.RoundTrip(req)
}
