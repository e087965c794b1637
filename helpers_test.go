package httpretry_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/httpretry/httpretry"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // unless the command line, parsed later, says otherwise
	_ = flag.Set("rapid.nofailfile", "true")
	goleak.VerifyTestMain(m)
}

const testURL = "https://api.test/path"

var (
	quick  = httpretry.Backoff{Initial: time.Millisecond, Multiplier: 1}
	second = httpretry.Backoff{Initial: time.Second, Multiplier: 1, Jitter: httpretry.Off}
)

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// A step answers one request.
type step func(*http.Request) (*http.Response, error)

func (s step) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }

// answer has the body "body <status>" and the given header names and values.
func answer(status int, header ...string) step {
	return answerWith(status, func() io.Reader { return strings.NewReader(fmt.Sprint("body ", status)) }, header...)
}

func answerWith(status int, body func() io.Reader, header ...string) step {
	return func(req *http.Request) (*http.Response, error) {
		r := body()
		rc, ok := r.(io.ReadCloser)
		if !ok {
			rc = io.NopCloser(r)
		}
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: rc, ContentLength: -1, Request: req}
		for pair := range slices.Chunk(header, 2) {
			resp.Header.Add(pair[0], pair[1])
		}
		return resp, nil
	}
}

func fail(err error) step { return func(*http.Request) (*http.Response, error) { return nil, err } }

func after(d time.Duration, next step) step {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return next(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

var hang = after(1000*time.Hour, answer(200))

// A script is a base transport that plays its steps, the last one for ever.
type script struct {
	steps []step

	mu     sync.Mutex
	times  []time.Time
	bodies []string
}

func play(steps ...step) *script { return &script{steps: steps} }

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	var err error
	if req.Body != nil {
		body, err = io.ReadAll(req.Body)
		_ = req.Body.Close()
	}
	s.mu.Lock()
	next := s.steps[min(len(s.times), len(s.steps)-1)]
	s.times, s.bodies = append(s.times, time.Now()), append(s.bodies, string(body))
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return next(req)
}

func (s *script) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.times)
}

// gaps returns the time between each request and the next.
func (s *script) gaps() (gaps []time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 1; i < len(s.times); i++ {
		gaps = append(gaps, s.times[i].Sub(s.times[i-1]))
	}
	return gaps
}

func build(t require.TestingT, cfg httpretry.Config) *httpretry.Transport {
	transport, err := httpretry.New(cfg)
	require.NoError(t, err)
	return transport
}

func with(t require.TestingT, base http.RoundTripper, p httpretry.Policy) *httpretry.Transport {
	return build(t, httpretry.Config{Base: base, Policy: p})
}

func request(ctx context.Context, method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	return req
}

// A reply is all that a caller got.
type reply struct {
	status int
	body   string
	err    error
	took   time.Duration
	reason httpretry.Reason // set by send
}

// roundTrip sends req as it is, and reads the response.
func roundTrip(rt http.RoundTripper, req *http.Request) reply {
	start := time.Now()
	resp, err := rt.RoundTrip(req)
	r := reply{err: err, took: time.Since(start)}
	if err == nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		r.status, r.body, r.err = resp.StatusCode, string(body), err
	}
	return r
}

// send is roundTrip with a Report.
func send(rt http.RoundTripper, req *http.Request) reply {
	var report httpretry.Report
	r := roundTrip(rt, req.WithContext(httpretry.WithCall(req.Context(), httpretry.Call{Report: &report})))
	r.reason = report.Reason()
	return r
}

func get(rt http.RoundTripper, url string, header ...string) reply {
	return roundTrip(rt, request(context.Background(), "GET", url, nil, header...))
}

// inParallel runs f(0) to f(n-1) at once.
func inParallel(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// A server is a real one on loopback. Its handler is told which request this is.
type server struct {
	*httptest.Server
	base     *http.Transport
	requests atomic.Int32
}

type handler func(w http.ResponseWriter, r *http.Request, n int)

func serve(t *testing.T, http2 bool, h handler) *server {
	t.Helper()
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h(w, r, int(s.requests.Add(1)))
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	s.base = s.Client().Transport.(*http.Transport)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func eachProtocol(t *testing.T, f func(t *testing.T, http2 bool)) {
	t.Helper()
	t.Run("HTTP1", func(t *testing.T) { f(t, false) })
	t.Run("HTTP2", func(t *testing.T) { f(t, true) })
}

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// A trackedBody hides its reader's type and counts calls to Close.
type trackedBody struct {
	io.Reader
	closes atomic.Int32
}

func oneShot(s string) *trackedBody { return &trackedBody{Reader: strings.NewReader(s)} }

func (b *trackedBody) Close() error {
	b.closes.Add(1)
	return nil
}

// zeros is an endless reader that costs nothing.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
