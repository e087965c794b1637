package httpretry_test

import (
	"bytes"
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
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
	soakCalls = flag.Int("soak.calls", 2000, "how many calls the soak makes")
	soakSeed  = flag.Uint64("soak.seed", 1, "decides the soak's calls")
)

// A soak shows what the simulation's short scenarios cannot: that long-lived
// transports on real sockets do not grow, and that their metrics add up.
type soak struct {
	content []byte // every body, either way, is a part of it
	targets []soakTarget
}

type soakTarget struct {
	transport *httpretry.Transport
	url       string
}

type resources struct {
	goroutines  int
	descriptors int
	heap        int64
}

func TestSoak(t *testing.T) {
	s := &soak{content: randomBytes(100_000)}
	servers := []*server{serve(t, false, s.misbehave), serve(t, true, s.misbehave)}
	servers[0].base.MaxIdleConnsPerHost = 64
	registry := prometheus.NewRegistry()
	for _, p := range []httpretry.Policy{
		{},
		{AttemptTimeout: 30 * time.Millisecond, ReplayBuffer: 5000},
		{HedgeAfter: 10 * time.Millisecond, MaxResumes: 3},
		{Throttle: &httpretry.Throttle{Rate: 1e5}},
		{Budget: httpretry.Budget{Reserve: 1, MaxWait: 5 * time.Millisecond}},
		{ReadAhead: 5000, StallTimeout: 30 * time.Millisecond, MaxResumes: 2},
	} {
		p.Backoff = quick
		p.MaxElapsed = time.Second
		for _, server := range servers {
			transport := with(t, server.base, p)
			require.NoError(t, promretry.Register(registry, transport))
			s.targets = append(s.targets, soakTarget{transport, server.URL})
		}
	}

	warmUp := *soakCalls / 4
	before := s.run(0, warmUp)
	after := s.run(warmUp, *soakCalls)
	t.Logf("%+v after %d calls, %+v after %d", before, warmUp, after, *soakCalls)
	assert.LessOrEqual(t, after.goroutines, before.goroutines)
	assert.LessOrEqual(t, after.descriptors, before.descriptors)
	assert.Less(t, after.heap, before.heap+2<<20)

	counts := series(t, registry)
	total := 0.0
	for _, kind := range []string{"successful_without_retry", "successful_with_retry", "failed_without_retry", "failed_with_retry"} {
		assert.Positive(t, counts["calls_total "+kind+" default"])
		total += counts["calls_total "+kind+" default"]
	}
	assert.InDelta(t, *soakCalls, total, 0)
	assert.Zero(t, counts["waiting_calls default"])
}

// run makes the calls with these ids, and returns what is in use once all is quiet.
func (s *soak) run(from, to int) resources {
	var taken atomic.Int64
	inParallel(32, func(int) {
		for id := from + int(taken.Add(1)); id <= to; id = from + int(taken.Add(1)) {
			s.call(id)
		}
	})
	var last resources
	for unchanged := 0; unchanged < 15; unchanged++ {
		for _, target := range s.targets {
			target.transport.CloseIdleConnections() // A leaked one is not idle.
		}
		time.Sleep(20 * time.Millisecond)
		open, _ := os.ReadDir("/dev/fd") // empty on Windows
		now := resources{goroutines: runtime.NumGoroutine(), descriptors: len(open)}
		if now != last {
			last = now
			unchanged = 0
		}
	}
	last.heap = liveHeap()
	return last
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (s *soak) call(id int) {
	random := rand.New(rand.NewPCG(*soakSeed, uint64(id)))
	ctx, cancel := context.WithTimeout(context.Background(), pick(random, 5*time.Millisecond, time.Minute, time.Minute, time.Minute))
	defer cancel()
	method := pick(random, "GET", "GET", "PUT", "POST")
	var body io.Reader
	if method != "GET" {
		upload := bytes.NewReader(s.content[:pick(random, 1, 300, 9000, 90_000)])
		body = pick[io.Reader](random, upload, io.MultiReader(upload))
	}
	target := pick(random, s.targets...)
	resp, err := target.transport.RoundTrip(request(ctx, method, target.url, body))
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
}

func (s *soak) misbehave(w http.ResponseWriter, r *http.Request, n int) {
	random := rand.New(rand.NewPCG(*soakSeed+1, uint64(n)))
	download := s.content[:pick(random, 1, 300, 9000, 90_000)]
	fault := random.IntN(100)
	if fault >= 3 { // Otherwise the answer comes early.
		_, _ = io.Copy(io.Discard, r.Body)
	}
	switch {
	case fault < 12:
		w.WriteHeader(pick(random, 429, 502, 503, 504, 500, 404))
		_, _ = w.Write(download)
		return
	case fault < 16:
		panic(http.ErrAbortHandler)
	case fault < 18:
		time.Sleep(50 * time.Millisecond)
	case fault < 22:
		w = &cuttingWriter{w, int64(len(download)/3 + 1), new(atomic.Int64)}
	}
	w.Header().Set("ETag", `"v1"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(download))
}
