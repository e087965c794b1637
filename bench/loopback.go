package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func fetch(client *http.Client, url string) {
	resp := must(client.Get(url))
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
}

func loopback(*testing.T) {
	heading("20,000 requests on loopback, in bursts of 64", append([]string{"The handler takes"}, libraryNames()...)...)
	for _, delay := range []time.Duration{0, time.Millisecond} {
		opened, speeds := make([]int64, len(libraries)), make([][]float64, len(libraries))
		for range 3 {
			for i, l := range libraries {
				connections, speed := bursts(l, delay)
				opened[i], speeds[i] = max(opened[i], connections), append(speeds[i], speed)
			}
		}
		cells := []string{delay.String()}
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
