package httpretry_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/dnstest"
)

// How a real failure must be treated.
type class int

const (
	permanent class = iota // never retried
	unsent                 // retried for any method
	maybeSent              // retried only if a repeat is safe
)

// A fault arranges a real failure on our own pool, and returns the URL to call.
type fault struct {
	class   class
	text    string // proves that the failure is the intended one
	arrange func(t *testing.T, pool *http.Transport) string
}

func checkFaults(t *testing.T, faults map[string]fault) {
	t.Helper()
	for name, f := range faults {
		for _, method := range []string{"PUT", "POST"} {
			t.Run(name+"/"+method, func(t *testing.T) {
				t.Parallel()
				pool := ownPool(t)
				url := f.arrange(t, pool)
				got := send(with(t, pool, httpretry.Policy{MaxAttempts: 2, Backoff: quick}), request(t.Context(), method, url, oneShot("payload")))
				require.Error(t, got.err)
				assert.Regexp(t, f.text, got.err.Error())

				want := httpretry.ReasonAttempts
				if f.class == permanent {
					want = httpretry.ReasonPermanent
				} else if f.class == maybeSent && method == "POST" {
					want = httpretry.ReasonUnsafe
				}
				assert.Equal(t, want, got.reason, got.err)
			})
		}
	}
}

func ownPool(t *testing.T) *http.Transport {
	t.Helper()
	pool := httpretry.NewClient().Transport.(*httpretry.Transport).Unwrap().(*http.Transport)
	pool.Proxy = nil
	t.Cleanup(pool.CloseIdleConnections)
	return pool
}

// listen serves each connection with f, and closes it when the test ends.
func listen(t *testing.T, f func(net.Conn)) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			wg.Go(func() { f(conn) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

// refusingAddress is the local end of a connection of ours: nothing listens
// there, and nothing else can take the port.
func refusingAddress(t *testing.T) string {
	t.Helper()
	conn, err := net.Dial("tcp", listen(t, func(net.Conn) {}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

// afterRequest reads a whole request and then runs f.
func afterRequest(f func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.Copy(io.Discard, req.Body)
			f(conn)
		}
	}
}

func sayAndClose(text string) func(net.Conn) {
	return afterRequest(func(conn net.Conn) {
		_, _ = io.WriteString(conn, text)
		_ = conn.Close()
	})
}

func raw(scheme string, f func(net.Conn)) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		pool.TLSHandshakeTimeout, pool.ResponseHeaderTimeout = time.Second/2, time.Second/2
		return scheme + "://" + listen(t, f)
	}
}

func afterHello(f func(net.Conn)) func(*testing.T, *http.Transport) string {
	return raw("https", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1<<16))
		f(conn)
	})
}

func proxied(f func(net.Conn), typed bool) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		if pool.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: listen(t, f)}); !typed {
			pool.OnProxyConnectResponse = nil
		}
		return "https://" + refusingAddress(t)
	}
}

// resolver points the pool at a DNS server that answers with code.
func resolver(code dnsmessage.RCode, silent bool) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		dialer := &net.Dialer{Resolver: dnstest.Resolver(t, func(m *dnsmessage.Message) bool {
			m.RCode = code
			return !silent
		})}
		if silent {
			dialer.Timeout = 50 * time.Millisecond
		}
		pool.DialContext = dialer.DialContext
		return "http://nowhere.test."
	}
}

func secured(onServer, onClient func(*tls.Config)) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		s := httptest.NewUnstartedServer(http.NotFoundHandler())
		s.Config.ErrorLog, s.TLS = log.New(io.Discard, "", 0), new(tls.Config)
		onServer(s.TLS)
		s.StartTLS()
		t.Cleanup(s.Close)
		pool.TLSClientConfig = s.Client().Transport.(*http.Transport).TLSClientConfig
		onClient(pool.TLSClientConfig)
		return s.URL
	}
}

// socks is a SOCKS5 proxy that connects to nothing, and says why with reply.
func socks(reply byte) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		pool.Proxy = http.ProxyURL(&url.URL{Scheme: "socks5", Host: listen(t, func(c net.Conn) {
			for _, message := range [][]byte{{5, 0}, {5, reply, 0, 1, 0, 0, 0, 0, 0, 0}} {
				_, _ = c.Read(make([]byte, 64))
				_, _ = c.Write(message)
			}
		})})
		return "http://" + refusingAddress(t)
	}
}

// dialFails has a real dial meet an error that only a troubled machine gives.
func dialFails(errno syscall.Errno) func(*testing.T, *http.Transport) string {
	return func(t *testing.T, pool *http.Transport) string {
		pool.DialContext = (&net.Dialer{Control: func(string, string, syscall.RawConn) error { return errno }}).DialContext
		return "http://" + refusingAddress(t)
	}
}

func TestFailuresBeforeAConnection(t *testing.T) {
	asIs := func(*tls.Config) {}
	checkFaults(t, map[string]fault{
		"refused": {unsent, "refused", func(t *testing.T, _ *http.Transport) string { return "http://" + refusingAddress(t) }},
		"dial timeout": {unsent, "i/o timeout", func(t *testing.T, pool *http.Transport) string {
			pool.DialContext = (&net.Dialer{Timeout: time.Millisecond, ControlContext: func(ctx context.Context, _, _ string, _ syscall.RawConn) error {
				<-ctx.Done()
				return nil
			}}).DialContext
			return "http://" + refusingAddress(t)
		}},
		"timeout of a custom dialer": {unsent, "deadline exceeded", func(t *testing.T, pool *http.Transport) string {
			pool.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return "http://" + refusingAddress(t)
		}},
		"NXDOMAIN":    {permanent, "no such host", resolver(dnsmessage.RCodeNameError, false)},
		"no records":  {permanent, "no such host", resolver(dnsmessage.RCodeSuccess, false)},
		"SERVFAIL":    {unsent, "server misbehaving", resolver(dnsmessage.RCodeServerFailure, false)},
		"DNS refuses": {permanent, "server misbehaving", resolver(dnsmessage.RCodeRefused, false)},
		"DNS silent":  {unsent, "i/o timeout", resolver(0, true)},

		"unknown authority": {permanent, "failed to verify", secured(asIs, func(c *tls.Config) { c.RootCAs = nil })},
		"wrong name":        {permanent, "valid for", secured(asIs, func(c *tls.Config) { c.ServerName = "other.test" })},
		"expired":           {permanent, "expired", secured(asIs, func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(200, 0, 0) } })},
		"client certificate, TLS 1.2": {permanent, "remote error", secured(func(c *tls.Config) {
			c.ClientAuth, c.MaxVersion = tls.RequireAnyClientCert, tls.VersionTLS12
		}, asIs)},
		"handshake timeout": {unsent, "handshake timeout", afterHello(func(net.Conn) {})},
		"handshake EOF":     {unsent, "^EOF$", afterHello(func(c net.Conn) { _ = c.(*net.TCPConn).CloseWrite() })},
		"handshake reset":   {unsent, "reset", afterHello(reset)},
		"plain server":      {permanent, "does not look like a TLS", afterHello(func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 400 Bad\r\n\r\n") })},

		"proxy refuses": {unsent, "proxyconnect", func(t *testing.T, pool *http.Transport) string {
			pool.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: refusingAddress(t)})
			return "https://" + refusingAddress(t)
		}},
		"CONNECT 502":                  {unsent, "502", proxied(sayAndClose("HTTP/1.1 502 Oops\r\n\r\n"), true)},
		"CONNECT 503":                  {unsent, "503", proxied(sayAndClose("HTTP/1.1 503\r\n\r\n"), true)},
		"CONNECT 407":                  {permanent, "407", proxied(sayAndClose("HTTP/1.1 407 Bad Gateway\r\n\r\n"), true)},
		"CONNECT 502, on another pool": {unsent, "^Bad Gateway$", proxied(sayAndClose("HTTP/1.1 502 Bad Gateway\r\n\r\n"), false)},
		"nginx's 503, on another pool": {unsent, "Temporarily", proxied(sayAndClose("HTTP/1.1 503 Service Temporarily Unavailable\r\n\r\n"), false)},
		"nginx's 504, on another pool": {unsent, "Time-out", proxied(sayAndClose("HTTP/1.1 504 Gateway Time-out\r\n\r\n"), false)},
		"CONNECT 407, on another pool": {permanent, "^Proxy Auth", proxied(sayAndClose("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"), false)},
		"proxy closes":                 {unsent, "unexpected EOF", proxied(sayAndClose(""), true)},

		"SOCKS5: refused":          {unsent, "connection refused", socks(5)},
		"SOCKS5: no route":         {unsent, "network unreachable", socks(3)},
		"SOCKS5: host unreachable": {unsent, "host unreachable", socks(4)},
		"SOCKS5: not allowed":      {permanent, "ruleset", socks(2)},

		"internal error in a handshake": {unsent, "internal error", secured(func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, errBoom }
		}, asIs)},
		"no local port":                 {unsent, "assign requested address", dialFails(syscall.EADDRNOTAVAIL)},
		"host is down":                  {unsent, "host is down", dialFails(syscall.EHOSTDOWN)},
		"a missing file, but no socket": {permanent, "no such file", dialFails(syscall.ENOENT)},
		"no Unix socket yet": {unsent, "no such file", func(t *testing.T, pool *http.Transport) string {
			socket := filepath.Join(t.TempDir(), "s")
			pool.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
			return "http://socket.test"
		}},

		"unsupported scheme": {permanent, "unsupported protocol", func(t *testing.T, _ *http.Transport) string { return "ftp://" + refusingAddress(t) }},
	})

	got := send(httpretry.Wrap(ownPool(t)), request(t.Context(), "GET", "http://"+refusingAddress(t), nil, "A", "\n"))
	require.ErrorContains(t, got.err, "invalid header")
	assert.Equal(t, httpretry.ReasonPermanent, got.reason)
}

func TestFailuresOverHTTP1(t *testing.T) {
	checkFaults(t, map[string]fault{
		"reset":             {maybeSent, "reset", raw("http", afterRequest(reset))},
		"close":             {maybeSent, "^EOF$", raw("http", sayAndClose(""))},
		"accept then close": {maybeSent, "EOF|reset|closed|broken pipe", raw("http", func(c net.Conn) { _ = c.Close() })},
		"header timeout":    {maybeSent, "timeout awaiting", raw("http", func(net.Conn) {})},
		"headers cut short": {maybeSent, "unexpected EOF", raw("http", sayAndClose("HTTP/1.1 200 OK\r\nA: b\r\n"))},
		"bad record MAC": {maybeSent, "bad record MAC", func(t *testing.T, pool *http.Transport) string {
			s := serve(t, true, nil) // It lends its certificate.
			pool.TLSClientConfig, s.TLS.NextProtos = s.base.TLSClientConfig, nil
			return "https://" + listen(t, func(conn net.Conn) {
				afterRequest(func(net.Conn) { _, _ = conn.Write(append([]byte{23, 3, 3, 0, 32}, make([]byte, 32)...)) })(tls.Server(conn, s.TLS))
			})
		}},
		"malformed status": {permanent, "malformed HTTP", raw("http", sayAndClose("nonsense\r\n\r\n"))},
		"malformed header": {permanent, "malformed MIME", raw("http", sayAndClose("HTTP/1.1 200 OK\r\nnonsense\r\n\r\n"))},
	})
}

// realError returns the error of one request that meets the intended failure.
// Some failures are the outcome of a race, so it may take a few.
func realError(t *testing.T, text string, try func() error) error {
	t.Helper()
	for range 200 {
		if err := try(); err != nil && strings.Contains(err.Error(), text) {
			return err
		}
	}
	require.FailNow(t, "never saw "+text)
	return nil
}

// reasonFor returns why a GET that always fails with err is given up.
func reasonFor(t *testing.T, err error) httpretry.Reason {
	t.Helper()
	return send(with(t, fail(err), httpretry.Policy{MaxAttempts: 1}), request(t.Context(), "GET", testURL, nil)).reason
}

func TestFailuresThatDependOnARace(t *testing.T) {
	t.Run("server closed idle connection", func(t *testing.T) {
		pool, url := ownPool(t), "http://"+listen(t, func(c net.Conn) { _ = c.Close() })
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { time.Sleep(5 * time.Millisecond) }})
		err := realError(t, "server closed idle", func() error { return roundTrip(pool, request(ctx, "POST", url, nil)).err })
		assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, err))
	})
	t.Run("client certificate, TLS 1.3", func(t *testing.T) {
		pool := ownPool(t)
		url := secured(func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert }, func(*tls.Config) {})(t, pool)
		err := realError(t, "certificate required", func() error { return get(pool, url).err })
		assert.Equal(t, httpretry.ReasonPermanent, reasonFor(t, err))
	})
	for name, early := range map[string]string{"close during an upload": "", "early 503 and close": "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			url := "http://" + listen(t, func(c net.Conn) {
				_, _ = c.Read(make([]byte, 4096))
				_, _ = io.WriteString(c, early)
				_ = c.Close()
			})
			transport, data := with(t, ownPool(t), httpretry.Policy{MaxAttempts: 1}), strings.Repeat("x", 8<<20)
			for range 20 {
				got := send(transport, request(t.Context(), "PUT", url, strings.NewReader(data)))
				assert.Equal(t, httpretry.ReasonAttempts, got.reason, got.err)
			}
		})
	}
}

func TestWrongContentLengthIsPermanent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() })
		req := request(t.Context(), "PUT", s.URL, strings.NewReader("payload"))
		req.ContentLength = 3
		got := send(httpretry.Wrap(s.base), req)
		assert.Regexp(t, "ContentLength=3|larger than specified", got.err)
		assert.Equal(t, httpretry.ReasonPermanent, got.reason)
	})
}

func TestCauseOfACancellationIsNoNetworkFault(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		ctx, cancel := context.WithCancelCause(t.Context())
		s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) {
			cancel(os.ErrDeadlineExceeded)
			<-r.Context().Done()
		})
		assert.Equal(t, httpretry.ReasonCanceled, send(httpretry.Wrap(s.base), request(ctx, "GET", s.URL, nil)).reason)
	})
}

func TestCutResponseBodyIsTheCallersToSee(t *testing.T) {
	url := "http://" + listen(t, sayAndClose("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"))
	got := get(httpretry.Wrap(ownPool(t)), url)
	assert.Equal(t, "half", got.body)
	assert.ErrorIs(t, got.err, io.ErrUnexpectedEOF)
}

func TestDialErrorAloneIsNoProof(t *testing.T) {
	t.Run("from a base without hooks", func(t *testing.T) {
		refused := get(ownPool(t), "http://"+refusingAddress(t)).err
		assert.Equal(t, httpretry.ReasonUnsafe, send(httpretry.Wrap(fail(refused)), request(t.Context(), "POST", testURL, nil)).reason)
	})
	t.Run("after a hidden resend", func(t *testing.T) {
		s := serve(t, false, func(_ http.ResponseWriter, _ *http.Request, n int) {
			if n > 1 {
				panic(http.ErrAbortHandler)
			}
		})
		get(s.base, s.URL) // leaves a connection to reuse
		closed := refusingAddress(t)
		s.base.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", closed) }
		req := request(t.Context(), "POST", s.URL, nil)
		req.Header.Set("Idempotency-Key", "") // It is no key, yet makes net/http resend.
		got := send(httpretry.Wrap(s.base), req)
		require.ErrorContains(t, got.err, "refused")
		assert.Equal(t, httpretry.ReasonUnsafe, got.reason)
	})
}

func TestErrorsFromOtherSystems(t *testing.T) {
	windows := func(errno syscall.Errno) error {
		return &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("wsarecv", errno)}
	}
	for _, errno := range []syscall.Errno{10053, 10054, 10060, 10061, 1225, 64} {
		assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, windows(errno)), int(errno))
	}
	assert.Equal(t, httpretry.ReasonPermanent, reasonFor(t, windows(10013)), "access denied")
	assert.Equal(t, httpretry.ReasonPermanent, reasonFor(t, errors.New("circuit breaker is open")))
	assert.Equal(t, httpretry.ReasonPermanent, reasonFor(t, httpretry.Permanent(io.EOF)))
	assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, &url.Error{Err: fmt.Errorf("token: %w", os.ErrDeadlineExceeded)}))
}

func TestFailedPOSTOfALayerBelowIsNotRepeated(t *testing.T) {
	dial := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	assert.Equal(t, httpretry.ReasonUnsafe, reasonFor(t, &url.Error{Op: "Post", URL: "https://auth.test/token", Err: io.EOF}))
	assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, &url.Error{Op: "Post", URL: "https://auth.test/token", Err: dial}))

	ours := with(t, fail(&url.Error{Op: "Post", URL: testURL, Err: io.EOF}), httpretry.Policy{Backoff: quick})
	assert.Equal(t, httpretry.ReasonAttempts, send(ours, request(t.Context(), "POST", testURL, nil, "Idempotency-Key", "k")).reason)
}
