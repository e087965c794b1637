package guide

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// serve makes h answer client's requests to host, on a network in memory. h is told
// which request this is. It returns the server's URL.
func serve(t *testing.T, client *http.Client, host string, h func(w http.ResponseWriter, r *http.Request, n int)) string {
	t.Helper()
	var requests atomic.Int32
	network := wire.New(t)
	server := network.Serve(host, wire.HTTP1, func(w http.ResponseWriter, r *http.Request) { h(w, r, int(requests.Add(1))) })
	pool := poolOf(client)
	pool.Proxy = nil
	pool.DialContext = network.Dial
	return server.URL
}

// answers gives each status once, and then 200.
func answers(statuses ...int) func(http.ResponseWriter, *http.Request, int) {
	return func(w http.ResponseWriter, _ *http.Request, n int) {
		if n <= len(statuses) {
			w.WriteHeader(statuses[n-1])
		}
	}
}

// statusOf returns zero if the call or the reading of its body failed.
func statusOf(resp *http.Response, err error) int {
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0
	}
	return resp.StatusCode
}

func post(t *testing.T, client *http.Client, target string, header http.Header) int {
	t.Helper()
	req, err := http.NewRequest("POST", target, strings.NewReader("payload"))
	if !assert.NoError(t, err) {
		return 0
	}
	req.Header = header
	return statusOf(client.Do(req))
}

// captureLog collects what slog.Default writes. Read it only after the calls have ended.
func captureLog(t *testing.T) *strings.Builder {
	t.Helper()
	var lines strings.Builder
	original := log.Writer()
	t.Cleanup(func() { log.SetOutput(original) })
	log.SetOutput(&lines)
	return &lines
}

func TestTool(t *testing.T) {
	lines := captureLog(t)
	for outage, want := range map[time.Duration]int{290 * time.Second: 200, time.Hour: 503} {
		inBubble(t, "an outage of "+outage.String(), func(t *testing.T) {
			start := time.Now()
			client := newToolClient()
			target := serve(t, client, "api.test", func(w http.ResponseWriter, _ *http.Request, _ int) {
				if time.Since(start) < outage {
					w.WriteHeader(503)
				}
			})
			var workers sync.WaitGroup
			for range 10 {
				workers.Go(func() { assert.Equal(t, want, statusOf(client.Get(target))) })
			}
			workers.Wait()
			assert.WithinRange(t, time.Now(), start.Add(270*time.Second), start.Add(301*time.Second))
			assert.Contains(t, lines.String(), "cause=503")
		})
	}
	inBubble(t, "a batch of writes under a quota", func(t *testing.T) {
		var mu sync.Mutex
		served := map[int64]int{} // by second
		var applied atomic.Int32
		client := newToolClient()
		target := serve(t, client, "api.test", func(w http.ResponseWriter, _ *http.Request, _ int) {
			mu.Lock()
			defer mu.Unlock()
			if served[time.Now().Unix()] == 2 {
				w.WriteHeader(429)
				return
			}
			served[time.Now().Unix()]++
			applied.Add(1)
		})
		var workers sync.WaitGroup
		for range 10 {
			workers.Go(func() {
				for range 30 {
					assert.Equal(t, 200, post(t, client, target, nil))
				}
			})
		}
		workers.Wait()
		assert.EqualValues(t, 300, applied.Load())
	})
	inBubble(t, "a slow write and a quiet stream", func(t *testing.T) {
		client := newToolClient()
		target := serve(t, client, "api.test", func(w http.ResponseWriter, _ *http.Request, _ int) {
			time.Sleep(9 * time.Minute)
			w.(http.Flusher).Flush()
			time.Sleep(30 * time.Minute)
		})
		assert.Equal(t, 200, post(t, client, target, nil))
	})
	inBubble(t, "a broken download", func(t *testing.T) {
		const file = "0123456789"
		client := newToolClient()
		target := serve(t, client, "api.test", func(w http.ResponseWriter, r *http.Request, n int) {
			w.Header().Set("ETag", `"1"`)
			if n > 1 {
				http.ServeContent(w, r, "", time.Time{}, strings.NewReader(file))
				return
			}
			w.Header().Set("Accept-Ranges", "bytes")
			w.Header().Set("Content-Length", strconv.Itoa(len(file)))
			_, _ = io.WriteString(w, file[:4])
		})
		resp, err := client.Get(target)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, file, string(body))
	})
}

// serviceClient registers its metrics where no other test's are.
func serviceClient(t *testing.T) *http.Client {
	t.Helper()
	original := prometheus.DefaultRegisterer
	defer func() { prometheus.DefaultRegisterer = original }()
	prometheus.DefaultRegisterer = prometheus.NewRegistry()
	client, err := newServiceClient(time.Second)
	require.NoError(t, err)
	return client
}

func TestService(t *testing.T) {
	for path, want := range map[string]int{"/query": 200, "/index": 503} {
		inBubble(t, "POST "+path, func(t *testing.T) {
			client := serviceClient(t)
			assert.Equal(t, want, post(t, client, serve(t, client, "search.internal", answers(503))+path, nil))
		})
	}
	inBubble(t, "a hung replica", func(t *testing.T) {
		start := time.Now()
		client := serviceClient(t)
		target := serve(t, client, "api.test", func(_ http.ResponseWriter, r *http.Request, n int) {
			if n == 1 {
				<-r.Context().Done()
			}
		})
		assert.Equal(t, 200, statusOf(client.Get(target)))
		assert.Less(t, time.Since(start), 3*time.Second)
	})
}

func TestProxy(t *testing.T) {
	for name, c := range map[string]struct {
		key      string
		statuses []int
		want     int
	}{
		"a write with a key": {"1", []int{503}, 200},
		"a write with none":  {"", []int{503}, 503},
		"the last answer":    {"1", []int{503, 502, 418}, 418},
	} {
		inBubble(t, name, func(t *testing.T) {
			backend := new(url.URL)
			proxy := newProxy(backend)
			parsed, err := url.Parse(serve(t, &http.Client{Transport: proxy.Transport}, "api.test", answers(c.statuses...)))
			require.NoError(t, err)
			*backend = *parsed
			req := httptest.NewRequest("POST", "/", strings.NewReader("payload"))
			req.Header.Set("Idempotency-Key", c.key)
			recorder := httptest.NewRecorder()
			proxy.ServeHTTP(recorder, req)
			assert.Equal(t, c.want, recorder.Code)
		})
	}
}

func TestWebhook(t *testing.T) {
	event := http.Header{"Webhook-Id": {"event-1"}}
	inBubble(t, "every attempt is the same event", func(t *testing.T) {
		client := newWebhookClient(nil)
		target := serve(t, client, "hooks.test", func(w http.ResponseWriter, r *http.Request, n int) {
			body, _ := io.ReadAll(r.Body)
			assert.Equal(t, "event-1 payload", r.Header.Get("Webhook-Id")+" "+string(body))
			answers(500, 429, 522)(w, r, n)
		})
		assert.Equal(t, 200, post(t, client, target, event))
	})
	inBubble(t, "an event with no id is sent once", func(t *testing.T) {
		client := newWebhookClient(nil)
		assert.Equal(t, 503, post(t, client, serve(t, client, "hooks.test", answers(503)), nil))
	})
	inBubble(t, "a redirect is no delivery", func(t *testing.T) {
		client := newWebhookClient(nil)
		target := serve(t, client, "hooks.test", func(w http.ResponseWriter, r *http.Request, n int) {
			w.Header().Set("Location", "/moved")
			answers(301)(w, r, n)
		})
		assert.Equal(t, 301, post(t, client, target, event))
	})
	inBubble(t, "an address that the dialer refuses is tried once", func(t *testing.T) {
		var dials atomic.Int32
		client := newWebhookClient(&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			return nil, errors.New("private address")
		}})
		assert.Zero(t, post(t, client, "http://hooks.test", event))
		assert.EqualValues(t, 1, dials.Load())
	})
	for _, status := range []int{429, 500, 503} {
		inBubble(t, "a neighbour that always gets "+strconv.Itoa(status), func(t *testing.T) {
			var seen sync.Map
			client := newWebhookClient(nil)
			target := serve(t, client, "hooks.test", func(w http.ResponseWriter, r *http.Request, _ int) {
				_, again := seen.LoadOrStore(r.Header.Get("Webhook-Id"), true)
				if r.URL.Query().Get("customer") == "dead" || !again {
					w.WriteHeader(status)
				}
			})
			var senders sync.WaitGroup
			var lost atomic.Int32
			for i := range 200 {
				senders.Go(func() {
					start := time.Now()
					assert.Equal(t, status, post(t, client, target+"?customer=dead", event))
					assert.LessOrEqual(t, time.Since(start), time.Minute+time.Second)
				})
				senders.Go(func() {
					if post(t, client, target+"?customer=flaky", http.Header{"Webhook-Id": {strconv.Itoa(i)}}) != 200 {
						lost.Add(1)
					}
				})
				time.Sleep(500 * time.Millisecond)
			}
			senders.Wait()
			assert.Zero(t, lost.Load())
		})
	}
}

var (
	errPending = errors.New("pending")
	errBroken  = errors.New("broken")
)

// checks asks with a POST, as GraphQL does. A 202 is pending and a 410 is final.
func checks(client *http.Client, target string) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		req, err := http.NewRequestWithContext(ctx, "POST", target, nil)
		if err != nil {
			return 0, err
		}
		switch status := statusOf(client.Do(req)); status {
		case 200:
			return status, nil
		case 410:
			return status, httpretry.Permanent(errBroken)
		default:
			return status, errPending
		}
	}
}

func TestWaitFor(t *testing.T) {
	const ready = 20 * time.Minute
	for name, c := range map[string]struct {
		then     int // status once the resource has settled
		deadline time.Duration
		want     error
		ends     time.Duration
	}{
		"ready":    {200, time.Hour, nil, ready},
		"broken":   {410, time.Hour, errBroken, ready},
		"too late": {200, 10 * time.Minute, errPending, 10 * time.Minute},
	} {
		inBubble(t, name, func(t *testing.T) {
			start := time.Now()
			client := httpretry.NewClient()
			target := serve(t, client, "api.test", func(w http.ResponseWriter, r *http.Request, n int) {
				before := []int{202, 404, 503, 202, 500, 429}
				switch {
				case time.Since(start) >= ready:
					w.WriteHeader(c.then)
				case n%7 == 0:
					wire.ConnOf(r).Reset()
				default:
					w.WriteHeader(before[n%len(before)])
				}
			})
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			var waiters sync.WaitGroup
			for range 5 {
				waiters.Go(func() {
					_, err := waitFor(ctx, checks(client, target))
					assert.ErrorIs(t, err, c.want)
					assert.WithinDuration(t, start.Add(c.ends), time.Now(), 4*time.Second)
				})
			}
			waiters.Wait()
		})
	}
}

func TestAutoKey(t *testing.T) {
	// keysOf makes two calls, whose first attempts fail, and returns the key of every request.
	keysOf := func(t *testing.T, method, keyedHost, own string) (keys []string) {
		client := httpretry.NewClient()
		target := serve(t, client, "api.test", func(w http.ResponseWriter, r *http.Request, n int) {
			keys = append(keys, r.Header.Get("Idempotency-Key"))
			answers(503, 200, 503)(w, r, n)
		})
		client.Transport = autoKey{client.Transport.(*httpretry.Transport), keyedHost}
		req, err := http.NewRequest(method, target, nil)
		require.NoError(t, err)
		if own != "" {
			req.Header.Set("Idempotency-Key", own)
		}
		statusOf(client.Do(req))
		statusOf(client.Do(req))
		assert.Equal(t, own, req.Header.Get("Idempotency-Key"), "the caller's request was changed")
		return keys
	}
	for _, method := range []string{"POST", "PATCH"} {
		inBubble(t, "one key for each "+method, func(t *testing.T) {
			keys := keysOf(t, method, "api.test", "")
			require.Len(t, keys, 4)
			assert.Equal(t, []string{keys[0], keys[0], keys[2], keys[2]}, keys)
			assert.NotEqual(t, keys[0], keys[2])
		})
	}
	inBubble(t, "the caller's key stays", func(t *testing.T) {
		assert.Equal(t, []string{"mine", "mine", "mine", "mine"}, keysOf(t, "POST", "api.test", "mine"))
	})
	inBubble(t, "a read gets none", func(t *testing.T) {
		assert.Equal(t, []string{"", "", "", ""}, keysOf(t, "GET", "api.test", ""))
	})
	inBubble(t, "another host gets no key and no repeat", func(t *testing.T) {
		assert.Equal(t, []string{"", ""}, keysOf(t, "POST", "other.test", ""))
	})
}

func TestThePageQuotesARealReport(t *testing.T) {
	page, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		client := httpretry.NewClient()
		resp, err := client.Get(serve(t, client, "api.test", answers(500)))
		require.Equal(t, 500, statusOf(resp, err))
		assert.Contains(t, string(page), "\n"+httpretry.ReportOf(resp).String()+"\n")
	})
}
