package simulation_test

import (
	"context"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// A workload is traffic at servers that do nothing wrong.
type workload struct {
	name      string
	protocols []wire.Protocol
	limits    wire.Frames
	hosts     int // zero means one
	drive     func(*load)
}

var (
	common      = []wire.Protocol{wire.HTTP1, wire.HTTP2}
	multiplexed = []wire.Protocol{wire.HTTP2, wire.H2C}
)

// tightTimeout is enough for a call on an open connection, and not for one that
// must first dial and shake hands.
const tightTimeout = 4 * healthyLatency

var workloads = []workload{
	{name: "deploys", protocols: wire.Protocols, drive: func(l *load) {
		for i := range 5 {
			time.AfterFunc(time.Duration(i+1)*150*ms, l.servers[0].Deploy)
		}
		l.steady(400, 2*ms, 0)
	}},
	{name: "a limit on requests", protocols: wire.Protocols, limits: wire.Frames{MaxRequests: 20}, drive: func(l *load) {
		l.steady(300, 4*ms, 0)
	}},
	{name: "a cold burst at 2 streams", protocols: []wire.Protocol{wire.H2C}, limits: wire.Frames{MaxStreams: 2}, drive: func(l *load) {
		l.steady(60, ms/100, 0)
	}},
	{name: "a cold burst at 10 streams", protocols: multiplexed, limits: wire.Frames{MaxStreams: 10}, drive: func(l *load) {
		l.steady(120, ms/10, 0)
	}},
	{name: "a broken endpoint", protocols: common, drive: func(l *load) {
		l.steady(50, ms, 0)
		defer l.poll("/broken")()
		l.steady(300, 10*ms, tightTimeout)
	}},
	{name: "a slow endpoint", protocols: multiplexed, drive: func(l *load) {
		l.steady(50, ms, 0)
		defer l.poll("/slow")()
		l.steady(300, 10*ms, tightTimeout)
	}},
	{name: "watches beside a broken endpoint", protocols: multiplexed, drive: watch},
	{name: "bystanders", protocols: common, limits: wire.Frames{MaxStreams: 100}, drive: func(l *load) {
		defer l.poll("/broken")()
		l.atRandom(200, 10*ms, func(int) { l.score(l.pool, slowPost, l.servers[0].URL, 0) })
	}},
	{name: "200 hosts", protocols: common, hosts: 200, drive: func(l *load) {
		time.AfterFunc(time.Second, func() {
			for _, server := range l.servers {
				server.Deploy()
			}
		})
		l.atRandom(600, 2*ms, func(i int) { l.score(l.transport, shapes[i/3%len(shapes)], l.servers[i%len(l.servers)].URL, 0) })
	}},
	{name: "long calls through a blip", protocols: common, drive: func(l *load) {
		time.AfterFunc(time.Minute, func() { l.servers[0].BlackHole(25 * time.Second) })
		l.atRandom(8, time.Second, func(i int) { l.score(l.transport, shapes[i%len(shapes)], l.servers[0].URL+"/report", 0) })
	}},
}

// watch is a controller that keeps opening streams, and probes an endpoint that
// always fails. Each stream would pin a connection that had been retired.
func watch(l *load) {
	ctx, cancel := context.WithCancel(context.Background())
	var watches sync.WaitGroup
	url := l.servers[0].URL
	for range 40 {
		watches.Go(func() { _ = l.send(ctx, l.transport, get, url+"/watch") })
		time.Sleep(time.Second)
		for range 3 {
			_ = l.send(ctx, l.transport, get, url+"/broken")
		}
		l.score(l.transport, get, url, 0)
	}
	cancel()
	watches.Wait()
}

// atRandom starts n calls with random gaps of this mean, and waits for them.
func (l *load) atRandom(n int, gap time.Duration, call func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		time.Sleep(time.Duration(l.dice.ExpFloat64() * float64(gap)))
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}

// steady makes calls of every shape to the first server.
func (l *load) steady(n int, gap, timeout time.Duration) {
	l.atRandom(n, gap, func(i int) { l.score(l.transport, shapes[i%len(shapes)], l.servers[0].URL, timeout) })
}

// poll is a page that asks for path four times at once, twice a second, until
// stop is called. Its calls are not scored.
func (l *load) poll(path string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var pollers sync.WaitGroup
	for range 4 {
		time.Sleep(ms / 10)
		pollers.Go(func() {
			for ctx.Err() == nil {
				call, done := context.WithTimeout(ctx, 100*ms)
				_ = l.send(call, l.transport, get, l.servers[0].URL+path)
				done()
				time.Sleep(500 * ms)
			}
		})
	}
	return func() {
		cancel()
		pollers.Wait()
	}
}
