// Quickstart calls a misbehaving local server through httpretry.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	transport, err := httpretry.New(httpretry.Config{})
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	if err := promretry.Register(registry, transport); err != nil {
		return err
	}
	client := &http.Client{Transport: transport}

	for _, demo := range []struct {
		title, method string
		answers       []int
	}{
		{"A GET recovers", http.MethodGet, []int{503, 502, 200}},
		{"Retry-After: 1 is honoured", http.MethodGet, []int{429, 200}},
		{"A POST is not repeated", http.MethodPost, []int{503, 200}},
	} {
		fmt.Println(demo.title)
		if err := call(client, demo.method, demo.answers); err != nil {
			return err
		}
	}

	fmt.Println("Metrics")
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for line := range strings.Lines(page.Body.String()) {
		if !strings.HasPrefix(line, "#") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print("  ", line)
		}
	}
	return nil
}

// call makes one call to a server that gives these answers in turn.
func call(client *http.Client, method string, answers []int) error {
	var requests atomic.Int32
	start := time.Now()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := answers[requests.Add(1)-1]
		fmt.Printf("  %.1fs  the server answers %s with %d\n", time.Since(start).Seconds(), r.Method, status)
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		http.Error(w, http.StatusText(status), status)
	}))
	defer server.Close()

	req, err := http.NewRequest(method, server.URL, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Printf("  the caller gets %d %q; requests sent: %d\n\n", resp.StatusCode, body, requests.Load())
	return err
}
