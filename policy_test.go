package httpretry_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// policyFor returns the name of the policy that serves u.
func policyFor(hosts map[string]httpretry.Policy, u *url.URL) (name string, err error) {
	transport, err := httpretry.New(httpretry.Config{
		Base: answer(200), Hosts: hosts,
		OnEvent: func(_ context.Context, e httpretry.Event) { name = e.Policy },
	})
	if err == nil {
		err = roundTrip(transport, &http.Request{Method: "GET", URL: u}).err
	}
	return name, err
}

func TestMostSpecificHostWins(t *testing.T) {
	hosts := map[string]httpretry.Policy{
		"API.test.": {}, "api.test:8443": {}, "tls.test:443": {}, "*.test": {}, "*.eu.test": {}, "*.eu.test:81": {},
		"[::1]:8080": {}, "::1": {}, "127.0.0.1": {Name: "local"}, "my_service": {}, "Ünï.test": {},
	}
	for address, want := range map[string]string{
		"https://api.test": "API.test.", "http://Api.Test.:80": "API.test.", "https://user:pw@api.test:1": "API.test.",
		"https://api.test:8443": "api.test:8443",
		"https://tls.test":      "tls.test:443", "https://tls.test:443": "tls.test:443", "http://tls.test": "*.test",
		"http://a.b.test": "*.test", "http://eu.test": "*.test", "http://a.b.eu.test": "*.eu.test", "http://a.eu.test:81": "*.eu.test:81",
		"http://test": "default", "http://attest": "default", "http://api.test.evil": "default",
		"http://[::1]:8080": "[::1]:8080", "http://[::1]": "::1", "http://127.0.0.1:9": "local", "http://my_service": "my_service",
		"http://Ünï.test": "Ünï.test", "http://" + strings.Repeat("a.", 5000) + "test": "*.test",
	} {
		u, err := url.Parse(address)
		require.NoError(t, err)
		got, err := policyFor(hosts, u)
		require.NoError(t, err)
		assert.Equal(t, want, got, address)
	}
}

func FuzzHostKey(f *testing.F) {
	for _, seed := range []string{"a.test", "A.test.:80", "*.test", "[::1]:1", "::1", "a:b", "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		host := key
		if suffix, wild := strings.CutPrefix(key, "*."); wild {
			host = "any." + suffix
		}
		if strings.Count(host, ":") > 1 && host[0] != '[' {
			host = "[" + host + "]"
		}
		got, err := policyFor(map[string]httpretry.Policy{key: {Name: "own"}}, &url.URL{Scheme: "https", Host: host})
		if err == nil {
			assert.Equal(t, "own", got, "a key that is accepted matches itself")
		}
	})
}

func TestInheritance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		statuses := []int{500}
		for host, want := range map[string][]time.Duration{
			"other.test": {time.Second, time.Second},
			"more.test":  {time.Second, 2 * time.Second, 4 * time.Second},
			"none.test":  nil,
		} {
			statuses[0] = 500
			base := play(answer(500))
			transport := build(t, httpretry.Config{
				Base:   base,
				Policy: httpretry.Policy{MaxAttempts: 3, Backoff: second, Statuses: statuses, Methods: []string{"get"}},
				Hosts: map[string]httpretry.Policy{
					"more.test": {MaxAttempts: 4, Backoff: httpretry.Backoff{Multiplier: 2}},
					"none.test": {Statuses: []int{}},
				},
			})
			statuses[0] = 599 // too late
			get(transport, "https://"+host)
			assert.Equal(t, want, base.gaps(), host)
		}
	})
}

func TestClassify(t *testing.T) {
	says := func(status int, d httpretry.Decision) func(httpretry.Attempt) httpretry.Decision {
		return func(a httpretry.Attempt) httpretry.Decision {
			if a.Response == nil || a.Response.StatusCode == status {
				return d
			}
			return httpretry.Decision{}
		}
	}
	var (
		stop       = httpretry.Decision{Verdict: httpretry.Stop}
		retry      = httpretry.Decision{Verdict: httpretry.Retry}
		notApplied = httpretry.Decision{Verdict: httpretry.RetryNotApplied}
		once       = []time.Duration{time.Second}
	)
	for name, tc := range map[string]struct {
		method       string
		first        step
		host, global func(httpretry.Attempt) httpretry.Decision
		want         []time.Duration
	}{
		"sees a success":           {"GET", answer(202), says(202, retry), nil, once},
		"stops a 503":              {"GET", answer(503), nil, says(503, stop), nil},
		"host comes first":         {"GET", answer(409), says(409, retry), says(409, stop), once},
		"then the global one":      {"GET", answer(409), says(0, stop), says(409, retry), once},
		"then the rules":           {"GET", answer(503), says(0, stop), says(0, stop), once},
		"cannot make a POST safe":  {"POST", answer(409), says(409, retry), nil, nil},
		"unless nothing was done":  {"POST", answer(409), says(409, notApplied), nil, once},
		"cannot undo Permanent":    {"GET", fail(httpretry.Permanent(errors.New("no"))), says(0, retry), nil, nil},
		"names a wait":             {"GET", answer(503), says(503, httpretry.Decision{Wait: time.Minute}), says(0, stop), []time.Duration{time.Minute}},
		"cannot undercut a server": {"GET", answer(503, "Retry-After", "9"), says(503, httpretry.Decision{Wait: 1}), nil, []time.Duration{9 * time.Second}},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(tc.first, answer(200))
			roundTrip(build(t, httpretry.Config{
				Base: base, Policy: httpretry.Policy{Backoff: second, Classify: tc.global},
				Hosts: map[string]httpretry.Policy{"api.test": {Classify: tc.host}},
			}), request(t.Context(), tc.method, testURL, oneShot("payload")))
			assert.Equal(t, tc.want, base.gaps())
		})
	}
}

func TestNotAppliedAndOwnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := httpretry.Policy{NotApplied: []int{423}, IdempotencyHeaders: []string{"paypal-request-id"}}
		base := play(answer(423), answer(503), answer(503), answer(200))
		assert.Equal(t, 503, roundTrip(with(t, base, p), request(t.Context(), "POST", testURL, oneShot("a"), "Idempotency-Key", "k")).status)
		assert.Equal(t, 200, roundTrip(with(t, base, p), request(t.Context(), "POST", testURL, oneShot("b"), "PayPal-Request-Id", "k")).status)
		assert.Equal(t, []string{"a", "a", "b", "b"}, base.bodies)
	})
}

func TestBadConfiguration(t *testing.T) {
	const off = httpretry.Off
	for want, p := range map[string]httpretry.Policy{
		"MaxAttempts is -1; want 1 or more":                    {MaxAttempts: off},
		"MaxElapsed is -2ns; want a positive duration, or Off": {MaxElapsed: -2},
		"AttemptTimeout is -1s; want a positive duration, or":  {AttemptTimeout: -time.Second},
		"ReplayBuffer is -2; want":                             {ReplayBuffer: -2},
		"Backoff.Initial is -1ns; want":                        {Backoff: httpretry.Backoff{Initial: off}},
		"Backoff.Max is 1s; want at least Backoff.Initial":     {Backoff: httpretry.Backoff{Initial: time.Minute, Max: time.Second}},
		"Backoff.Multiplier is 0.5; want 1 or more":            {Backoff: httpretry.Backoff{Multiplier: 0.5}},
		"Backoff.Multiplier is +Inf; want":                     {Backoff: httpretry.Backoff{Multiplier: math.Inf(1)}},
		"Backoff.Jitter is NaN; want a fraction":               {Backoff: httpretry.Backoff{Jitter: math.NaN()}},
		"Budget.Ratio is 10; want a fraction":                  {Budget: httpretry.Budget{Ratio: 10}},
		"Budget.Reserve is -1; want":                           {Budget: httpretry.Budget{Reserve: off}},
		"Budget.MaxWait is -2ns; want":                         {Budget: httpretry.Budget{MaxWait: -2}},
		"Statuses[1] is 5030; want a status from 400 to 599":   {Statuses: []int{503, 5030}},
		"NotApplied[0] is 200; want":                           {NotApplied: []int{200}},
		`Methods[0] is "GET, PUT"; want a method`:              {Methods: []string{"GET, PUT"}},
		`IdempotencyHeaders[0] is ""; want a header name`:      {IdempotencyHeaders: []string{""}},
		`Name is "\xff"; want valid UTF-8`:                     {Name: "\xff"},
	} {
		_, err := httpretry.New(httpretry.Config{Policy: p, Hosts: map[string]httpretry.Policy{"a.test": p}})
		require.ErrorContains(t, err, "Policy."+want)
		require.ErrorContains(t, err, `Hosts["a.test"].`+want)
	}
	for _, key := range []string{
		"", "*", "*.", ".test", "https://a.test", "a.test/", "a.test/v1", "u@a.test", "a.*.test", "*test", "a test",
		"a.test:", "a.test:0", "a.test:http", "a.test:70000", "a..test", "\xff",
	} {
		_, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{key: {}}})
		require.ErrorContains(t, err, `want "host", "host:port" or "*.suffix"`, key)
	}
	_, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{"a.test": {}, "A.test.": {}}})
	require.ErrorContains(t, err, `"A.test." is the same`)
}

func TestSetPolicies(t *testing.T) {
	virtual(t, "leaves calls under way alone", func(t *testing.T) {
		base := play(answer(503))
		transport := with(t, base, httpretry.Policy{MaxAttempts: 4})
		time.AfterFunc(time.Millisecond, func() {
			assert.NoError(t, transport.SetPolicies(httpretry.Policy{}, map[string]httpretry.Policy{"api.test": {MaxAttempts: 2}}))
			assert.Error(t, transport.SetPolicies(httpretry.Policy{MaxAttempts: -3}, nil))
		})
		get(transport, testURL)
		assert.Equal(t, 4, base.count())
		get(transport, testURL)
		assert.Equal(t, 6, base.count())
	})
	virtual(t, "loses no call under load", func(t *testing.T) {
		transport := httpretry.Wrap(step(func(req *http.Request) (*http.Response, error) {
			if httpretry.AttemptNumber(req.Context()) == 1 {
				return answer(503)(req)
			}
			return answer(200)(req)
		}))
		inParallel(20, func(worker int) {
			for i := range 100 {
				if worker == 0 {
					budget := []httpretry.Budget{noBudget, {Reserve: 3}, {Reserve: 50}}[i%3]
					assert.NoError(t, transport.SetPolicies(httpretry.Policy{Budget: budget}, map[string]httpretry.Policy{"*.test": {MaxAttempts: 2 + i}}))
				}
				assert.Equal(t, 200, get(transport, testURL).status)
			}
		})
	})
}
