package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

func tempFile(t *testing.T, content []byte, offset int64) *os.File {
	t.Helper()
	name := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(name, content, 0o600))
	f, err := os.Open(name)
	require.NoError(t, err)
	_, err = f.Seek(offset, io.SeekStart)
	require.NoError(t, err)
	return f
}

// bodyKinds make a PUT of data in each way that users do.
var bodyKinds = map[string]func(t *testing.T, url string, data []byte) *http.Request{
	"bytes.Reader": func(t *testing.T, url string, data []byte) *http.Request {
		return request(t.Context(), "PUT", url, bytes.NewReader(data))
	},
	"bytes.Buffer": func(t *testing.T, url string, data []byte) *http.Request {
		return request(t.Context(), "PUT", url, bytes.NewBuffer(data))
	},
	"one-shot": func(t *testing.T, url string, data []byte) *http.Request {
		return request(t.Context(), "PUT", url, oneShot(string(data)))
	},
	"one-shot with a length": func(t *testing.T, url string, data []byte) *http.Request {
		req := request(t.Context(), "PUT", url, iotest.DataErrReader(bytes.NewReader(data)))
		req.ContentLength = int64(len(data))
		return req
	},
	"file at an offset": func(t *testing.T, url string, data []byte) *http.Request {
		return request(t.Context(), "PUT", url, tempFile(t, append([]byte("skip"), data...), 4))
	},
	"GetBody without a length": func(t *testing.T, url string, data []byte) *http.Request {
		req := request(t.Context(), "PUT", url, oneShot(string(data)))
		req.GetBody = func() (io.ReadCloser, error) { return oneShot(string(data)), nil }
		return req
	},
	"GetBody that rewinds a shared reader": func(t *testing.T, url string, data []byte) *http.Request {
		shared := bytes.NewReader(data)
		req := request(t.Context(), "PUT", url, shared)
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return io.NopCloser(shared), err
		}
		return req
	},
	"GetBody that rewinds a shared stream": func(t *testing.T, url string, data []byte) *http.Request {
		shared := bytes.NewReader(data)
		req := request(t.Context(), "PUT", url, &trackedBody{Reader: shared})
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return &trackedBody{Reader: shared}, err
		}
		return req
	},
}

func TestEveryAttemptHasTheSameBytesAndFraming(t *testing.T) {
	for kind, newRequest := range bodyKinds {
		for _, size := range []int{0, 1, 70_000, 1 << 20} {
			t.Run(fmt.Sprint(kind, "/", size), func(t *testing.T) {
				eachProtocol(t, func(t *testing.T, http2 bool) {
					data := randomBytes(size)
					framings := make(chan string, 9)
					s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
						body, err := io.ReadAll(r.Body)
						assert.NoError(t, err)
						assert.True(t, bytes.Equal(data, body))
						framings <- fmt.Sprint(r.ContentLength, r.TransferEncoding)
						if n < 3 {
							w.WriteHeader(503)
						}
					})
					got := roundTrip(with(t, s.base, httpretry.Policy{Backoff: quick}), newRequest(t, s.URL, data))
					require.Equal(t, 200, got.status)
					roundTrip(s.base, newRequest(t, s.URL, data))
					require.Len(t, framings, 4)
					first := <-framings
					assert.Equal(t, []string{first, first, first}, []string{<-framings, <-framings, <-framings})
				})
			})
		}
	}
}

func TestServerAnswersWhileTheUploadStreams(t *testing.T) {
	data := randomBytes(6 << 20)
	for kind, newRequest := range bodyKinds {
		t.Run(kind, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				stored := make(chan []byte, 9)
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
					if n < 3 {
						_, _ = io.CopyN(io.Discard, r.Body, 1000)
						w.Header().Set("Connection", "close")
						w.WriteHeader(503)
					} else if body, err := io.ReadAll(r.Body); err == nil {
						stored <- body
					}
				})
				got := roundTrip(with(t, s.base, httpretry.Policy{Backoff: quick, ReplayBuffer: 8 << 20}), newRequest(t, s.URL, data))
				require.Equal(t, 200, got.status, got.err)
				require.Len(t, stored, 1)
				assert.True(t, bytes.Equal(data, <-stored))
			})
		})
	}
}

func TestReplayBuffer(t *testing.T) {
	for _, tc := range []struct {
		limit          int64
		size, requests int
	}{{100, 100, 2}, {100, 101, 1}, {httpretry.Off, 1, 1}, {0, 1 << 20, 2}, {0, 1<<20 + 1, 1}} {
		virtual(t, fmt.Sprint(tc), func(t *testing.T) {
			text := string(randomBytes(tc.size))
			base, body := play(answer(503), answer(200)), oneShot(text)
			got := send(with(t, base, httpretry.Policy{ReplayBuffer: tc.limit}), request(t.Context(), "PUT", testURL, body))
			require.Equal(t, tc.requests, base.count())
			assert.Equal(t, tc.requests == 1, got.reason == httpretry.ReasonBody)
			for _, sent := range base.bodies {
				assert.Equal(t, text, sent)
			}
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
}

func TestPipeWhoseWriterWaitsForTheServer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		retried := make(chan struct{})
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			start := make([]byte, 5)
			_, _ = io.ReadFull(r.Body, start)
			if n == 1 {
				panic(http.ErrAbortHandler)
			}
			close(retried)
			rest, _ := io.ReadAll(r.Body)
			_, _ = w.Write(append(start, rest...))
		})
		r, w := io.Pipe()
		go func() {
			_, _ = io.WriteString(w, "hello")
			<-retried
			_, _ = io.WriteString(w, " world")
			_ = w.Close()
		}()
		// HTTP/1 reports no failure while the body blocks, so the timeout has to.
		p := httpretry.Policy{Backoff: quick, AttemptTimeout: time.Second / 2}
		got := roundTrip(with(t, s.base, p), request(t.Context(), "PUT", s.URL, r))
		assert.Equal(t, "hello world", got.body, got.err)
	})
}

func TestCancellingABlockedUpload(t *testing.T) {
	for _, method := range []string{"PUT", "POST"} {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			ctx, cancel := context.WithCancel(t.Context())
			s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) {
				if r.Method == method {
					cancel()
				}
				_, _ = io.Copy(io.Discard, r.Body)
			})
			transport := httpretry.Wrap(s.base)
			if method == "POST" {
				get(transport, s.URL) // A body is read in another way once the protocol is known.
			}
			r, w := io.Pipe()
			require.ErrorIs(t, roundTrip(transport, request(ctx, method, s.URL, r)).err, context.Canceled)
			var err error
			for err == nil {
				_, err = w.Write([]byte("x"))
			}
			require.ErrorIs(t, err, io.ErrClosedPipe)
		})
	}
}

func TestBodyThatFailsIsNotRetried(t *testing.T) {
	// Each of these would be transient, had it come from the network.
	for _, want := range []error{io.ErrUnexpectedEOF, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}} {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) {
				_, err := io.ReadAll(r.Body)
				assert.Error(t, err, "half a body looked whole")
			})
			body := &trackedBody{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(want))}
			got := send(with(t, s.base, httpretry.Policy{Backoff: quick}), request(t.Context(), "PUT", s.URL, body))
			require.ErrorIs(t, got.err, want)
			assert.Equal(t, httpretry.ReasonBody, got.reason)
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
}

func TestBodyOfTheWrongLengthIsNotRetried(t *testing.T) {
	for _, length := range []int64{2, 10} {
		base := play(answer(503))
		req := request(t.Context(), "PUT", testURL, oneShot("short"))
		req.ContentLength = length
		assert.Equal(t, httpretry.ReasonBody, send(httpretry.Wrap(base), req).reason)
		assert.Equal(t, 1, base.count())
	}
}

func TestChangedBodyIsNeverDelivered(t *testing.T) {
	wrappers := []func(string) io.ReadCloser{
		func(s string) io.ReadCloser { return io.NopCloser(strings.NewReader(s)) },
		func(s string) io.ReadCloser { return oneShot(s) },
	}
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, _ int) {
			if body, err := io.ReadAll(r.Body); err == nil {
				assert.Equal(t, "pay 10", string(body))
			}
			w.WriteHeader(503)
		})
		for _, changed := range []string{"pay 99", "pay 1", "pay 100", ""} {
			for _, first := range wrappers {
				for _, next := range wrappers {
					req := request(t.Context(), "PUT", s.URL, first("pay 10"))
					req.GetBody = func() (io.ReadCloser, error) { return next(changed), nil }
					got := send(with(t, s.base, httpretry.Policy{Backoff: quick, MaxAttempts: 2}), req)
					assert.True(t, got.err != nil || got.reason == httpretry.ReasonBody, got)
				}
			}
		}
	})
}

type upperFile struct{ *os.File }

func (f upperFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	copy(p, bytes.ToUpper(p[:n]))
	return n, err
}

func TestFiles(t *testing.T) {
	virtual(t, "need no buffer and are closed", func(t *testing.T) {
		f, base := tempFile(t, []byte("content"), 3), play(answer(503), answer(200))
		roundTrip(with(t, base, httpretry.Policy{ReplayBuffer: httpretry.Off}), request(t.Context(), "PUT", testURL, f))
		assert.Equal(t, []string{"tent", "tent"}, base.bodies)
		assert.ErrorIs(t, f.Close(), os.ErrClosed)
	})
	virtual(t, "that change are not sent again", func(t *testing.T) {
		f, base := tempFile(t, []byte("content"), 0), play(answer(503), answer(200))
		time.AfterFunc(time.Millisecond, func() { _ = os.WriteFile(f.Name(), []byte("other content"), 0o600) })
		got := send(httpretry.Wrap(base), request(t.Context(), "PUT", testURL, f))
		assert.Equal(t, "body 503", got.body)
		assert.Equal(t, httpretry.ReasonBody, got.reason)
	})
	virtual(t, "are read through the type that embeds them", func(t *testing.T) {
		base := play(answer(503), answer(200))
		roundTrip(httpretry.Wrap(base), request(t.Context(), "PUT", testURL, upperFile{tempFile(t, []byte("content"), 0)}))
		assert.Equal(t, []string{"CONTENT", "CONTENT"}, base.bodies)
	})
}

func TestGetBody(t *testing.T) {
	virtual(t, "is called only for a retry", func(t *testing.T) {
		var bodies []*trackedBody
		open := func() (io.ReadCloser, error) {
			bodies = append(bodies, oneShot("payload"))
			return bodies[len(bodies)-1], nil
		}
		first, _ := open()
		req := request(t.Context(), "PUT", testURL, first)
		req.GetBody = open
		roundTrip(httpretry.Wrap(answer(503)), req) // a base that neither reads nor closes
		require.Len(t, bodies, 5)
		for _, body := range bodies {
			assert.EqualValues(t, 1, body.closes.Load())
		}
	})
	t.Run("still serves a layer that signs", func(t *testing.T) {
		base := play(answer(200))
		signer := step(func(req *http.Request) (*http.Response, error) {
			body, err := req.GetBody()
			require.NoError(t, err)
			_, _ = io.Copy(io.Discard, body)
			return base.RoundTrip(req)
		})
		req := bodyKinds["GetBody without a length"](t, testURL, []byte("payload"))
		req.Method = "POST"
		roundTrip(httpretry.Wrap(signer), req)
		assert.Equal(t, []string{"payload"}, base.bodies)
	})
}

func TestBufferIsConsumedAsUsual(t *testing.T) {
	var buf bytes.Buffer
	base := play(answer(200))
	for _, text := range []string{"one", "two"} {
		buf.WriteString(text)
		roundTrip(httpretry.Wrap(base), request(t.Context(), "POST", testURL, &buf))
	}
	assert.Equal(t, []string{"one", "two"}, base.bodies)
}

// smithyBody claims a clean end once it is closed, as the AWS SDK's does.
type smithyBody struct {
	closed chan struct{}
	once   sync.Once
}

func (b *smithyBody) Read([]byte) (int, error) {
	<-b.closed
	return 0, io.EOF
}

func (b *smithyBody) Close() error {
	b.once.Do(func() { close(b.closed) })
	return nil
}

func TestClosedBodyDoesNotLookComplete(t *testing.T) {
	for _, method := range []string{"PUT", "POST"} {
		virtual(t, method, func(t *testing.T) {
			base := step(func(req *http.Request) (*http.Response, error) {
				_, err := io.ReadAll(req.Body)
				assert.Error(t, err)
				return nil, errors.New("gave up")
			})
			body := &smithyBody{closed: make(chan struct{})}
			got := roundTrip(with(t, base, httpretry.Policy{AttemptTimeout: time.Second}), request(t.Context(), method, testURL, body))
			assert.Equal(t, httpretry.ErrAttemptTimeout, got.err)
		})
	}
}

// allocated returns the bytes that f allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestGibibyteUploadStreams(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		n, _ := io.Copy(io.Discard, r.Body)
		w.WriteHeader(503)
		_, _ = fmt.Fprint(w, n)
	})
	var got reply
	used := allocated(func() {
		got = send(httpretry.Wrap(s.base), request(t.Context(), "PUT", s.URL, io.LimitReader(zeros{}, 1<<30)))
	})
	assert.Equal(t, "1073741824", got.body)
	assert.Equal(t, httpretry.ReasonBody, got.reason)
	assert.Less(t, used, uint64(6<<20))
}

func TestCancelledUploadReportsTheCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		blocked, _ := io.Pipe()
		assert.Equal(t, context.Canceled, roundTrip(httpretry.Wrap(play(hang)), request(ctx, "PUT", testURL, blocked)).err)
	})
}

type failsOnClose struct{ io.Reader }

func (failsOnClose) Close() error { return errBoom }

func TestBodyThatFailsOnCloseIsNotCommitted(t *testing.T) {
	s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, _ int) {
		_, err := io.ReadAll(r.Body)
		assert.Error(t, err, "the upload looked whole")
	})
	// net/http gives either the error of Close, or that of the connection which it then shuts.
	require.Error(t, roundTrip(httpretry.Wrap(s.base), request(t.Context(), "PUT", s.URL, failsOnClose{strings.NewReader("half")})).err)
	assert.LessOrEqual(t, s.requests.Load(), int32(1))
}

func TestRetryWaitsForAReadThatTheLastAttemptBegan(t *testing.T) {
	retried := make(chan struct{})
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, n int) {
		switch n {
		case 2:
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.CopyN(io.Discard, r.Body, 5)
			w.WriteHeader(503)
			flush(w)
		case 3:
			close(retried)
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		}
	})
	transport := with(t, s.base, httpretry.Policy{Backoff: quick})
	get(transport, s.URL) // This shows that the origin speaks HTTP/1.
	r, w := io.Pipe()
	go func() {
		_, _ = io.WriteString(w, "hello")
		<-retried
		_, _ = io.WriteString(w, " world")
		_ = w.Close()
	}()
	got := roundTrip(transport, request(t.Context(), "PUT", s.URL, r))
	assert.Equal(t, "hello world", got.body, got.err)
}
