package main

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

type feature struct {
	name   string
	policy httpretry.Policy
}

func everyFeature() []feature {
	routes := map[string]httpretry.Policy{}
	for i := range 200 {
		routes[fmt.Sprintf("/v1/kind%d/{id}", i)] = httpretry.Policy{MaxAttempts: 3}
	}
	cost := func(r *http.Request) float64 { return float64(r.ContentLength + 1) }
	return []feature{
		{"the defaults", httpretry.Policy{}},
		{"`AttemptTimeout`", httpretry.Policy{AttemptTimeout: time.Minute}},
		{"`StallTimeout`", httpretry.Policy{StallTimeout: time.Minute}},
		{"`ReadAhead` of 1 MiB", httpretry.Policy{ReadAhead: 1 << 20}},
		{"`MaxResumes`", httpretry.Policy{MaxResumes: 3}},
		{"`HedgeAfter`", httpretry.Policy{HedgeAfter: time.Minute}},
		{"200 `Routes`", httpretry.Policy{Routes: routes}},
		{"`Fallbacks`", httpretry.Policy{Fallbacks: []string{"https://eu.test"}}},
		{"a `Throttle`", httpretry.Policy{Throttle: &httpretry.Throttle{}}},
		{"a `Throttle` with `Cost`", httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 1e9, Burst: 1e9, Cost: cost}}},
		{"`preset.Stripe()`", preset.Stripe()},
	}
}

// features times a GET that succeeds, with each feature on.
func features(*testing.T) {
	heading("Each feature: time over plain net/http's, and allocations beyond its own", "A GET that succeeds, with", "700 B answer", "10 MiB answer")
	server := newPageServer(false)
	defer server.Close()
	plain := server.Client().Transport
	for _, f := range everyFeature() {
		hosts := map[string]httpretry.Policy{server.Listener.Addr().String(): f.policy}
		transport := must(httpretry.New(httpretry.Config{Base: plain, Hosts: hosts}))
		small := timeBeside(10_000, getOf(server.URL, 700), plain, transport)
		large := timeBeside(60, getOf(server.URL, 10<<20), plain, transport)
		row(f.name, small[0], large[0])
	}
}
