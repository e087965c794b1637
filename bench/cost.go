package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

// Every cost is measured against a real server on loopback, since a mock calls none of
// httptrace's hooks and so flatters a library that watches connections.

// A newRequest makes the request for one call.
type newRequest func() *http.Request

// timeBeside returns, for each of the others, its median time over plain's and its
// allocations beyond plain's. They take turns call by call, in random order, so that
// noise falls on all alike. Client and server share one core.
func timeBeside(calls int, request newRequest, plain http.RoundTripper, others ...http.RoundTripper) (cells []string) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	clients := []*http.Client{{Transport: plain}}
	for _, transport := range others {
		clients = append(clients, &http.Client{Transport: transport})
	}
	took := make([][]float64, len(clients))
	for range calls {
		for _, i := range rand.Perm(len(clients)) {
			req := request()
			start := time.Now()
			read(clients[i], req)
			took[i] = append(took[i], float64(time.Since(start)))
		}
	}
	allocations := func(client *http.Client) float64 {
		return testing.AllocsPerRun(min(calls, 200), func() { read(client, request()) })
	}
	base := allocations(clients[0])
	for i := 1; i < len(clients); i++ {
		cells = append(cells, fmt.Sprintf("%.2f, %.0f", median(took[i])/median(took[0]), allocations(clients[i])-base))
	}
	return cells
}

func read(client *http.Client, req *http.Request) {
	resp := must(client.Do(req))
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
	if resp.StatusCode != http.StatusOK {
		panic(resp.Status)
	}
}

// newPageServer reads each request, and answers with as many bytes as its header Size
// says. With the header Flaky, it refuses two requests in three.
func newPageServer(http2 bool) *httptest.Server {
	page := make([]byte, 10<<20)
	var flaky atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		if r.Header.Get("Flaky") != "" && flaky.Add(1)%3 != 0 {
			http.Error(w, "busy", http.StatusServiceUnavailable)
			return
		}
		size, _ := strconv.Atoi(r.Header.Get("Size"))
		w.Header().Set("ETag", `"v1"`)
		w.Header().Set("Content-Length", strconv.Itoa(size))
		must(w.Write(page[:size]))
	}))
	server.EnableHTTP2 = http2
	if http2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	return server
}

func getOf(url string, size int) newRequest {
	return func() *http.Request {
		req := must(http.NewRequest(http.MethodGet, url+"/v1/kind150/7", nil))
		req.Header.Set("Size", strconv.Itoa(size))
		return req
	}
}

func uploadOf(method, url string, size int, readOnce bool) newRequest {
	data := make([]byte, size)
	return func() *http.Request {
		var body io.Reader = bytes.NewReader(data)
		if readOnce {
			body = struct{ io.Reader }{body}
		}
		return must(http.NewRequest(method, url, body))
	}
}

func fileOf(t *testing.T, url string, size int) newRequest {
	name := t.TempDir() + "/upload"
	must(0, os.WriteFile(name, make([]byte, size), 0o600))
	return func() *http.Request {
		req := must(http.NewRequest(http.MethodPut, url, must(os.Open(name))))
		req.ContentLength = int64(size)
		return req
	}
}

// bareLoop is what a retry costs without a library: it sends a request until it succeeds.
type bareLoop struct{ http.RoundTripper }

func (t bareLoop) RoundTrip(req *http.Request) (*http.Response, error) {
	for {
		resp := must(t.RoundTripper.RoundTrip(req))
		if resp.StatusCode == http.StatusOK {
			return resp, nil
		}
		must(io.Copy(io.Discard, resp.Body))
		_ = resp.Body.Close()
	}
}

func cost(t *testing.T) {
	rivals := []library{libraries[atOurs], libraries[atRetryablehttp], libraries[atFailsafe], libraries[atRehttp]}
	columns := []string{"Call"}
	for _, l := range rivals {
		columns = append(columns, l.name)
	}
	heading("Time over plain net/http's, and allocations beyond its own", columns...)
	h1 := newPageServer(false)
	defer h1.Close()
	h2 := newPageServer(true)
	defer h2.Close()
	flaky := func() *http.Request {
		req := getOf(h1.URL, 700)()
		req.Header.Set("Flaky", "yes")
		return req
	}

	for _, c := range []struct {
		name    string
		server  *httptest.Server
		calls   int
		request newRequest
		retries bool
	}{
		{"GET", h1, 20_000, getOf(h1.URL, 700), false},
		{"POST, 1 KiB", h1, 20_000, uploadOf(http.MethodPost, h1.URL, 1<<10, false), false},
		{"GET over HTTP/2", h2, 10_000, getOf(h2.URL, 700), false},
		{"POST, 1 KiB, over HTTP/2", h2, 10_000, uploadOf(http.MethodPost, h2.URL, 1<<10, false), false},
		{"PUT, 1 MiB", h1, 500, uploadOf(http.MethodPut, h1.URL, 1<<20, false), false},
		{"PUT, 1 KiB read once", h1, 10_000, uploadOf(http.MethodPut, h1.URL, 1<<10, true), false},
		{"PUT, 500 KiB read once", h1, 500, uploadOf(http.MethodPut, h1.URL, 500<<10, true), false},
		{"PUT, 64 MiB read once", h1, 9, uploadOf(http.MethodPut, h1.URL, 64<<20, true), false},
		{"PUT, a 64 MiB file", h1, 9, fileOf(t, h1.URL, 64<<20), false},
		{"503, 503, 200, beside a bare loop", h1, 3000, flaky, true},
	} {
		plain := c.server.Client().Transport
		var others []http.RoundTripper
		for _, l := range rivals {
			if c.retries {
				others = append(others, l.wrap(plain, time.Nanosecond))
			} else {
				others = append(others, l.client(plain))
			}
		}
		if c.retries {
			plain = bareLoop{plain}
		}
		row(append([]string{c.name}, timeBeside(c.calls, c.request, plain, others...)...)...)
	}
}
