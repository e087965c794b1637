package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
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
	heading("20,000 requests on loopback, in bursts of 64", "Library, with its own pool", "Connections", "Requests a second", "Target")
	const bursts, size = 20_000/64 + 1, 64
	opened, speeds := make([]int64, len(libraries)), make([]float64, len(libraries))
	for i, l := range libraries {
		var connections atomic.Int64
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) }))
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		}
		server.Start()
		client, start := &http.Client{Transport: l.client(nil)}, time.Now()
		for range bursts {
			var burst sync.WaitGroup
			for range size {
				burst.Go(func() { fetch(client, server.URL) })
			}
			burst.Wait()
		}
		opened[i], speeds[i] = connections.Load(), bursts*size/time.Since(start).Seconds()
		server.Close()
	}
	target := verdict(t, "at most 128, and twice retryablehttp's speed", opened[atOurs] <= 128 && speeds[atOurs] >= 2*speeds[atRetryablehttp])
	for i, l := range libraries {
		row(l.name, fmt.Sprint(opened[i]), fmt.Sprintf("%.0f", speeds[i]), target)
		target = ""
	}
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
		rounds := max(21, 4<<30/size)
		for range rounds {
			for i, client := range clients {
				start := time.Now()
				fetch(client, server.URL)
				speeds[i] = append(speeds[i], float64(size>>20)/time.Since(start).Seconds())
			}
		}
		server.Close()
		slices.Sort(speeds[0])
		slices.Sort(speeds[1])
		with, without := speeds[0][rounds/2], speeds[1][rounds/2]
		row(fmt.Sprint(size>>20, " MiB"), verdict(t, "within 5%", with >= 0.95*without), fmt.Sprintf("%.0f MiB/s", with), fmt.Sprintf("%.0f MiB/s", without))
	}
}
