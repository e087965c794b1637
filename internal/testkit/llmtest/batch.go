package llmtest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The prompts of a batch have between these many tokens, evenly spread.
const (
	leastTokens = 200
	mostTokens  = 9000
	largeTokens = 7000
)

// otherEvery is how often a call goes to OtherModel while a batch runs.
const otherEvery = 5 * time.Second

// A Send makes one call, and reports whether it succeeded.
type Send func(model, prompt string) bool

// A Result is what a batch came to.
type Result struct {
	Lost, LargeLost int
	Refused         float64       // share of the requests
	Used            float64       // share of the tightest quota, until the last request that was served
	Took            time.Duration // time until the last call ended
	OtherLost       int
	OtherSlowest    time.Duration
}

func (r Result) String() string {
	return fmt.Sprintf("lost %d (%d large), %.1f%% refused, %.1f%% of the quota used, done in %.0f s; other model: lost %d, slowest %.1f s",
		r.Lost, r.LargeLost, 100*r.Refused, 100*r.Used, r.Took.Seconds(), r.OtherLost, r.OtherSlowest.Seconds())
}

// Run has so many workers share so many prompts, while another model is called now and then.
func (s *Server) Run(prompts, workers int, send Send) (r Result) {
	random, sizes := rand.New(rand.NewPCG(1, 2)), make([]int, prompts)
	for i := range sizes {
		sizes[i] = leastTokens + random.IntN(mostTokens-leastTokens+1)
	}
	text := strings.Repeat("the ", mostTokens)

	var mu sync.Mutex
	var batch, others sync.WaitGroup
	var taken atomic.Int64
	start, done := time.Now(), make(chan struct{})
	for range workers {
		batch.Go(func() {
			for i := int(taken.Add(1)); i <= prompts; i = int(taken.Add(1)) {
				if tokens := sizes[i-1]; !send(BatchModel, text[:4*tokens]) {
					mu.Lock()
					r.Lost++
					if tokens >= largeTokens {
						r.LargeLost++
					}
					mu.Unlock()
				}
			}
		})
	}
	others.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(otherEvery):
			}
			began := time.Now()
			if !send(OtherModel, text[:4*leastTokens]) {
				r.OtherLost++
			}
			r.OtherSlowest = max(r.OtherSlowest, time.Since(began))
		}
	})
	batch.Wait()
	took := time.Since(start)
	close(done)
	others.Wait()

	q := s.quotas[BatchModel]
	r.Took, r.Refused = took, float64(q.refused)/float64(q.received)
	for _, b := range []bucket{q.requests, q.tokens, q.output} {
		if b.limit > 0 {
			r.Used = max(r.Used, min(b.used/(b.limit+b.rate*q.last.Sub(start).Seconds()), 1))
		}
	}
	return r
}
