package integration

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// What a relay does with some bytes.
type action int

const (
	forward action = iota
	swallow
	forwardAndCut
)

// relay carries TCP connections to target, and returns its own address. Each new
// connection gets a filter, which is asked about whatever passes either way.
func relay(t *testing.T, target string, newFilter func() func(toServer bool, data []byte) action) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			cut, filter := func() { _, _ = client.Close(), server.Close() }, newFilter()
			context.AfterFunc(t.Context(), cut)
			carry := func(to, from net.Conn) {
				defer cut()
				for buf := make([]byte, 32<<10); ; {
					n, err := from.Read(buf)
					if err != nil {
						return
					}
					what := filter(to == server, buf[:n])
					if what == forwardAndCut {
						_ = client.Close() // first, so that no answer gets back
					}
					if what != swallow {
						_, _ = to.Write(buf[:n])
					}
				}
			}
			wg.Go(func() { carry(server, client) })
			wg.Go(func() { carry(client, server) })
		}
	})
	return l.Addr().String()
}
