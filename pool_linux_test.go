package httpretry_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/dnstest"
)

// A shorter keep-alive, or a bound on unacknowledged data, would end a silent call in a
// brief outage of the network, an upload to a peer that pauses, and a slow dial.
func TestOwnPoolHasTheTimersOfNetHTTP(t *testing.T) {
	const userTimeout = 0x12
	s := serve(t, false, func(http.ResponseWriter, *http.Request, int) {})
	timers := func(pool *http.Transport) (values []int) {
		conn, err := pool.DialContext(t.Context(), "tcp", s.Listener.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		socket, err := conn.(*net.TCPConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, socket.Control(func(fd uintptr) {
			for _, name := range []int{syscall.TCP_KEEPIDLE, syscall.TCP_KEEPINTVL, syscall.TCP_KEEPCNT, userTimeout} {
				value, err := syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, name)
				require.NoError(t, err)
				values = append(values, value)
			}
		}))
		return values
	}
	pool := ownPool(t)
	assert.Equal(t, timers(http.DefaultTransport.(*http.Transport)), timers(pool))
	assert.Zero(t, pool.HTTP2.SendPingTimeout, "a gRPC server would end a silent call")
	assert.Zero(t, pool.ResponseHeaderTimeout, "it would override a longer AttemptTimeout")
}

// twoAddresses serves one port on 127.0.0.1 and 127.0.0.2, which Linux alone has
// without being asked. A nil handler accepts connections and says nothing.
func twoAddresses(t *testing.T, pool *http.Transport, secure bool, handlers ...http.HandlerFunc) (url string) {
	t.Helper()
	dnstest.ResolveTo(t, [4]byte{127, 0, 0, 1}, [4]byte{127, 0, 0, 2})
	port, scheme := "0", "http"
	for i, h := range handlers {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.%d:%s", i+1, port))
		require.NoError(t, err)
		_, port, _ = net.SplitHostPort(l.Addr().String())
		t.Cleanup(func() { _ = l.Close() })
		if h == nil {
			continue
		}
		s := &httptest.Server{Listener: l, EnableHTTP2: secure, Config: &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}}
		if t.Cleanup(func() { s.CloseClientConnections(); s.Close() }); !secure {
			s.Start()
			continue
		}
		s.StartTLS()
		scheme, pool.TLSClientConfig = "https", s.Client().Transport.(*http.Transport).TLSClientConfig
		pool.TLSClientConfig.ServerName = "example.com"
	}
	return scheme + "://replicas.test.:" + port
}

func TestSecondAddressServesWhenTheFirstFails(t *testing.T) {
	for name, first := range map[string]http.HandlerFunc{
		"503":    func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) },
		"hangs":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"frozen": nil,
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				pool := ownPool(t)
				url := twoAddresses(t, pool, http2, first, func(http.ResponseWriter, *http.Request) {})
				transport := with(t, pool, httpretry.Policy{Backoff: quick, AttemptTimeout: 200 * time.Millisecond})
				assert.Equal(t, 200, get(transport, url).status)
				pool.CloseIdleConnections()
				assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", url, nil)).status)
			})
		})
	}
}

func TestAddressThatFailedIsStillUsedIfNoOtherWorks(t *testing.T) {
	var requests atomic.Int32
	pool := ownPool(t)
	url := twoAddresses(t, pool, false, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) < 4 {
			w.WriteHeader(503)
		}
	})
	assert.Equal(t, 200, get(with(t, pool, httpretry.Policy{Backoff: quick}), url).status)
	assert.EqualValues(t, 4, requests.Load())
}
