package httpretry_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

type stubbornBody chan struct{}

func (b stubbornBody) Read([]byte) (int, error) {
	time.Sleep(time.Minute)
	close(b)
	return 0, io.EOF
}

func (b stubbornBody) Close() error {
	<-b
	return nil
}

func TestBadErrorBodiesDelayNothing(t *testing.T) {
	virtual(t, "to the nanosecond", func(t *testing.T) {
		stalled, _ := io.Pipe()
		base := play(answerWith(503, func() io.Reader { return stalled }), answerWith(503, func() io.Reader { return zeros{} }), answer(200))
		got := get(with(t, base, httpretry.Policy{Backoff: second}), testURL)
		assert.Equal(t, reply{status: 200, body: "body 200", took: 2 * time.Second}, got)
	})
	virtual(t, "nor one whose Close waits for its Read", func(t *testing.T) {
		base := play(answerWith(503, func() io.Reader { return make(stubbornBody, 1) }), answer(200))
		assert.Less(t, get(with(t, base, httpretry.Policy{Backoff: second}), testURL).took, 2*time.Second)
		time.Sleep(time.Hour)
	})
	for name, misbehave := range map[string]func(http.ResponseWriter, *http.Request){
		"stalled": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(503)
			flush(w)
			<-r.Context().Done()
		},
		"stalled in a gzip header": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(503)
			flush(w)
			<-r.Context().Done()
		},
		"endless": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(503)
			_, _ = io.Copy(w, zeros{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
					if n < 3 {
						misbehave(w, r)
					}
				})
				s.base.MaxConnsPerHost = 1
				assert.Equal(t, 200, get(with(t, s.base, httpretry.Policy{Backoff: quick}), s.URL).status)
			})
		})
	}
}

func TestSlowLastResponseIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			_, _ = io.WriteString(w, "early ")
			time.Sleep(time.Hour)
			_, _ = io.WriteString(w, "late")
			_ = w.Close()
		}()
		base := play(answer(503, "Retry-After", "60"), answerWith(503, func() io.Reader { return r }), answer(200))
		transport := with(t, base, httpretry.Policy{Backoff: quick, Budget: httpretry.Budget{Reserve: 1, MaxWait: time.Second / 2}})
		go get(transport, testURL)   // This call keeps the only permit.
		time.Sleep(10 * time.Second) // Calls this rare leave the origin idle only after a long time.
		got := send(transport, request(t.Context(), "GET", testURL, nil))
		assert.Equal(t, httpretry.ReasonBudget, got.reason)
		assert.Less(t, got.took, time.Second)
		assert.Equal(t, "early late", got.body)
	})
}

func TestRetriesShareOneConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		var peers sync.Map
		sizes := []int{0, 10, 4096, 64 << 10}
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			peers.Store(r.RemoteAddr, true)
			if n <= len(sizes) {
				w.WriteHeader(429) // A 503 would retire the connection.
				_, _ = w.Write(make([]byte, sizes[n-1]))
			}
		})
		s.base.MaxConnsPerHost = 1
		backoff := httpretry.Backoff{Initial: 200 * time.Millisecond, Multiplier: 1, Jitter: httpretry.Off}
		assert.Equal(t, 200, get(with(t, s.base, httpretry.Policy{Backoff: backoff}), s.URL).status)
		connections := 0
		for range peers.Range {
			connections++
		}
		assert.Equal(t, 1, connections)
	})
}

func TestAWaitFreesTheConnection(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.URL.Path == "/busy" {
			w.Header().Set("Retry-After", "100")
			http.Error(w, "busy", http.StatusServiceUnavailable)
		}
	})
	s.base.MaxConnsPerHost = 1
	ctx, cancel := context.WithCancel(t.Context())
	var transport *httpretry.Transport
	transport = build(t, httpretry.Config{Base: s.base, OnEvent: func(_ context.Context, e httpretry.Event) {
		if e.Kind == httpretry.EventRetry {
			go func() {
				defer cancel()
				assert.Equal(t, 200, get(transport, s.URL).status)
			}()
		}
	}})
	require.ErrorIs(t, roundTrip(transport, request(ctx, "GET", s.URL+"/busy", nil)).err, context.Canceled)
}

func TestPeek(t *testing.T) {
	peeking := func(seen *[]string, limits ...int) httpretry.Policy {
		return httpretry.Policy{Classify: func(a httpretry.Attempt) httpretry.Decision {
			for _, limit := range limits {
				*seen = append(*seen, string(a.Peek(limit)))
			}
			return httpretry.Decision{}
		}}
	}
	virtual(t, "leaves the body whole", func(t *testing.T) {
		var seen []string
		text := "hello" + strings.Repeat("x", 100<<10)
		got := get(with(t, answerWith(200, func() io.Reader { return strings.NewReader(text) }), peeking(&seen, 2, 5, -1, 1<<30)), testURL)
		assert.Equal(t, []string{"he", "hello", "", text[:64<<10]}, seen)
		assert.Equal(t, text, got.body)
	})
	virtual(t, "is bounded in time", func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			_, _ = io.WriteString(w, "so far")
			time.Sleep(time.Hour)
			_, _ = io.WriteString(w, ", so good")
			_ = w.Close()
		}()
		var seen []string
		got := get(with(t, answerWith(403, func() io.Reader { return r }), peeking(&seen, 100)), testURL)
		assert.Equal(t, []string{"so far"}, seen)
		assert.Equal(t, reply{status: 403, body: "so far, so good", took: time.Second / 2}, got)
	})
}

func TestAttemptTimeout(t *testing.T) {
	t.Run("retries a hung attempt and spares a stream", func(t *testing.T) {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
				if n == 1 {
					<-r.Context().Done()
					return
				}
				_, _ = io.WriteString(w, "slow ")
				flush(w)
				time.Sleep(400 * time.Millisecond)
				_, _ = io.WriteString(w, "stream")
			})
			got := get(with(t, s.base, httpretry.Policy{Backoff: quick, AttemptTimeout: 200 * time.Millisecond}), s.URL)
			require.NoError(t, got.err)
			assert.Equal(t, "slow stream", got.body)
		})
	})
	p := httpretry.Policy{AttemptTimeout: time.Second, Backoff: second, MaxAttempts: 2}
	virtual(t, "is a timeout", func(t *testing.T) {
		_, err := (&http.Client{Transport: with(t, hang, p)}).Get(testURL)
		require.ErrorIs(t, err, httpretry.ErrAttemptTimeout)
		assert.True(t, os.IsTimeout(err))
	})
	virtual(t, "spares an upload that progresses", func(t *testing.T) {
		slow := step(func(req *http.Request) (*http.Response, error) {
			for {
				if _, err := io.CopyN(io.Discard, req.Body, 10_000); err != nil {
					return after(time.Second/2, answer(200))(req)
				}
				time.Sleep(time.Second / 3)
			}
		})
		text := strings.Repeat("x", 100_000)
		for _, body := range []io.Reader{strings.NewReader(text), oneShot(text)} {
			assert.Equal(t, 200, roundTrip(with(t, slow, p), request(t.Context(), "POST", testURL, body)).status)
		}
	})
	virtual(t, "is not started again by a late upload", func(t *testing.T) {
		var attempt *http.Request
		resp, err := with(t, step(func(req *http.Request) (*http.Response, error) {
			attempt = req
			return answer(200)(req)
		}), p).RoundTrip(request(t.Context(), "POST", testURL, oneShot("late")))
		require.NoError(t, err)
		defer resp.Body.Close()
		late, err := io.ReadAll(attempt.Body)
		require.NoError(t, err)
		assert.Equal(t, "late", string(late))
		time.Sleep(time.Hour)
		assert.NoError(t, attempt.Context().Err())
	})
}

func TestUpgradeStaysWritable(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, n int) {
		if n == 1 {
			w.WriteHeader(503)
			return
		}
		conn, rw, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		line, _ := rw.ReadString('\n')
		_, _ = io.WriteString(conn, line)
	})
	transport := with(t, s.base, httpretry.Policy{Backoff: quick, AttemptTimeout: time.Minute})
	resp, err := transport.RoundTrip(request(t.Context(), "GET", s.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Implements(t, (*io.Writer)(nil), resp.Body)
	_, err = io.WriteString(resp.Body.(io.Writer), "ping\n")
	require.NoError(t, err)
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	assert.Equal(t, "ping\n", line)
}

type trailerSetter struct {
	io.Reader
	trailer http.Header
}

func (r trailerSetter) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err == io.EOF {
		r.trailer.Set("Sum", "42")
	}
	return n, err
}

func TestTrailersTravelBothWays(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			_, _ = io.Copy(io.Discard, r.Body)
			if n == 1 {
				w.WriteHeader(503)
			}
			flush(w)
			w.Header().Set(http.TrailerPrefix+"Echo", r.Trailer.Get("Sum"))
		})
		trailer := http.Header{"Sum": nil}
		req := request(t.Context(), "PUT", s.URL, trailerSetter{strings.NewReader("payload"), trailer})
		req.Trailer = trailer
		resp, err := with(t, s.base, httpretry.Policy{Backoff: quick, AttemptTimeout: time.Minute}).RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		assert.Equal(t, 200, resp.StatusCode)
		assert.Equal(t, "42", resp.Trailer.Get("Echo"))
	})
}

// trailerBody fills in the trailers at its end, as net/http's bodies do.
type trailerBody struct {
	io.Reader
	resp *http.Response
}

func (b trailerBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		b.resp.Trailer.Set("Sum", "42")
	}
	return n, err
}

func TestTrailersOfAHeldResponseArriveOnlyAsTheCallerReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		time.AfterFunc(time.Minute, func() { _ = w.Close() })
		req := request(t.Context(), "PUT", testURL, strings.NewReader("payload"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, errBoom } // This ends the call after its wait.
		resp, err := with(t, step(func(*http.Request) (*http.Response, error) {
			resp := &http.Response{StatusCode: 503, ContentLength: -1, Trailer: http.Header{"Sum": nil}}
			resp.Body = io.NopCloser(trailerBody{r, resp})
			return resp, nil
		}), httpretry.Policy{Backoff: second}).RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()

		time.Sleep(time.Hour)
		assert.Equal(t, http.Header{"Sum": nil}, resp.Trailer)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "42", resp.Trailer.Get("Sum"))
	})
}
