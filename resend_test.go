package httpretry_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/httpretry/httpretry"
)

// These tests are about what net/http sends again by itself, within one attempt.

// A passThrough is a wrapper that says what it wraps.
type passThrough struct{ http.RoundTripper }

func (p passThrough) Unwrap() http.RoundTripper { return p.RoundTripper }

func (p passThrough) RoundTrip(req *http.Request) (*http.Response, error) {
	return p.RoundTripper.RoundTrip(req.Clone(req.Context()))
}

var (
	direct    = func(base http.RoundTripper) http.RoundTripper { return base }
	unwrapped = func(base http.RoundTripper) http.RoundTripper { return passThrough{passThrough{base}} }
	opaque    = func(base http.RoundTripper) http.RoundTripper { return step(base.RoundTrip) }
	nested    = func(base http.RoundTripper) http.RoundTripper { return httpretry.Wrap(base) }
)

type wrappers = map[string]func(http.RoundTripper) http.RoundTripper

func TestUnsafeRequestArrivesOnceAfterAReset(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "wrapped": unwrapped, "nested": nested}) {
		for _, body := range []string{"pay", ""} {
			for _, interim := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/%q/%v", name, body, interim), func(t *testing.T) {
					var received atomic.Int32
					pool := ownPool(t)
					url := peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
						if received.Add(1) > 1 {
							respondOK(conn, f, stream)
							return
						}
						if interim {
							_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte("\x08\x03103"), EndHeaders: true})
						}
						resetStream(http2.ErrCodeProtocol)(conn, f, stream)
					})(t, pool)
					got := send(httpretry.Wrap(wrap(pool)), request(t.Context(), "POST", url, strings.NewReader(body)))
					require.Error(t, got.err)
					assert.Equal(t, httpretry.ReasonUnsafe, got.reason)
					assert.EqualValues(t, 1, received.Load())
				})
			}
		}
	}
}

func TestUnsafeRequestSurvivesARefusedStream(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "wrapped": unwrapped, "opaque": opaque, "nested": nested}) {
		for _, body := range []string{"pay", ""} {
			t.Run(fmt.Sprintf("%s/%q", name, body), func(t *testing.T) {
				var received atomic.Int32
				pool := ownPool(t)
				url := peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
					switch n := received.Add(1); {
					case n == 1:
						resetStream(http2.ErrCodeRefusedStream)(conn, f, stream)
					case n == 2 && body != "":
						_ = f.WriteGoAway(0, http2.ErrCodeNo, nil)
					default:
						respondOK(conn, f, stream)
					}
				})(t, pool)
				t.Parallel() // Left to itself, net/http waits a second before its second resend.
				got := roundTrip(with(t, wrap(pool), httpretry.Policy{MaxAttempts: 1}), request(t.Context(), "POST", url, strings.NewReader(body)))
				assert.Equal(t, 200, got.status, got.err)
			})
		}
	}
}

// warm leaves n idle connections to s, whose handler must wait at gate for /warm.
func warm(t *testing.T, transport http.RoundTripper, s *server, gate *sync.WaitGroup, n int) {
	t.Helper()
	gate.Add(n)
	inParallel(n, func(int) { assert.Equal(t, 200, get(transport, s.URL+"/warm").status) })
}

func TestPoisonRequestIsSentThreeTimesAnAttempt(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "wrapped": unwrapped}) {
		for _, method := range []string{"GET", "POST"} {
			t.Run(name+"/"+method, func(t *testing.T) {
				var gate sync.WaitGroup
				var runs atomic.Int32
				s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, _ int) {
					if r.URL.Path != "/warm" {
						runs.Add(1)
						panic(http.ErrAbortHandler)
					}
					gate.Done()
					gate.Wait()
				})
				transport := with(t, wrap(ownPool(t)), httpretry.Policy{MaxAttempts: 1})
				warm(t, transport, s, &gate, 50)
				body := map[string]string{"POST": "pay"}[method]
				require.Error(t, roundTrip(transport, request(t.Context(), method, s.URL, strings.NewReader(body), "Idempotency-Key", "k")).err)
				assert.EqualValues(t, 3, runs.Load())
			})
		}
	}
}

func TestOneAttemptGetsPastAPoolOfDeadConnections(t *testing.T) {
	var gate sync.WaitGroup
	var dead sync.Map
	s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, _ int) {
		if _, known := dead.LoadOrStore(r.RemoteAddr, true); known { // A gateway has forgotten the connection.
			panic(http.ErrAbortHandler)
		}
		if r.URL.Path == "/warm" {
			gate.Done()
			gate.Wait()
		}
	})
	transport := with(t, ownPool(t), httpretry.Policy{MaxAttempts: 1})
	warm(t, transport, s, &gate, 50)
	got := get(transport, s.URL)
	assert.Equal(t, 200, got.status, got.err)
	assert.EqualValues(t, 50+3, s.requests.Load())
}

func TestServerThatAlwaysResetsGetsFewRequests(t *testing.T) {
	for name, turnAway := range map[string]frameHandler{
		"PROTOCOL_ERROR": resetStream(http2.ErrCodeProtocol),
		"GOAWAY":         func(_ net.Conn, f *http2.Framer, _ uint32) { _ = f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			var received atomic.Int32
			pool := ownPool(t)
			url := peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
				received.Add(1)
				turnAway(conn, f, stream)
			})(t, pool)
			got := send(with(t, pool, httpretry.Policy{MaxAttempts: 2, Backoff: quick}), request(t.Context(), "GET", url, nil))
			assert.Equal(t, httpretry.ReasonAttempts, got.reason, got.err)
			assert.LessOrEqual(t, received.Load(), int32(3+1+3), "three new connections for each attempt, and the one that the first left open")
		})
	}
}

// diesOnReuse is a server that takes its second request and drops the connection.
func diesOnReuse(t *testing.T, transport http.RoundTripper) *server {
	t.Helper()
	s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, n int) {
		if _, _ = io.Copy(io.Discard, r.Body); n == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	get(transport, s.URL)
	return s
}

func TestKeyWithNoValueMeansIdempotent(t *testing.T) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		transport := with(t, ownPool(t), httpretry.Policy{MaxAttempts: 1, IdempotencyHeaders: []string{}})
		req := request(t.Context(), "POST", diesOnReuse(t, transport).URL, strings.NewReader("query=up"))
		req.Header[name] = nil
		assert.Equal(t, 200, roundTrip(transport, req).status)
	}
}

func TestUnsafeGETIsNotResentOnAnotherConnection(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "opaque": opaque}) {
		transport := with(t, wrap(ownPool(t)), httpretry.Policy{Methods: []string{}})
		s := diesOnReuse(t, transport)
		assert.Equal(t, httpretry.ReasonUnsafe, send(transport, request(t.Context(), "GET", s.URL, nil)).reason, name)
		assert.EqualValues(t, 2, s.requests.Load(), name)
	}
}

// A staleConn fails one write, as a connection does that its peer has reset.
type staleConn struct {
	net.Conn
	stale *atomic.Bool
}

func (c staleConn) Write(p []byte) (int, error) {
	if c.stale.Swap(false) {
		return 0, &net.OpError{Op: "write", Err: syscall.EPIPE}
	}
	return c.Conn.Write(p)
}

func TestPOSTThatCouldNotBeWrittenIsSentWithItsOwnBytes(t *testing.T) {
	s := serve(t, true, func(w http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(w, r.Body) })
	var stale atomic.Bool
	pool := &http.Transport{TLSClientConfig: s.base.TLSClientConfig.Clone(), DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return staleConn{conn, &stale}, err
	}}
	pool.TLSClientConfig.NextProtos = nil
	transport := httpretry.Wrap(pool)
	get(transport, s.URL)

	stale.Store(true)
	req := request(t.Context(), "POST", s.URL, strings.NewReader("pay 99"))
	req.Body = io.NopCloser(strings.NewReader("pay 10")) // A layer above has left GetBody stale.
	got := roundTrip(transport, req)
	assert.Equal(t, "pay 10", got.body, got.err)
	assert.EqualValues(t, 2, s.requests.Load())
}

func TestLayerBelowMaySendSeveralRequests(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(http.ResponseWriter, *http.Request, int) {})
		chatty := step(func(req *http.Request) (*http.Response, error) {
			for range 5 {
				require.NoError(t, roundTrip(s.base, request(req.Context(), "GET", s.URL+"/token", nil)).err)
			}
			return s.base.RoundTrip(req)
		})
		assert.Equal(t, 200, roundTrip(httpretry.Wrap(chatty), request(t.Context(), "POST", s.URL, nil)).status)
	})
}

//nolint:staticcheck // That transport is deprecated, but many programs still use it.
func TestStreamResetFromAnotherHTTP2Transport(t *testing.T) {
	s := serve(t, true, func(_ http.ResponseWriter, _ *http.Request, n int) {
		if n == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	base := &http2.Transport{TLSClientConfig: s.base.TLSClientConfig}
	defer base.CloseIdleConnections()
	assert.Equal(t, 200, get(with(t, base, httpretry.Policy{Backoff: quick}), s.URL).status)
}

func TestConnectionThatIsForcedShutIsTransient(t *testing.T) {
	var conn atomic.Pointer[http.ClientConn]
	s := serve(t, true, func(_ http.ResponseWriter, r *http.Request, _ int) {
		_ = conn.Load().Close()
		<-r.Context().Done()
	})
	c, err := s.base.NewClientConn(t.Context(), "https", s.Listener.Addr().String())
	require.NoError(t, err)
	conn.Store(c)
	err = get(c, s.URL).err
	require.ErrorContains(t, err, "force closed")
	assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, err))
}

func TestResendByNetHTTPIsCheckedToo(t *testing.T) {
	var stored atomic.Int32
	s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, n int) {
		if _, err := io.ReadAll(r.Body); n == 2 {
			panic(http.ErrAbortHandler)
		} else if err == nil && n > 2 {
			stored.Add(1)
		}
	})
	transport := with(t, s.base, httpretry.Policy{MaxAttempts: 1})
	get(transport, s.URL)
	req := request(t.Context(), "POST", s.URL, oneShot("pay 10"), "Idempotency-Key", "k")
	req.GetBody = func() (io.ReadCloser, error) { return oneShot("pay 99"), nil }
	require.ErrorContains(t, roundTrip(transport, req).err, "body changed")
	assert.Zero(t, stored.Load())
}

// A rewriter is a wrapper with an Unwrap method that changes each request.
type rewriter struct {
	passThrough
	change func(*http.Request)
}

func (r rewriter) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	r.change(req)
	return r.RoundTripper.RoundTrip(req)
}

func TestLayerBelowCannotBringAboutARepeat(t *testing.T) {
	t.Run("by putting GetBody back", func(t *testing.T) {
		var received atomic.Int32
		pool := ownPool(t)
		url := peer(func(conn net.Conn, f *http2.Framer, stream uint32) {
			received.Add(1)
			resetStream(http2.ErrCodeProtocol)(conn, f, stream)
		})(t, pool)
		signer := rewriter{passThrough{pool}, func(req *http.Request) {
			req.GetBody = func() (io.ReadCloser, error) { return oneShot("pay"), nil }
		}}
		require.Error(t, roundTrip(httpretry.Wrap(signer), request(t.Context(), "POST", url, strings.NewReader("pay"))).err)
		assert.EqualValues(t, 1, received.Load())
	})
	t.Run("by adding a new key to each attempt", func(t *testing.T) {
		pool, closed := ownPool(t), refusingAddress(t)
		transport := httpretry.Wrap(rewriter{passThrough{pool}, func(req *http.Request) { req.Header.Set("Idempotency-Key", rand.Text()) }})
		s := diesOnReuse(t, transport)
		pool.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", closed) }
		assert.Equal(t, httpretry.ReasonUnsafe, send(transport, request(t.Context(), "POST", s.URL, strings.NewReader("pay"))).reason)
	})
}

func TestDialerMayMakeRequestsOfItsOwn(t *testing.T) {
	nothing := func(http.ResponseWriter, *http.Request, int) {}
	registry, s := serve(t, true, nothing), serve(t, true, nothing)
	s.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		for range 4 {
			assert.NoError(t, roundTrip(registry.base, request(ctx, "GET", registry.URL, nil)).err)
		}
		return net.Dial(network, address)
	}
	assert.Equal(t, 200, roundTrip(httpretry.Wrap(s.base), request(t.Context(), "POST", s.URL, nil)).status)
}

func TestPOSTAfterATokenFetchTakesEvenARetiredConnection(t *testing.T) {
	auth := serve(t, false, func(http.ResponseWriter, *http.Request, int) {})
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Method == "GET" {
			w.WriteHeader(500)
		}
	})
	transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
		if req.Method == "POST" {
			roundTrip(auth.base, request(req.Context(), "GET", auth.URL, nil))
		}
		return s.base.RoundTrip(req)
	}))
	get(transport, s.URL)
	assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", s.URL, oneShot("pay"))).status)
}

func TestPortThatSpeaksBothProtocolsLosesNoStream(t *testing.T) {
	finish := make(chan struct{})
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/h2/stream":
			flush(w)
			<-finish
		case "/h2/reset":
			panic(http.ErrAbortHandler)
		}
	}))
	h1, h2 := &http.Transport{}, &http.Transport{Protocols: new(http.Protocols)}
	h2.Protocols.SetUnencryptedHTTP2(true)
	s.Config.Protocols = new(*h2.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Start()
	defer s.Close()
	defer h2.CloseIdleConnections()
	transport := with(t, step(func(req *http.Request) (*http.Response, error) {
		return map[bool]*http.Transport{false: h1, true: h2}[strings.HasPrefix(req.URL.Path, "/h2")].RoundTrip(req)
	}), httpretry.Policy{Backoff: quick})

	resp, err := transport.RoundTrip(request(t.Context(), "GET", s.URL+"/h2/stream", nil))
	require.NoError(t, err)
	defer resp.Body.Close()
	get(transport, s.URL)
	get(transport, s.URL+"/h2/reset")
	close(finish)
	_, err = io.ReadAll(resp.Body)
	assert.NoError(t, err)
}

func TestCallerMaySendOneRequestTwice(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(w, r.Body) })
	transport, req := httpretry.Wrap(s.base), request(t.Context(), "POST", s.URL, strings.NewReader("poll"))
	for range 2 {
		assert.Equal(t, "poll", roundTrip(transport, req).body)
	}
}

// Go 1.27 drains a body that is closed early, unless its context has ended.
func TestClosingABodyDoesNotCancelItFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Body: contextBody{req.Context()}}, nil
		}))
		resp, err := transport.RoundTrip(request(t.Context(), "POST", testURL, nil))
		require.NoError(t, err)
		assert.NoError(t, resp.Body.Close())
	})
}

type contextBody struct{ ctx context.Context }

func (contextBody) Read([]byte) (int, error) { return 0, io.EOF }

func (b contextBody) Close() error {
	if b.ctx.Err() != nil {
		return errBoom
	}
	return nil
}

// Retiring an HTTP/2 connection turns away the requests that were about to use it.
func TestStreamSurvivesItsConnectionBeingRetiredUnderIt(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "opaque": opaque}) {
		t.Run(name, func(t *testing.T) {
			s := serve(t, true, func(w http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(w, r.Body) })
			transport := with(t, wrap(s.base), httpretry.Policy{MaxAttempts: 1})
			get(transport, s.URL)
			retire := sync.OnceFunc(func() {
				closing := request(t.Context(), "GET", s.URL, nil)
				closing.Close = true
				roundTrip(s.base, closing)
				get(s.base, s.URL) // This leaves a second connection to move to.
			})
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { retire() }})
			got := roundTrip(transport, request(ctx, "POST", s.URL, oneShot("payment")))
			assert.Equal(t, "payment", got.body, got.err)
			assert.EqualValues(t, 4, s.requests.Load())
		})
	}
}

func TestStreamThatALayerBelowHasReadTakesEvenARetiredConnection(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, n int) {
		if _, _ = io.Copy(io.Discard, r.Body); n == 1 {
			w.WriteHeader(500)
		}
	})
	transport := with(t, step(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		_, _ = httputil.DumpRequest(req, true)
		return s.base.RoundTrip(req)
	}), httpretry.Policy{ReplayBuffer: 4})
	get(transport, s.URL)
	got := roundTrip(transport, request(t.Context(), "POST", s.URL, oneShot("longer than the buffer")))
	assert.Equal(t, 200, got.status, got.err)
}

func TestClosingABodyInTheMiddleOfAReadCancelsItFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Body: stalledBody{contextBody{req.Context()}}}, nil
		}))
		resp, err := transport.RoundTrip(request(t.Context(), "GET", testURL, nil))
		require.NoError(t, err)
		go func() { _, _ = io.ReadAll(resp.Body) }()
		synctest.Wait()
		assert.ErrorIs(t, resp.Body.Close(), errBoom, "its context had ended")
	})
}

type stalledBody struct{ contextBody }

func (b stalledBody) Read([]byte) (int, error) {
	<-b.ctx.Done()
	return 0, b.ctx.Err()
}
