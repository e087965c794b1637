// Reload takes its policies from a file and reads it again on SIGHUP, keeping
// the old ones if the new file is bad. Until it is interrupted, it calls a flaky
// local server and serves the status page.
//
//	go run ./examples/reload examples/reload/policies.yaml
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/policyfile"
	"github.com/httpretry/httpretry/statuspage"
)

func main() {
	path := "examples/reload/policies.yaml"
	if len(os.Args) > 1 {
		path = os.Args[1]
	}
	transport := httpretry.Wrap(nil)
	if err := load(transport, path); err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	page := httptest.NewServer(statuspage.New(transport))
	defer page.Close()
	fmt.Printf("status page at %s; reload with: kill -HUP %d\n", page.URL, os.Getpid())
	go keepCalling(&http.Client{Transport: transport})

	for {
		select {
		case <-hangups:
			if err := load(transport, path); err != nil {
				fmt.Println("keeping the old policies:", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func load(transport *httpretry.Transport, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	file, err := policyfile.Load(f)
	if err != nil {
		return err
	}
	if err := transport.SetPolicies(file.Default, file.Hosts); err != nil {
		return err
	}
	fmt.Println("loaded; maxAttempts is", transport.Status().Policy.MaxAttempts)
	return nil
}

func keepCalling(client *http.Client) {
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if rand.Float64() < 0.6 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	for range time.Tick(200 * time.Millisecond) {
		if resp, err := client.Get(flaky.URL); err == nil {
			_ = resp.Body.Close()
		}
	}
}
