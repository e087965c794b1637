// Hedge calls a server on which one request in thirty is slow, without
// HedgeAfter and with it.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry"
)

const calls = 100

func main() {
	measure(httpretry.Policy{Name: "by default"})
	measure(httpretry.Policy{Name: "HedgeAfter: 50ms", HedgeAfter: 50 * time.Millisecond})
}

func measure(policy httpretry.Policy) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%30 == 0 {
			select {
			case <-time.After(time.Second):
			case <-r.Context().Done():
			}
		}
	}))
	defer server.Close()

	transport, err := httpretry.New(httpretry.Config{Policy: policy})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: transport}

	var slowest time.Duration
	for range calls {
		start := time.Now()
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		_ = resp.Body.Close()
		slowest = max(slowest, time.Since(start))
	}
	fmt.Printf("%-17s %d calls, %d requests, the slowest call took %v\n", policy.Name, calls, requests.Load(), slowest.Round(time.Millisecond))
}
