package conns

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// dialTimeout is that of net/http's default pool.
	dialTimeout = 30 * time.Second
	// headStart is how long the preferred addresses have before the others are
	// tried too. The standard library gives IPv6 as long.
	headStart = 300 * time.Millisecond

	// A peer whose machine has acknowledged nothing for deadAfter is gone. The
	// kernel answers for a server that is merely slow, so silent calls survive.
	probeAfter, probeEvery, probes = 10 * time.Second, 5 * time.Second, 2
	deadAfter                      = probeAfter + probes*probeEvery

	// socketBuffer is an upload that the peer's kernel takes even if its server
	// is not reading.
	socketBuffer = 32 << 10
)

var errAvoided = errors.New("httpretry: this address has lately failed")

// dial connects as net.Dialer does, but first tries those of a name's addresses
// that have not lately failed.
func dial(ctx context.Context, network, name string) (net.Conn, error) {
	t, _ := ctx.Value(traceKey{}).(*Trace)
	var failed map[string]time.Time
	if t != nil {
		if r := t.table.find(t.origin); r != nil {
			failed = r.avoided()
		}
	}
	return dialAvoiding(ctx, t, network, name, failed)
}

// dialAvoiding leaves out the failed addresses. If it has left any out, and the
// others fail or are slow, it lets the older failures back in.
func dialAvoiding(ctx context.Context, t *Trace, network, name string, failed map[string]time.Time) (net.Conn, error) {
	var refused atomic.Bool
	dialer := net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probeEvery, Count: probes},
		Control: func(_, address string, socket syscall.RawConn) error {
			if _, ok := failed[address]; ok {
				refused.Store(true)
				return errAvoided
			}
			if t != nil {
				t.update(func() { t.address = address })
			}
			setUserTimeout(socket, deadAfter)
			return nil
		},
	}
	if len(failed) == 0 {
		return dialer.DialContext(ctx, network, name)
	}
	return firstOf(ctx,
		func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, network, name) },
		refused.Load,
		func(ctx context.Context) (net.Conn, error) {
			return dialAvoiding(ctx, t, network, name, newestOf(failed))
		})
}

// newestOf returns the latest failure, or none if that is all there is.
func newestOf(failed map[string]time.Time) map[string]time.Time {
	if len(failed) <= 1 {
		return nil
	}
	var newest string
	for address, at := range failed {
		if at.After(failed[newest]) {
			newest = address
		}
	}
	return map[string]time.Time{newest: failed[newest]}
}

type dialFunc func(context.Context) (net.Conn, error)

// firstOf returns the first connection that is made. It starts the second dial
// when the first has failed, or is slow. A failure is final if the first left
// nothing out.
func firstOf(ctx context.Context, first dialFunc, leftOut func() bool, second dialFunc) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, done := make(chan result), make(chan struct{})
	defer close(done)
	running := 0
	start := func(f dialFunc) {
		running++
		go func() {
			conn, err := f(ctx)
			select {
			case results <- result{conn, err}:
			case <-done:
				if conn != nil {
					_ = conn.Close()
				}
			}
		}()
	}

	start(first)
	slow := time.After(headStart)
	var err error
	for running > 0 {
		select {
		case <-slow:
			slow = nil
			start(second)
		case r := <-results:
			if running--; r.err == nil {
				return r.conn, nil
			}
			if err == nil || !errors.Is(r.err, errAvoided) {
				err = r.err
			}
			if slow != nil && leftOut() {
				slow = nil
				start(second)
			}
		}
	}
	return nil, err
}

// liftUserTimeout spares an HTTP/1 upload or tunnel whose server stops reading for a while,
// which the kernel would take for a dead peer. Keep-alives still guard conn.
func liftUserTimeout(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			setUserTimeout(socket, 0)
		}
	}
}
