package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/httpretry/httpretry"
)

// A replicaFault is what a replica does wrong.
type replicaFault int

const (
	answers503 replicaFault = iota
	isFlaky                 // It answers 15% of requests with 503.
	hangs                   // Its handler never answers.
	goesSilent              // Its connections, new ones too, carry nothing.
)

// A timeoutKind says what ends an attempt that gets no answer.
type timeoutKind int

const (
	deadlineOnly   timeoutKind = iota
	attemptTimeout             // The peers get their pool's timeout instead.
)

// A balancer chooses the replica for each new connection. The first connection
// always goes to replica 0, so that no run misses the fault by luck.
type balancer int

const (
	roundRobin balancer = iota
	atRandom
	byName // Replica 0 is the primary, and replica 1 is the fallback.
)

// A trial is some traffic, and the fault that it meets.
type trial struct {
	name   string
	gauges []gauge
	runs   int

	needsIdle bool // No client can meet the target on a pool that keeps dialing.

	fault       replicaFault
	everywhere  bool          // Otherwise only replica 0 has the fault.
	from, until time.Duration // The fault lasts so long.

	rate     float64 // So many calls start each second, after a first one at once.
	duration time.Duration
	timeout  timeoutKind
	post     bool
	stream   bool // A download runs from the start until after the last call.

	protocol string
	balancer balancer
}

// compare prints a row for each protocol, with a figure for each balancer.
func (tr trial) compare(t *testing.T, balancers ...balancer) {
	t.Helper()
	for _, tr.protocol = range replicaProtocols {
		tr.printRow(t, func(c pooledClient) (tallies []*tally) {
			for _, tr.balancer = range balancers {
				tallies = append(tallies, tr.simulate(t, c))
			}
			return tallies
		})
	}
}

func (tr trial) printRow(t *testing.T, play func(pooledClient) []*tally) {
	t.Helper()
	cells := []string{tr.name, tr.protocol}
	for _, c := range pooledClients() {
		tallies := play(c)
		var parts []string
		for _, g := range tr.gauges {
			var figures []string
			met := true
			for _, y := range tallies {
				figure := g.of(y)
				figures = append(figures, strconv.FormatFloat(math.Round(100*figure)/100, 'f', -1, 64))
				met = met && (!y.held || g.most == unbounded || figure <= g.most)
			}
			parts = append(parts, verdict(t, fmt.Sprintf(g.format, strings.Join(figures, " / ")), met))
		}
		cells = append(cells, strings.Join(parts, ", "))
	}
	row(cells...)
}

// simulate plays every run in virtual time. Each client meets the same traffic.
func (tr trial) simulate(t *testing.T, c pooledClient) *tally {
	t.Helper()
	if c.peer != nil { // The peers get fewer runs, which saves minutes.
		tr.runs /= 3
	}
	excused := tr.needsIdle && c.fewIdle && tr.protocol == "HTTP/1.1"
	y := &tally{trial: tr, held: c.peer == nil && !excused}
	for seed := range uint64(tr.runs) {
		synctest.Test(t, func(*testing.T) {
			n := newNetwork(y, seed)
			defer n.close()
			pool := c.pool()
			pool.DialContext = n.dial
			y.drive(tr.client(c, pool, n.server), tr.scheme()+primaryHost, seed)
		})
	}
	return y
}

func (tr trial) scheme() string {
	if tr.protocol == "HTTP/2" {
		return "https://"
	}
	return "http://"
}

func (tr trial) client(c pooledClient, pool *http.Transport, server *httptest.Server) http.RoundTripper {
	pool.Proxy = nil
	if server.TLS != nil {
		roots := x509.NewCertPool()
		roots.AddCert(server.Certificate())
		pool.TLSClientConfig = &tls.Config{RootCAs: roots, ServerName: primaryHost}
	}
	config := httpretry.Config{Base: pool}
	switch {
	case tr.timeout == attemptTimeout && c.peer == nil:
		config.Policy.AttemptTimeout = replicaTimeout
	case tr.timeout != deadlineOnly:
		pool.ResponseHeaderTimeout = replicaTimeout
	}
	if c.peer != nil {
		return c.peer.client(pool)
	}
	if tr.balancer == byName {
		config.Hosts = map[string]httpretry.Policy{primaryHost: {Fallbacks: []string{tr.scheme() + fallbackHost}}}
	}
	return must(httpretry.New(config))
}

func (tr trial) serve(l net.Listener, h http.HandlerFunc) *httptest.Server {
	server := &httptest.Server{Listener: l, EnableHTTP2: true, Config: &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}}
	if tr.protocol == "HTTP/2" {
		server.StartTLS()
		return server
	}
	server.Start()
	return server
}
