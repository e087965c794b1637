package wire

import (
	"context"
	"net"
	"net/http/httptrace"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

// dialTimeout is that of net/http's default pool.
const dialTimeout = 30 * time.Second

// A Network connects clients to hosts by name. It never touches a real socket.
type Network struct {
	ctx    context.Context // ends when the network closes
	cancel context.CancelFunc

	mu      sync.Mutex
	hosts   map[string]*Host
	onClose []func()
}

// New returns an empty network, which closes when the test ends. Call it inside
// the bubble.
func New(t testing.TB) *Network {
	n := &Network{hosts: map[string]*Host{}}
	n.ctx, n.cancel = context.WithCancel(context.Background()) // The test's own context ends before its cleanups.
	t.Cleanup(n.Close)
	return n
}

// Close ends every server, dial and connection, and then lets an hour pass, so
// that handlers which are asleep can return.
func (n *Network) Close() {
	n.cancel()
	n.mu.Lock()
	closers := n.onClose
	n.onClose = nil
	n.mu.Unlock()
	for _, closer := range closers {
		closer()
	}
	time.Sleep(time.Hour)
}

// atClose has f called when the network closes, or now if it has.
func (n *Network) atClose(f func()) {
	n.mu.Lock()
	open := n.ctx.Err() == nil
	if open {
		n.onClose = append(n.onClose, f)
	}
	n.mu.Unlock()
	if !open {
		f()
	}
}

// Host returns the host with this name, and adds it if it is new. A host refuses
// connections until something listens there.
func (n *Network) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts[name] == nil {
		number := len(n.hosts) + 1
		n.hosts[name] = &Host{network: n, ip: net.IPv4(10, 1, byte(number>>8), byte(number))}
	}
	return n.hosts[name]
}

// Dial is for [http.Transport.DialContext]. Any port of a host reaches its
// listener. A name that the network does not have gives a [net.DNSError].
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	name, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	n.mu.Lock()
	host := n.hosts[name]
	n.mu.Unlock()
	if host == nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}}
	}
	port, _ := strconv.Atoi(portText) // net/http always gives a number.
	to := &net.TCPAddr{IP: host.ip, Port: port}

	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.ConnectStart != nil {
		trace.ConnectStart("tcp", to.String())
	}
	conn, err := host.dial(ctx, to)
	if trace != nil && trace.ConnectDone != nil {
		trace.ConnectDone("tcp", to.String(), err)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: to, Err: err}
	}
	return conn, nil
}

// A Host is one machine of a [Network].
type Host struct {
	network *Network
	ip      net.IP

	mu          sync.Mutex
	link        Link
	accept      func(*Conn) // takes each new connection; nil if nothing listens
	refuseUntil time.Time
	silentUntil time.Time
	conns       []*Conn // the host's end of every connection made

	counts struct {
		sync.Mutex // taken under a connection's lock, so it guards nothing else
		dials      int
		open       int
		peak       int
	}
}

// Listen has accept called with the host's end of each new connection, on a
// goroutine of its own. It replaces any earlier listener; nil means none.
func (h *Host) Listen(accept func(*Conn)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.accept = accept
}

// SetLink applies to later connections.
func (h *Host) SetLink(link Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.link = link
}

// Refuse fails dials with ECONNREFUSED for d. Open connections carry on.
func (h *Host) Refuse(d time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refuseUntil = time.Now().Add(d)
}

// BlackHole freezes every open connection for d, and holds up dials as long.
func (h *Host) BlackHole(d time.Duration) {
	h.mu.Lock()
	h.silentUntil = time.Now().Add(d)
	h.mu.Unlock()
	for _, conn := range h.Conns() {
		conn.Freeze(d)
	}
}

// ResetAll resets every open connection.
func (h *Host) ResetAll() {
	for _, conn := range h.Conns() {
		conn.Reset()
	}
}

// Conns returns the host's end of every connection made so far, oldest first.
func (h *Host) Conns() []*Conn {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.conns)
}

// Dials counts the tries to connect, failed ones too.
func (h *Host) Dials() int { return h.count(&h.counts.dials) }

// Open counts the connections that their clients have not closed.
func (h *Host) Open() int { return h.count(&h.counts.open) }

// PeakOpen returns the most that [Host.Open] has been.
func (h *Host) PeakOpen() int { return h.count(&h.counts.peak) }

func (h *Host) count(counter *int) int {
	h.counts.Lock()
	defer h.counts.Unlock()
	return *counter
}

func (h *Host) add(counter *int, n int) {
	h.counts.Lock()
	defer h.counts.Unlock()
	*counter += n
	h.counts.peak = max(h.counts.peak, h.counts.open)
}

func (h *Host) dial(ctx context.Context, to *net.TCPAddr) (*Conn, error) {
	h.add(&h.counts.dials, 1)
	if err := h.awaitHandshake(ctx); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.accept == nil || time.Now().Before(h.refuseUntil) || h.network.ctx.Err() != nil {
		return nil, os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	from := &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1), Port: 1024 + len(h.conns)}
	client, server := connect(h.link, from, to)
	h.conns = append(h.conns, server)
	h.add(&h.counts.open, 1)
	client.onClose = func() { h.add(&h.counts.open, -1) }
	h.network.atClose(func() {
		_ = client.Close()
		_ = server.Close()
	})
	go h.accept(server)
	return client, nil
}

// awaitHandshake takes a round trip, after any black hole has ended.
func (h *Host) awaitHandshake(ctx context.Context) error {
	h.mu.Lock()
	wait := max(time.Until(h.silentUntil), 0) + 2*h.link.Latency
	h.mu.Unlock()
	if wait == 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(min(wait, dialTimeout))
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-h.network.ctx.Done():
	case <-timer.C:
	}
	if wait > dialTimeout {
		return os.ErrDeadlineExceeded
	}
	return nil
}
