package wire_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit/wire"
)

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func post(transport http.RoundTripper, url, body string) (string, error) {
	resp, err := (&http.Client{Transport: transport}).Post(url, "", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

// eachServer runs test at a server of every kind.
func eachServer(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *wire.Server)) {
	for _, protocol := range wire.Protocols {
		t.Run(string(protocol), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, wire.New(t).Serve("api.test", protocol, handler)) })
		})
		if protocol.Multiplexed() {
			t.Run(string(protocol)+" frames", func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, wire.New(t).ServeFrames("api.test", protocol, wire.Frames{}, handler)) })
			})
		}
	}
}

func TestAConnectionLastsUntilADeploy(t *testing.T) {
	large := strings.Repeat("0123456789", 20_000)
	eachServer(t, echo, func(t *testing.T, server *wire.Server) {
		pool := server.Pool()
		for _, wantDials := range []int{1, 2} {
			for range 2 {
				answer, err := post(pool, server.URL, large)
				require.NoError(t, err)
				assert.Equal(t, large, answer)
				synctest.Wait()
			}
			assert.Equal(t, wantDials, server.Dials())
			server.Deploy()
			time.Sleep(time.Minute)
			assert.Zero(t, server.Open())
		}
	})
}

func TestServersSpeakTheirProtocol(t *testing.T) {
	eachServer(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) }, func(t *testing.T, server *wire.Server) {
		answer, err := post(server.Pool(), server.URL, "")
		require.NoError(t, err)
		assert.Equal(t, server.Protocol.Multiplexed(), answer == "HTTP/2.0")
	})
}

func TestFaultsGiveTheErrorsOfSockets(t *testing.T) {
	eachServer(t, func(_ http.ResponseWriter, r *http.Request) { wire.ConnOf(r).Reset() }, func(t *testing.T, server *wire.Server) {
		server.SetLink(wire.Link{Latency: time.Millisecond})
		_, err := post(server.Pool(), server.URL, "")
		assert.ErrorIs(t, err, syscall.ECONNRESET)

		server.Refuse(time.Second)
		_, err = post(server.Pool(), server.URL, "")
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)

		server.BlackHole(wire.Forever)
		_, err = post(server.Pool(), server.URL, "")
		assert.ErrorContains(t, err, "i/o timeout")
	})
}

func TestALinkTakesItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := wire.New(t)
		host := network.Host("sink.test")
		host.SetLink(wire.Link{Latency: time.Second, Bandwidth: 1000})
		host.Listen(func(conn *wire.Conn) {
			_, _ = conn.Write(bytes.Repeat([]byte{1}, 10_000))
			_ = conn.Close()
		})
		start := time.Now()
		conn, err := network.Dial(t.Context(), "tcp", "sink.test:1")
		require.NoError(t, err)
		n, err := io.Copy(io.Discard, conn)
		require.NoError(t, err)
		assert.EqualValues(t, 10_000, n)
		assert.Equal(t, (2+10+1)*time.Second, time.Since(start))
	})
}

func TestAProxyTunnels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := wire.New(t)
		server := network.Serve("api.test", wire.HTTP2, echo)
		proxy := network.Proxy("proxy.test")
		pool := proxy.Route(server.Pool())
		proxy.FailNext(http.StatusServiceUnavailable)
		_, err := post(pool, server.URL, "hello")
		assert.ErrorContains(t, err, "Service Unavailable")
		answer, err := post(pool, server.URL, "hello")
		require.NoError(t, err)
		assert.Equal(t, "hello", answer)
		assert.Equal(t, 2, proxy.Dials())
	})
}

func TestNetHTTPResendsAStreamThatWasNotProcessed(t *testing.T) {
	for name, test := range map[string]struct {
		fault   func(*wire.Stream)
		redials bool
	}{
		"refused":     {(*wire.Stream).Refuse, false},
		"turned away": {(*wire.Stream).TurnAway, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var seen atomic.Int32
				server := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(w http.ResponseWriter, r *http.Request) {
					if seen.Add(1) == 1 {
						test.fault(wire.StreamOf(r))
						return
					}
					echo(w, r)
				})
				answer, err := post(server.Pool(), server.URL, "hello")
				require.NoError(t, err)
				assert.Equal(t, "hello", answer)
				assert.Equal(t, test.redials, server.Dials() > 1) // net/http may dial a spare connection too.
			})
		})
	}
}
