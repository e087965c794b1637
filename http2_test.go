package httpretry_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/httpretry/httpretry"
)

// A frameHandler is called when a request has arrived whole.
type frameHandler func(conn net.Conn, f *http2.Framer, stream uint32)

func listenHTTP2(t *testing.T, pool *http.Transport, f func(net.Conn)) string {
	t.Helper()
	s := serve(t, true, nil) // for its certificate
	pool.TLSClientConfig = s.base.TLSClientConfig
	return "https://" + listen(t, func(conn net.Conn) { f(tls.Server(conn, s.TLS)) })
}

func peer(onRequest frameHandler) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		return listenHTTP2(t, pool, func(conn net.Conn) {
			_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
			f := http2.NewFramer(conn, conn)
			_ = f.WriteSettings()
			for {
				frame, err := f.ReadFrame()
				if err != nil {
					return
				}
				if s, ok := frame.(interface{ StreamEnded() bool }); ok && s.StreamEnded() {
					onRequest(conn, f, frame.Header().StreamID)
				}
			}
		})
	}
}

func resetStream(code http2.ErrCode) frameHandler {
	return func(_ net.Conn, f *http2.Framer, stream uint32) { _ = f.WriteRSTStream(stream, code) }
}

func respondOK(_ net.Conn, f *http2.Framer, stream uint32) {
	const status200 = 0x88 // in HPACK
	_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte{status200}, EndHeaders: true, EndStream: true})
}

func TestFailuresOverHTTP2(t *testing.T) {
	ignore := func(net.Conn, *http2.Framer, uint32) {}
	closeWrite := func(conn net.Conn) { _ = conn.(*tls.Conn).CloseWrite() }
	checkFaults(t, map[string]fault{
		"GOAWAY after our stream": {maybeSent, "server sent GOAWAY", peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
			_ = f.WriteGoAway(stream, http2.ErrCodeNo, nil)
			closeWrite(conn)
		})},
		"GOAWAY before our stream": {unsent, "cannot retry err", peer(func(_ net.Conn, f *http2.Framer, _ uint32) {
			_ = f.WriteGoAway(0, http2.ErrCodeNo, nil)
		})},
		"GOAWAY with an error": {maybeSent, "received GOAWAY from server", peer(func(_ net.Conn, f *http2.Framer, _ uint32) {
			_ = f.WriteGoAway(0, http2.ErrCodeEnhanceYourCalm, nil)
		})},
		"REFUSED_STREAM":    {unsent, "REFUSED_STREAM", peer(resetStream(http2.ErrCodeRefusedStream))},
		"INTERNAL_ERROR":    {maybeSent, "INTERNAL_ERROR", peer(resetStream(http2.ErrCodeInternal))},
		"PROTOCOL_ERROR":    {maybeSent, "PROTOCOL_ERROR", peer(resetStream(http2.ErrCodeProtocol))},
		"HTTP_1_1_REQUIRED": {permanent, "HTTP_1_1_REQUIRED", peer(resetStream(http2.ErrCodeHTTP11Required))},
		"closed":            {maybeSent, "unexpected EOF", peer(func(conn net.Conn, _ *http2.Framer, _ uint32) { closeWrite(conn) })},
		"ping lost": {maybeSent, "connection lost", func(t *testing.T, pool *http.Transport) string {
			pool.HTTP2.SendPingTimeout, pool.HTTP2.PingTimeout = 100*time.Millisecond, 100*time.Millisecond
			return peer(ignore)(t, pool)
		}},
		"header timeout": {maybeSent, "timeout awaiting", func(t *testing.T, pool *http.Transport) string {
			pool.ResponseHeaderTimeout = 100 * time.Millisecond
			return peer(ignore)(t, pool)
		}},
	})
}

func TestHTTP2ConnectionThatNeverOpens(t *testing.T) {
	pool := ownPool(t)
	url := listenHTTP2(t, pool, func(conn net.Conn) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		_ = conn.Close()
	})
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { time.Sleep(5 * time.Millisecond) }})
	err := realError(t, "could not be established", func() error { return roundTrip(pool, request(ctx, "GET", url, nil)).err })
	assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, err))
}

func TestRetriesLeaveASilentConnection(t *testing.T) {
	var dead atomic.Pointer[http2.Framer]
	pool := ownPool(t)
	url := peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
		if dead.CompareAndSwap(nil, f); dead.Load() != f {
			respondOK(conn, f, stream)
		}
	})(t, pool)
	got := get(with(t, pool, httpretry.Policy{Backoff: quick, AttemptTimeout: 200 * time.Millisecond}), url)
	require.NoError(t, got.err)
	assert.Equal(t, 200, got.status)
}

func TestPOSTsSurviveConnectionsThatAreRetired(t *testing.T) {
	for _, maxAttempts := range []int{1, 5} {
		s := serve(t, true, func(w http.ResponseWriter, r *http.Request, n int) {
			if _, _ = io.Copy(io.Discard, r.Body); n%200 == 0 {
				w.Header().Set("Connection", "close") // a GOAWAY
			}
		})
		transport := with(t, s.base, httpretry.Policy{MaxAttempts: maxAttempts})
		inParallel(16, func(int) {
			for range 60 {
				assert.NoError(t, roundTrip(transport, request(t.Context(), "POST", s.URL, strings.NewReader("pay"))).err)
			}
		})
		assert.EqualValues(t, 16*60, s.requests.Load())
	}
}
