package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

var (
	soakCalls = flag.Int("soak.calls", 4000, "how many calls the soak makes")
	soakSeed  = flag.Uint64("soak.seed", 1, "decides the soak's calls and faults")
)

// A soak sends all kinds of call through real servers that misbehave, and checks
// the four promises on each.
type soak struct {
	t          *testing.T
	content    []byte // every body, either way, is a tail of it
	file       string
	servers    []*server
	transports []*httpretry.Transport
	registry   *prometheus.Registry
	calls      sync.Map // by id, while they run
}

// A soakCall is one call, and what the base transport and the server saw of it.
type soakCall struct {
	id       int
	method   string
	safe     bool
	upload   []byte
	download []byte
	body     *trackedBody // if it is of that kind

	mu        sync.Mutex
	responses []*http.Response // nil for an error
	errs      []error
	received  int
}

type soakCallKey struct{}

func TestSoak(t *testing.T) {
	s := &soak{t: t, content: randomBytes(100_000), file: filepath.Join(t.TempDir(), "upload"), registry: prometheus.NewRegistry()}
	require.NoError(t, os.WriteFile(s.file, s.content, 0o600))
	s.servers = []*server{serve(t, false, s.misbehave), serve(t, true, s.misbehave)}
	spare := serve(t, false, s.misbehave)
	s.servers[0].base.MaxIdleConnsPerHost = 64
	for _, p := range []httpretry.Policy{
		{},
		{AttemptTimeout: 30 * time.Millisecond, ReplayBuffer: 5000},
		{HedgeAfter: 10 * time.Millisecond, MaxResumes: 3},
		{Throttle: &httpretry.Throttle{Rate: 1e5}, Classify: func(a httpretry.Attempt) httpretry.Decision {
			a.Peek(100)
			return httpretry.Decision{}
		}},
		{Budget: httpretry.Budget{Reserve: 1, MaxWait: 5 * time.Millisecond}},
		{ReadAhead: 5000, StallTimeout: 30 * time.Millisecond, MaxResumes: 2},
		{Routes: routes{"PUT /": {Name: "default", Methods: []string{}}, "GET /": {Name: "default", ReadAhead: 1}}},
		{HedgeAfter: 10 * time.Millisecond, Fallbacks: []string{spare.URL}},
		{Throttle: &httpretry.Throttle{Rate: 1e8, Burst: 1e5, Cost: func(r *http.Request) float64 {
			if r.Body == nil {
				return 1
			}
			n, _ := io.Copy(io.Discard, r.Body)
			return float64(n)
		}}},
	} {
		p.Backoff, p.MaxElapsed = quick, time.Second
		hosts := map[string]httpretry.Policy{s.servers[0].Listener.Addr().String(): {Name: "default", Fallbacks: p.Fallbacks}}
		p.Fallbacks = nil
		s.transports = append(s.transports, build(t, httpretry.Config{Base: step(s.watch), Policy: p, Hosts: hosts}))
		require.NoError(t, promretry.Register(s.registry, s.transports[len(s.transports)-1]))
	}

	warmUp := *soakCalls / 4
	before := s.run(0, warmUp)
	after := s.run(warmUp, *soakCalls)
	t.Logf("goroutines, descriptors and heap: %v after %d calls, %v after %d", before, warmUp, after, *soakCalls)
	assert.LessOrEqual(t, after.goroutines, before.goroutines)
	assert.LessOrEqual(t, after.descriptors, before.descriptors)
	assert.Less(t, after.heap, before.heap+2<<20)

	counts := series(t, s.registry)
	t.Log(counts)
	total := 0.0
	for _, kind := range []string{"successful_without_retry", "successful_with_retry", "failed_without_retry", "failed_with_retry"} {
		assert.Positive(t, counts["calls_total "+kind+" default"])
		total += counts["calls_total "+kind+" default"]
	}
	assert.InDelta(t, *soakCalls, total, 0)
	assert.Zero(t, counts["waiting_calls default"])
	for _, transport := range s.transports {
		for _, origin := range transport.Status().Origins {
			assert.Zero(t, origin.Held+origin.Waiting)
		}
	}
}

type resources struct {
	goroutines, descriptors int
	heap                    int64
}

// run makes the calls with these ids, and returns what is in use once all is quiet.
func (s *soak) run(from, to int) (least resources) {
	var taken atomic.Int64
	inParallel(32, func(int) {
		for id := from + int(taken.Add(1)); id <= to && !s.t.Failed(); id = from + int(taken.Add(1)) {
			s.call(id)
		}
	})
	for unchanged := 0; unchanged < 15; unchanged++ {
		for _, server := range s.servers {
			server.base.CloseIdleConnections() // a leaked one is not idle
		}
		time.Sleep(20 * time.Millisecond)
		open, _ := os.ReadDir("/dev/fd") // empty on Windows
		if now := (resources{goroutines: runtime.NumGoroutine(), descriptors: len(open)}); now != least {
			least, unchanged = now, 0
		}
	}
	least.heap = liveHeap()
	return least
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (s *soak) call(id int) {
	random := rand.New(rand.NewPCG(*soakSeed, uint64(id)))
	tail := func() []byte { return s.content[len(s.content)-pick(random, 0, 1, 300, 300, 4000, 9000, 90_000):] }
	c := &soakCall{id: id, method: pick(random, "GET", "GET", "GET", "HEAD", "OPTIONS", "QUERY", "DELETE", "PUT", "PUT", "POST", "POST", "PATCH"), download: tail()}
	s.calls.Store(id, c)
	defer s.calls.Delete(id)

	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), soakCallKey{}, c))
	defer cancel()
	switch patience := time.Duration(random.IntN(10_000)) * time.Microsecond; random.IntN(10) {
	case 0:
		defer time.AfterFunc(patience, cancel).Stop()
	case 1:
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}

	req := request(ctx, c.method, fmt.Sprint(pick(random, s.servers...).URL, "/?", id), nil)
	if c.method[0] == 'P' || c.method == "QUERY" {
		c.upload = tail()
		req = s.withBody(req, c, random)
	}
	if c.safe = c.method != "POST" && c.method != "PATCH"; !c.safe && random.IntN(2) == 0 {
		req.Header.Set("Idempotency-Key", strconv.Itoa(id))
		c.safe = true
	}
	transport := pick(random, s.transports...)
	resp, err := transport.RoundTrip(req)
	s.check(c, req, transport.Status().Policy, resp, err)
}

func (s *soak) withBody(req *http.Request, c *soakCall, random *rand.Rand) *http.Request {
	switch random.IntN(6) {
	case 0:
		return request(req.Context(), req.Method, req.URL.String(), bytes.NewReader(c.upload))
	case 1:
		f, err := os.Open(s.file)
		assert.NoError(s.t, err)
		_, _ = f.Seek(-int64(len(c.upload)), io.SeekEnd)
		req.Body = f
	case 2:
		r, w := io.Pipe()
		go func() {
			_, _ = w.Write(c.upload[:len(c.upload)/2])
			time.Sleep(time.Millisecond)
			_, _ = w.Write(c.upload[len(c.upload)/2:])
			_ = w.Close()
		}()
		req.Body = r
	case 5:
		req.Body = &progress{ReadSeeker: bytes.NewReader(c.upload)}
	case 3:
		req.GetBody = func() (io.ReadCloser, error) { return oneShot(string(c.upload)), nil }
		fallthrough
	default:
		c.body = oneShot(string(c.upload))
		req.Body, req.ContentLength = c.body, pick(random, 0, int64(len(c.upload)))
	}
	return req
}

// watch is the base transport. It notes what it gives for each call's own attempts.
func (s *soak) watch(req *http.Request) (*http.Response, error) {
	base := s.servers[0].base
	if req.URL.Scheme == "https" {
		base = s.servers[1].base
	}
	resp, err := base.RoundTrip(req)
	if c := req.Context().Value(soakCallKey{}).(*soakCall); req.Header.Get("Range") == "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.responses, c.errs = append(c.responses, resp), append(c.errs, err)
	}
	return resp, err
}

func (s *soak) misbehave(w http.ResponseWriter, r *http.Request, _ int) {
	id, _ := strconv.Atoi(r.URL.RawQuery)
	found, running := s.calls.Load(id)
	if !running {
		return
	}
	c := found.(*soakCall)
	c.mu.Lock()
	c.received++
	received := c.received
	c.mu.Unlock()
	assert.True(s.t, c.safe || received == 1, "call %d: an unkeyed %s arrived twice", id, c.method)

	random := rand.New(rand.NewPCG(*soakSeed+uint64(received)<<32, uint64(id)))
	fault := random.IntN(100)
	if fault >= 3 { // else the answer comes early
		body, err := io.ReadAll(r.Body)
		assert.True(s.t, bytes.Equal(c.upload, body) || err != nil && bytes.HasPrefix(c.upload, body), "call %d: the wrong bytes arrived", id)
	}
	switch {
	case fault < 12:
		w.Header().Set(pick(random, "Retry-After", "Retry-After-Ms", "RateLimit"), pick(random, "0.002", "0", "-1", "soon", "1e9", ";r=0;t=", "Thu, 01 Jan 1970 00:00:00 GMT"))
		w.WriteHeader(pick(random, 429, 502, 503, 504, 500, 404))
		_, _ = w.Write(c.download)
		return
	case fault < 16:
		panic(http.ErrAbortHandler)
	case fault < 18:
		select {
		case <-time.After(50 * time.Millisecond):
		case <-r.Context().Done():
		}
	case fault < 22:
		w = &cuttingWriter{w, int64(len(c.download)/3 + 1), new(atomic.Int64)}
	case fault < 23:
		w = pausingWriter{w}
	}
	w.Header().Set("ETag", `"v1"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(c.download))
}

// A pausingWriter stalls between the headers and the body.
type pausingWriter struct{ http.ResponseWriter }

func (w pausingWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	flush(w.ResponseWriter)
	time.Sleep(50 * time.Millisecond)
}

func (s *soak) check(c *soakCall, req *http.Request, p httpretry.Policy, resp *http.Response, err error) {
	t, name := s.t, fmt.Sprint("call ", c.id)
	c.mu.Lock()
	responses, errs := c.responses, c.errs
	c.mu.Unlock()
	hedged := p.HedgeAfter > 0 && len(responses) > 0 && (c.method == "GET" || c.method == "HEAD")

	// Never the cause of an outage, and free when nothing fails.
	declined := func(err error) bool { return errors.Is(err, net.ErrClosed) } // Nothing was sent on a retired connection.
	assert.LessOrEqual(t, len(slices.DeleteFunc(slices.Clone(errs), declined)), p.MaxAttempts, name)
	if !hedged && len(responses) > 0 && responses[0] != nil && responses[0].StatusCode == 200 && p.AttemptTimeout < 0 && p.ReadAhead < 0 && p.Routes == nil {
		assert.Len(t, responses, 1, name)
	}

	// Drop-in: the base's own last answer, whole.
	switch {
	case err != nil:
		ours := errors.Is(err, req.Context().Err()) || errors.Is(err, httpretry.ErrAttemptTimeout) || errors.Is(err, httpretry.ErrThrottled)
		assert.True(t, ours || hedged || len(errs) > 0 && errors.Is(err, errs[len(errs)-1]), "%s: %v", name, err)
	case hedged:
		assert.True(t, slices.Contains(responses, resp), name)
	default: // It is a copy if trailers could still arrive, but has the same headers.
		assert.Equal(t, fmt.Sprintf("%p", responses[len(responses)-1].Header), fmt.Sprintf("%p", resp.Header), name)
	}
	if err == nil {
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		assert.True(t, bytes.HasPrefix(c.download, body), "%s: the wrong bytes came back", name)
		assert.True(t, err != nil || len(body) == len(c.download) || c.method == "HEAD", "%s: short, and no error", name)
	}
	if c.body != nil {
		// net/http may be closing it on a goroutine of its own.
		for start := time.Now(); c.body.closes.Load() == 0 && time.Since(start) < 10*time.Second; {
			time.Sleep(time.Millisecond)
		}
		assert.EqualValues(t, 1, c.body.closes.Load(), name)
	}
}
