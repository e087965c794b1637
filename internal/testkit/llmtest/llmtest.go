// Package llmtest models the rate limits of OpenAI and Anthropic, as their docs
// describe them, and plays a batch of prompts against that model. Run it inside a
// testing/synctest bubble.
package llmtest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The models. Each has its own buckets.
const (
	BatchModel = "batch-model"
	OtherModel = "other-model"
)

// A Server is a base transport that stands for a vendor.
type Server struct {
	Anthropic  bool // send Anthropic's headers, and not OpenAI's
	RetryAfter bool

	// These limits are for each Window, which is a minute by default. Only
	// Anthropic has one on Output.
	Requests, Tokens, Output float64
	Fixed                    bool // The limits are reset as each Window ends, as some gateways do.
	Window                   time.Duration

	BytesPerToken float64       // mean, which each prompt differs from by up to 15%; zero means 4
	Latency       time.Duration // A success takes from half to one and a half times this. The default is 3 s.
	ReadsLate     bool          // The headers show the buckets when the answer leaves, not when the request arrives.

	mu     sync.Mutex
	quotas map[string]*quota
}

// refusalTime is how long a 429 takes.
const refusalTime = 100 * time.Millisecond

// outputTokens is the length of every answer.
const outputTokens = 300

type quota struct {
	requests, tokens, output bucket
	received, refused        int
	last                     time.Time // when the last request that was served arrived
}

type bucket struct {
	limit, rate, level, used float64
	at                       time.Time
	fixed                    time.Duration // length of a fixed window; zero for a bucket that refills evenly
}

func (b *bucket) refill() {
	now := time.Now()
	if b.fixed == 0 {
		b.level = min(b.level+b.rate*now.Sub(b.at).Seconds(), b.limit)
	} else if now.Truncate(b.fixed).After(b.at) {
		b.level = b.limit
	}
	b.at = now
}

func (b *bucket) take(n float64) {
	b.refill()
	b.level -= n
	b.used += n
}

// until returns how long the bucket needs to hold n.
func (b *bucket) until(n float64) time.Duration {
	b.refill()
	if b.limit == 0 || b.level >= n {
		return 0
	}
	if b.fixed > 0 {
		return time.Until(b.at.Truncate(b.fixed).Add(b.fixed))
	}
	return time.Duration((n - b.level) / b.rate * float64(time.Second))
}

func (s *Server) quotaOf(model string) *quota {
	if s.quotas == nil {
		s.quotas = map[string]*quota{}
	}
	if s.quotas[model] == nil {
		full := func(limit float64) bucket {
			window := cmp.Or(s.Window, time.Minute)
			b := bucket{limit: limit, level: limit, rate: limit / window.Seconds(), at: time.Now()}
			if s.Fixed {
				b.fixed = window
			}
			return b
		}
		s.quotas[model] = &quota{requests: full(s.Requests), tokens: full(s.Tokens), output: full(s.Output)}
	}
	return s.quotas[model]
}

// RoundTrip serves or refuses a prompt.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	var body bytes.Buffer
	body.Grow(int(req.ContentLength) + bytes.MinRead)
	if _, err := body.ReadFrom(req.Body); cmp.Or(err, req.Body.Close()) != nil {
		return nil, io.ErrUnexpectedEOF
	}
	model := BatchModel
	if bytes.Contains(body.Bytes(), []byte(OtherModel)) {
		model = OtherModel
	}
	chance := float64(body.Len()*7919%1000) / 1000 // Each attempt of a prompt draws the same.
	tokens := float64(body.Len()) / cmp.Or(s.BytesPerToken, 4) * (0.85 + 0.3*chance)

	h := http.Header{"Content-Type": {"application/json"}}
	q, wait := s.admit(model, tokens, h)
	status, text := http.StatusOK, "{}"
	takes := time.Duration((0.5 + chance) * float64(cmp.Or(s.Latency, 3*time.Second)))
	if wait > 0 {
		status = http.StatusTooManyRequests
		text = `{"type":"error","error":{"type":"rate_limit_error","message":"Rate limit reached"}}`
		takes = refusalTime
		if s.RetryAfter {
			h.Set("Retry-After", fmt.Sprint(math.Ceil(wait.Seconds())))
		}
	}
	select {
	case <-time.After(takes):
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if wait == 0 {
		q.output.take(outputTokens)
	}
	if s.ReadsLate {
		s.describe(q, h)
	}
	h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	return &http.Response{StatusCode: status, Header: h, Body: io.NopCloser(strings.NewReader(text)), ContentLength: int64(len(text)), Request: req}, nil
}

// admit returns how long the request should have waited, or zero if it is served.
func (s *Server) admit(model string, tokens float64, h http.Header) (*quota, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.quotaOf(model)
	q.received++
	wait := max(q.requests.until(1), q.tokens.until(tokens), q.output.until(1))
	if wait > 0 {
		q.refused++
	} else {
		q.requests.take(1)
		q.tokens.take(tokens)
		q.last = time.Now()
	}
	s.describe(q, h)
	return q, wait
}

func (s *Server) describe(q *quota, h http.Header) {
	set := func(b *bucket, openAI, anthropic string, roundTo float64) {
		full, number := b.until(b.limit), func(n float64) string { return strconv.Itoa(int(max(n, 0))) }
		switch {
		case b.limit == 0:
		case s.Anthropic:
			remaining := b.level
			if roundTo > 1 {
				remaining = math.Round(b.level/roundTo) * roundTo
			}
			h.Set("Anthropic-Ratelimit-"+anthropic+"-Limit", number(b.limit))
			h.Set("Anthropic-Ratelimit-"+anthropic+"-Remaining", number(remaining))
			h.Set("Anthropic-Ratelimit-"+anthropic+"-Reset", time.Now().Add(full).UTC().Format(time.RFC3339))
		default:
			h.Set("X-Ratelimit-Limit-"+openAI, number(b.limit))
			h.Set("X-Ratelimit-Remaining-"+openAI, number(b.level))
			h.Set("X-Ratelimit-Reset-"+openAI, full.Round(time.Millisecond).String())
		}
	}
	set(&q.requests, "Requests", "Requests", 1)
	set(&q.tokens, "Tokens", "Input-Tokens", 1000)
	set(&q.output, "", "Output-Tokens", 1000)
}
