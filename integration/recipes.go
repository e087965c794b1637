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

func retrying(policy httpretry.Policy) *http.Client {
	transport, err := httpretry.New(httpretry.Config{Policy: policy})
	if err == nil {
		err = promretry.Register(prometheus.DefaultRegisterer, transport)
	}
	if err != nil {
		panic(err) // a policy that is written in the code
	}
	return &http.Client{Transport: transport}
}

func newStripe(key string, config stripe.BackendConfig) *stripe.Client {
	config.HTTPClient = retrying(preset.Stripe())
	config.MaxNetworkRetries = stripe.Int64(0)
	return stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(&config)))
}

func newGitHub(opts ...github.ClientOptionsFunc) (*github.Client, error) {
	return github.NewClient(append(opts, github.WithHTTPClient(retrying(preset.GitHub())))...)
}

func newOpenAI(opts ...option.RequestOption) openai.Client {
	return openai.NewClient(append(opts, option.WithHTTPClient(retrying(preset.OpenAI())), option.WithMaxRetries(0))...)
}

func newAnthropic(opts ...anthropicoption.RequestOption) anthropic.Client {
	return anthropic.NewClient(append(opts,
		anthropicoption.WithHTTPClient(retrying(preset.Anthropic())),
		anthropicoption.WithMaxRetries(0),
		anthropicoption.WithRequestTimeout(24*time.Hour), // its default of 10 minutes would include the queue
	)...)
}

func newS3(options s3.Options) *s3.Client {
	client := retrying(httpretry.Policy{Name: "s3", MaxAttempts: 1})
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	options.HTTPClient = client
	return s3.New(options)
}

func newOAuth2(ctx context.Context, config oauth2.Config, token *oauth2.Token) *http.Client {
	config.Endpoint.AuthStyle = oauth2.AuthStyleInHeader // or InParams: whichever the provider takes
	ctx = context.WithValue(ctx, oauth2.HTTPClient, retrying(httpretry.Policy{Name: "oauth2"}))
	return config.Client(ctx, token)
}
