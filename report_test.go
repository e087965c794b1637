package httpretry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestReportOf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(200), answer(503), answer(200), answer(429))
		client := &http.Client{Transport: with(t, base, httpretry.Policy{MaxAttempts: 3, Backoff: second}), Timeout: time.Hour} // It wraps each body.
		var responses []*http.Response
		for range 3 {
			resp, err := client.Get(testURL)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			responses = append(responses, resp)
		}
		runtime.GC()
		assert.Equal(t, "the call succeeded after 1 attempt", httpretry.ReportOf(responses[0]).String())
		assert.Equal(t, "the call succeeded after 2 attempts and 1s of waiting", httpretry.ReportOf(responses[1]).String())
		failed := httpretry.ReportOf(responses[2])
		assert.Equal(t, 3, failed.Attempts())
		assert.Equal(t, 2*time.Second, failed.Waited())
		assert.Equal(t, httpretry.ReasonAttempts, failed.Reason())
		assert.Equal(t, "the call failed with status 429 after 3 attempts and 2s of waiting, and stopped because it had no attempts left; "+
			"raise Policy.MaxAttempts, or use preset.Patient", failed.String())
		assert.Empty(t, responses[2].Header, "the response stays as it was")
	})
	for _, foreign := range []*http.Response{nil, {StatusCode: 500}} {
		assert.Contains(t, httpretry.ReportOf(foreign).String(), "no call has been recorded")
	}
}

func TestReportsDoNotOutliveTheirResponses(t *testing.T) {
	transport := httpretry.Wrap(answer(404))
	calls := func() int64 {
		for range 20_000 {
			get(transport, testURL)
		}
		return liveHeap()
	}
	before := calls()
	calls()
	assert.Eventually(t, func() bool { return liveHeap()-before < 1<<20 }, 10*time.Second, 10*time.Millisecond)
}

// Each row fails under one policy, and then succeeds with the setting that its sentence names.
func TestEachReasonNamesWhatCuresIt(t *testing.T) {
	retryAll := func(a httpretry.Attempt) (d httpretry.Decision) {
		if a.Number == 1 {
			d.Verdict = httpretry.Retry
		}
		return d
	}
	type policy = httpretry.Policy
	for name, tc := range map[string]struct {
		method        string
		header        []string
		first         step
		failing, cure policy
		reason        httpretry.Reason
		names         string
	}{
		"a status":            {"GET", nil, answer(500), policy{}, policy{Statuses: []int{500}}, httpretry.ReasonPermanent, "Policy.Statuses to []int{429, 500, 502, 503, 504}"},
		"the server's word":   {"GET", nil, answer(503, "X-Should-Retry", "false"), policy{}, policy{Classify: retryAll}, httpretry.ReasonPermanent, "Policy.Classify"},
		"an error":            {"GET", nil, fail(errBoom), policy{}, policy{Classify: retryAll}, httpretry.ReasonPermanent, "Policy.Classify"},
		"a POST":              {"POST", nil, answer(429), policy{}, policy{NotApplied: []int{429}}, httpretry.ReasonUnsafe, "Policy.NotApplied"},
		"a conditional write": {"PUT", []string{"If-Match", `"a"`}, answer(503), policy{}, policy{NotApplied: []int{503}}, httpretry.ReasonUnsafe, "conditional write"},
		"a body":              {"PUT", nil, answer(503), policy{ReplayBuffer: 2}, policy{ReplayBuffer: 9}, httpretry.ReasonBody, "Policy.ReplayBuffer"},
		"attempts":            {"GET", nil, answer(503), policy{MaxAttempts: 1}, policy{MaxAttempts: 2}, httpretry.ReasonAttempts, "Policy.MaxAttempts"},
		"a long wait": {
			"GET", nil, answer(429, "Retry-After", "300"), policy{}, policy{MaxElapsed: time.Hour}, httpretry.ReasonElapsed,
			"the wait of 5m0s that the server asked for would pass Policy.MaxElapsed",
		},
	} {
		virtual(t, name, func(t *testing.T) {
			try := func(p policy) *httpretry.Report {
				report := new(httpretry.Report)
				ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: report})
				roundTrip(with(t, play(tc.first, answer(200)), p), request(ctx, tc.method, testURL, oneShot("body"), tc.header...))
				return report
			}
			failed := try(tc.failing)
			assert.Equal(t, tc.reason, failed.Reason())
			assert.Contains(t, failed.String(), tc.names)
			assert.Contains(t, try(tc.cure).String(), "the call succeeded after 2 attempts")
		})
	}
}

func TestReportOfACallThatItsCallerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sentence := func(ctx context.Context, header ...string) string {
			var report httpretry.Report
			ctx = httpretry.WithCall(ctx, httpretry.Call{Report: &report})
			roundTrip(httpretry.Wrap(answer(503, "Retry-After", "9")), request(ctx, "GET", testURL, nil, header...))
			return report.String()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		assert.Contains(t, sentence(ctx), "the wait of 9s that the server asked for would leave too little of its time; extend the context's deadline")
		late, stop := context.WithTimeout(t.Context(), 0)
		defer stop()
		assert.Contains(t, sentence(late), "its deadline had passed")
		cancel()
		assert.Equal(t, "the call was not sent, because the caller cancelled its context", sentence(ctx))
		assert.Contains(t, sentence(t.Context(), "X-Stainless-Retry-Count", "1"), "outer layer")
	})
}

// stderrOf returns what f writes to standard error.
func stderrOf(t *testing.T, f func()) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "stderr")
	file, err := os.Create(name)
	require.NoError(t, err)
	defer file.Close()
	original := os.Stderr
	os.Stderr = file
	defer func() { os.Stderr = original }()
	f()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func TestDebugLines(t *testing.T) {
	calls := func() {
		synctest.Test(t, func(t *testing.T) {
			p := httpretry.Policy{Name: "two\nlines", MaxAttempts: 2, Backoff: second}
			transport := with(t, play(answer(200), answer(429), fail(fmt.Errorf("SECRET: %w", io.EOF))), p)
			for range 2 {
				get(transport, "https://user:SECRET@api.test/a%0Ab?token=SECRET#SECRET", "Authorization", "SECRET")
			}
			_, _ = httpretry.Do(t.Context(), retrier(t, httpretry.Config{Policy: p}), failing(httpretry.Permanent(errors.New("SECRET"))))
		})
	}
	t.Setenv("HTTPRETRY_DEBUG", "")
	assert.Empty(t, stderrOf(t, calls))
	t.Setenv("HTTPRETRY_DEBUG", "1")
	assert.Equal(t, []string{
		"httpretry: GET api.test/a%0Ab: retry: attempt 1 got status 429, and the next goes in 1s",
		"httpretry: GET api.test/a%0Ab: attempts: the call failed with a broken or refused connection after 2 attempts and 1s of waiting, " +
			"and stopped because it had no attempts left; raise Policy.MaxAttempts, or use preset.Patient",
		`httpretry: "Do two\nlines": permanent: the call failed with an error after 1 attempt, and stopped because it was marked as final, by Permanent or by Policy.Classify`,
		"",
	}, strings.Split(stderrOf(t, calls), "\n"))
}

func TestEventGivesItsRequestAndResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []httpretry.Event
		cfg := httpretry.Config{OnEvent: func(_ context.Context, e httpretry.Event) { events = append(events, e) }}
		_, _ = httpretry.Do(t.Context(), retrier(t, cfg), failing(nil))
		require.Len(t, events, 1)
		assert.Nil(t, events[0].Request())
		assert.Nil(t, events[0].Response())

		events = nil
		cfg.Base = play(answer(503, "Id", "a"), fail(io.EOF), answer(200, "Id", "c"), answer(200, "Id", "d"))
		transport := build(t, cfg)
		req := request(t.Context(), "GET", testURL+"?SECRET", nil, "Authorization", "SECRET")
		roundTrip(transport, req)
		roundTrip(transport, req)
		var ids []string
		for _, e := range events {
			assert.Same(t, req, e.Request())
			assert.NotContains(t, fmt.Sprintf("%v %+v %#v", e, e, e), "SECRET")
			if resp := e.Response(); resp != nil {
				ids = append(ids, resp.Header.Get("Id"))
			}
		}
		assert.Equal(t, []string{"a", "c", "d"}, ids)
		require.NotEmpty(t, transport.Status().Recent)
		for _, e := range transport.Status().Recent {
			assert.Nil(t, e.Request())
		}
	})
}

func TestEarlierCountsFailuresByCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []int
		refreshOnce := func(a httpretry.Attempt) (d httpretry.Decision) {
			seen = append(seen, a.Earlier("connection"))
			if a.Response != nil && a.Response.StatusCode == 401 && a.Earlier("401") == 0 {
				d.Verdict = httpretry.Retry
			}
			return d
		}
		p := httpretry.Policy{Classify: refreshOnce, Backoff: second}
		assert.Equal(t, 401, get(with(t, play(fail(io.EOF), answer(401), fail(io.EOF), answer(401)), p), testURL).status)
		assert.Equal(t, []int{0, 1, 1, 2}, seen)

		seen = nil
		_, _ = httpretry.Do(t.Context(), retrier(t, httpretry.Config{Policy: p}), failing(io.EOF, errBoom, nil))
		assert.Equal(t, []int{0, 1, 1}, seen)
	})
}

func TestHookMayFetchATokenThroughTheSameTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, auth := play(answer(503), answer(200)), play(answer(503))
		var transport *httpretry.Transport
		transport = httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			if httpretry.AttemptNumber(req.Context()) > 1 && auth.count() < 9 {
				roundTrip(transport, request(req.Context(), "GET", "https://auth.test/token", nil))
			}
			if req.URL.Host == "auth.test" {
				return auth.RoundTrip(req)
			}
			return api.RoundTrip(req)
		}))
		assert.Equal(t, 200, get(transport, testURL).status)
		assert.Equal(t, 1, auth.count(), "it is inside a retry, so it gets one attempt")
	})
}

func TestMust(t *testing.T) {
	assert.NotNil(t, httpretry.Must(httpretry.New(httpretry.Config{})))
	assert.Panics(t, func() { httpretry.Must(httpretry.New(httpretry.Config{Policy: httpretry.Policy{MaxAttempts: -2}})) })
}

func TestReportTellsTheBudgetsQueueFromAFullTransport(t *testing.T) {
	for want, tc := range map[string]struct {
		budget httpretry.Budget
		size   int64
	}{
		"raise Policy.Budget.MaxWait": {httpretry.Budget{MaxWait: httpretry.Off}, 1},
		"make fewer calls at once":    {httpretry.Budget{Ratio: httpretry.Off}, 1 << 20},
	} {
		virtual(t, want, func(t *testing.T) {
			busy := answerWith(503, func() io.Reader { return io.LimitReader(zeros{}, tc.size) }, "Retry-After", "60")
			transport := with(t, busy, httpretry.Policy{Budget: tc.budget, MaxAttempts: 2})
			var report httpretry.Report
			for range 80 {
				go roundTrip(transport, request(httpretry.WithCall(t.Context(), httpretry.Call{Report: &report}), "GET", testURL, nil))
				synctest.Wait()
			}
			assert.Equal(t, httpretry.ReasonBudget, report.Reason())
			assert.Contains(t, report.String(), want)
			time.Sleep(time.Hour)
		})
	}
}
