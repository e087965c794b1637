package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// These tests are about connections, with net/http's real client on a network in memory.

func TestPOSTArrivesOnceAfterAResetBehindAProxy(t *testing.T) {
	for _, body := range []string{"", "pay"} {
		for _, retired := range []bool{false, true} {
			virtual(t, fmt.Sprintf("%q/%v", body, retired), func(t *testing.T) {
				var applied atomic.Int32
				network := wire.New(t)
				s := network.ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/421" {
						w.WriteHeader(421)
					} else if r.Method == "POST" && applied.Add(1) == 1 {
						wire.StreamOf(r).ProtocolError()
					}
				})
				transport := network.Proxy("proxy.test").Route(s.Attach(httpretry.NewClient().Transport))
				if retired {
					get(transport, s.URL+"/421")
				}
				get(transport, s.URL)
				assert.Equal(t, httpretry.ReasonUnsafe, send(transport, request(t.Context(), "POST", s.URL, strings.NewReader(body))).reason)
				assert.EqualValues(t, 1, applied.Load())
			})
		}
	}
}

func TestResendThatCannotBeStoppedIsReported(t *testing.T) {
	for name, wrap := range (wrappers{"another pool": direct, "a wrapper": opaque}) {
		virtual(t, name, func(t *testing.T) {
			var applied atomic.Int32
			s := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(_ http.ResponseWriter, r *http.Request) {
				if applied.Add(1) == 1 {
					wire.StreamOf(r).ProtocolError()
				}
			})
			var report httpretry.Report
			ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: &report})
			ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() {}})
			roundTrip(httpretry.Wrap(wrap(s.Pool())), request(ctx, "POST", s.URL, nil))
			assert.Equal(t, applied.Load() > 1, report.MaybeApplied())
		})
	}
}

func TestCallersTraceDoesNotHideAResend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var applied atomic.Int32
		s := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(_ http.ResponseWriter, r *http.Request) {
			if applied.Add(1) == 1 {
				wire.StreamOf(r).ProtocolError()
			}
		})
		var report httpretry.Report
		ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: &report})
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() {}})
		assert.Equal(t, 200, roundTrip(httpretry.Wrap(s.Pool()), request(ctx, "PUT", s.URL, strings.NewReader("x"))).status)
		assert.True(t, report.MaybeApplied())
	})
}

func TestPOSTThatIsTurnedAwayIsNeverLost(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "wrapped": unwrapped, "opaque": opaque}) {
		for _, body := range []string{"", "pay"} {
			virtual(t, fmt.Sprintf("%s/%q", name, body), func(t *testing.T) {
				var requests atomic.Int32
				s := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(w http.ResponseWriter, r *http.Request) {
					switch n := requests.Add(1); {
					case n <= 5:
						wire.StreamOf(r).Refuse()
					case n == 6:
						wire.StreamOf(r).TurnAway()
					default:
						echo(w, r)
					}
				})
				transport := with(t, wrap(s.Attach(ownPool(t))), httpretry.Policy{MaxAttempts: 1})
				got := roundTrip(transport, request(t.Context(), "POST", s.URL, strings.NewReader(body)))
				assert.Equal(t, reply{status: 200, body: body, took: got.took}, got)
			})
		}
	}
}

func TestUnwrittenPOSTIsResentAtEachOfManyHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, pool := wire.New(t), ownPool(t)
		var urls []string
		for i := range 100 {
			s := network.Serve(fmt.Sprint("h", i, ".test"), wire.TLS, echo)
			s.Attach(pool)
			urls = append(urls, s.URL)
		}
		var stale atomic.Bool
		pool.DialContext = func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := network.Dial(ctx, kind, address)
			return staleConn{conn, &stale}, err
		}
		transport := httpretry.Wrap(pool)
		for _, url := range urls {
			get(transport, url)
		}
		for _, url := range urls {
			stale.Store(true)
			assert.Equal(t, "pay", roundTrip(transport, request(t.Context(), "POST", url, strings.NewReader("pay"))).body)
		}
	})
}

func TestIgnoredKeyIsNotResentOnAPoolThatOthersHaveWarmed(t *testing.T) {
	for _, body := range []string{"", "pay"} {
		virtual(t, body, func(t *testing.T) {
			var applied atomic.Int32
			s := wire.New(t).Serve("api.test", wire.HTTP1, func(_ http.ResponseWriter, r *http.Request) {
				if _, err := io.ReadAll(r.Body); err == nil && r.Method == "POST" && applied.Add(1) == 1 {
					_ = wire.ConnOf(r).Close()
				}
			})
			pool := s.Pool()
			get(pool, s.URL)
			transport := with(t, opaque(pool), httpretry.Policy{IdempotencyHeaders: []string{}})
			require.Error(t, roundTrip(transport, request(t.Context(), "POST", s.URL, strings.NewReader(body), "Idempotency-Key", "k")).err)
			time.Sleep(time.Minute)
			assert.EqualValues(t, 1, applied.Load())
		})
	}
}

func TestRetirementLeavesOtherUsersOfThePoolAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "GET" {
				w.WriteHeader(503)
			}
			echo(w, r)
		})
		pool := s.Pool()
		roundTrip(pool, request(t.Context(), "HEAD", s.URL, nil))
		transport := httpretry.Wrap(pool)
		// Our call fails between the bystander's choice of a connection and its write.
		interfere := sync.OnceFunc(func() { get(transport, s.URL) })
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { interfere() }})
		got := roundTrip(pool, request(ctx, "PUT", s.URL, tempFile(t, []byte("file"), 0)))
		assert.Equal(t, "file", got.body, got.err)
		require.NotEmpty(t, transport.Status().Retired)

		time.Sleep(time.Second)
		transport.CloseIdleConnections()
		synctest.Wait()
		assert.Zero(t, s.Open())
	})
}

func TestBadEndpointCostsFewConnections(t *testing.T) {
	for _, status := range []int{500, 503, 0} {
		for _, rate := range []int{3, 200} {
			t.Run(fmt.Sprint(status, "/", rate), func(t *testing.T) {
				eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
					s := wire.New(t).Serve("api.test", protocol, func(w http.ResponseWriter, r *http.Request) {
						time.Sleep(10 * time.Millisecond)
						if r.URL.Path == "/bad" && status == 0 {
							<-r.Context().Done()
						} else if r.URL.Path == "/bad" {
							w.WriteHeader(status)
						}
					})
					transport := with(t, s.Attach(ownPool(t)), httpretry.Policy{AttemptTimeout: 100 * time.Millisecond})
					var calls sync.WaitGroup
					for i := range 20 * rate {
						calls.Go(func() { assert.Equal(t, 200, get(transport, s.URL).status) })
						if i%rate == 1 {
							calls.Go(func() { inParallel(4, func(int) { get(transport, s.URL+"/bad") }) })
						}
						time.Sleep(time.Second / time.Duration(rate))
					}
					retired := 0
					for _, r := range transport.Status().Retired {
						retired += r.Count
					}
					calls.Wait()
					if status == 500 || (rate == 200 && protocol.Multiplexed()) {
						assert.Zero(t, retired)
					}
					assert.LessOrEqual(t, retired, 5, "at most one burst, before any other call has succeeded")
				})
			})
		}
	}
}

func TestConnectionThatGivesOnlyARetriedStatusIsLeft(t *testing.T) {
	for _, keep := range []bool{false, true} {
		t.Run(fmt.Sprint("KeepConnections=", keep), func(t *testing.T) {
			eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
				var demoted atomic.Pointer[wire.Conn]
				s := wire.New(t).Serve("api.test", protocol, func(w http.ResponseWriter, r *http.Request) {
					if !demoted.CompareAndSwap(nil, wire.ConnOf(r)) && demoted.Load() == wire.ConnOf(r) {
						w.WriteHeader(403)
					}
				})
				transport := build(t, httpretry.Config{Base: s.Pool(), KeepConnections: keep, Policy: httpretry.Policy{Statuses: []int{403}}})
				get(transport, s.URL)
				assert.Equal(t, keep, get(transport, s.URL).status == 403)
				assert.Equal(t, keep, s.Dials() == 1)
			})
		})
	}
}

func TestTightDeadlinesDoNotCostAHandshakeEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := wire.New(t).Serve("api.test", wire.HTTP2, echo)
		s.SetLink(wire.Link{Latency: 10 * time.Millisecond})
		transport := with(t, s.Pool(), httpretry.Policy{AttemptTimeout: 50 * time.Millisecond, Backoff: quick})
		assert.Equal(t, 200, get(transport, s.URL).status)
		assert.Equal(t, 1, s.Dials())
	})
}

func TestLastResortForHeaders(t *testing.T) {
	const m = time.Minute
	for name, tc := range map[string]struct {
		own                       bool
		timeout, deadline, upload time.Duration
		cutAfter                  time.Duration // zero if the answer, which takes 12 minutes, comes
	}{
		"ends a call that nothing else would": {own: true, cutAfter: 10 * m},
		"begins when the upload ends":         {own: true, upload: 25 * m, cutAfter: 35 * m},
		"yields to a longer AttemptTimeout":   {own: true, timeout: 15 * m},
		"and to a longer deadline":            {own: true, deadline: 15 * m},
		"is not added to another pool":        {},
	} {
		virtual(t, name, func(t *testing.T) {
			s := wire.New(t).Serve("api.test", wire.HTTP1, func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				time.Sleep(12 * m)
			})
			var base http.RoundTripper = s.Pool()
			if tc.own {
				base = unwrapped(s.Attach(ownPool(t)))
			}
			ctx := t.Context()
			if tc.deadline > 0 {
				var cancel func()
				ctx, cancel = context.WithTimeout(ctx, tc.deadline)
				defer cancel()
			}
			body, w := io.Pipe()
			time.AfterFunc(tc.upload, func() { _ = w.Close() })
			got := roundTrip(with(t, base, httpretry.Policy{AttemptTimeout: tc.timeout}), request(ctx, "POST", s.URL, body))
			if tc.cutAfter == 0 {
				assert.Equal(t, 200, got.status, got.err)
				return
			}
			assert.True(t, os.IsTimeout(got.err))
			assert.Equal(t, tc.cutAfter, got.took)
		})
	}
}

func TestErrorBodyDoesNotStallForEverUnderATimeout(t *testing.T) {
	eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
		s := wire.New(t).Serve("api.test", protocol, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(400)
			_, _ = io.WriteString(w, "half")
			flush(w)
			<-r.Context().Done()
		})
		got := get(with(t, s.Pool(), httpretry.Policy{AttemptTimeout: time.Second}), s.URL)
		assert.Equal(t, "half", got.body)
		assert.True(t, os.IsTimeout(got.err), got.err)
	})
}

func TestFailedFetchIsABrokenConnection(t *testing.T) {
	assert.Equal(t, httpretry.ReasonAttempts, reasonFor(t, errors.New("net/http: fetch() failed: TypeError: Failed to fetch")))
}

func TestHedgeDoesNotWaitForItsOwnCallsConnection(t *testing.T) {
	for _, status := range []int{500, 503} {
		virtual(t, fmt.Sprint(status), func(t *testing.T) {
			s := wire.New(t).Serve("api.test", wire.HTTP1, func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(time.Second)
				http.Error(w, "no", status)
			})
			pool := s.Pool()
			pool.MaxConnsPerHost = 1
			got := get(with(t, pool, httpretry.Policy{HedgeAfter: time.Second / 2, MaxAttempts: 2}), s.URL)
			assert.Equal(t, "no\n", got.body)
			assert.LessOrEqual(t, got.took, 2*time.Second)
		})
	}
}

func TestHedgeThatHangsDoesNotKeepAnAnswerFromTheCaller(t *testing.T) {
	for _, deadline := range []time.Duration{time.Hour, 2500 * time.Millisecond} {
		virtual(t, fmt.Sprint(deadline), func(t *testing.T) {
			var requests atomic.Int32
			s := wire.New(t).Serve("api.test", wire.HTTP1, func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) > 1 {
					<-r.Context().Done()
					return
				}
				time.Sleep(2 * time.Second)
				w.WriteHeader(500)
				_, _ = w.Write(make([]byte, 2<<20))
			})
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			got := roundTrip(with(t, s.Pool(), httpretry.Policy{HedgeAfter: time.Second}), request(ctx, "GET", s.URL, nil))
			require.NoError(t, got.err)
			assert.Len(t, got.body, 2<<20)
			assert.LessOrEqual(t, got.took, 3*time.Second)
		})
	}
}

// A pool with no dialer and no TLS config turns HTTP/2 on by itself, which its clone would not.
func TestRetirementFromAPoolWithNoSettings(t *testing.T) {
	s := serve(t, true, func(w http.ResponseWriter, _ *http.Request, n int) {
		if n == 1 {
			w.WriteHeader(503)
		}
	})
	pool := new(http.Transport)
	pool.CloseIdleConnections() // This makes its TLS config, which must then trust the server.
	pool.TLSClientConfig.RootCAs = s.base.TLSClientConfig.RootCAs
	transport := with(t, pool, httpretry.Policy{Backoff: quick})
	defer transport.CloseIdleConnections()
	got := get(transport, s.URL)
	assert.Equal(t, 200, got.status, got.err)
	assert.NotEmpty(t, transport.Status().Retired)
}

func TestRetirementFollowsAChangeOfDefaultTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(421) })
		original := http.DefaultTransport
		defer func() { http.DefaultTransport = original }()
		http.DefaultTransport = s.Pool()
		transport := httpretry.Wrap(nil)
		get(transport, s.URL)
		http.DefaultTransport = answer(200)
		assert.Equal(t, 200, get(transport, s.URL).status)
	})
}

func TestGOAWAYIsRecognisedThroughAWrappersOwnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		s := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 {
				wire.StreamOf(r).TurnAway()
				return
			}
			echo(w, r)
		})
		got := roundTrip(httpretry.Wrap(annotator{passThrough{s.Pool()}}), request(t.Context(), "POST", s.URL, strings.NewReader("pay")))
		assert.Equal(t, "pay", got.body, got.err)
	})
}

type annotator struct{ passThrough }

func (a annotator) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.passThrough.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("payments: %w", err)
	}
	return resp, nil
}

// A healthy HTTP/2 server. The deadline fits a call on a warm connection, but not a handshake too.
func TestLateUploadKeepsItsNewConnection(t *testing.T) {
	bodies := map[string]func() io.Reader{
		"100 KB":                  func() io.Reader { return strings.NewReader(strings.Repeat("x", 100_000)) },
		"3 bytes, unknown length": func() io.Reader { return oneShot("pay") },
	}
	for name, body := range bodies {
		for _, gap := range []time.Duration{0, 2 * time.Second} {
			t.Run(name+"/"+gap.String(), func(t *testing.T) {
				run := func(wrap func(*http.Transport) http.RoundTripper) (lost, conns int) {
					synctest.Test(t, func(t *testing.T) {
						s := wire.New(t).Serve("api.test", wire.HTTP2, func(_ http.ResponseWriter, r *http.Request) {
							_, _ = io.Copy(io.Discard, r.Body)
							time.Sleep(300 * time.Millisecond)
						})
						s.SetLink(wire.Link{Latency: 40 * time.Millisecond})
						transport := wrap(s.Pool())
						for range 30 {
							ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
							if roundTrip(transport, request(ctx, "POST", s.URL, body())).status != 200 {
								lost++
							}
							cancel()
							time.Sleep(gap)
						}
						conns = s.Dials()
					})
					return lost, conns
				}
				plainLost, plainConns := run(func(p *http.Transport) http.RoundTripper { return p })
				lost, conns := run(func(p *http.Transport) http.RoundTripper { return httpretry.Wrap(p) })
				assert.LessOrEqual(t, conns, plainConns)
				assert.LessOrEqual(t, lost, plainLost)
			})
		}
	}
}

// One upload endpoint answers 503 at once. The GETs beside it all succeed.
func TestBrokenUploadEndpointDoesNotCauseAStormOfHandshakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "POST" {
				w.WriteHeader(503)
				return
			}
			time.Sleep(100 * time.Millisecond)
		})
		s.SetLink(wire.Link{Latency: time.Millisecond})
		transport := httpretry.Wrap(s.Pool())
		end := time.Now().Add(time.Minute)
		roundTrip(transport, request(t.Context(), "POST", s.URL+"/upload", oneShot("x")))
		inParallel(2, func(i int) {
			for time.Now().Before(end) {
				if i == 0 {
					assert.Equal(t, 200, get(transport, s.URL+"/items").status)
					continue
				}
				roundTrip(transport, request(t.Context(), "POST", s.URL+"/upload", oneShot("x")))
				time.Sleep(7 * time.Millisecond)
			}
		})
		assert.LessOrEqual(t, s.Dials(), 1+5+30, "the first, five tokens, and one every 2 s")
	})
}

// The first connection leads to a replica that falls sick. One upload endpoint is broken everywhere.
func TestRefusedUploadSendsNoCallBackToASickReplica(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var first *wire.Conn
		var sick bool
		s := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			mu.Lock()
			defer mu.Unlock()
			if first == nil {
				first = wire.ConnOf(r)
			}
			if (sick && wire.ConnOf(r) == first) || r.URL.Path == "/upload" {
				w.WriteHeader(503)
			}
		})
		transport := httpretry.Wrap(s.Pool())
		require.Equal(t, 200, get(transport, s.URL+"/items").status)
		mu.Lock()
		sick = true
		mu.Unlock()
		for range 30 {
			require.Equal(t, 200, get(transport, s.URL+"/items").status)
			time.Sleep(time.Second)
		}
		roundTrip(transport, request(t.Context(), "POST", s.URL+"/upload", oneShot("x")))
		var got []int
		for range 3 {
			got = append(got, roundTrip(transport, request(t.Context(), "POST", s.URL+"/pay", strings.NewReader("x"))).status)
		}
		assert.Equal(t, []int{200, 200, 200}, got)
	})
}

// No upload here ever gets a 2xx, as with a form that answers with a redirect.
func TestUploadsThatAreNeverAcceptedCostFewConnections(t *testing.T) {
	for status, most := range map[int]int{303: 2, 409: 2, 500: 8} {
		virtual(t, fmt.Sprint(status), func(t *testing.T) {
			var blipped atomic.Bool
			s := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				switch {
				case !blipped.Swap(true):
					w.WriteHeader(503)
				case r.Method == "POST":
					w.WriteHeader(status)
				}
			})
			transport := httpretry.Wrap(s.Pool())
			for range 600 {
				require.Equal(t, 200, get(transport, s.URL+"/items").status)
				require.Equal(t, status, roundTrip(transport, request(t.Context(), "POST", s.URL+"/form", bytes.NewReader(make([]byte, 15_000)))).status)
				time.Sleep(time.Second)
			}
			assert.LessOrEqual(t, s.Dials(), most)
		})
	}
}
