package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/httpretry/httpretry"
)

// The replicas files measure retries that must go somewhere else. Connections matter
// here, so they run net/http's real client and server, on a network in memory.

const (
	replicaCount    = 3
	replicaWork     = 20 * time.Millisecond
	replicaDelay    = time.Millisecond // The network takes this long each way.
	replicaDeadline = 2 * time.Second
	replicaTimeout  = 300 * time.Millisecond

	primaryHost, fallbackHost = "example.com", "eu.example.com"
)

var replicaProtocols = []string{"HTTP/1.1", "HTTP/2"}

func replicas(t *testing.T) {
	t.Run("Balancer", behindBalancer)
	t.Run("Fallback", toFallback)
	t.Run("Addresses", secondAddress)
}

func behindBalancer(t *testing.T) {
	const s = time.Second
	replicaHeading("Three replicas behind a balancer: round-robin / random")
	// Each connection to the bad replica costs one deadline before it can be left,
	// and a random balancer may choose that replica several times in a row.
	deadlinesAlone := []gauge{lostCalls(unbounded), lostAfter(5*replicaDeadline, 1)}
	for _, tr := range []trial{
		{name: "One answers 503 from the start", gauges: []gauge{lostCalls(0.2)}},
		{name: "One turns to 503", from: 5 * s, gauges: []gauge{lostCalls(0.2)}},
		// A new connection can always lead to the sick replica, so the target is not zero.
		{name: "One turns to 503, POSTs", from: 5 * s, post: true, needsIdle: true, gauges: []gauge{lostAfter(s, 0.2), repeatedCalls}},
		{name: "One hangs, `AttemptTimeout`", from: 5 * s, fault: hangs, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One goes silent, `AttemptTimeout`", from: 5 * s, fault: goesSilent, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One hangs, deadlines alone", from: 5 * s, fault: hangs, needsIdle: true, gauges: deadlinesAlone},
		{name: "One goes silent, deadlines alone", from: 5 * s, fault: goesSilent, needsIdle: true, gauges: deadlinesAlone},
		{name: "All answer 503", from: 5 * s, everywhere: true, needsIdle: true, stream: true, gauges: []gauge{newConnections, cutStreams}},
		{name: "All are 15% flaky", from: 5 * s, fault: isFlaky, everywhere: true, needsIdle: true, gauges: []gauge{newConnections, lostCalls(unbounded)}},
	} {
		tr.rate, tr.until, tr.duration, tr.runs = 100, tr.from+30*s, tr.from+30*s, 6
		tr.compare(t, roundRobin, atRandom)
	}
	// A random balancer may choose the sick replica for every attempt, so it has no target.
	first := trial{until: time.Minute, runs: 300}
	first.name, first.gauges = "A very first call meets 503, round-robin", []gauge{lostCalls(0)}
	first.compare(t, roundRobin)
	first.name, first.gauges = "A very first call meets 503, random", []gauge{lostCalls(unbounded)}
	first.compare(t, atRandom)
}

func toFallback(t *testing.T) {
	const s = time.Second
	replicaHeading("A primary with one fallback, which the peers cannot be given")
	trial{
		name: "The primary hangs for 30 s", fault: hangs, timeout: attemptTimeout, from: 5 * s, until: 35 * s,
		rate: 300, duration: 55 * s, runs: 3, gauges: []gauge{lostCalls(0.1), slowAfter(s, 0.1), backAfter(15)},
	}.compare(t, byName)
}

// A pooledClient is a library on a pool. Each peer has the one that it uses by default.
type pooledClient struct {
	name string
	pool func() *http.Transport
	peer *library // It is nil for httpretry.

	// A pool that keeps two idle connections dials all the time over HTTP/1.1,
	// whatever lies above it.
	fewIdle bool
}

func pooledClients() []pooledClient {
	standard := http.DefaultTransport.(*http.Transport).Clone
	own := func() *http.Transport {
		return httpretry.NewClient().Transport.(*httpretry.Transport).Unwrap().(*http.Transport)
	}
	retryables := func() *http.Transport { return retryablehttp.NewClient().HTTPClient.Transport.(*http.Transport) }
	return []pooledClient{
		{name: "`NewClient`", pool: own},
		{name: "`Wrap`, 2 idle", pool: standard, fewIdle: true},
		{name: libraries[atRetryablehttp].name, pool: retryables, peer: &libraries[atRetryablehttp]},
		{name: libraries[atFailsafe].name, pool: standard, peer: &libraries[atFailsafe]},
	}
}

func replicaHeading(title string) {
	columns := []string{"Scenario", "Protocol"}
	for _, c := range pooledClients() {
		columns = append(columns, c.name)
	}
	heading(title, columns...)
}
