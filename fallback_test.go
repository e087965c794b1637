package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// regions is a base transport with a script for each host.
type regions map[string]*script

func (r regions) RoundTrip(req *http.Request) (*http.Response, error) {
	return r[req.URL.Host].RoundTrip(req)
}

func withFallbacks(t *testing.T, base regions, p httpretry.Policy, fallbacks ...string) *httpretry.Transport {
	t.Helper()
	p.Fallbacks = fallbacks
	return build(t, httpretry.Config{Base: base, Hosts: map[string]httpretry.Policy{"api.test": p}})
}

// during plays bad for d from now, and then good.
func during(d time.Duration, bad, good step) step {
	end := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(end) {
			return bad(req)
		}
		return good(req)
	}
}

func TestFallbackGetsTheSameRequest(t *testing.T) {
	primary := serve(t, false, func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(503) })
	fallback := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s %s %s", r.Host, r.RequestURI, r.Header.Get("Authorization"), body)
	})
	var last httpretry.Event
	transport := build(t, httpretry.Config{Base: primary.base, OnEvent: lastEvent(&last), Hosts: map[string]httpretry.Policy{
		primary.Listener.Addr().String(): {Backoff: quick, Fallbacks: []string{fallback.URL + "/"}},
	}})
	req := request(t.Context(), "PUT", primary.URL+"/a%2Fb?c=d", oneShot("payload"), "Authorization", "token")
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)

	there := fallback.Listener.Addr().String()
	assert.Equal(t, there+" /a%2Fb?c=d token payload", string(body))
	assert.Equal(t, there, resp.Request.URL.Host)
	assert.Equal(t, there, last.Host)
	assert.Equal(t, primary.URL+"/a%2Fb?c=d", req.URL.String())
}

func TestPrimaryThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const s, ms = time.Second, time.Millisecond
		ok, start := after(20*ms, answer(200)), time.Now()
		base := regions{"api.test": play(during(30*s, hang, ok)), "eu.test": play(ok)}
		transport := withFallbacks(t, base, httpretry.Policy{AttemptTimeout: 300 * ms}, "https://eu.test")

		var calls sync.WaitGroup
		var slowLater atomic.Int32
		for i := 0; time.Since(start) < 50*s; i++ {
			calls.Go(func() {
				later, method := time.Since(start) > s/2, "GET"
				if later && i%2 == 0 {
					method = "POST"
				}
				got := roundTrip(transport, request(t.Context(), method, testURL, nil))
				if assert.Equal(t, 200, got.status); later && got.took > 100*ms {
					slowLater.Add(1)
				}
			})
			if time.Sleep(s / 300); i == 3000 {
				require.NoError(t, transport.SetPolicies(httpretry.Policy{}, transport.Status().Hosts))
				inUse := transport.Status().Fallbacks
				require.Len(t, inUse, 1)
				assert.Equal(t, "https://eu.test", inUse[0].Using)
			}
		}
		calls.Wait()
		assert.LessOrEqual(t, slowLater.Load(), int32(8), "only probes pay the timeout")
		used := base["eu.test"].times
		assert.Less(t, used[len(used)-1].Sub(start), 40*s)
		assert.Empty(t, transport.Status().Fallbacks)
	})
}

func TestWhereARetryGoes(t *testing.T) {
	p := httpretry.Policy{Backoff: second}
	counts := func(r regions) []int { return []int{r["api.test"].count(), r["a.test"].count(), r["b.test"].count()} }
	three := func(api, a, b step) regions {
		return regions{"api.test": play(api), "a.test": play(a), "b.test": play(b)}
	}

	virtual(t, "to the healthiest, the first among equals", func(t *testing.T) {
		base := three(answer(503), answer(503), answer(200))
		transport := withFallbacks(t, base, p, "https://a.test", "https://b.test")
		get(transport, testURL)
		assert.Equal(t, []int{1, 1, 1}, counts(base))
		get(transport, testURL)
		assert.Equal(t, []int{2, 1, 2}, counts(base))
	})
	virtual(t, "never from https to http", func(t *testing.T) {
		base := three(answer(503), answer(200), answer(503))
		transport := withFallbacks(t, base, p, "http://a.test", "https://b.test")
		for range 10 {
			get(transport, testURL)
		}
		assert.Zero(t, base["a.test"].count())
		assert.Equal(t, 200, get(transport, "http://api.test").status)
	})
	virtual(t, "nowhere, for a POST that may have been applied", func(t *testing.T) {
		base := three(answer(503), answer(200), nil)
		assert.Equal(t, 503, roundTrip(withFallbacks(t, base, p, "https://a.test"), request(t.Context(), "POST", testURL, nil)).status)
		assert.Equal(t, []int{1, 0, 0}, counts(base))
	})
	virtual(t, "back to an origin that asked for a wait only for the last attempt, and after that wait", func(t *testing.T) {
		base := three(answer(429, "Retry-After", "60"), answer(503), nil)
		assert.Equal(t, time.Minute, get(withFallbacks(t, base, p, "https://a.test"), testURL).took)
		assert.Equal(t, []int{2, 3, 0}, counts(base))
	})
	virtual(t, "not away from an origin that is applying the key", func(t *testing.T) {
		base := three(answer(409), answer(200), nil)
		transport := withFallbacks(t, base, httpretry.Policy{Backoff: second, Statuses: []int{409}}, "https://a.test")
		roundTrip(transport, request(t.Context(), "POST", testURL, nil, "Idempotency-Key", "k"))
		assert.Equal(t, []int{5, 0, 0}, counts(base))
	})
	virtual(t, "a resume stays with the origin that began the download", func(t *testing.T) {
		base := three(file(alphabet, `"a"`, 20), file(alphabet, `"b"`, 99), nil)
		assert.Equal(t, alphabet, get(withFallbacks(t, base, resuming, "https://a.test"), testURL).body)
	})
	virtual(t, "nowhere else, after the caller's own mistakes", func(t *testing.T) {
		base := three(fail(errBoom), answer(200), nil)
		transport := withFallbacks(t, base, p, "https://a.test")
		for range 9 {
			get(transport, testURL)
		}
		assert.Equal(t, []int{9, 0, 0}, counts(base))
	})
	virtual(t, "a hedge goes elsewhere, and shows that the primary hangs", func(t *testing.T) {
		base := three(hang, answer(200), nil)
		transport := withFallbacks(t, base, httpretry.Policy{HedgeAfter: time.Second / 10}, "https://a.test")
		for range 5 {
			assert.Equal(t, reply{status: 200, body: "body 200", took: time.Second / 10}, get(transport, testURL))
		}
		assert.Zero(t, get(transport, testURL).took)
	})
}

func TestClientThatOnlyPOSTsReturnsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{"api.test": play(during(30*time.Second, answer(503), answer(200))), "eu.test": play(answer(200))}
		transport, lost := withFallbacks(t, base, httpretry.Policy{}, "https://eu.test"), 0
		for range 90 {
			if roundTrip(transport, request(t.Context(), "POST", testURL, strings.NewReader("pay"))).status != 200 {
				lost++
			}
			time.Sleep(time.Second)
		}
		assert.Equal(t, 5, lost)
		assert.Empty(t, transport.Status().Fallbacks)
	})
}

func TestBadFallbacksAreNamed(t *testing.T) {
	check := func(key, entry, shown string) {
		t.Helper()
		_, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{key: {Fallbacks: []string{"https://ok.test", entry}}}})
		require.ErrorContains(t, err, fmt.Sprintf("Hosts[%q].Fallbacks[1] is %q", key, shown))
	}
	for _, entry := range []string{"", "eu.test", "ftp://eu.test", "https://", "https://eu.test/v1", "https://*.test", "https://eu.test:0", "https://OK.test:443", "http://eu.test", "https://api.test"} {
		check("api.test:443", entry, entry)
	}
	check("api.test", (&url.URL{Scheme: "https", User: url.UserPassword("me", "secret"), Host: "eu.test"}).String(), "https://...@eu.test")
	check("api.test", "https://eu.test?key=secret", "https://eu.test?...")
	check("*.test", "https://eu.test", "https://eu.test")

	_, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{Routes: routes{"/": {Fallbacks: []string{"https://eu.test"}}}}})
	require.ErrorContains(t, err, `Policy.Routes["/"].Fallbacks[0]`)
}

func TestPausedQuotaSendsCallsToTheFallback(t *testing.T) {
	for _, status := range []int{429, 503} {
		synctest.Test(t, func(t *testing.T) {
			base := regions{"api.test": play(after(20*time.Millisecond, answer(status, "Retry-After", "10"))), "eu.test": play(answer(200))}
			failed, slowest := failuresOf(withFallbacks(t, base, throttled(0), "https://eu.test"), 2*time.Second)
			assert.Zero(t, failed, status)
			assert.Less(t, slowest, time.Second, status)
		})
	}
}

func TestCallThatWouldQueueTooLongMovesToTheFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{"api.test": play(answer(200)), "eu.test": play(answer(200))}
		p := throttled(0.001)
		p.MaxElapsed = time.Minute
		transport := withFallbacks(t, base, p, "https://eu.test")
		assert.Equal(t, 200, get(transport, testURL).status)
		assert.Equal(t, 200, get(transport, testURL).status)
		require.ErrorIs(t, get(transport, testURL).err, httpretry.ErrThrottled)
		assert.Equal(t, 1, base["eu.test"].count())
	})
}

func TestLastingErrorAtOneOriginMovesTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unknown := fail(&net.DNSError{IsNotFound: true})
		base := regions{"api.test": play(answer(503)), "eu.test": play(unknown), "us.test": play(answer(200))}
		assert.Equal(t, 200, get(withFallbacks(t, base, httpretry.Policy{}, "https://eu.test", "https://us.test"), testURL).status)

		base = regions{"api.test": play(unknown), "eu.test": play(unknown)}
		require.Error(t, get(withFallbacks(t, base, httpretry.Policy{}, "https://eu.test"), testURL).err)
		assert.Equal(t, []int{1, 1}, []int{base["api.test"].count(), base["eu.test"].count()})
	})
}

func TestFallbacksRedirectToItselfKeepsTheCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authorized := step(func(req *http.Request) (*http.Response, error) {
			assert.Equal(t, "Bearer fake", req.Header.Get("Authorization"))
			assert.Equal(t, "/moved?a=b", req.URL.RequestURI())
			return answer(200)(req)
		})
		base := regions{"api.test": play(answer(503), authorized), "eu.test": play(answer(302, "Location", "https://eu.test/moved?a=b"), authorized)}
		client := http.Client{Transport: withFallbacks(t, base, httpretry.Policy{}, "https://eu.test")}
		resp, err := client.Do(request(t.Context(), "GET", testURL, nil, "Authorization", "Bearer fake"))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
	})
}

func TestLastEventNamesTheOriginWhoseAnswerStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last httpretry.Event
		get(build(t, httpretry.Config{
			Base:    regions{"api.test": play(after(2*time.Second, answer(500))), "eu.test": play(after(3*time.Second, answer(503)))},
			Hosts:   map[string]httpretry.Policy{"api.test": {HedgeAfter: time.Second, Fallbacks: []string{"https://eu.test"}}},
			OnEvent: lastEvent(&last),
		}), testURL)
		assert.Equal(t, 500, last.Status)
		assert.Equal(t, "api.test", last.Host)
	})
}

func TestFallbacksFailureIsNotFinalWhileThePrimaryIsUp(t *testing.T) {
	const s = time.Second
	ok, busy, missing := answer(200), answer(503), answer(404)
	on404 := func(v httpretry.Verdict) httpretry.Policy {
		return httpretry.Policy{Classify: func(a httpretry.Attempt) (d httpretry.Decision) {
			if a.Response != nil && a.Response.StatusCode == 404 {
				d.Verdict = v
			}
			return d
		}}
	}
	for name, tc := range map[string]struct {
		policy   httpretry.Policy
		primary  []step
		fallback step
		status   int
		took     time.Duration
	}{
		"404":                         {httpretry.Policy{}, []step{busy, ok}, missing, 200, 2 * s},
		"403":                         {httpretry.Policy{}, []step{busy, ok}, answer(403), 200, 2 * s},
		"500":                         {httpretry.Policy{}, []step{busy, ok}, answer(500), 200, 2 * s},
		"the primary gets the rest":   {httpretry.Policy{}, []step{busy, busy, busy, ok}, missing, 200, 4 * s},
		"the primary agrees":          {httpretry.Policy{}, []step{busy, missing}, missing, 404, 2 * s},
		"the primary's wait is kept":  {httpretry.Policy{}, []step{answer(503, "Retry-After", "30"), ok}, missing, 200, 30 * s},
		"unless it is too long":       {httpretry.Policy{}, []step{answer(503, "Retry-After", "3600"), ok}, missing, 404, s},
		"the primary is unknown":      {httpretry.Policy{}, []step{fail(&net.DNSError{IsNotFound: true})}, missing, 404, s},
		"the fallback forbids it":     {httpretry.Policy{}, []step{busy, ok}, answer(400, "X-Should-Retry", "false"), 400, s},
		"a hedge":                     {httpretry.Policy{HedgeAfter: s}, []step{after(9*s, ok)}, missing, 200, 9 * s},
		"a hedge, and then a failure": {httpretry.Policy{HedgeAfter: s}, []step{after(9*s, busy), ok}, missing, 200, 10 * s},
		"Classify stops":              {on404(httpretry.Stop), []step{busy, ok}, missing, 404, s},
		"Classify retries":            {on404(httpretry.Retry), []step{busy, busy, busy, ok}, missing, 200, 4 * s},
	} {
		virtual(t, name, func(t *testing.T) {
			base := regions{"api.test": play(tc.primary...), "eu.test": play(tc.fallback)}
			tc.policy.Backoff = second
			got := get(withFallbacks(t, base, tc.policy, "https://eu.test"), testURL)
			assert.Equal(t, tc.status, got.status)
			assert.Equal(t, tc.took, got.took)
			assert.Equal(t, 1, base["eu.test"].count())
		})
	}
}

func TestFallbacksFailureIsFinalWhileThePrimaryIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{"api.test": play(answer(503)), "eu.test": play(answer(404))}
		transport := withFallbacks(t, base, httpretry.Policy{Backoff: quick}, "https://eu.test")
		assert.Equal(t, 503, get(transport, testURL).status)
		assert.Equal(t, 404, get(transport, testURL).status)
		assert.Equal(t, reply{status: 404, body: "body 404"}, get(transport, testURL))
	})
}

func TestWhichWritesMove(t *testing.T) {
	ok, refused := answer(200), answer(429)
	for name, tc := range map[string]struct {
		policy            httpretry.Policy
		method, key       string
		primary, fallback []step
		want              []int // requests at each
	}{
		"a key, after a 503":             {httpretry.Policy{}, "POST", "k", []step{answer(503), ok}, nil, []int{2, 0}},
		"a key, after a reset":           {httpretry.Policy{}, "PUT", "k", []step{fail(errCut), ok}, nil, []int{2, 0}},
		"a key, after a 503 and a 429":   {httpretry.Policy{}, "POST", "k", []step{answer(503), refused, refused, ok}, nil, []int{4, 0}},
		"a key, then an unknown host":    {httpretry.Policy{}, "POST", "k", []step{answer(503), fail(&net.DNSError{IsNotFound: true})}, nil, []int{2, 0}},
		"a key, then a paused quota":     {throttled(0), "POST", "k", []step{answer(503), answer(429, "Retry-After", "9"), ok}, nil, []int{3, 0}},
		"a key that was turned down":     {httpretry.Policy{}, "POST", "k", []step{refused}, []step{ok}, []int{1, 1}},
		"a key stays at a fallback too":  {httpretry.Policy{}, "POST", "k", []step{refused, ok}, []step{answer(503), answer(404)}, []int{1, 2}},
		"a key in use at a fallback":     {httpretry.Policy{}, "POST", "k", []step{refused, ok}, []step{answer(409)}, []int{1, 1}},
		"a key that a fallback refused":  {httpretry.Policy{}, "POST", "k", []step{refused, ok}, []step{answer(404)}, []int{2, 1}},
		"a PUT needs no key":             {httpretry.Policy{}, "PUT", "", []step{answer(503)}, []step{ok}, []int{1, 1}},
		"a read ignores its key":         {httpretry.Policy{}, "GET", "k", []step{answer(503)}, []step{ok}, []int{1, 1}},
		"a POST that a fallback refused": {httpretry.Policy{NotApplied: []int{429}}, "POST", "", []step{refused, ok}, []step{answer(404)}, []int{1, 1}},
	} {
		virtual(t, name, func(t *testing.T) {
			base := regions{"api.test": play(tc.primary...), "eu.test": play(append(tc.fallback, ok)...)}
			transport := withFallbacks(t, base, tc.policy, "https://eu.test")
			roundTrip(transport, request(t.Context(), tc.method, testURL, nil, "Idempotency-Key", tc.key))
			assert.Equal(t, tc.want, []int{base["api.test"].count(), base["eu.test"].count()})
		})
	}
}

func TestKeyedWriteThatWasNeverSentMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := wire.New(t)
		primary := network.Serve("api.test", wire.HTTP1, func(http.ResponseWriter, *http.Request) {})
		fallback := network.Serve("eu.test", wire.HTTP1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(201) })
		primary.Refuse(time.Hour)
		transport := primary.Attach(build(t, httpretry.Config{Hosts: map[string]httpretry.Policy{"api.test": {Fallbacks: []string{fallback.URL}}}}))
		assert.Equal(t, 201, roundTrip(transport, request(t.Context(), "POST", primary.URL, nil, "Idempotency-Key", "k")).status)
	})
}

func TestKeyedWriteIsNotSpentAsAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{"api.test": play(answer(503)), "eu.test": play(answer(200))}
		transport := withFallbacks(t, base, httpretry.Policy{}, "https://eu.test")
		inParallel(5, func(int) { get(transport, testURL) })
		time.Sleep(10 * time.Second)
		assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", testURL, nil, "Idempotency-Key", "k")).status)
		assert.Equal(t, 5, base["api.test"].count())
	})
}

func TestBrokenPathDoesNotMoveOtherCalls(t *testing.T) {
	for _, status := range []int{500, 501, 502} {
		for _, method := range []string{"GET", "POST"} {
			virtual(t, fmt.Sprint(method, status), func(t *testing.T) {
				byPath := step(func(req *http.Request) (*http.Response, error) {
					if strings.HasPrefix(req.URL.Path, "/broken") {
						return after(time.Millisecond, answer(status))(req)
					}
					assert.Equal(t, "api.test", req.URL.Host)
					return answer(200)(req)
				})
				for calls := range 13 {
					for _, atOnce := range []int{1, 6} {
						transport := withFallbacks(t, regions{"api.test": play(byPath), "eu.test": play(byPath)}, httpretry.Policy{}, "https://eu.test")
						for range calls {
							inParallel(atOnce, func(i int) {
								roundTrip(transport, request(t.Context(), method, fmt.Sprint("https://api.test/broken/", i), nil))
							})
						}
						assert.Equal(t, 200, roundTrip(transport, request(t.Context(), "POST", testURL, nil)).status)
					}
				}
			})
		}
	}
}

func TestDeadlinesAloneShowThatThePrimaryHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := withFallbacks(t, regions{"api.test": play(hang), "eu.test": play(answer(200))}, httpretry.Policy{}, "https://eu.test")
		inParallel(5, func(int) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			roundTrip(transport, request(ctx, "GET", testURL, nil))
		})
		assert.Equal(t, 200, get(transport, testURL).status)
	})
}

func TestUselessFallbackLosesNoCallsToAFlakyPrimary(t *testing.T) {
	const latency = 20 * time.Millisecond
	flaky := step(func(req *http.Request) (*http.Response, error) {
		call, _ := strconv.ParseUint(req.URL.RawQuery, 10, 64)
		luck := rand.New(rand.NewPCG(call, uint64(httpretry.AttemptNumber(req.Context()))))
		if luck.Float64() < 0.05 {
			return answer(503)(req)
		}
		return answer(200)(req)
	})
	for _, status := range []int{404, 500, 503} {
		for _, gap := range []time.Duration{time.Second, 10 * time.Millisecond} {
			virtual(t, fmt.Sprint(status, " every ", gap), func(t *testing.T) {
				base := regions{"api.test": play(after(latency, flaky)), "eu.test": play(after(latency, answer(status)))}
				transport := withFallbacks(t, base, httpretry.Policy{}, "https://eu.test")
				inParallel(1000, func(i int) {
					time.Sleep(time.Duration(i) * gap)
					assert.Equal(t, 200, get(transport, fmt.Sprint(testURL, "?", i)).status)
				})
				assert.Positive(t, base["eu.test"].count())
			})
		}
	}
}

// A call that went back and forth without waiting would stop the virtual clock.
func TestEndpointThatIsPausedAtEveryOrigin(t *testing.T) {
	virtual(t, "is waited for", func(t *testing.T) {
		limited := answer(429, "Retry-After", "3")
		p := httpretry.Policy{MaxAttempts: 2, Fallbacks: []string{"https://a.test"}, Throttle: &httpretry.Throttle{}, Classify: func(httpretry.Attempt) httpretry.Decision {
			return httpretry.Decision{Limit: httpretry.LimitEndpoint}
		}}
		transport := build(t, httpretry.Config{Base: limited, Hosts: map[string]httpretry.Policy{"api.test": p}})
		for range 6 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*time.Millisecond, cancel)
			assert.LessOrEqual(t, roundTrip(transport, request(ctx, "GET", testURL, nil)).took, 100*time.Millisecond)
		}
	})
}

func TestStandbyMaySendAWriteBackToThePrimary(t *testing.T) {
	virtual(t, "with a redirect", func(t *testing.T) {
		primary := answer(503)
		client := &http.Client{Transport: withSpare(t, func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "spare.test" {
				return answer(307, "Location", testURL)(req)
			}
			return primary(req)
		})}
		for range 5 {
			roundTrip(client.Transport, request(t.Context(), "POST", testURL, nil))
		}
		primary = answer(200)
		resp, err := client.Post(testURL, "text/plain", nil)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
	})
}

func TestCallThatWasSentBackWaitsForThePrimary(t *testing.T) {
	virtual(t, "and does not go round in circles", func(t *testing.T) {
		primary := play(answer(503), answer(503), answer(503), answer(200))
		redirects := 0
		client := &http.Client{Transport: withSpare(t, func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "spare.test" {
				redirects++
				return answer(307, "Location", testURL)(req)
			}
			return primary.RoundTrip(req)
		})}
		resp, err := client.Do(request(t.Context(), "PUT", testURL, nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
		assert.Equal(t, 1, redirects)
	})
}

func TestBrokenFallbackSendsACallBackToThePrimary(t *testing.T) {
	for name, tc := range map[string]struct {
		first step
		err   error
	}{
		"an unknown host":  {answer(503, "Retry-After", "1"), &net.DNSError{IsNotFound: true, Name: "spare.test"}},
		"an unknown error": {answer(503), errBoom},
	} {
		virtual(t, name, func(t *testing.T) {
			primary := play(tc.first, answer(200))
			transport := withSpare(t, func(req *http.Request) (*http.Response, error) {
				if req.URL.Host == "spare.test" {
					return nil, tc.err
				}
				return primary.RoundTrip(req)
			})
			assert.Equal(t, 200, get(transport, testURL).status)
		})
	}
}
