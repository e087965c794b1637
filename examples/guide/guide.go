// Package guide has the code of docs/guide.md, so that it is compiled and tested.
package guide

import (
	"context"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

func newServiceClient() (*http.Client, error) {
	transport, err := httpretry.New(httpretry.Config{
		Policy: httpretry.Policy{AttemptTimeout: time.Second, ReadAhead: 64 << 10},
		Hosts: map[string]httpretry.Policy{
			"search.internal": {Routes: map[string]httpretry.Policy{
				"POST /query": {Methods: []string{"POST"}}, // this POST only reads
			}},
		},
		Logger: slog.Default(),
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

func newToolClient() (*http.Client, error) {
	transport, err := httpretry.New(httpretry.Config{
		Policy: httpretry.Policy{AttemptTimeout: 30 * time.Second, StallTimeout: 30 * time.Second, MaxResumes: 5},
		OnEvent: func(_ context.Context, e httpretry.Event) {
			wait := e.Wait.Round(time.Second)
			switch e.Kind {
			case httpretry.EventRetry:
				log.Printf("%s: retrying in %v (attempt %d of %d)", e.Cause, wait, e.Attempt+1, e.MaxAttempts)
			case httpretry.EventWaiting:
				log.Printf("waiting about %v for the %s", wait, e.Cause)
			}
		},
	})
	return &http.Client{Transport: transport}, err
}

func newBatchClient() (*http.Client, error) {
	transport, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{
		Throttle:   &httpretry.Throttle{MaxWait: time.Hour}, // add Rate if you know it
		NotApplied: []int{429},                              // only if the API says so
	}})
	return &http.Client{Transport: transport}, err
}
