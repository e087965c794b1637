package main

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"
)

// A network is the balancer and the replicas of one run. One server plays every
// replica, and tells them apart by a connection's local address.
type network struct {
	*tally
	server   *httptest.Server
	start    time.Time
	accepted chan net.Conn
	open     context.Context
	shut     context.CancelFunc

	// The tally's lock guards these.
	choices, flakes *rand.Rand
	made            int
	seen            map[string]bool
}

func newNetwork(y *tally, seed uint64) *network {
	n := &network{
		tally: y, start: time.Now(), accepted: make(chan net.Conn), seen: map[string]bool{},
		choices: rand.New(rand.NewPCG(seed, 1)), flakes: rand.New(rand.NewPCG(seed, 2)),
	}
	n.open, n.shut = context.WithCancel(context.Background())
	n.server = y.serve(n, n.handle)
	return n
}

func (n *network) close() {
	n.shut()
	n.server.Close()
	time.Sleep(time.Hour) // Every library's timers run out.
}

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.open.Done():
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error   { return nil }
func (n *network) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (n *network) inFault() bool {
	now := time.Since(n.start)
	return now >= n.from && now < n.until
}

func (n *network) has(f replicaFault, replica int) bool {
	return n.fault == f && (n.everywhere || replica == 0) && n.inFault()
}

func (n *network) handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/stream" {
		w.(http.Flusher).Flush()
		time.Sleep(n.duration + replicaDeadline)
		return
	}
	replica, unlucky := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).Port, false
	n.update(func() {
		if n.seen[r.URL.Path] {
			n.repeats++
		}
		n.seen[r.URL.Path], unlucky = true, n.flakes.Float64() < 0.15
	})
	_, _ = io.Copy(io.Discard, r.Body)
	switch {
	case n.has(hangs, replica):
		<-r.Context().Done()
	case n.has(answers503, replica), n.has(isFlaky, replica) && unlucky:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	time.Sleep(replicaWork)
}

type replicaConn struct {
	net.Conn
	replica int
}

func (c replicaConn) LocalAddr() net.Addr { return &net.TCPAddr{Port: c.replica} }

func (n *network) dial(_ context.Context, _, address string) (net.Conn, error) {
	replica := n.choose(address)
	time.Sleep(2 * replicaDelay)
	client, front := net.Pipe()
	back, server := net.Pipe()
	select {
	case n.accepted <- replicaConn{server, replica}:
	case <-n.open.Done():
		return nil, net.ErrClosed
	}
	context.AfterFunc(n.open, func() { _, _ = front.Close(), back.Close() })
	go n.carry(back, front, replica)
	go n.carry(front, back, replica)
	return client, nil
}

func (n *network) choose(address string) (replica int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inFault() {
		n.dials++
	}
	switch n.made++; {
	case strings.HasPrefix(address, fallbackHost):
		return 1
	case n.balancer == byName || n.made == 1:
		return 0
	case n.balancer == atRandom:
		return n.choices.IntN(replicaCount)
	}
	return (n.made - 1) % replicaCount
}

// carry gives a connection what net.Pipe lacks: a buffer and a delay.
func (n *network) carry(to, from net.Conn, replica int) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 256)
	defer close(packets)
	go func() {
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
		_ = to.Close()
	}()
	for buffer := make([]byte, 4096); ; {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !n.has(goesSilent, replica) {
			packets <- packet{slices.Clone(buffer[:size]), time.Now().Add(replicaDelay)}
		}
	}
}
