package main

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

// features times a GET that succeeds, through http.Client, with each feature on.
func features(*testing.T) {
	heading("Each feature, through http.Client", "A GET that succeeds, with", "100 hosts or keys", "1,000", "10,000")
	for _, feature := range []struct {
		name   string
		policy *httpretry.Policy
	}{
		{"no httpretry", nil},
		{"a policy for each host", &httpretry.Policy{}},
		{"and `AttemptTimeout`", &httpretry.Policy{AttemptTimeout: time.Minute}},
		{"and `MaxResumes`", &httpretry.Policy{MaxResumes: 3}},
		{"and `HedgeAfter`", &httpretry.Policy{HedgeAfter: time.Minute}},
		{"and a throttle", &httpretry.Policy{Throttle: &httpretry.Throttle{}}},
		{"and `preset.Stripe()`", new(preset.Stripe())},
	} {
		var sizes []func(*testing.B)
		for _, n := range []int{100, 1000, 10_000} {
			sizes = append(sizes, acrossHosts(n, feature.policy))
		}
		c := race(sizes...)
		row(feature.name, c[0].String(), c[1].String(), c[2].String())
	}
}

func acrossHosts(n int, p *httpretry.Policy) func(*testing.B) {
	client := &http.Client{Transport: newMemory(0)}
	hosts, requests := map[string]httpretry.Policy{}, make([]*http.Request, n)
	for i := range requests {
		requests[i] = must(http.NewRequest(http.MethodGet, fmt.Sprint("https://host", i, ".test/v1/things"), nil))
		requests[i].Header.Set("Authorization", fmt.Sprint("Bearer ", i))
		if p != nil {
			hosts[requests[i].Host] = *p
		}
	}
	if p != nil {
		client.Transport = must(httpretry.New(httpretry.Config{Base: client.Transport, Hosts: hosts}))
	}
	return func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			_ = must(client.Do(requests[i%n])).Body.Close()
		}
	}
}
