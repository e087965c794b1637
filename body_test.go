package httpretry_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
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

const document = "charge ch_1 has been paid"

// cutsFirst breaks its first answer half-way.
func cutsFirst(w http.ResponseWriter, _ *http.Request, n int) {
	if _, _ = io.WriteString(w, document[:10]); n == 1 {
		flush(w)
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, document[10:])
}

func TestReadAhead(t *testing.T) {
	notApplied := func(httpretry.Attempt) httpretry.Decision {
		return httpretry.Decision{Verdict: httpretry.RetryNotApplied}
	}
	for name, tc := range map[string]struct {
		method string
		policy httpretry.Policy
		header []string
		mended bool
	}{
		"a GET":                     {"GET", httpretry.Policy{ReadAhead: 1 << 20}, nil, true},
		"a keyed POST":              {"POST", httpretry.Policy{ReadAhead: 1 << 20}, []string{"Idempotency-Key", "k"}, true},
		"a POST":                    {"POST", httpretry.Policy{ReadAhead: 1 << 20}, nil, false},
		"a POST, whatever Classify": {"POST", httpretry.Policy{ReadAhead: 1 << 20, Classify: notApplied}, nil, false},
		"a conditional PUT":         {"PUT", httpretry.Policy{ReadAhead: 1 << 20}, []string{"If-Match", `"a"`}, false},
		"a break further on":        {"GET", httpretry.Policy{ReadAhead: 10}, nil, false},
		"the last attempt":          {"GET", httpretry.Policy{ReadAhead: 1 << 20, MaxAttempts: 1}, nil, false},
		"off":                       {"GET", httpretry.Policy{}, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, cutsFirst)
				var failures []httpretry.Event
				tc.policy.Backoff = quick
				got := roundTrip(build(t, httpretry.Config{Base: s.base, Policy: tc.policy, OnEvent: func(_ context.Context, e httpretry.Event) {
					if e.Kind != httpretry.EventRetry && e.Err != nil {
						failures = append(failures, e)
					}
				}}), request(t.Context(), tc.method, s.URL, nil, tc.header...))
				assert.Equal(t, 200, got.status)
				if tc.mended {
					assert.Equal(t, document, got.body)
					assert.Empty(t, failures)
					return
				}
				assert.Equal(t, document[:10], got.body)
				require.Error(t, got.err)
				assert.EqualValues(t, 1, s.requests.Load())
				require.Len(t, failures, 1, "the break is reported, and once")
				assert.Equal(t, "connection", failures[0].Cause)
			})
		})
	}
}

// slowly answers 200, and then sends each part after a pause. It never ends.
func slowly(pause time.Duration, parts ...string) step {
	return answerWith(200, func() io.Reader {
		r, w := io.Pipe()
		go func() {
			for _, part := range parts {
				time.Sleep(pause)
				_, _ = io.WriteString(w, part)
			}
		}()
		return r
	})
}

func TestReadAheadAndTime(t *testing.T) {
	virtual(t, "waits for a stream's first byte and no more", func(t *testing.T) {
		for _, p := range []httpretry.Policy{{StallTimeout: time.Minute}, {AttemptTimeout: time.Minute}} {
			p.ReadAhead, p.Backoff = 1, second
			start := time.Now()
			resp, err := with(t, play(slowly(0), slowly(5*time.Second, "data")), p).RoundTrip(request(t.Context(), "GET", testURL, nil))
			require.NoError(t, err)
			assert.Equal(t, 66*time.Second, time.Since(start))
			require.NoError(t, resp.Body.Close())
		}
	})
	virtual(t, "leaves the rest of the stream to outlast AttemptTimeout", func(t *testing.T) {
		p := httpretry.Policy{ReadAhead: 1, AttemptTimeout: time.Minute}
		resp, err := with(t, slowly(40*time.Second, "a", "", "", "b"), p).RoundTrip(request(t.Context(), "GET", testURL, nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadFull(resp.Body, make([]byte, 2))
		require.NoError(t, err)
	})
	virtual(t, "lets Peek see all of a slow answer", func(t *testing.T) {
		padding := strings.Repeat(" ", 100<<10)
		base := play(slowly(time.Minute, padding, "errors"), slowly(time.Minute, padding, "result"))
		resp, err := with(t, base, httpretry.Policy{ReadAhead: int64(len(padding) + 6), Classify: func(a httpretry.Attempt) (d httpretry.Decision) {
			if bytes.HasSuffix(a.Peek(len(padding)+6), []byte("errors")) {
				d.Verdict = httpretry.Retry
			}
			return d
		}}).RoundTrip(request(t.Context(), "GET", testURL, nil))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, 2, base.count())
	})
}

func TestReadAheadTakesMemoryForWhatArrives(t *testing.T) {
	for _, stated := range []int64{-1, 1 << 30} {
		transport := with(t, changed(answer(200), func(r *http.Response) { r.ContentLength = stated }), httpretry.Policy{ReadAhead: 1 << 30})
		assert.Less(t, allocated(func() { assert.Equal(t, "body 200", get(transport, testURL).body) }), uint64(200<<10))
	}
}

func TestStallTimeout(t *testing.T) {
	const limit = 200 * time.Millisecond
	for name, encode := range map[string]func(http.ResponseWriter){
		"plain":            func(w http.ResponseWriter) { _, _ = io.WriteString(w, "start") },
		"in a gzip header": func(w http.ResponseWriter) { w.Header().Set("Content-Encoding", "gzip") },
		"in a gzip stream": func(w http.ResponseWriter) {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, "start")
			_ = z.Flush()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, _ int) {
					encode(w)
					flush(w)
					<-r.Context().Done()
				})
				var last httpretry.Event
				got := get(build(t, httpretry.Config{Base: s.base, Policy: httpretry.Policy{StallTimeout: limit}, OnEvent: lastEvent(&last)}), s.URL)
				assert.True(t, os.IsTimeout(got.err), got.err)
				assert.Equal(t, httpretry.EventBodyFailed, last.Kind)
				assert.Equal(t, "timeout", last.Cause)
			})
		})
	}
	t.Run("resumes", func(t *testing.T) {
		t.Parallel()
		eachProtocol(t, func(t *testing.T, http2 bool) {
			s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
				if w.Header().Set("ETag", `"v1"`); n > 1 {
					http.ServeContent(w, r, "", time.Time{}, strings.NewReader(alphabet))
					return
				}
				w.Header().Set("Content-Length", "26")
				_, _ = io.WriteString(w, alphabet[:9])
				flush(w)
				<-r.Context().Done()
			})
			got := get(with(t, s.base, httpretry.Policy{StallTimeout: limit, MaxResumes: 2, Backoff: quick}), s.URL)
			assert.Equal(t, alphabet, got.body, got.err)
		})
	})
	virtual(t, "spares a slow reader, and a slow stream that keeps coming", func(t *testing.T) {
		transport := with(t, slowly(50*time.Second, "a", "b", "c"), httpretry.Policy{StallTimeout: time.Minute})
		resp, err := transport.RoundTrip(request(t.Context(), "GET", testURL, nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		for range 3 {
			_, err = resp.Body.Read(make([]byte, 1))
			require.NoError(t, err)
			time.Sleep(time.Hour)
		}
		start := time.Now()
		_, err = resp.Body.Read(make([]byte, 1))
		assert.True(t, os.IsTimeout(err), err)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestCallerThatLeavesABodyHasNotBrokenIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, _ int) {
			flush(w)
			<-r.Context().Done()
		})
		var last httpretry.Event
		transport := build(t, httpretry.Config{Base: s.base, OnEvent: lastEvent(&last)})
		for _, closes := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			resp, err := transport.RoundTrip(request(ctx, "GET", s.URL, nil))
			require.NoError(t, err)
			if closes {
				_ = resp.Body.Close()
			} else {
				cancel()
			}
			_, err = io.ReadAll(resp.Body)
			require.Error(t, err)
			assert.Equal(t, httpretry.EventSuccess, last.Kind)
			_ = resp.Body.Close()
			cancel()
		}
	})
}

// A progress is a reader that can seek, and that counts without a lock, so that the
// race detector sees two attempts using it at once.
type progress struct {
	io.ReadSeeker
	calls, closes int
}

func (p *progress) Read(b []byte) (int, error) {
	p.calls++
	return p.ReadSeeker.Read(b)
}

func (p *progress) Seek(offset int64, whence int) (int64, error) {
	p.calls++
	return p.ReadSeeker.Seek(offset, whence)
}

func (p *progress) Close() error {
	p.closes++
	return nil
}

func TestBodiesThatCanSeekAreReplayedFromWhereTheyBegan(t *testing.T) {
	data := randomBytes(3 << 20)
	at := func(r io.ReadSeeker) io.ReadSeeker {
		_, _ = r.Seek(7, io.SeekStart)
		return r
	}
	for name, body := range map[string]func(*testing.T) io.Reader{
		"a section":             func(*testing.T) io.Reader { return at(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))) },
		"a file, not to close":  func(t *testing.T) io.Reader { return io.NopCloser(tempFile(t, data, 7)) },
		"bytes without GetBody": func(*testing.T) io.Reader { return io.NopCloser(at(bytes.NewReader(data))) },
		"a progress wrapper":    func(*testing.T) io.Reader { return &progress{ReadSeeker: at(bytes.NewReader(data))} },
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
					if n == 1 { // The upload is still running when this answer comes.
						w.WriteHeader(503)
						return
					}
					got, _ := io.ReadAll(r.Body)
					if n == 2 {
						w.WriteHeader(503)
					}
					_, _ = fmt.Fprint(w, bytes.Equal(got, data[7:]))
				})
				got := roundTrip(with(t, s.base, httpretry.Policy{Backoff: quick, ReplayBuffer: httpretry.Off}), request(t.Context(), "PUT", s.URL, body(t)))
				assert.Equal(t, 200, got.status, got.err)
				assert.Equal(t, "true", got.body)
			})
		})
	}
}

// A cipher embeds a reader that can seek, but gives other bytes the second time.
type cipher struct {
	io.ReadSeeker
	key byte
}

func (c *cipher) Read(p []byte) (int, error) {
	n, err := c.ReadSeeker.Read(p)
	for i := range p[:n] {
		c.key++
		p[i] ^= c.key
	}
	return n, err
}

// A noSeek answers every Seek in the same way, and does nothing.
type noSeek struct {
	io.Reader
	err error
}

func (s noSeek) Seek(int64, int) (int64, error) { return 0, s.err }

var unrecorded = httpretry.Policy{Backoff: quick, ReplayBuffer: httpretry.Off}

func TestSeekers(t *testing.T) {
	virtual(t, "that give other bytes are never sent whole again", func(t *testing.T) {
		base := play(answer(503), answer(200))
		got := send(with(t, base, unrecorded), request(t.Context(), "PUT", testURL, &cipher{ReadSeeker: strings.NewReader("pay 10")}))
		require.Error(t, got.err)
		assert.Empty(t, base.bodies[1])
	})
	virtual(t, "are sent again from their recording, if that is whole", func(t *testing.T) {
		base := play(answer(503), answer(200))
		got := send(httpretry.Wrap(base), request(t.Context(), "PUT", testURL, &cipher{ReadSeeker: strings.NewReader("pay 10")}))
		assert.Equal(t, 200, got.status)
		assert.Equal(t, base.bodies[0], base.bodies[1])
	})
	virtual(t, "that cannot seek, and have no recording, are not sent again", func(t *testing.T) {
		for _, err := range []error{nil, errBoom} {
			got := send(with(t, play(answer(503)), unrecorded), request(t.Context(), "PUT", testURL, noSeek{strings.NewReader("pay"), err}))
			assert.Equal(t, reply{status: 503, body: "body 503", reason: httpretry.ReasonBody, took: got.took}, got)
		}
	})
	virtual(t, "that cannot seek after all are recorded", func(t *testing.T) {
		for _, err := range []error{nil, errBoom} {
			base := play(answer(503), answer(200))
			roundTrip(httpretry.Wrap(base), request(t.Context(), "PUT", testURL, noSeek{strings.NewReader("pay"), err}))
			assert.Equal(t, []string{"pay", "pay"}, base.bodies)
		}
	})
	virtual(t, "are closed once, and a file inside NopCloser not at all", func(t *testing.T) {
		p, f := &progress{ReadSeeker: strings.NewReader("pay")}, tempFile(t, []byte("pay"), 0)
		for _, body := range []io.Reader{p, io.NopCloser(f)} {
			roundTrip(httpretry.Wrap(play(answer(503), answer(200))), request(t.Context(), "PUT", testURL, body))
		}
		synctest.Wait()
		assert.Equal(t, 1, p.closes)
		assert.NoError(t, f.Close())
	})
}

func TestFileIsCheckedByItsBytes(t *testing.T) {
	data := randomBytes(200_000)
	for name, rewrite := range map[string]bool{"is sent again": false, "is not, once rewritten with its old time": true} {
		t.Run(name, func(t *testing.T) {
			f := tempFile(t, data, 9)
			info, err := f.Stat()
			require.NoError(t, err)
			s := serve(t, false, func(w http.ResponseWriter, r *http.Request, n int) {
				if got, err := io.ReadAll(r.Body); err == nil {
					assert.True(t, bytes.Equal(data[9:], got))
				}
				if rewrite {
					assert.NoError(t, os.WriteFile(f.Name(), make([]byte, len(data)), 0o600))
					assert.NoError(t, os.Chtimes(f.Name(), time.Time{}, info.ModTime()))
				}
				if n == 1 {
					w.WriteHeader(503)
				}
			})
			req := request(t.Context(), "PUT", s.URL, f)
			req.ContentLength = int64(len(data) - 9)
			assert.Equal(t, !rewrite, roundTrip(with(t, s.base, httpretry.Policy{Backoff: quick}), req).status == 200)
		})
	}
}

func TestReadThatOutlastsItsAttemptIsCheckedToo(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		reading := make(chan struct{})
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			if n == 1 {
				<-reading
				w.Header().Set("Connection", "close")
				w.WriteHeader(503)
				return
			}
			_, err := io.ReadAll(r.Body)
			assert.Error(t, err, "other bytes arrived whole")
		})
		req := request(t.Context(), "PUT", s.URL, &cipher{ReadSeeker: lateReader{strings.NewReader("secret"), sync.OnceFunc(func() {
			close(reading)
			time.Sleep(100 * time.Millisecond)
		})}})
		req.ContentLength = 6
		assert.NotEqual(t, 200, roundTrip(with(t, s.base, unrecorded), req).status)
	})
}

// A lateReader calls wait before each Read.
type lateReader struct {
	io.ReadSeeker
	wait func()
}

func (r lateReader) Read(p []byte) (int, error) {
	r.wait()
	return r.ReadSeeker.Read(p)
}

func TestOneLongChunkThatFlowsIsNoStall(t *testing.T) {
	const pieces, piece = 40, 8 << 10
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, _ int) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n", pieces*piece)
		for range pieces {
			_, _ = conn.Write(make([]byte, piece))
			time.Sleep(25 * time.Millisecond)
		}
		_, _ = io.WriteString(conn, "\r\n0\r\n\r\n")
	})
	resp, err := with(t, s.base, httpretry.Policy{StallTimeout: 600 * time.Millisecond}).RoundTrip(request(t.Context(), "GET", s.URL, nil))
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadFull(resp.Body, make([]byte, pieces*piece))
	assert.NoError(t, err)
}

func TestNotModifiedWithALengthIsNotReadAhead(t *testing.T) {
	s := serve(t, true, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Length", "100")
		w.WriteHeader(http.StatusNotModified)
	})
	got := get(with(t, s.base, httpretry.Policy{ReadAhead: 1 << 10, Backoff: quick}), s.URL)
	assert.Equal(t, http.StatusNotModified, got.status)
	assert.EqualValues(t, 1, s.requests.Load())
}

// slowToClose is a body whose Read ends when its request is cancelled, and whose Close takes a minute.
type slowToClose struct{ cancelled <-chan struct{} }

func (b slowToClose) Read([]byte) (int, error) {
	<-b.cancelled
	return 0, context.Canceled
}

func (slowToClose) Close() error {
	time.Sleep(time.Minute)
	return nil
}

func TestClosingAStalledBodyDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, step(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: slowToClose{req.Context().Done()}}, nil
		}), httpretry.Policy{StallTimeout: time.Second})
		start := time.Now()
		resp, err := transport.RoundTrip(request(t.Context(), "GET", testURL, nil))
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		require.ErrorContains(t, err, "stalled")
		synctest.Wait()
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, time.Second, time.Since(start))
		time.Sleep(time.Minute)
	})
}
