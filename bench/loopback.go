package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
)

func fetch(client *http.Client, url string) {
	resp := must(client.Get(url))
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
}

func loopback(t *testing.T) {
	heading("20,000 requests on loopback, in bursts of 64", append([]string{"The handler takes", "Target"}, libraryNames()...)...)
	for _, delay := range []time.Duration{0, time.Millisecond} {
		opened, speeds := make([]int64, len(libraries)), make([][]float64, len(libraries))
		for range 3 {
			for i, l := range libraries {
				connections, speed := bursts(l, delay)
				opened[i], speeds[i] = max(opened[i], connections), append(speeds[i], speed)
			}
		}
		met := opened[atOurs] <= 128 && median(speeds[atOurs]) >= 2*median(speeds[atRetryablehttp])
		cells := []string{delay.String(), verdict(t, "at most 128 connections, twice retryablehttp's speed", met)}
		for i := range libraries {
			cells = append(cells, fmt.Sprintf("%d connections, %.0f a second", opened[i], median(speeds[i])))
		}
		row(cells...)
	}
}

// bursts runs l on the pool that it has by default.
func bursts(l library, delay time.Duration) (connections int64, perSecond float64) {
	const count, size = 20_000/64 + 1, 64
	var opened atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(delay) }))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()

	client, start := &http.Client{Transport: l.client(nil)}, time.Now()
	for range count {
		var burst sync.WaitGroup
		for range size {
			burst.Go(func() { fetch(client, server.URL) })
		}
		burst.Wait()
	}
	return opened.Load(), count * size / time.Since(start).Seconds()
}

func download(t *testing.T) {
	heading("An uncut download on loopback, with MaxResumes", "Size", "Target", "httpretry", "bare transport")
	for _, size := range []int{10 << 20, 100 << 20, 1 << 30} {
		content := make([]byte, size)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
		}))
		bare := server.Client()
		clients := []*http.Client{{Transport: ours(httpretry.Policy{MaxResumes: 3})(bare.Transport)}, bare}
		speeds := make([][]float64, len(clients))
		for range max(21, 4<<30/size) {
			for i, client := range clients {
				start := time.Now()
				fetch(client, server.URL)
				speeds[i] = append(speeds[i], float64(size>>20)/time.Since(start).Seconds())
			}
		}
		server.Close()
		with, without := median(speeds[0]), median(speeds[1])
		row(fmt.Sprint(size>>20, " MiB"), verdict(t, "within 5%", with >= 0.95*without), fmt.Sprintf("%.0f MiB/s", with), fmt.Sprintf("%.0f MiB/s", without))
	}
}

// overhead compares a call with and without us, on one kept-alive connection. The
// two take turns call by call, so that noise falls on both alike.
func overhead(t *testing.T) {
	heading("One call at a time on loopback", "Call", "Target", "httpretry", "bare transport")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		must(io.WriteString(w, "{}"))
	}))
	defer server.Close()
	bare := server.Client()
	clients := []*http.Client{{Transport: httpretry.Wrap(bare.Transport)}, bare}
	file := must(os.CreateTemp(t.TempDir(), ""))
	must(file.Write(make([]byte, 256<<20)))
	must(0, file.Close())

	for _, c := range []struct {
		name    string
		runs    int
		most    float64
		request func() *http.Request
	}{
		{"GET", 50_000, 1.02, func() *http.Request { return must(http.NewRequest(http.MethodGet, server.URL, nil)) }},
		{"POST, 1 KiB", 50_000, 1.05, func() *http.Request {
			return must(http.NewRequest(http.MethodPost, server.URL, bytes.NewReader(make([]byte, 1<<10))))
		}},
		{"PUT, a 256 MiB file", 21, 1.1, func() *http.Request {
			req := must(http.NewRequest(http.MethodPut, server.URL, must(os.Open(file.Name()))))
			req.ContentLength = 256 << 20
			return req
		}},
	} {
		took := make([][]float64, len(clients))
		for range c.runs {
			for i, client := range clients {
				req, start := c.request(), time.Now()
				read(client, req)
				took[i] = append(took[i], float64(time.Since(start)))
			}
		}
		with, without := median(took[0]), median(took[1])
		target := fmt.Sprintf("%.3f; at most %v", with/without, c.most)
		row(c.name, verdict(t, target, with/without <= c.most), time.Duration(with).String(), time.Duration(without).String())
	}
}
