// Package sim plays traffic against modelled servers, for the tests and the
// benchmarks. Run it inside a testing/synctest bubble, where minutes take a
// second.
package sim

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Scenario is some traffic, and the server that it meets.
type Scenario struct {
	Name string

	// Rate calls a second start at random for Duration, whatever becomes of earlier
	// ones. Without a Rate, Workers share Calls, each making one at a time.
	Rate     float64
	Duration time.Duration
	Workers  int
	Calls    int
	Rest     time.Duration // a worker's mean pause between two calls

	// Surge multiplies Rate at each moment. Nil means 1.
	Surge func(now time.Duration) float64

	// Clients is the size of the fleet; default 1. Each has a transport of its own, and
	// each call goes through one at random. If they are Unequal, the nth gets about
	// 1/n of the first's calls.
	Clients int
	Unequal bool

	RoundTrip time.Duration // default 20ms
	Timeout   time.Duration // after which the base transport gives up; default none
	Deadline  time.Duration // of each call; default none
	InHandler bool          // each call is made as if while serving a request
	Layers    int           // of the client under test; default 1

	Server func() Server
	Shards int  // if set, only one call in Shards meets Server, and the rest succeed
	ByAge  bool // Server is told the age of each call in place of the time

	Seed uint64 // decides the arrivals and the server's luck, so that every library meets the same
}

// Result is what callers and server saw.
type Result struct {
	Calls, Failed, Requests int
	Wasted                  int           // retries that failed
	Took                    time.Duration // until the last call ended
	LastRefusal             time.Duration // when the last request that failed arrived
	PerSecond               []int         // requests received

	latencies []time.Duration // of every call
	failures  []time.Duration // of the calls that failed
}

// FailedPercent is the share of calls that ended without a 200.
func (r Result) FailedPercent() float64 { return 100 * float64(r.Failed) / float64(r.Calls) }

// Load is the requests received for each call made.
func (r Result) Load() float64 { return float64(r.Requests) / float64(r.Calls) }

// P99 is the time within which 99% of calls ended, well or not.
func (r Result) P99() time.Duration { return quantile(r.latencies, 0.99) }

// Slowest is how long the slowest call took.
func (r Result) Slowest() time.Duration { return quantile(r.latencies, 1) }

// SlowerPercent is the share of calls that took longer than d.
func (r Result) SlowerPercent(d time.Duration) float64 {
	slower := slices.DeleteFunc(slices.Clone(r.latencies), func(took time.Duration) bool { return took <= d })
	return 100 * float64(len(slower)) / float64(r.Calls)
}

// MedianFailure is how long the median call that failed took.
func (r Result) MedianFailure() time.Duration { return quantile(r.failures, 0.5) }

func quantile(times []time.Duration, q float64) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[int(math.Ceil(q*float64(len(times))))-1]
}

// Client puts the library under test over a base transport.
type Client func(base http.RoundTripper) http.RoundTripper

// Run plays s through client.
func (s Scenario) Run(client Client) Result {
	s.RoundTrip = cmp.Or(s.RoundTrip, 20*time.Millisecond)
	time.Sleep(time.Duration(s.Seed%1000) * time.Millisecond) // for the server's luck
	w := &world{Scenario: s, server: s.Server(), start: time.Now()}
	fleet := make([]http.RoundTripper, max(s.Clients, 1))
	for i := range fleet {
		fleet[i] = w
		for range max(s.Layers, 1) {
			fleet[i] = client(fleet[i])
		}
	}

	var callers sync.WaitGroup
	w.startAtRandom(&callers, fleet)
	w.startWorkers(&callers, fleet)
	callers.Wait()
	took := time.Since(w.start)
	time.Sleep(time.Minute) // for attempts that a library has left running

	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.Took = took
	return w.result
}

// startAtRandom starts Rate calls a second, and returns after Duration.
func (w *world) startAtRandom(callers *sync.WaitGroup, fleet []http.RoundTripper) {
	random := rand.New(rand.NewPCG(w.Seed, 1))
	for n := 0; w.Rate > 0 && time.Since(w.start) < w.Duration; n++ {
		transport := fleet[w.pickClient(random)]
		callers.Go(func() { w.call(transport, n) })
		rate := w.Rate
		if w.Surge != nil {
			rate *= w.Surge(time.Since(w.start))
		}
		time.Sleep(seconds(random.ExpFloat64() / rate))
	}
}

func (w *world) startWorkers(callers *sync.WaitGroup, fleet []http.RoundTripper) {
	var taken atomic.Int64
	for i := range w.Workers {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(w.Seed, uint64(i)))
			for n := taken.Add(1); n <= int64(w.Calls); n = taken.Add(1) {
				w.call(fleet[i%len(fleet)], int(n))
				time.Sleep(time.Duration((0.5 + random.Float64()) * float64(w.Rest)))
			}
		})
	}
}

func (s Scenario) pickClient(random *rand.Rand) int {
	clients := max(s.Clients, 1)
	if s.Unequal {
		return min(int(math.Pow(float64(clients+1), random.Float64())), clients) - 1
	}
	return random.IntN(clients)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// A world is the network and the server, as a base transport.
type world struct {
	Scenario
	start time.Time

	mu     sync.Mutex
	server Server
	result Result
}

// A call travels in its context, so that its requests are counted whichever
// library makes them.
type call struct {
	number   int
	attempts int
	start    time.Time
}

type callKey struct{}

func (w *world) call(transport http.RoundTripper, number int) {
	ctx := context.WithValue(context.Background(), callKey{}, &call{number: number, start: time.Now()})
	if w.InHandler {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(context.WithValue(ctx, http.ServerContextKey, new(http.Server)))
		defer cancel()
	}
	if w.Deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.Deadline)
		defer cancel()
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://server.test/", nil)
	start := time.Now()
	resp, err := transport.RoundTrip(req)
	if resp != nil {
		_ = resp.Body.Close()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.result
	r.Calls++
	r.latencies = append(r.latencies, time.Since(start))
	if err != nil || resp.StatusCode != http.StatusOK {
		r.Failed++
		r.failures = append(r.failures, time.Since(start))
	}
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	a, timedOut := w.receive(req.Context().Value(callKey{}).(*call))
	wait := w.Scenario.RoundTrip + a.Delay
	if timedOut {
		wait = w.Timeout
	}
	select {
	case <-time.After(wait):
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	if timedOut {
		return nil, context.DeadlineExceeded
	}
	return &http.Response{StatusCode: a.Status, Header: a.Header, Body: io.NopCloser(http.NoBody), Request: req}, nil
}

func (w *world) receive(c *call) (a Answer, timedOut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.start)
	r := &w.result
	c.attempts++
	switch {
	case c.number%max(w.Shards, 1) != 0:
		a = ok
	case w.ByAge:
		a = w.server(time.Since(c.start), c.attempts)
	default:
		a = w.server(now, c.attempts)
	}
	timedOut = w.Timeout > 0 && w.Scenario.RoundTrip+a.Delay > w.Timeout

	second := int(now / time.Second)
	for len(r.PerSecond) <= second {
		r.PerSecond = append(r.PerSecond, 0)
	}
	r.Requests++
	r.PerSecond[second]++
	if a.Status == http.StatusOK && !timedOut {
		return a, false
	}
	r.LastRefusal = now
	if c.attempts > 1 {
		r.Wasted++
	}
	return a, timedOut
}
