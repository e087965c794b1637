package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/httpretry/httpretry/internal/sim"
)

// These describe the real server, and the fleet that calls it.
const (
	serverWorkers = 2
	serverBacklog = 16                    // most requests that wait for a worker before it refuses
	requestWork   = 12 * time.Millisecond // a refusal takes a quarter as long
	fleetSize     = 30
	fleetTimeout  = 20 * time.Second
	fleetDuration = 30 * time.Second

	restartFrom, restartUntil = 5 * time.Second, 10 * time.Second
)

// realFleet checks the model. It plays a fleet against a real server on loopback,
// and then the same incident in virtual time.
func realFleet(t *testing.T) {
	playing := contenders[:3]
	capacity := measureCapacity()
	heading(fmt.Sprintf("%d transports on loopback, and a server that takes %.0f a second", fleetSize, capacity),
		append([]string{"Incident"}, namesOf(playing)...)...)
	for _, incident := range []struct {
		name     string
		load     float64
		restarts bool
	}{{"15% overload", 1.15, false}, {"5 s restart with 30% to spare", 1 / 1.3, true}} {
		model := sim.Shedder{Capacity: capacity, Burst: requestWork * serverBacklog / serverWorkers, Cost: 0.25}
		if incident.restarts {
			model.Share = sim.During(restartFrom, restartUntil, 0)
		}
		s := sim.Scenario{
			Clients: fleetSize, Rate: incident.load * capacity, Duration: fleetDuration,
			RoundTrip: requestWork, Deadline: fleetTimeout, Server: model.Server,
		}
		measured, modelled := []string{incident.name}, []string{"The same, modelled"}
		for _, c := range playing {
			measured = append(measured, describe(playOnLoopback(c.client, s.Rate, incident.restarts)))
			modelled = append(modelled, describe(play(t, s, c.client)))
		}
		row(measured...)
		row(modelled...)
	}
}

func describe(r sim.Result) string {
	return fmt.Sprintf("%.1f%% fail, load %.2f", r.FailedPercent(), r.Load())
}

// A workerServer serves with a few workers, and sheds load when they fall behind.
type workerServer struct {
	workers chan struct{}
	waiting atomic.Int32
}

func (s *workerServer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	overloaded := s.waiting.Add(1) > serverBacklog
	s.workers <- struct{}{}
	s.waiting.Add(-1)
	defer func() { <-s.workers }()
	if overloaded {
		work(requestWork / 4)
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	work(requestWork)
}

// work hashes for a tenth of d and waits for the rest, as on a database.
func work(d time.Duration) {
	start := time.Now()
	var block [4096]byte
	for time.Since(start) < d/10 {
		sum := sha256.Sum256(block[:])
		copy(block[:], sum[:])
	}
	time.Sleep(d - time.Since(start))
}

// listen starts a server at addr, and returns its address and how to stop it.
func listen(addr string) (bound string, stop func()) {
	listener := must(net.Listen("tcp", addr))
	server := &http.Server{Handler: &workerServer{workers: make(chan struct{}, serverWorkers)}}
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), func() { _ = server.Close() }
}

func measureCapacity() float64 {
	addr, stop := listen("127.0.0.1:0")
	defer stop()
	const callers, calls = serverBacklog / 2, 60
	client, start := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}, time.Now()
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range calls {
				fetch(client, "http://"+addr)
			}
		})
	}
	all.Wait()
	return callers * calls / time.Since(start).Seconds()
}

// A counter is a transport that counts the requests given to it.
type counter struct {
	*http.Transport
	requests *atomic.Int64
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.Transport.RoundTrip(req)
}

func playOnLoopback(wrap sim.Client, rate float64, restarts bool) sim.Result {
	addr, stop := listen("127.0.0.1:0")
	var calls sync.WaitGroup
	if restarts {
		calls.Go(func() {
			time.Sleep(restartFrom)
			stop()
			time.Sleep(restartUntil - restartFrom)
			_, stop = listen(addr)
		})
	}

	var requests, failed atomic.Int64
	fleet := make([]*http.Client, fleetSize)
	for i := range fleet {
		pool := &http.Transport{MaxIdleConnsPerHost: 64, MaxConnsPerHost: 64}
		defer pool.CloseIdleConnections()
		fleet[i] = &http.Client{Transport: wrap(counter{pool, &requests}), Timeout: fleetTimeout}
	}
	random := rand.New(rand.NewPCG(1, 1))
	start := time.Now()
	made := 0
	for at := time.Duration(0); at < fleetDuration; at += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		time.Sleep(at - time.Since(start))
		client := fleet[random.IntN(fleetSize)]
		made++
		calls.Go(func() {
			if !succeeds(client, "http://"+addr) {
				failed.Add(1)
			}
		})
	}
	calls.Wait()
	stop()
	return sim.Result{Calls: made, Failed: int(failed.Load()), Requests: int(requests.Load())}
}

func succeeds(client *http.Client, url string) bool {
	resp, err := client.Get(url)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
