package httpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/httpretry/httpretry"
)

func TestDeadPathsLeavePermitsToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		transport := httpretry.Wrap(after(10*time.Millisecond, func(req *http.Request) (*http.Response, error) {
			age := time.Since(start)
			if blip := age > 20*time.Second && age < 22*time.Second; blip || (strings.HasPrefix(req.URL.Path, "/reports/") && age < 30*time.Second) {
				return answer(503)(req)
			}
			return answer(200)(req)
		}))
		var calls sync.WaitGroup
		call := func(path string, i int) int {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			return roundTrip(transport, request(ctx, "GET", fmt.Sprint("https://api.test/", path, "/", i), nil)).status
		}
		every(&calls, time.Second/50, 2000, func(i int) { assert.Equal(t, 200, call("orders", i)) })
		every(&calls, time.Second/25, 1000, func(i int) {
			if status := call("reports", i); i >= 750 {
				assert.Equal(t, 200, status, i)
			}
		})
		calls.Wait()
	})
}

func TestRoutesHaveTheirOwnBudgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		transport := with(t, answer(502), httpretry.Policy{MaxAttempts: 1, Routes: routes{"/search": {}}})
		get(transport, "https://api.test/search")
		time.Sleep(time.Second)
		get(transport, testURL)
		assert.ElementsMatch(t, []httpretry.OriginStatus{
			{Origin: "api.test:443", Route: "/search", Since: start, Cause: "502", Free: 10},
			{Origin: "api.test:443", Since: start.Add(time.Second), Cause: "502", Free: 10},
		}, transport.Status().Origins)
	})
}

// recordEvents returns a transport, and a function that gives its events so far.
func recordEvents(t *testing.T, base http.RoundTripper, p httpretry.Policy) (*httpretry.Transport, func(...httpretry.EventKind) []httpretry.Event) {
	var mu sync.Mutex
	var all []httpretry.Event
	var transport *httpretry.Transport
	transport = build(t, httpretry.Config{Base: base, Policy: p, OnEvent: func(_ context.Context, e httpretry.Event) {
		if e.Kind == httpretry.EventOriginDown || e.Kind == httpretry.EventOriginUp {
			transport.Status() // It would deadlock if a lock were held.
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, e)
	}})
	return transport, func(kinds ...httpretry.EventKind) (events []httpretry.Event) {
		for _, e := range all {
			if slices.Contains(kinds, e.Kind) {
				events = append(events, e)
			}
		}
		return events
	}
}

func TestOriginGoesDownAndComesUpOnce(t *testing.T) {
	for cause, failure := range map[string]step{"503": answer(503), "500": answer(500), "timeout": hang} {
		virtual(t, cause, func(t *testing.T) {
			transport, events := recordEvents(t, during(time.Minute, failure, answer(200)), httpretry.Policy{})
			var calls sync.WaitGroup
			every(&calls, time.Second/10, 1000, func(int) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second/20)
				defer cancel()
				roundTrip(transport, request(ctx, "GET", testURL, nil))
			})
			calls.Wait()
			assert.Equal(t, []httpretry.Event{
				{Kind: httpretry.EventOriginDown, Policy: "default", Host: "api.test", Cause: cause},
				{Kind: httpretry.EventOriginUp, Policy: "default", Host: "api.test"},
			}, events(httpretry.EventOriginDown, httpretry.EventOriginUp))
			assert.Empty(t, transport.Status().Origins)
		})
	}
}

func TestSilenceIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(503))
		transport, events := recordEvents(t, base, httpretry.Policy{Backoff: second})
		for range 3 {
			assert.Equal(t, 4*time.Second, get(transport, testURL).took)
			time.Sleep(time.Hour)
		}
		assert.Empty(t, events(httpretry.EventOriginDown))
	})
}

func TestEveryRetryThatIsAnnouncedIsSentOnTime(t *testing.T) {
	type dueKey struct{}
	synctest.Test(t, func(t *testing.T) {
		var announced, sent, queued atomic.Int32
		outage := during(20*time.Second, answer(503), answer(200))
		transport := build(t, httpretry.Config{
			Base: step(func(req *http.Request) (*http.Response, error) {
				if httpretry.AttemptNumber(req.Context()) > 1 {
					sent.Add(1)
					assert.False(t, time.Now().After(*req.Context().Value(dueKey{}).(*time.Time)))
				}
				return outage(req)
			}),
			OnEvent: func(ctx context.Context, e httpretry.Event) {
				switch {
				case e.Kind == httpretry.EventRetry:
					announced.Add(1)
					*ctx.Value(dueKey{}).(*time.Time) = time.Now().Add(e.Wait)
				case e.Kind == httpretry.EventWaiting && e.Cause == "budget":
					queued.Add(1)
				}
			},
		})
		var calls sync.WaitGroup
		every(&calls, time.Second/20, 500, func(int) {
			roundTrip(transport, request(context.WithValue(t.Context(), dueKey{}, new(time.Time)), "GET", testURL, nil))
		})
		calls.Wait()
		assert.Equal(t, sent.Load(), announced.Load())
		assert.Greater(t, sent.Load(), int32(100))
		assert.Greater(t, queued.Load(), sent.Load())
	})
}

func TestNoCallLeavesAnythingInTheBudget(t *testing.T) {
	type plan struct {
		Start, GiveUp time.Duration
		Ending        string
		Answers       []int // 0 is a panic, and 1 a timeout.
	}
	milliseconds := func(t *rapid.T, most int) time.Duration {
		return time.Duration(rapid.IntRange(0, most).Draw(t, "ms")) * time.Millisecond
	}
	plans := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) plan {
		return plan{
			milliseconds(t, 20), milliseconds(t, 100),
			rapid.SampledFrom([]string{"cancel", "deadline", "patient"}).Draw(t, "ending"),
			rapid.SliceOfN(rapid.SampledFrom([]int{503, 503, 502, 200, 200, 404, 429, 500, 0, 1}), 5, 5).Draw(t, "answers"),
		}
	}), 1, 40)
	type answersKey struct{}
	base := step(func(req *http.Request) (*http.Response, error) {
		time.Sleep(time.Millisecond)
		switch status := req.Context().Value(answersKey{}).([]int)[httpretry.AttemptNumber(req.Context())-1]; status {
		case 0:
			panic("in the base")
		case 1:
			return nil, context.DeadlineExceeded
		default:
			return answer(status)(req)
		}
	})

	rapid.Check(t, func(t *rapid.T) {
		plans, reserve := plans.Draw(t, "plans"), rapid.IntRange(1, 4).Draw(t, "reserve")
		backoff := rapid.SampledFrom([]httpretry.Backoff{{}, quick}).Draw(t, "backoff")
		rapid.SyncTest(t, func(t *rapid.T) {
			transport := with(t, base, httpretry.Policy{Backoff: backoff, Budget: httpretry.Budget{Reserve: reserve}})
			inParallel(len(plans), func(i int) {
				p := plans[i]
				time.Sleep(p.Start)
				defer func() { assert.Contains(t, []any{nil, "in the base"}, recover()) }()
				ctx, cancel := context.WithCancel(context.WithValue(context.Background(), answersKey{}, p.Answers))
				defer cancel()
				switch p.Ending {
				case "cancel":
					defer time.AfterFunc(p.GiveUp, cancel).Stop()
				case "deadline":
					ctx, cancel = context.WithTimeout(ctx, p.GiveUp)
					defer cancel()
				}
				roundTrip(transport, request(ctx, "GET", testURL, nil))
			})
			for _, origin := range transport.Status().Origins {
				assert.Zero(t, origin.Held)
				assert.Zero(t, origin.Waiting)
				assert.LessOrEqual(t, origin.Free, float64(reserve))
			}
			time.Sleep(time.Minute)
			for _, origin := range transport.Status().Origins {
				require.True(t, origin.Down, "only an origin that is down is remembered")
			}
		})
	})
}

func TestLoopThatPollsKeepsItsRetries(t *testing.T) {
	for _, pause := range []time.Duration{0, 200 * time.Millisecond, time.Second, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const calls = 100
			refusal := after(5*time.Millisecond, answer(503))
			transport, lost := with(t, play(slices.Repeat([]step{refusal, refusal, answer(200)}, calls)...), httpretry.Policy{}), 0
			for range calls {
				if get(transport, testURL).status != 200 {
					lost++
				}
				time.Sleep(pause)
			}
			assert.LessOrEqual(t, lost, 3, pause)
		})
	}
}
