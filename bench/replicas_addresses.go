package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
)

// secondAddress runs on loopback and the real clock, since it needs the real
// dialer. It listens on 127.0.0.2, which Linux has without being asked.
func secondAddress(t *testing.T) {
	standard := net.DefaultResolver
	defer func() { net.DefaultResolver = standard }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerDNS(server)
		return client, nil
	}}

	replicaHeading("A name with two addresses; the target is for `NewClient`")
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

// answerDNS answers one query as over TCP (RFC 1035, 4.1 and 4.2.2). Every name has
// the addresses 127.0.0.1 and 127.0.0.2, in that order.
func answerDNS(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	const header, typeA, answerCountAt = 12, 1, 7
	afterName := header + bytes.IndexByte(query[header:], 0) + 1
	reply := slices.Concat(query[:2], []byte{0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:afterName+4])
	if binary.BigEndian.Uint16(query[afterName:]) == typeA {
		for _, last := range []byte{1, 2} {
			reply = append(reply, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, last)
			reply[answerCountAt]++
		}
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}
