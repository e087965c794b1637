package simulation_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// healthyLatency makes a new connection cost enough to miss a tight deadline.
const healthyLatency = 10 * ms

func TestHealthyWorkloads(t *testing.T) {
	stacks := []stack{
		{pool: ownPool, wrapper: noWrapper},
		{pool: defaultPool, wrapper: transparent},
		{pool: defaultPool, wrapper: opaque},
	}
	for _, w := range workloads {
		for _, protocol := range w.protocols {
			for _, s := range stacks {
				t.Run(fmt.Sprintf("%s/%s/%s, %s", w.name, protocol, s.pool, s.wrapper), func(t *testing.T) {
					plain := &load{workload: w, protocol: protocol, stack: s, plain: true}
					ours := &load{workload: w, protocol: protocol, stack: s}
					require.Zero(t, inBubble(t, plain, plain.run))
					require.Zero(t, inBubble(t, ours, ours.run))
					t.Logf("\n%v\n%v", plain, ours)

					for name, lost := range ours.lost {
						assert.LessOrEqual(t, lost, plain.lost[name], "calls lost: %s", name)
					}
					assert.Zero(t, ours.repeats, "writes applied twice")
					assert.LessOrEqual(t, ours.dials, aboutAsMany(plain.dials*ours.finished/plain.finished), "dials, for as many calls finished")
				})
			}
		}
	}
}

// aboutAsMany allows for the scheduler, which decides which of several calls dials.
func aboutAsMany(n int) int { return n + n/4 + 3 }

// A load is one run of a workload, with the library or with plain net/http.
type load struct {
	workload workload
	protocol wire.Protocol
	stack    stack
	plain    bool

	network   *wire.Network
	servers   []*wire.Server
	transport http.RoundTripper
	pool      *http.Transport // for bystanders, who do not use the library
	dice      dice            // only the workload's own goroutine rolls it
	lastID    atomic.Int64

	mu       sync.Mutex
	applied  map[string]bool // the ids of the writes that took effect
	errors   map[string]int  // why calls were lost
	lost     map[string]int  // by the name of the shape
	finished int
	repeats  int
	dials    int
}

func (l *load) String() string {
	return fmt.Sprintf("%s, seed %d, plain: %t: %d calls finished, %d dials, lost %v",
		l.workload.name, *firstSeed, l.plain, l.finished, l.dials, l.errors)
}

func (l *load) run(t *testing.T) {
	l.dice = newDice(*firstSeed)
	l.applied = map[string]bool{}
	l.lost = map[string]int{}
	l.errors = map[string]int{}
	l.network = wire.New(t)
	for i := range max(l.workload.hosts, 1) {
		l.servers = append(l.servers, l.serve(fmt.Sprintf("api%d.test", i)))
	}

	l.transport, _, l.pool = l.stack.build(t, httpretry.Config{})
	if l.plain {
		sized := l.pool
		l.pool = defaultPool.build(t)
		l.pool.MaxIdleConns = sized.MaxIdleConns
		l.pool.MaxIdleConnsPerHost = sized.MaxIdleConnsPerHost
		l.transport = l.stack.wrapper.wrap(l.pool)
	}
	l.servers[0].Attach(l.pool)
	l.pool.DialContext = l.dial

	l.workload.drive(l)
	for _, server := range l.servers {
		l.dials += server.Dials()
	}
}

// dial gives each connection a latency of its own. Otherwise a deploy would reach
// them all at one instant, and the scheduler would decide which calls are lost.
func (l *load) dial(ctx context.Context, network, address string) (net.Conn, error) {
	name, _, _ := net.SplitHostPort(address)
	host := l.network.Host(name)
	host.SetLink(wire.Link{Latency: healthyLatency + time.Duration(host.Dials())*time.Microsecond})
	return l.network.Dial(ctx, network, address)
}

func (l *load) serve(name string) *wire.Server {
	limits := l.workload.limits
	if limits.MaxRequests > 0 && l.protocol.Multiplexed() {
		return l.network.ServeFrames(name, l.protocol, limits, l.handle)
	}
	return l.network.Serve(name, l.protocol, l.handle, func(server *http.Server) {
		server.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: limits.MaxStreams}
		server.ConnContext = countRequests(server.ConnContext)
	})
}

func (l *load) handle(w http.ResponseWriter, r *http.Request) {
	if requests, ok := r.Context().Value(requestsKey{}).(*atomic.Int64); ok && requests.Add(1) == int64(l.workload.limits.MaxRequests) {
		w.Header().Set("Connection", "close")
	}
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	if r.Method == http.MethodPost {
		l.apply(r.Header.Get(callHeader))
	}
	switch r.URL.Path {
	case "/broken":
		w.WriteHeader(http.StatusInternalServerError)
	case "/slow":
		time.Sleep(time.Second)
	case "/report":
		time.Sleep(5 * time.Minute)
	case "/watch":
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		time.Sleep(5 * ms)
	}
	_, _ = io.WriteString(w, "done")
}

type requestsKey struct{}

// countRequests gives each connection a counter of its requests.
func countRequests(inner func(context.Context, net.Conn) context.Context) func(context.Context, net.Conn) context.Context {
	return func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(inner(ctx, conn), requestsKey{}, new(atomic.Int64))
	}
}

func (l *load) apply(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.applied[id] {
		l.repeats++
	}
	l.applied[id] = true
}

// A shape is a kind of request.
type shape struct {
	name   string
	method string
	body   func() io.Reader
}

var (
	get       = shape{"GET", http.MethodGet, func() io.Reader { return nil }}
	emptyPost = shape{"POST with no body", http.MethodPost, func() io.Reader { return nil }}
	smallPost = shape{"POST", http.MethodPost, func() io.Reader { return bytes.NewReader(noise[:100]) }}
	streamed  = shape{"streamed POST", http.MethodPost, func() io.Reader { return io.MultiReader(bytes.NewReader(noise[:100])) }}
	slowPost  = shape{"slow POST", http.MethodPost, func() io.Reader {
		return (&upload{body: body{content: noise[:100], pieces: 10, pause: 20 * ms}}).newSource(noise[:100])
	}}

	shapes = []shape{get, emptyPost, smallPost, streamed}
)

// send makes a call, and returns why it was lost, if it was.
func (l *load) send(ctx context.Context, transport http.RoundTripper, s shape, url string) error {
	req, err := http.NewRequestWithContext(ctx, s.method, url, s.body())
	if err != nil {
		return err
	}
	req.Header.Set(callHeader, strconv.FormatInt(l.lastID.Add(1), 10))
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// score makes a call that counts. A timeout of zero means none.
func (l *load) score(transport http.RoundTripper, s shape, url string, timeout time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := l.send(ctx, transport, s, url)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.finished++
		return
	}
	l.lost[s.name]++
	l.errors[fmt.Sprintf("%s: %.50v", s.name, err)]++
}
