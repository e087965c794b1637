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
	// These are the settings of net/http's default pool.
	dialTimeout = 30 * time.Second
	keepAlive   = 30 * time.Second

	// headStart is how long the preferred addresses have before the others are
	// tried too. The standard library gives IPv6 as long.
	headStart = 300 * time.Millisecond
)

var errAvoided = errors.New("httpretry: this address has lately failed")

// dial connects as net.Dialer does, but first tries those of a name's addresses
// that have not lately failed.
func dial(ctx context.Context, network, name string) (net.Conn, error) {
	use, _ := ctx.Value(useKey{}).(*Use)
	return dialAvoiding(ctx, use, network, name, use.failedAddresses())
}

// dialAvoiding leaves out the failed addresses. If it has left any out, and the
// others fail or are slow, it lets the older failures back in. use may be nil.
func dialAvoiding(ctx context.Context, use *Use, network, name string, failed map[string]time.Time) (net.Conn, error) {
	var leftOut atomic.Bool
	dialer := net.Dialer{
		Timeout:   dialTimeout,
		KeepAlive: keepAlive,
		Control: func(_, address string, _ syscall.RawConn) error {
			if _, ok := failed[address]; ok {
				leftOut.Store(true)
				return errAvoided
			}
			use.dialing(address)
			return nil
		},
	}
	preferred := func(ctx context.Context) (net.Conn, error) {
		return dialer.DialContext(ctx, network, name)
	}
	if len(failed) == 0 {
		return preferred(ctx)
	}
	others := func(ctx context.Context) (net.Conn, error) {
		return dialAvoiding(ctx, use, network, name, newestOf(failed))
	}
	return firstOf(ctx, preferred, leftOut.Load, others)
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
	results := make(chan result)
	done := make(chan struct{})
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
			running--
			if r.err == nil {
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
