// Failover calls an API whose primary origin fails for a while, and prints which
// origin answers.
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

func main() {
	var down atomic.Bool
	var refused atomic.Int32
	primary := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer primary.Close()
	fallback := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer fallback.Close()

	host := primary.Listener.Addr().String()
	transport, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{
		host: {Fallbacks: []string{fallback.URL}},
	}})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: transport}

	call := func(title string, calls int) {
		byPrimary := 0
		for range calls {
			resp, err := client.Get(primary.URL + "/prices")
			if err != nil {
				log.Panic(err)
			}
			_ = resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				log.Panic(resp.Status)
			}
			if resp.Request.URL.Host == host { // This is the origin that answered.
				byPrimary++
			}
			time.Sleep(20 * time.Millisecond)
		}
		fmt.Printf("%-20s it answered %3d calls and refused %d; the fallback answered %d\n", title, byPrimary, refused.Swap(0), calls-byPrimary)
	}

	call("The primary is up:", 20)
	down.Store(true)
	call("The primary is down:", 30)
	down.Store(false)
	call("The primary is back:", 150)
}
