// Workerpool drains a batch through a rate-limited server, without the throttle
// and with it.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry"
)

const (
	jobs    = 600
	workers = 64
	limit   = 100 // a second
)

func main() {
	fmt.Printf("%d POSTs by %d workers, to a server that takes %d a second\n", jobs, workers, limit)
	drain("no throttle", nil)
	drain("learned rate", &httpretry.Throttle{})
	drain("stated rate", &httpretry.Throttle{Rate: limit})
}

// bucket is the server's quota: a token bucket that holds one second's requests.
type bucket struct {
	mu      sync.Mutex
	tokens  float64
	updated time.Time // when tokens was last counted; zero means full
}

func (b *bucket) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.tokens = min(b.tokens+now.Sub(b.updated).Seconds()*limit, limit)
	b.updated = now
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}

func drain(title string, throttle *httpretry.Throttle) {
	var refused, failed atomic.Int32
	var quota bucket
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !quota.take() {
			refused.Add(1)
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	transport, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{
		NotApplied: []int{http.StatusTooManyRequests}, // this server does nothing with what it refuses
		Throttle:   throttle,
	}})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: transport}

	start, batch := time.Now(), make(chan int)
	var pool sync.WaitGroup
	for range workers {
		pool.Go(func() {
			for job := range batch {
				resp, err := client.Post(fmt.Sprint(server.URL, "/jobs/", job), "text/plain", nil)
				if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
					failed.Add(1)
				}
			}
		})
	}
	for job := range jobs {
		batch <- job
	}
	close(batch)
	pool.Wait()
	fmt.Printf("  %-13s %4.1fs, %3d requests refused, %d jobs failed\n", title, time.Since(start).Seconds(), refused.Load(), failed.Load())
}
