// Package sim plays traffic against modelled servers, for the tests and the
// benchmarks. Run it inside a testing/synctest bubble, where minutes take a
// second.
package sim

import (
	"cmp"
	"context"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Scenario is some traffic, and the server that it meets.
type Scenario struct {
	Name string

	// Rate calls a second start for Duration, whatever becomes of earlier ones.
	// Without a Rate, Workers share Calls, each making one at a time.
	Rate     float64
	Duration time.Duration
	Workers  int
	Calls    int

	RoundTrip time.Duration // default 20ms
	Timeout   time.Duration // after which the base transport gives up; default none
	Deadline  time.Duration // of each call; default none
	Layers    int           // of the client under test; default 1
	Server    func() Server
}

// Result is what callers and server saw.
type Result struct {
	Calls, Failed, Requests int
	Wasted                  int           // retries that failed
	Took                    time.Duration // until the last call ended
	LastRefusal             time.Duration // when the last request that failed arrived
	PerSecond               []int         // requests received

	latencies, failures []time.Duration
}

// FailedPercent is the share of calls that ended without a 200.
func (r Result) FailedPercent() float64 { return 100 * float64(r.Failed) / float64(r.Calls) }

// Load is the requests received for each call made.
func (r Result) Load() float64 { return float64(r.Requests) / float64(r.Calls) }

// P99 is the time within which 99% of calls ended, well or not.
func (r Result) P99() time.Duration { return quantile(r.latencies, 0.99) }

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
	w := &world{server: s.Server(), roundTrip: cmp.Or(s.RoundTrip, 20*time.Millisecond), timeout: s.Timeout, deadline: s.Deadline, start: time.Now()}
	var transport http.RoundTripper = w
	for range max(s.Layers, 1) {
		transport = client(transport)
	}

	var callers sync.WaitGroup
	for i := range int(s.Rate * s.Duration.Seconds()) {
		time.Sleep(time.Duration(float64(i)/s.Rate*float64(time.Second)) - time.Since(w.start))
		callers.Go(func() { w.call(transport) })
	}
	var taken atomic.Int64
	for range s.Workers {
		callers.Go(func() {
			for taken.Add(1) <= int64(s.Calls) {
				w.call(transport)
			}
		})
	}
	callers.Wait()
	took := time.Since(w.start)
	time.Sleep(time.Minute) // for attempts that a library has left running

	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.Took = took
	return w.result
}

// A world is the network and the server, as a base transport.
type world struct {
	roundTrip, timeout, deadline time.Duration
	start                        time.Time

	mu     sync.Mutex
	server Server
	result Result
}

// attemptsKey holds a count of the requests of one call, whichever library
// makes them.
type attemptsKey struct{}

func (w *world) call(transport http.RoundTripper) {
	ctx := context.WithValue(context.Background(), attemptsKey{}, new(int))
	if w.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.deadline)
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
	a, timedOut := w.receive(req.Context().Value(attemptsKey{}).(*int))
	wait := w.roundTrip + a.Delay
	if timedOut {
		wait = w.timeout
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

func (w *world) receive(attempts *int) (a Answer, timedOut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, r := time.Since(w.start), &w.result
	*attempts++
	a = w.server(now, *attempts)
	timedOut = w.timeout > 0 && w.roundTrip+a.Delay > w.timeout

	second := int(now / time.Second)
	for len(r.PerSecond) <= second {
		r.PerSecond = append(r.PerSecond, 0)
	}
	r.Requests++
	r.PerSecond[second]++
	if a.Status == http.StatusOK && !timedOut {
		return a, false
	}
	if r.LastRefusal = now; *attempts > 1 {
		r.Wasted++
	}
	return a, timedOut
}
