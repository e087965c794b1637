package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/httpretry/httpretry"
)

// A timing is the cost of one operation.
type timing struct {
	ns            float64
	allocs, bytes int64
}

func (c timing) String() string {
	took, size := fmt.Sprintf("%.0f ns", c.ns), fmt.Sprintf("%d B", c.bytes)
	if c.ns >= 1e4 {
		took = fmt.Sprintf("%.0f µs", c.ns/1e3)
	}
	if c.bytes >= 1e5 {
		size = fmt.Sprintf("%.1f MiB", float64(c.bytes)/(1<<20))
	}
	return fmt.Sprintf("%s, %d allocs, %s", took, c.allocs, size)
}

// race takes turns between benchmarks, so that a noisy moment falls on all
// alike, and returns the median of each.
func race(benchmarks ...func(*testing.B)) (medians []timing) {
	runs := make([][]timing, len(benchmarks))
	for range 3 {
		for i, benchmark := range benchmarks {
			r := testing.Benchmark(benchmark)
			runs[i] = append(runs[i], timing{float64(r.T) / float64(r.N), r.AllocsPerOp(), r.AllocedBytesPerOp()})
		}
	}
	for _, timings := range runs {
		slices.SortFunc(timings, func(a, b timing) int { return cmp.Compare(a.ns, b.ns) })
		medians = append(medians, timings[1])
	}
	return medians
}

func timingRow(t *testing.T, name, target string, met bool, timings ...timing) {
	t.Helper()
	cells := []string{name, verdict(t, target, met)}
	for _, c := range timings {
		cells = append(cells, c.String())
	}
	row(cells...)
}

// memory is a base that reads the request and costs next to nothing. It refuses
// so many requests before each that it serves.
type memory struct {
	refusals, seen int
	ok             *http.Response
	conn           net.Conn // If it is set, the base calls httptrace's hooks as net/http does.
}

func (m *memory) RoundTrip(req *http.Request) (*http.Response, error) {
	m.callHooks(req)
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
	}
	if m.refusals > 0 {
		if m.seen++; m.seen%(m.refusals+1) != 0 {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(strings.NewReader("busy"))}, nil
		}
	}
	m.ok.Body, m.ok.Request = http.NoBody, req // some libraries wrap the body
	return m.ok, nil
}

func (m *memory) callHooks(req *http.Request) {
	if m.conn == nil {
		return
	}
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: m.conn, Reused: true})
	}
}

// newMemory serves one goroutine.
func newMemory(refusals int) *memory {
	return &memory{refusals: refusals, ok: &http.Response{StatusCode: http.StatusOK}}
}

// newTracedMemory is newMemory for a base that is worth tracing.
func newTracedMemory() *memory {
	m := newMemory(0)
	m.conn, _ = net.Pipe()
	return m
}

// perGoroutine picks the base that a request names in its context.
type perGoroutine struct{}

func (perGoroutine) RoundTrip(req *http.Request) (*http.Response, error) {
	return req.Context().Value(perGoroutine{}).(*memory).RoundTrip(req)
}

const address = "https://api.example.test/v1/things"

func send(transport http.RoundTripper, req *http.Request) {
	resp := must(transport.RoundTrip(req))
	if _ = resp.Body.Close(); resp.StatusCode != http.StatusOK {
		panic(resp.Status)
	}
}

func gets(transport http.RoundTripper) func(*testing.B) {
	req := must(http.NewRequest(http.MethodGet, address, nil))
	return func(b *testing.B) {
		for b.Loop() {
			send(transport, req)
		}
	}
}

func uploads(method string, size int, oneShot bool) func(library) func(*testing.B) {
	data := make([]byte, size)
	return func(l library) func(*testing.B) {
		transport, reader := l.client(newMemory(0)), bytes.NewReader(data)
		req := must(http.NewRequest(method, address, reader))
		if oneShot {
			req = must(http.NewRequest(method, address, struct{ io.Reader }{reader}))
		}
		body := req.Body
		return func(b *testing.B) {
			for b.Loop() {
				reader.Reset(data)
				req.Body = body
				send(transport, req)
			}
		}
	}
}

func eachLibrary(benchmark func(library) func(*testing.B)) (all []func(*testing.B)) {
	for _, l := range libraries {
		all = append(all, benchmark(l))
	}
	return all
}

// within prints a row whose target is at most ratio times the fastest peer's time.
func within(t *testing.T, name string, ratio float64, c []timing) {
	t.Helper()
	fastest := slices.MinFunc(c[atOurs+1:], func(a, b timing) int { return cmp.Compare(a.ns, b.ns) })
	got := c[atOurs].ns / fastest.ns
	timingRow(t, name, fmt.Sprintf("%.2f; at most %v", got, ratio), got <= ratio, c...)
}

func cost(t *testing.T) {
	heading("Cost", append([]string{"Case", "Ours over the fastest peer; target"}, libraryNames()...)...)
	within(t, "GET", 0.5, race(eachLibrary(func(l library) func(*testing.B) { return gets(l.client(newMemory(0))) })...))
	within(t, "GET, on all cores", 1, race(eachLibrary(func(l library) func(*testing.B) {
		transport := l.client(perGoroutine{})
		return func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				req := must(http.NewRequestWithContext(context.WithValue(b.Context(), perGoroutine{}, newMemory(0)), http.MethodGet, address, nil))
				for pb.Next() {
					send(transport, req)
				}
			})
		}
	})...))
	timingRow(t, "GET, traced", "see the loopback table", true, race(eachLibrary(func(l library) func(*testing.B) { return gets(l.client(newTracedMemory())) })...)...)

	within(t, "PUT, 1 KiB in memory", 1, race(eachLibrary(uploads(http.MethodPut, 1<<10, false))...))
	within(t, "POST, 1 KiB in memory", 1, race(eachLibrary(uploads(http.MethodPost, 1<<10, false))...))
	within(t, "PUT, 1 MiB in memory", 1, race(eachLibrary(uploads(http.MethodPut, 1<<20, false))...))
	within(t, "PUT, 1 KiB read once", 1.25, race(eachLibrary(uploads(http.MethodPut, 1<<10, true))...))
	c := race(eachLibrary(uploads(http.MethodPut, 64<<20, true))...)
	timingRow(t, "PUT, 64 MiB read once", "at most 2.5 MiB", c[atOurs].bytes <= 5<<19, c...)
	within(t, "503, 503, 200, least backoff", 2, race(eachLibrary(func(l library) func(*testing.B) { return gets(l.wrap(newMemory(2), time.Nanosecond)) })...))
}

func do(t *testing.T) {
	heading("Do", "Case", "Target", "httpretry", "cenkalti/backoff", "failsafe-go")
	for _, failures := range []int{0, 2} {
		retrier := must(httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{Backoff: httpretry.Backoff{Initial: 1, Max: 1}}}))
		executor, least := failsafe.With(retrypolicy.NewBuilder[int]().WithDelay(1).Build()), backoff.NewConstantBackOff(1)
		runs := 0
		operation := func() (int, error) {
			if runs++; runs%(failures+1) != 0 {
				return 0, io.EOF
			}
			return runs, nil
		}
		looped := func(f func(context.Context) (int, error)) func(*testing.B) {
			return func(b *testing.B) {
				for b.Loop() {
					must(f(b.Context()))
				}
			}
		}
		withContext := func(context.Context) (int, error) { return operation() }
		c := race(
			looped(func(ctx context.Context) (int, error) { return httpretry.Do(ctx, retrier, withContext) }),
			looped(func(ctx context.Context) (int, error) {
				return backoff.Retry(ctx, operation, backoff.WithBackOff(least))
			}),
			looped(func(context.Context) (int, error) { return executor.Get(operation) }),
		)
		if failures == 0 {
			within(t, "A success", 1, c)
		} else {
			within(t, "Two failures first, least backoff", 1, c)
		}
	}
}
