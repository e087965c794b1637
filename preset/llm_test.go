package preset_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/llmtest"
	"github.com/httpretry/httpretry/preset"
)

func over(t require.TestingT, base http.RoundTripper, p httpretry.Policy) *httpretry.Transport {
	transport, err := httpretry.New(httpretry.Config{Base: base, Policy: p})
	require.NoError(t, err)
	return transport
}

func promptBody(model, text string) []byte {
	return []byte(`{"messages":[{"content":"` + text + `"}],"model":"` + model + `"}`)
}

func post(ctx context.Context, transport http.RoundTripper, body []byte) bool {
	req, _ := http.NewRequestWithContext(ctx, "POST", "https://vendor.test/v1/messages", bytes.NewReader(body))
	resp, err := transport.RoundTrip(req)
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}

func TestBatch(t *testing.T) {
	const prompts = 120
	for name, tc := range map[string]struct {
		processes int
		change    func(*llmtest.Server)
	}{
		"tokens":                  {1, func(*llmtest.Server) {}},
		"few tokens":              {1, func(s *llmtest.Server) { s.Tokens = 30_000 }},
		"few requests":            {1, func(s *llmtest.Server) { s.Requests = 10 }},
		"a short window":          {1, func(s *llmtest.Server) { s.Window, s.Latency = 5*time.Second, time.Second/5 }},
		"dense text":              {1, func(s *llmtest.Server) { s.BytesPerToken = 2 }},
		"cached prompts":          {1, func(s *llmtest.Server) { s.BytesPerToken, s.Tokens = 16, 30_000 }},
		"slow, with late headers": {1, func(s *llmtest.Server) { s.Latency, s.ReadsLate = 20*time.Second, true }},
		"two processes":           {2, func(*llmtest.Server) {}},
	} {
		for _, p := range []httpretry.Policy{preset.OpenAI(), preset.Anthropic()} {
			for _, workers := range []int{32, prompts} {
				for _, retryAfter := range []bool{true, false} {
					t.Run(fmt.Sprint(name, " ", p.Name, " ", workers, " ", retryAfter), func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) {
							server := &llmtest.Server{Anthropic: p.Name == "anthropic", RetryAfter: retryAfter, Requests: 500, Tokens: 80_000}
							tc.change(server)
							processes := []*httpretry.Transport{over(t, server, p), over(t, server, p)}[:tc.processes]
							var calls atomic.Int64
							got := server.Run(prompts, workers, func(model, text string) bool {
								return post(t.Context(), processes[int(calls.Add(1))%len(processes)], promptBody(model, text))
							})
							assert.Zero(t, got.Lost+got.OtherLost, got)
							mostRefused := 0.1 * float64(tc.processes)
							if server.Window > 0 { // That batch is so short that an unlucky start can make up a fifth of it.
								mostRefused = 0.3
							}
							assert.LessOrEqual(t, got.Refused, mostRefused, got)
							assert.GreaterOrEqual(t, got.Used, 0.9, got)
							assert.LessOrEqual(t, got.OtherSlowest, max(server.Latency, 3*time.Second)*3/2, got)
						})
					})
				}
			}
		}
	}
}

func TestBatchUnderALimitOnOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &llmtest.Server{Anthropic: true, RetryAfter: true, Requests: 500, Tokens: 2e6, Output: 16_000}
		transport := over(t, server, preset.Anthropic())
		got := server.Run(300, 32, func(model, text string) bool { return post(t.Context(), transport, promptBody(model, text)) })
		assert.Zero(t, got.Lost, got)
		assert.LessOrEqual(t, got.Refused, 0.1, got)
		assert.GreaterOrEqual(t, got.Used, 0.9, got)
	})
}

func TestBatchThroughAGatewayWithFixedWindows(t *testing.T) {
	for _, tokens := range []float64{40_000, 200_000} {
		synctest.Test(t, func(t *testing.T) {
			server := &llmtest.Server{Fixed: true, Requests: 500, Tokens: tokens}
			transport := over(t, server, preset.OpenAI())
			got := server.Run(200, 32, func(model, text string) bool { return post(t.Context(), transport, promptBody(model, text)) })
			assert.Zero(t, got.Lost, got)
			assert.LessOrEqual(t, got.Refused, 0.4, got)
		})
	}
}

func TestCallWithADeadlinePassesABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &llmtest.Server{Requests: 500, Tokens: 80_000}
		transport := over(t, server, preset.OpenAI())
		var interactive sync.WaitGroup
		interactive.Go(func() {
			for range 10 {
				time.Sleep(10 * time.Second)
				ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
				assert.True(t, post(ctx, transport, promptBody(llmtest.BatchModel, "hello")))
				cancel()
			}
		})
		assert.Zero(t, server.Run(100, 100, func(model, text string) bool { return post(t.Context(), transport, promptBody(model, text)) }).Lost)
		interactive.Wait()
	})
}

// reporting serves every request, and reports these headers.
func reporting(pairs ...string) roundTripper {
	h := header(pairs)
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: h, Body: http.NoBody}, nil
	}
}

func TestEmptyBucketIsUsableBeforeItIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := over(t, reporting("X-RateLimit-Limit-Requests", "8640", "X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "24h0m0s"), preset.OpenAI())
		start := time.Now()
		for range 3 {
			assert.True(t, post(t.Context(), transport, promptBody("m", "hello")))
		}
		assert.InDelta(t, 15, time.Since(start).Seconds(), 6)
	})
}

func TestWrongBucketFailsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := over(t, reporting("X-RateLimit-Limit-Tokens", "1000", "X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "24h0m0s"), preset.OpenAI())
		start := time.Now()
		for range 10 {
			assert.True(t, post(t.Context(), transport, promptBody("m", strings.Repeat("the ", 500))))
		}
		assert.Zero(t, time.Since(start))
	})
}

func TestStatedRateStaysInRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := preset.OpenAI()
		p.Throttle.Rate = 2
		transport, start := over(t, reporting(), p), time.Now()
		for range 3 {
			post(t.Context(), transport, promptBody("m", strings.Repeat("the ", 500)))
		}
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestLargePromptIsNotCopied(t *testing.T) {
	transport, body := over(t, reporting(), preset.OpenAI()), promptBody("m", strings.Repeat("the ", 4<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.True(t, post(t.Context(), transport, body))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(256<<10))
}

// BenchmarkPrompt times a POST that succeeds, over a base that does not read it.
func BenchmarkPrompt(b *testing.B) {
	base := reporting(
		"X-RateLimit-Limit-Requests", "1000000000", "X-RateLimit-Remaining-Requests", "999999999", "X-RateLimit-Reset-Requests", "1ms",
		"X-RateLimit-Limit-Tokens", "100000000000", "X-RateLimit-Remaining-Tokens", "99999999000", "X-RateLimit-Reset-Tokens", "1ms",
	)
	bySize := func(req *http.Request) float64 { return float64(req.ContentLength) }
	for _, p := range []httpretry.Policy{
		{Name: "default"}, {Name: "cost", Throttle: &httpretry.Throttle{Cost: bySize}}, preset.OpenAI(),
	} {
		for _, size := range []int{1 << 10, 32 << 10, 1 << 20} {
			const line = `A line of a document, with one \"quoted\" word, and about as long as lines usually are. \n`
			transport, body := over(b, base, p), promptBody("m", strings.Repeat(line, size/len(line)))
			b.Run(fmt.Sprint(p.Name, "/", size>>10, "KiB"), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					post(b.Context(), transport, body)
				}
			})
		}
	}
}

func TestBatchAfterOtherTraffic(t *testing.T) {
	for name, tokensBefore := range map[string]float64{"light use": 80_000, "a limit that was higher": 4e6} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &llmtest.Server{Anthropic: true, Requests: 500, Tokens: tokensBefore, ReadsLate: true}
				transport := over(t, roundTripper(func(req *http.Request) (*http.Response, error) { return server.RoundTrip(req) }), preset.Anthropic())
				for range 300 {
					post(t.Context(), transport, promptBody(llmtest.BatchModel, strings.Repeat("the ", 1500)))
				}
				server = &llmtest.Server{Anthropic: true, Requests: 500, Tokens: 80_000, ReadsLate: true}
				post(t.Context(), transport, promptBody(llmtest.BatchModel, "hello"))
				got := server.Run(120, 120, func(model, text string) bool { return post(t.Context(), transport, promptBody(model, text)) })
				assert.Zero(t, got.Lost, got)
				assert.LessOrEqual(t, got.Refused, 0.1, got)
			})
		})
	}
}

func TestPromptOverTheLimitFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		low := answer{status: 200, header: []string{"X-Ratelimit-Limit-Tokens", "30000", "X-Ratelimit-Remaining-Tokens", "100", "X-Ratelimit-Reset-Tokens", "59.8s"}}
		transport, _ := vendor(t, preset.OpenAI(), low)
		ask := func(tokens int) bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			return post(ctx, transport, promptBody("m", strings.Repeat("word", tokens)))
		}
		ask(1000)
		var ahead sync.WaitGroup
		for _, tokens := range []int{1000, 500_000} {
			ahead.Go(func() { ask(tokens) })
			synctest.Wait()
		}
		assert.True(t, ask(100))
		ahead.Wait()
	})
}

// The estimates start a hundred times too high, so they are no reason to refuse a call.
func TestCachedPromptsWithDeadlinesAreAllSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &llmtest.Server{Anthropic: true, Requests: 1000, Tokens: 30_000, BytesPerToken: 400, Latency: 4 * time.Second}
		transport, body := over(t, server, preset.Anthropic()), promptBody("m", strings.Repeat("abc ", 5000))
		var calls sync.WaitGroup
		for i := range 150 {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
				defer cancel()
				assert.True(t, post(ctx, transport, body), i)
			})
			time.Sleep(time.Second / 5)
		}
		calls.Wait()
	})
}
