package main

import (
	"cmp"
	"net/http"
	"time"

	"github.com/PuerkitoBio/rehttp"
	failsafebudget "github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
)

// A library wraps a base transport. A backoff other than zero replaces its
// first wait, and its longest.
type library struct {
	name string
	wrap func(base http.RoundTripper, backoff time.Duration) http.RoundTripper
}

func (l library) client(base http.RoundTripper) http.RoundTripper { return l.wrap(base, 0) }

var libraries = []library{
	{"httpretry", func(base http.RoundTripper, backoff time.Duration) http.RoundTripper {
		return ours(httpretry.Policy{Backoff: httpretry.Backoff{Initial: backoff, Max: backoff}})(base)
	}},
	{"retryablehttp", func(base http.RoundTripper, backoff time.Duration) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.Logger = nil
		client.RetryWaitMin = cmp.Or(backoff, client.RetryWaitMin)
		client.RetryWaitMax = cmp.Or(backoff, client.RetryWaitMax)
		if base != nil {
			client.HTTPClient.Transport = base
		}
		return &retryablehttp.RoundTripper{Client: client}
	}},
	{"failsafe-go", func(base http.RoundTripper, _ time.Duration) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().Build())
	}},
	// As its docs recommend, with as many attempts as ours, and our waits for a set Backoff.
	{"failsafe-go, tuned", func(base http.RoundTripper, backoff time.Duration) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().
			WithMaxAttempts(5).
			WithBackoffFactor(cmp.Or(backoff, 200*time.Millisecond), cmp.Or(backoff, 30*time.Second), 3).
			WithJitterFactor(0.5).
			WithBudget(failsafebudget.New()).
			Build())
	}},
	// It has no defaults. These waits add up to about the same as ours.
	{"rehttp", func(base http.RoundTripper, backoff time.Duration) http.RoundTripper {
		retry := rehttp.RetryAll(rehttp.RetryMaxRetries(4), rehttp.RetryAny(rehttp.RetryStatuses(429, 502, 503, 504), rehttp.RetryTimeoutErr()))
		return rehttp.NewTransport(base, retry, rehttp.ExpJitterDelay(cmp.Or(backoff, time.Second), cmp.Or(backoff, 30*time.Second)))
	}},
}

// Places in libraries.
const (
	atOurs          = 0
	atRetryablehttp = 1
	atFailsafe      = 2
	atTuned         = 3
	atRehttp        = 4
)

// A contender is a column of the tables of failures.
type contender struct {
	name   string
	client sim.Client
}

func (l library) contender() contender { return contender{l.name, l.client} }

// contenders has ours, then the references that the scores go by, then the rest.
var contenders = []contender{
	libraries[atOurs].contender(),
	{"no retries", func(base http.RoundTripper) http.RoundTripper { return base }},
	libraries[atRetryablehttp].contender(),
	libraries[atFailsafe].contender(),
	{"AWS SDK", newAWSRetries},
	libraries[atTuned].contender(),
}

const references = 4

func namesOf(list []contender) (names []string) {
	for _, c := range list {
		names = append(names, c.name)
	}
	return names
}

func libraryNames() (names []string) {
	for _, l := range libraries {
		names = append(names, l.name)
	}
	return names
}

func ours(p httpretry.Policy) sim.Client {
	return func(base http.RoundTripper) http.RoundTripper {
		return must(httpretry.New(httpretry.Config{Base: base, Policy: p}))
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
