// Package integration tests httpretry under real SDKs and against real servers.
// This file holds the recipes that docs/sdks.md shows.
package integration

import (
	"context"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stripe/stripe-go/v85"
	"golang.org/x/oauth2"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
	"github.com/httpretry/httpretry/promretry"
)

// base sends each attempt. Nil means the library's own pool.
var base http.RoundTripper

func retrying(policy httpretry.Policy) *http.Client {
	return &http.Client{Transport: measured(httpretry.Config{Base: base, Policy: policy})}
}

// measured returns a transport whose counts Prometheus can scrape.
func measured(config httpretry.Config) *httpretry.Transport {
	transport := httpretry.Must(httpretry.New(config))
	if err := promretry.Register(prometheus.DefaultRegisterer, transport); err != nil {
		panic(err) // Another collector has our names.
	}
	return transport
}

func newStripe(key string, config stripe.BackendConfig) *stripe.Client {
	config.HTTPClient = retrying(preset.Stripe())
	config.MaxNetworkRetries = stripe.Int64(0)
	return stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(&config)))
}

// newGitHub has no retries to turn off. github.WithEnvProxy needs an [http.Transport],
// and so fails here, but the library's own pool already reads the proxy from the environment.
func newGitHub(opts ...github.ClientOptionsFunc) (*github.Client, error) {
	return github.NewClient(append(opts, github.WithHTTPClient(retrying(preset.GitHub())))...)
}

func newOpenAI(opts ...option.RequestOption) openai.Client {
	return openai.NewClient(append(opts, option.WithHTTPClient(retrying(preset.OpenAI())), option.WithMaxRetries(0))...)
}

func newAnthropic(opts ...anthropicoption.RequestOption) anthropic.Client {
	policy := preset.Anthropic()
	whole := httpretry.Policy{Name: policy.Name, ReadAhead: 32 << 20} // retries a cut body; not for streams
	policy.Routes = map[string]httpretry.Policy{
		"GET /v1/{kind}":                 whole,
		"GET /v1/{kind}/{id}":            whole,
		"GET /v1/messages/batches/{id}":  whole,
		"POST /v1/messages/count_tokens": whole,
	}
	return anthropic.NewClient(append(opts,
		anthropicoption.WithHTTPClient(retrying(policy)),
		anthropicoption.WithMaxRetries(0),
		anthropicoption.WithRequestTimeout(24*time.Hour), // its default of 10 minutes would include the queue
	)...)
}

// newS3 leaves the retries to the SDK, which sees errors inside bodies, signs each
// attempt anew, and can rewind an upload of any size. We only count. The SDK's own
// client stays below us, with its tuning and its rule for redirects: an [http.Client]
// would turn a PUT that gets a 301 into a GET, which looks like a success.
func newS3(options s3.Options) *s3.Client {
	return s3.New(options, func(o *s3.Options) {
		transport := measured(httpretry.Config{
			Base:   roundTripFunc(o.HTTPClient.Do),
			Policy: httpretry.Policy{Name: "s3", MaxAttempts: 1},
		})
		o.HTTPClient = smithyhttp.ClientDoFunc(transport.RoundTrip)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// newOAuth2 repeats a token request only if it never left. With no AuthStyle, oauth2
// itself repeats a failed one in the other style, which can spend a one-time token.
//
// All the attempts of a call carry the same access token. To get a fresh one for
// each, put the retries on top: client.Transport = httpretry.Wrap(client.Transport).
func newOAuth2(ctx context.Context, config oauth2.Config, token *oauth2.Token) *http.Client {
	config.Endpoint.AuthStyle = oauth2.AuthStyleInHeader // or InParams: whichever the provider takes
	ctx = context.WithValue(ctx, oauth2.HTTPClient, retrying(httpretry.Policy{Name: "oauth2"}))
	return config.Client(ctx, token)
}
