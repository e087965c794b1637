package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
)

var hedging = httpretry.Policy{HedgeAfter: time.Second, Backoff: second}

func TestHedgeScenarios(t *testing.T) {
	p := httpretry.Policy{HedgeAfter: 50 * time.Millisecond}
	checkScenario(t, sim.SlowTail, p, bounds{0, 1.05, p99(100 * time.Millisecond)})
	checkScenario(t, sim.AllSlow, p, bounds{0, 1.15, nil})
}

func TestHedgeRace(t *testing.T) {
	const s = time.Second
	type attempt struct {
		takes  time.Duration
		status int // Zero is a transient error, and -1 a permanent one.
	}
	for name, tc := range map[string]struct {
		attempts []attempt
		winner   int
		took     time.Duration
	}{
		"no need":                    {[]attempt{{s / 2, 200}}, 0, s / 2},
		"the hedge wins":             {[]attempt{{9 * s, 200}, {s, 200}}, 1, 2 * s},
		"the first wins":             {[]attempt{{2 * s, 200}, {9 * s, 200}}, 0, 2 * s},
		"a 404 is an answer":         {[]attempt{{9 * s, 200}, {s, 404}}, 1, 2 * s},
		"the hedge gets a 409":       {[]attempt{{9 * s, 200}, {s, 409}}, 0, 9 * s},
		"the hedge gets a 503":       {[]attempt{{9 * s, 200}, {s, 503}}, 0, 9 * s},
		"the hedge gets a 500":       {[]attempt{{9 * s, 200}, {s, 500}}, 0, 9 * s},
		"a final answer stands":      {[]attempt{{2 * s, 500}, {2 * s, 0}}, 0, 3 * s},
		"even against a final error": {[]attempt{{2 * s, 500}, {2 * s, -1}}, 0, 3 * s},
		"the first fails":            {[]attempt{{2 * s, 0}, {9 * s, 200}}, 1, 10 * s},
		"both fail, then a retry":    {[]attempt{{2 * s, 503}, {2 * s, 0}, {5 * s, 200}}, 2, 9 * s},
		"a quick failure, a hedge":   {[]attempt{{0, 503}, {9 * s, 200}, {s, 200}}, 2, 3 * s},
	} {
		virtual(t, name, func(t *testing.T) {
			var mu sync.Mutex
			var bodies []*trackedBody
			var contexts []context.Context
			base := step(func(req *http.Request) (*http.Response, error) { // deaf to cancellation, the worst case
				i := httpretry.AttemptNumber(req.Context()) - 1
				time.Sleep(tc.attempts[i].takes)
				mu.Lock()
				defer mu.Unlock()
				if contexts = append(contexts, req.Context()); tc.attempts[i].status == 0 {
					return nil, io.EOF
				}
				if tc.attempts[i].status < 0 {
					return nil, errBoom
				}
				bodies = append(bodies, oneShot(fmt.Sprint(i)))
				return answerWith(tc.attempts[i].status, func() io.Reader { return bodies[len(bodies)-1] })(req)
			})
			p := hedging
			p.MaxAttempts = 3
			got := get(with(t, base, p), testURL)
			assert.Equal(t, reply{status: tc.attempts[tc.winner].status, body: fmt.Sprint(tc.winner), took: tc.took}, got)

			time.Sleep(time.Minute)
			mu.Lock()
			defer mu.Unlock()
			require.Len(t, contexts, len(tc.attempts))
			for _, ctx := range contexts {
				require.Error(t, ctx.Err())
			}
			for _, body := range bodies {
				assert.EqualValues(t, 1, body.closes.Load())
			}
		})
	}
}

func TestWhatIsNotHedged(t *testing.T) {
	for name, change := range map[string]func(*httpretry.Policy, *http.Request){
		"a DELETE":            func(_ *httpretry.Policy, r *http.Request) { r.Method = "DELETE" },
		"a GET with a body":   func(_ *httpretry.Policy, r *http.Request) { r.Body = oneShot("query") },
		"an upgrade":          func(_ *httpretry.Policy, r *http.Request) { r.Header.Set("Upgrade", "websocket") },
		"an SDK's retry":      func(_ *httpretry.Policy, r *http.Request) { r.Header.Set("X-Stainless-Retry-Count", "1") },
		"a single attempt":    func(p *httpretry.Policy, _ *http.Request) { p.MaxAttempts = 1 },
		"an unsafe GET":       func(p *httpretry.Policy, _ *http.Request) { p.Methods = []string{} },
		"a call with no turn": func(p *httpretry.Policy, _ *http.Request) { p.Throttle = &httpretry.Throttle{Rate: 0.5} },
	} {
		virtual(t, name, func(t *testing.T) {
			base, p, req := play(after(9*time.Second, answer(200))), hedging, request(t.Context(), "GET", testURL, nil)
			change(&p, req)
			assert.Equal(t, 9*time.Second, roundTrip(with(t, base, p), req).took)
			assert.Equal(t, 1, base.count())
		})
	}
}

func TestHedgeSpendsAFreePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(after(9*time.Second, answer(200)))
		transport := with(t, base, hedging)
		inParallel(100, func(int) { assert.Equal(t, 9*time.Second, get(transport, testURL).took) })
		assert.Equal(t, 110, base.count())
	})
}

func TestHedgeKeepsTheOthersRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(after(2*time.Second, answer(503)), answer(429, "Retry-After", "30"), answer(200))
		assert.Equal(t, 32*time.Second, get(with(t, base, hedging), testURL).took)
	})
}

func TestPanicInAHedgeReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(hang, func(*http.Request) (*http.Response, error) { panic("in the base") })
		assert.PanicsWithValue(t, "in the base", func() { get(with(t, base, hedging), testURL) })
	})
}

func TestHedgeCancelsTheLoserAndStreamsTheWinner(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		cancelled := make(chan struct{})
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			if n == 1 {
				<-r.Context().Done()
				close(cancelled)
				return
			}
			flush(w)
			<-cancelled
			_, _ = io.WriteString(w, "whole")
		})
		assert.Equal(t, "whole", get(with(t, s.base, httpretry.Policy{HedgeAfter: 20 * time.Millisecond}), s.URL).body)
	})
}

func TestHedgeWithNoSlotGivesItsPermitBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedging
		p.Throttle, p.Budget = &httpretry.Throttle{Rate: 0.5}, httpretry.Budget{Reserve: 1}
		transport := with(t, after(1100*time.Millisecond, answer(200)), p)
		get(transport, testURL)
		assert.Empty(t, transport.Status().Origins)
	})
}

func TestConflictThatAHedgeMeetsIsRetried(t *testing.T) {
	virtual(t, "though the first attempt has failed by then", func(t *testing.T) {
		base := play(after(60*time.Millisecond, answer(503)), after(20*time.Millisecond, answer(409)), answer(200))
		assert.Equal(t, 200, get(with(t, base, httpretry.Policy{HedgeAfter: 50 * time.Millisecond}), testURL).status)
	})
}
