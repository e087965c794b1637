package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A tally is what the callers and the replicas saw in all the runs of a trial.
type tally struct {
	trial
	held bool // The targets apply to this client.

	mu                  sync.Mutex
	calls               []callRecord
	dials, repeats, cut int // Only dials during the fault count.
}

type callRecord struct {
	began, took time.Duration
	lost, away  bool // It ended without a 200; the fallback answered it.
}

func (y *tally) update(f func()) {
	y.mu.Lock()
	defer y.mu.Unlock()
	f()
}

// drive makes the calls of one run, at random moments, and waits for them.
func (y *tally) drive(transport http.RoundTripper, url string, seed uint64) {
	var callers sync.WaitGroup
	defer callers.Wait()
	if y.stream {
		resp := must(transport.RoundTrip(must(http.NewRequest(http.MethodGet, url+"/stream", nil))))
		callers.Go(func() {
			defer resp.Body.Close()
			if _, err := io.Copy(io.Discard, resp.Body); err != nil {
				y.update(func() { y.cut++ })
			}
		})
	}
	start, random := time.Now(), rand.New(rand.NewPCG(seed, 0))
	for id, next := 0, time.Duration(0); next <= y.duration; id++ {
		time.Sleep(next - time.Since(start))
		callers.Go(func() { y.call(transport, fmt.Sprint(url, "/", id), start) })
		next += time.Duration(random.ExpFloat64()/max(y.rate, 1)*float64(time.Second)) + 1
	}
}

func (y *tally) call(transport http.RoundTripper, url string, start time.Time) {
	ctx, cancel := context.WithTimeout(context.Background(), replicaDeadline)
	defer cancel()
	method, body := http.MethodGet, io.Reader(nil)
	if y.post {
		method, body = http.MethodPost, strings.NewReader(`{"amount":100}`)
	}
	c := callRecord{began: time.Since(start), lost: true}
	if resp, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, method, url, body))); err == nil {
		c.lost, c.away = resp.StatusCode != http.StatusOK, resp.Request.URL.Host == fallbackHost
		_ = resp.Body.Close()
	}
	c.took = time.Since(start) - c.began
	y.update(func() { y.calls = append(y.calls, c) })
}

// percent is the share that match, of the calls begun from grace into the fault
// until its end.
func (y *tally) percent(grace time.Duration, match func(callRecord) bool) float64 {
	var all, matching float64
	for _, c := range y.calls {
		if c.began >= y.from+grace && c.began <= y.until {
			if all++; match(c) {
				matching++
			}
		}
	}
	return 100 * matching / all
}

// A gauge is one figure of a tally, and the most that our target allows.
type gauge struct {
	format string
	of     func(*tally) float64
	most   float64
}

var (
	newConnections = gauge{"%s dials a second", func(y *tally) float64 { return float64(y.dials) / float64(y.runs) / (y.until - y.from).Seconds() }, 1}
	repeatedCalls  = gauge{"%s repeats", func(y *tally) float64 { return float64(y.repeats) / float64(y.runs) }, 0}
	cutStreams     = gauge{"%s streams cut", func(y *tally) float64 { return float64(y.cut) }, 0}
)

func lostCalls(most float64) gauge {
	return gauge{"%s%% lost", func(y *tally) float64 { return y.percent(0, func(c callRecord) bool { return c.lost }) }, most}
}

func lostAfter(grace time.Duration, most float64) gauge {
	return gauge{fmt.Sprintf("%%s%%%% lost after %.0f s", grace.Seconds()), func(y *tally) float64 {
		return y.percent(grace, func(c callRecord) bool { return c.lost })
	}, most}
}

// slowAfter counts the calls that paid the timeout, as each probe does.
func slowAfter(grace time.Duration, most float64) gauge {
	return gauge{fmt.Sprintf("%%s%%%% slow after %.0f s", grace.Seconds()), func(y *tally) float64 {
		return y.percent(grace, func(c callRecord) bool { return c.took >= replicaTimeout })
	}, most}
}

// backAfter is the longest that any run went on using the fallback needlessly.
func backAfter(most float64) gauge {
	return gauge{"back in %s s", func(y *tally) (seconds float64) {
		for _, c := range y.calls {
			if c.away {
				seconds = max(seconds, (c.began - y.until).Seconds())
			}
		}
		return seconds
	}, most}
}
