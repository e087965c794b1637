package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

type feature struct {
	name   string
	policy *httpretry.Policy
}

func everyFeature() []feature {
	routes := map[string]httpretry.Policy{}
	for i := range 200 {
		routes[fmt.Sprintf("/v1/kind%d/{id}", i)] = httpretry.Policy{MaxAttempts: 3}
	}
	cost := func(r *http.Request) float64 { return float64(r.ContentLength + 1) }
	return []feature{
		{"no httpretry", nil},
		{"the defaults", &httpretry.Policy{}},
		{"`AttemptTimeout`", &httpretry.Policy{AttemptTimeout: time.Minute}},
		{"`StallTimeout`", &httpretry.Policy{StallTimeout: time.Minute}},
		{"`ReadAhead` of 1 MiB", &httpretry.Policy{ReadAhead: 1 << 20}},
		{"`MaxResumes`", &httpretry.Policy{MaxResumes: 3}},
		{"`HedgeAfter`", &httpretry.Policy{HedgeAfter: time.Minute}},
		{"200 `Routes`", &httpretry.Policy{Routes: routes}},
		{"`Fallbacks`", &httpretry.Policy{Fallbacks: []string{"https://eu.test"}}},
		{"a `Throttle`", &httpretry.Policy{Throttle: &httpretry.Throttle{}}},
		{"a `Throttle` with `Cost`", &httpretry.Policy{Throttle: &httpretry.Throttle{Rate: 1e9, Burst: 1e9, Cost: cost}}},
		{"`preset.Stripe()`", new(preset.Stripe())},
	}
}

// features times a GET that succeeds, through http.Client, with each feature on.
func features(*testing.T) {
	heading("Each feature, through http.Client", "A GET that succeeds, with", "700 B answer", "300 kB answer", "700 B, 500 hosts", "700 B, all cores, after failures")
	for _, f := range everyFeature() {
		c := race(acrossHosts(1, 700, f.policy), acrossHosts(1, 300_000, f.policy), acrossHosts(500, 700, f.policy), inTrouble(f.policy))
		row(f.name, c[0].String(), c[1].String(), c[2].String(), c[3].String())
	}
}

// A pageServer answers as net/http would, hooks and all, but from memory.
type pageServer struct {
	*memory
	page []byte
}

func (s pageServer) RoundTrip(req *http.Request) (*http.Response, error) {
	s.callHooks(req)
	status := http.StatusOK
	if strings.HasSuffix(req.URL.Path, "/bad") {
		status = http.StatusServiceUnavailable
	}
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, Header: http.Header{"Etag": {`"1"`}}, ContentLength: int64(len(s.page)), Request: req,
		Body: io.NopCloser(struct{ io.Reader }{bytes.NewReader(s.page)}),
	}, nil
}

func clientFor(hosts, size int, p *httpretry.Policy) (*http.Client, []*http.Request) {
	client := &http.Client{Transport: pageServer{newTracedMemory(), make([]byte, size)}}
	policies, requests := map[string]httpretry.Policy{}, make([]*http.Request, hosts)
	for i := range requests {
		requests[i] = must(http.NewRequest(http.MethodGet, fmt.Sprint("https://host", i, ".test/v1/kind150/7"), nil))
		requests[i].Header.Set("Authorization", fmt.Sprint("Bearer ", i))
		if p != nil {
			policies[requests[i].Host] = *p
		}
	}
	if p != nil {
		client.Transport = must(httpretry.New(httpretry.Config{Base: client.Transport, Hosts: policies}))
	}
	return client, requests
}

func read(client *http.Client, req *http.Request) {
	resp := must(client.Do(req))
	must(io.Copy(io.Discard, resp.Body))
	_ = resp.Body.Close()
}

func acrossHosts(n, size int, p *httpretry.Policy) func(*testing.B) {
	client, requests := clientFor(n, size, p)
	return func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			read(client, requests[i%n])
		}
	}
}

// inTrouble has one call in a hundred fail, so that the origin's records stay in use.
func inTrouble(p *httpretry.Policy) func(*testing.B) {
	client, requests := clientFor(1, 700, p)
	bad := must(http.NewRequest(http.MethodPost, "https://host0.test/v1/kind150/bad", nil))
	return func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			for i := 0; pb.Next(); i++ {
				if i%100 == 0 {
					read(client, bad)
				} else {
					read(client, requests[0])
				}
			}
		})
	}
}
