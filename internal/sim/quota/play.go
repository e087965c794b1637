package quota

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A Client makes the transport of one process.
type Client func(base http.RoundTripper) http.RoundTripper

// A Score is how a client did, in one case or on average.
type Score struct {
	Lost    float64 // percentage of calls that did not end with a 200
	Refused float64 // percentage of requests that got a 429

	// Time is how long a batch took, over the ideal; zero if there was no batch. Lost
	// calls are added at the ideal's pace, so that failing saves no time.
	Time float64
}

// Mean returns the mean of scores. That of the times is geometric, and over batches only.
func Mean(scores []Score) Score {
	var mean Score
	var logs, batches float64
	for _, s := range scores {
		mean.Lost += s.Lost / float64(len(scores))
		mean.Refused += s.Refused / float64(len(scores))
		if s.Time > 0 {
			logs += math.Log(s.Time)
			batches++
		}
	}
	if batches > 0 {
		mean.Time = math.Exp(logs / batches)
	}
	return mean
}

// Play runs the case with this client in each process.
func (c Case) Play(t *testing.T, client Client) Score {
	t.Helper()
	var score Score
	synctest.Test(t, func(*testing.T) {
		n := &network{server: newServer(c), jobs: c.jobs(), began: time.Now()}
		served := c.makeCalls(n, client)
		score = c.score(n.server, served, time.Since(n.began))
		time.Sleep(time.Minute) // A client may have goroutines to finish.
	})
	return score
}

func (c Case) score(s *server, served int, took time.Duration) Score {
	lost := 1 - float64(served)/float64(c.Calls)
	score := Score{Lost: 100 * lost, Refused: 100 * float64(s.refusals) / float64(max(s.requests, 1))}
	if c.IsBatch() {
		score.Time = took.Seconds()/c.idealTime().Seconds() + lost
	}
	return score
}

// idealTime returns how long the batch takes if each request waits at the server until
// it fits. Strays and locks still cost their worker lockWait, even if they name more.
func (c Case) idealTime() time.Duration {
	s := newServer(c)
	freeAt := make([]time.Duration, c.Workers)
	var now, end time.Duration
	for _, j := range c.jobs() {
		worker := 0
		for i := range freeAt {
			if freeAt[i] < freeAt[worker] {
				worker = i
			}
		}
		now = max(now, freeAt[worker]+c.RoundTrip/2)
		for wait := s.wait(&j, now); wait > 0; wait = s.wait(&j, now) {
			now += wait
		}
		unavoidable := j.locks
		for s.dice.chance(c.Strays) {
			unavoidable++
		}
		freeAt[worker] = now + s.serve(&j, now).service + c.RoundTrip/2
		freeAt[worker] += time.Duration(unavoidable) * (c.RoundTrip + lockWait)
		end = max(end, freeAt[worker])
	}
	return end
}

// makeCalls returns when every call has ended, with the number that were served.
func (c Case) makeCalls(n *network, client Client) int {
	processes := make([]http.RoundTripper, c.Processes)
	for i := range processes {
		processes[i] = client(n)
	}
	var callers sync.WaitGroup
	var next, served atomic.Int64
	call := func(caller, id int) {
		if c.call(processes[caller%c.Processes], id, n.jobs[id]) {
			served.Add(1)
		}
	}
	for worker := range c.Workers {
		callers.Go(func() {
			for id := int(next.Add(1)) - 1; id < c.Calls; id = int(next.Add(1)) - 1 {
				call(worker, id)
			}
		})
	}
	if !c.IsBatch() {
		gaps := rand.New(rand.NewPCG(c.Seed, 4))
		for id := range c.Calls {
			time.Sleep(seconds(gaps.ExpFloat64() / c.Arrivals))
			callers.Go(func() { call(id, id) })
		}
	}
	callers.Wait()
	return int(served.Load())
}

func (c Case) call(transport http.RoundTripper, id int, j job) (served bool) {
	ctx := context.Background()
	if c.Deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Deadline)
		defer cancel()
	}
	req := &http.Request{Method: http.MethodGet, Header: http.Header{}}
	req.URL = &url.URL{Scheme: "http", Host: "api.test", Path: "/items/" + strconv.Itoa(id)}
	if j.search {
		req.URL.Path = "/search/" + strconv.Itoa(id)
	}
	if j.post {
		req.Method = http.MethodPost
	}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// A network carries requests to the server, and takes the time for it.
type network struct {
	began time.Time

	mu     sync.Mutex
	server *server
	jobs   []job // by the number that ends a request's path
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	id, err := strconv.Atoi(req.URL.Path[strings.LastIndexByte(req.URL.Path, '/')+1:])
	if err != nil {
		return nil, err
	}
	if err := sleep(req.Context(), n.server.RoundTrip/2); err != nil {
		return nil, err
	}
	n.mu.Lock()
	v := n.server.decide(&n.jobs[id], time.Since(n.began))
	n.mu.Unlock()
	if err := sleep(req.Context(), v.service+n.server.RoundTrip/2); err != nil {
		return nil, err
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: v.header, Body: http.NoBody, Request: req}
	if v.refused {
		resp.StatusCode = http.StatusTooManyRequests
	}
	return resp, nil
}

// sleep heeds only the deadline, since no caller here cancels sooner.
func sleep(ctx context.Context, d time.Duration) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= d {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(d)
	return nil
}
