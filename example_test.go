package httpretry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry"
)

// flakyServer answers its first request with status, and the rest with 200.
func flakyServer(status int) *httptest.Server {
	var failed atomic.Bool
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !failed.Swap(true) {
			http.Error(w, "the index is being rebuilt", status)
		}
	}))
}

func ExampleNewClient() {
	server := flakyServer(http.StatusServiceUnavailable)
	defer server.Close()

	resp, err := httpretry.NewClient().Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleWrap() {
	server := flakyServer(http.StatusServiceUnavailable)
	defer server.Close()

	client := &http.Client{Timeout: time.Minute}
	client.Transport = httpretry.Wrap(client.Transport)

	// This POST may have taken effect, so it is not repeated.
	resp, err := client.Post(server.URL, "text/plain", nil)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 503 Service Unavailable
}

func ExampleNew() {
	_, err := httpretry.New(httpretry.Config{
		Policy: httpretry.Policy{AttemptTimeout: 5 * time.Second},
		Hosts: map[string]httpretry.Policy{
			"*.internal":      {MaxAttempts: 2},
			"api.example.com": {Backoff: httpretry.Backoff{Jitter: 50}},
		},
	})
	fmt.Println(err)
	// Output: httpretry: Hosts["api.example.com"].Backoff.Jitter is 50; want a fraction between 0 and 1, or Off
}

func ExampleWithCall() {
	server := flakyServer(http.StatusBadGateway)
	defer server.Close()

	// A search is a POST that is safe to repeat.
	var report httpretry.Report
	ctx := httpretry.WithCall(context.Background(), httpretry.Call{Idempotent: true, Report: &report})
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/search", nil)
	resp, err := httpretry.NewClient().Do(req)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", report.Attempts(), "attempts")
	// Output: 200 OK after 2 attempts
}

func ExampleAttempt_Peek() {
	server := flakyServer(http.StatusConflict)
	defer server.Close()

	transport, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{
		Classify: func(a httpretry.Attempt) httpretry.Decision {
			if a.Response != nil && a.Response.StatusCode == http.StatusConflict && string(a.Peek(9)) == "the index" {
				return httpretry.Decision{Verdict: httpretry.Retry}
			}
			return httpretry.Decision{}
		},
	}})
	if err != nil {
		log.Panic(err)
	}
	resp, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleDo() {
	retrier, err := httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{MaxAttempts: 2}})
	if err != nil {
		log.Panic(err)
	}
	errBusy := errors.New("busy")
	_, err = httpretry.Do(context.Background(), retrier, func(context.Context) (int, error) { return 0, errBusy })
	fmt.Println(err, errors.Is(err, errBusy))
	// Output: after 2 attempts: busy true
}
