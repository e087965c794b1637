package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/httpretry/httpretry/internal/testkit/dnstest"
)

// secondAddress runs on loopback and the real clock, since it needs the real
// dialer. It listens on 127.0.0.2, which Linux has without being asked.
func secondAddress(t *testing.T) {
	dnstest.ResolveTo(t, [4]byte{127, 0, 0, 1}, [4]byte{127, 0, 0, 2})
	replicaHeading("A name with two addresses")
	for _, tr := range []trial{
		{name: "The first answers 503", gauges: []gauge{lostCalls(0.2)}},
		{name: "The first hangs", fault: hangs, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
	} {
		tr.rate, tr.duration, tr.until = 100, 10*time.Second, time.Minute
		for _, tr.protocol = range replicaProtocols {
			url, server, stop := tr.serveTwoAddresses()
			var all sync.WaitGroup
			tallies := map[string][]*tally{}
			for i, c := range pooledClients() {
				y, pool := &tally{trial: tr, held: i == 0}, c.pool()
				tallies[c.name] = []*tally{y}
				all.Go(func() { y.drive(tr.client(c, pool, server), url, 0) })
			}
			all.Wait()
			stop()
			tr.printRow(t, func(c pooledClient) []*tally { return tallies[c.name] })
		}
	}
}

func (tr trial) serveTwoAddresses() (url string, first *httptest.Server, stop func()) {
	stopped := make(chan struct{})
	first = tr.serve(must(net.Listen("tcp", "127.0.0.1:0")), func(w http.ResponseWriter, r *http.Request) {
		if tr.fault == hangs {
			select {
			case <-r.Context().Done():
			case <-stopped:
			}
		}
		time.Sleep(replicaWork)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	port := fmt.Sprint(":", first.Listener.Addr().(*net.TCPAddr).Port)
	second := tr.serve(must(net.Listen("tcp", "127.0.0.2"+port)), func(http.ResponseWriter, *http.Request) { time.Sleep(replicaWork) })
	return tr.scheme() + "replicas.test." + port, first, func() {
		close(stopped)
		first.Close()
		second.Close()
	}
}
