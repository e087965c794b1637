package httpretry_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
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

// These tests send uploads through net/http's real client, on a network in memory.

func eachWireProtocol(t *testing.T, f func(*testing.T, wire.Protocol)) {
	t.Helper()
	for _, protocol := range wire.Protocols {
		virtual(t, string(protocol), func(t *testing.T) { f(t, protocol) })
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

// A sharedReader is slow, and safe for concurrent use as a file is.
type sharedReader struct {
	mu sync.Mutex
	r  *bytes.Reader
}

func (s *sharedReader) Read(p []byte) (int, error) {
	time.Sleep(200 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.r.Read(p[:min(len(p), 1000)])
}

func (s *sharedReader) rewound() (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.r.Seek(0, io.SeekStart)
	return io.NopCloser(s), err
}

func TestRetryWaitsForTheBodyThatNetHTTPOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := randomBytes(6000)
		var requests atomic.Int32
		s := wire.New(t).ServeFrames("api.test", wire.HTTP2, wire.Frames{}, func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1:
				wire.StreamOf(r).Refuse()
			case 2:
				time.Sleep(250 * time.Millisecond) // The second Read of the resend is under way.
				w.WriteHeader(503)
			default:
				echo(w, r)
			}
		})
		source := &sharedReader{r: bytes.NewReader(data)}
		req := request(t.Context(), "PUT", s.URL, source)
		req.GetBody = source.rewound
		got := roundTrip(with(t, s.Pool(), httpretry.Policy{Backoff: quick}), req)
		require.NoError(t, got.err)
		assert.Equal(t, string(data), got.body)
	})
}

func TestUploadThatPassesOverARetiredConnectionDoesNotDependOnGetBody(t *testing.T) {
	for name, getBody := range map[string]func() (io.ReadCloser, error){
		"none":    nil,
		"stale":   func() (io.ReadCloser, error) { return oneShot("plaintext"), nil },
		"failing": func() (io.ReadCloser, error) { return nil, errBoom },
	} {
		t.Run(name, func(t *testing.T) {
			eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
				s := wire.New(t).Serve("api.test", protocol, func(w http.ResponseWriter, r *http.Request) {
					if r.Method == "GET" {
						w.WriteHeader(503)
					}
					echo(w, r)
				})
				transport := with(t, s.Pool(), httpretry.Policy{MaxAttempts: 1})
				get(transport, s.URL)
				req := request(t.Context(), "POST", s.URL, oneShot("encrypted"))
				req.GetBody = getBody
				got := roundTrip(transport, req)
				assert.Equal(t, "encrypted", got.body, got.err)
				assert.Equal(t, 2, s.Dials())
			})
		})
	}
}

// A sniffed body has read ahead, and loses those bytes in any Seek.
type sniffed struct {
	*bufio.Reader
	file io.ReadSeeker
}

func (s sniffed) Seek(offset int64, whence int) (int64, error) {
	s.Reset(s.file)
	return s.file.Seek(offset, whence)
}

func TestBodyThatHasBufferedBytesKeepsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := strings.NewReader(alphabet)
		body := sniffed{bufio.NewReader(file), file}
		_, _ = body.Peek(1)
		base := play(answer(503), answer(200))
		roundTrip(httpretry.Wrap(base), request(t.Context(), "PUT", testURL, body))
		assert.Equal(t, []string{alphabet, alphabet}, base.bodies)
	})
}

// The race detector is what finds the fault here.
func TestProducerMaySetATrailerDuringARetry(t *testing.T) {
	eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
		var requests atomic.Int32
		s := wire.New(t).Serve("api.test", protocol, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 {
				w.Header().Set("Connection", "close")
				w.WriteHeader(503)
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, r.Trailer.Get("Sum"))
		})
		r, w := io.Pipe()
		req := request(t.Context(), "PUT", s.URL, r)
		req.Trailer = http.Header{"Sum": nil}
		go func() {
			_, _ = io.WriteString(w, "data")
			time.Sleep(time.Second)
			req.Trailer.Set("Sum", "42")
			_ = w.Close()
		}()
		assert.Equal(t, "42", roundTrip(httpretry.Wrap(s.Pool()), req).body)
	})
}

// Closing a server's request body waits for a mutex, so this runs in real time.
func TestEarlyAnswerToAForwardedBodyIsReturnedAtOnce(t *testing.T) {
	upstream := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.CopyN(io.Discard, r.Body, 3)
		w.Header().Set("Connection", "close")
		w.WriteHeader(413)
	})
	returned := make(chan int)
	front := serve(t, false, func(_ http.ResponseWriter, r *http.Request, _ int) {
		returned <- roundTrip(httpretry.Wrap(upstream.base), request(r.Context(), "POST", upstream.URL, r.Body)).status
	})
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nabc")
	rescue := time.AfterFunc(time.Minute, func() { _ = conn.Close() })
	assert.Equal(t, 413, <-returned)
	assert.True(t, rescue.Stop(), "the call waited for the rest of the body")
}

func TestUploadsInFlightShareTheBoundOnMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			n, _ := io.Copy(io.Discard, req.Body)
			assert.EqualValues(t, 1<<20, n)
			return after(time.Minute, answer(200))(req)
		}))
		before := liveHeap()
		for range 150 {
			go roundTrip(transport, request(t.Context(), "PUT", testURL, io.LimitReader(zeros{}, 1<<20)))
		}
		synctest.Wait()
		assert.Less(t, liveHeap()-before, int64(64<<20))
		time.Sleep(time.Hour)
	})
}

func TestAttemptEndsWithItsResponseAndItsUpload(t *testing.T) {
	for name, body := range map[string]io.Reader{"small": strings.NewReader("x"), "large": bytes.NewReader(randomBytes(1 << 20)), "a stream": oneShot("x")} {
		virtual(t, name, func(t *testing.T) {
			var sent *http.Request
			resp, err := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
				sent = req
				return answer(200)(req)
			})).RoundTrip(request(t.Context(), "POST", testURL, body))
			require.NoError(t, err)
			_, _ = io.ReadAll(resp.Body) // It is never closed.
			assert.Equal(t, name == "small", sent.Context().Err() != nil, "an upload may outlast its response")
			_ = sent.Body.Close()
			assert.Error(t, sent.Context().Err())
		})
	}
}

func TestRefusalThatIsReadToItsEndClosesTheUpload(t *testing.T) {
	body := oneShot("x")
	resp, err := httpretry.Wrap(answer(400)).RoundTrip(request(t.Context(), "POST", testURL, body))
	require.NoError(t, err)
	_, _ = io.ReadAll(resp.Body) // It is never closed.
	assert.EqualValues(t, 1, body.closes.Load())
}

func TestAttemptTimeoutSparesASteadyUpload(t *testing.T) {
	eachWireProtocol(t, func(t *testing.T, protocol wire.Protocol) {
		s := wire.New(t).Serve("api.test", protocol, func(_ http.ResponseWriter, r *http.Request) {
			for {
				if _, err := io.CopyN(io.Discard, r.Body, 5000); err != nil {
					return
				}
				time.Sleep(100 * time.Millisecond)
			}
		})
		if !protocol.Multiplexed() {
			s.SetLink(wire.Link{Buffer: 256 << 10})
		}
		transport := with(t, s.Pool(), httpretry.Policy{AttemptTimeout: 2 * time.Second, MaxAttempts: 1})
		got := roundTrip(transport, request(t.Context(), "PUT", s.URL, bytes.NewReader(randomBytes(2<<20))))
		assert.Equal(t, 200, got.status, got.err)
	})
}

func TestStreamIsSentInTheChunksThatItWasWrittenIn(t *testing.T) {
	r, w := io.Pipe()
	go func() {
		for _, chunk := range []string{"a", "bb", "ccc"} {
			_, _ = io.WriteString(w, chunk)
		}
		_ = w.Close()
	}()
	var wire bytes.Buffer
	roundTrip(httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
		require.NoError(t, req.Write(&wire))
		return answer(200)(req)
	})), request(t.Context(), "POST", testURL, r))
	assert.Contains(t, wire.String(), "1\r\na\r\n2\r\nbb\r\n3\r\nccc\r\n0\r\n")
}

// A bareConn panics if it is asked for an address, and cannot be compared.
type bareConn struct {
	net.Conn
	read func() error
}

func (c bareConn) Read([]byte) (int, error)  { return 0, c.read() }
func (bareConn) Write(p []byte) (int, error) { return len(p), nil }
func (bareConn) Close() error                { return nil }

func TestConnectionWithNoAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return bareConn{read: func() error { time.Sleep(time.Millisecond); return io.EOF }}, nil
		}}
		assert.ErrorIs(t, get(httpretry.Wrap(pool), "http://api.test").err, io.EOF)
	})
}

func TestRetryWaitsForASlowSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := func() (io.ReadCloser, error) {
			return io.NopCloser(lateReader{strings.NewReader("pay"), func() { time.Sleep(5 * time.Second) }}), nil
		}
		req := request(t.Context(), "PUT", testURL, nil)
		req.Body, _ = open()
		req.GetBody = open
		assert.Equal(t, 200, roundTrip(httpretry.Wrap(refuseDuringARead()), req).status)
	})
}

// slowAt stands for a file in a remote store, whose first read takes five seconds.
type slowAt struct{ reads atomic.Int32 }

func (s *slowAt) ReadAt(p []byte, _ int64) (int, error) {
	if s.reads.Add(1) == 1 {
		time.Sleep(5 * time.Second)
	}
	clear(p)
	return len(p), nil
}

// refuseDuringARead answers 503 while it reads the first request's body, as net/http can.
func refuseDuringARead() step {
	early := true
	return func(req *http.Request) (*http.Response, error) {
		if !early {
			return play(answer(200)).RoundTrip(req)
		}
		early = false
		go func() { _, _ = io.Copy(io.Discard, req.Body) }()
		return after(time.Millisecond, answer(503))(req)
	}
}

func TestRetryWaitsForASlowSeeker(t *testing.T) {
	const size = 2 << 20 // It is past ReplayBuffer.
	for name, body := range map[string]io.Reader{
		"a section":      io.NewSectionReader(new(slowAt), 0, size),
		"another seeker": struct{ io.ReadSeeker }{io.NewSectionReader(new(slowAt), 0, size)},
	} {
		virtual(t, name, func(t *testing.T) {
			req := request(t.Context(), "PUT", testURL, body)
			req.ContentLength = size
			assert.Equal(t, 200, roundTrip(httpretry.Wrap(refuseDuringARead()), req).status)
		})
	}
}

func TestWaitForASlowSourceEndsAtTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		start := time.Now()
		roundTrip(httpretry.Wrap(refuseDuringARead()), request(ctx, "PUT", testURL, io.NewSectionReader(new(slowAt), 0, 10)))
		assert.LessOrEqual(t, time.Since(start), 300*time.Millisecond)
		time.Sleep(time.Minute) // The Read ends.
	})
}

func TestNoReadOfASeekerOutlivesAFailedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		text := strings.NewReader("pay")
		body := lateReader{text, func() { time.Sleep(300 * time.Millisecond) }}
		require.Error(t, roundTrip(httpretry.Wrap(play(answer(200))), request(ctx, "PUT", testURL, body)).err)
		_, _ = text.Seek(0, io.SeekStart)
		time.Sleep(time.Minute)
		assert.Equal(t, 3, text.Len())
	})
}

// pipeSeek has the Seek method of a pipe.
type pipeSeek struct{}

func (pipeSeek) Seek(int64, int) (int64, error) { return 0, errors.ErrUnsupported }

func TestSeekerThatFailsOnCloseIsNotCommitted(t *testing.T) {
	for name, tc := range map[string]struct {
		policy httpretry.Policy
		pipe   bool
	}{
		"within ReplayBuffer":      {},
		"with one attempt":         {policy: httpretry.Policy{MaxAttempts: 1}},
		"a pipe past ReplayBuffer": {policy: httpretry.Policy{ReplayBuffer: 2}, pipe: true},
	} {
		virtual(t, name, func(t *testing.T) {
			s := wire.New(t).Serve("api.test", wire.HTTP1, func(_ http.ResponseWriter, r *http.Request) {
				_, err := io.ReadAll(r.Body)
				assert.Error(t, err, "the server took the upload as whole")
			})
			text := strings.NewReader("half")
			body := struct {
				failsOnClose
				io.Seeker
			}{failsOnClose{text}, text}
			if tc.pipe {
				body.Seeker = pipeSeek{}
			}
			// net/http reports the error of Close, or that it has closed the connection for it.
			assert.Error(t, roundTrip(with(t, s.Pool(), tc.policy), request(t.Context(), "PUT", s.URL, body)).err)
		})
	}
}
