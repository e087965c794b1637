package integration

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
	"golang.org/x/oauth2"

	"github.com/httpretry/httpretry/internal/testkit/faulttest"
)

func TestStripeRecipeLosesNothing(t *testing.T) {
	config := stripeConfig(faulttest.URL)
	sdk := faulttest.SDK[*stripe.Client]{
		API: faulttest.API{Success: charged, Failure: stripeError, Typed: faulttest.Is[*stripe.Error]},
		Alone: func() *stripe.Client {
			own := config // The SDK fills it in.
			return stripe.NewClient("sk_test_faults", stripe.WithBackends(stripe.NewBackendsWithConfig(&own)))
		},
		Recipe: func() *stripe.Client { return newStripe("sk_test_faults", config) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c *stripe.Client) error {
		_, err := c.V1Charges.Retrieve(ctx, "ch_1", nil)
		return err
	})
	sdk.Repeatable(t, "charge", func(ctx context.Context, c *stripe.Client) error { return charge(ctx, c, 1) })
}

func TestGitHubRecipeLosesNothing(t *testing.T) {
	opts := []github.ClientOptionsFunc{github.WithAuthToken("fake"), github.WithURLs(new(faulttest.URL+"/"), nil)}
	must := func(c *github.Client, err error) *github.Client {
		require.NoError(t, err)
		return c
	}
	sdk := faulttest.SDK[*github.Client]{
		API:    faulttest.API{Success: `{"name":"a"}`, Failure: `{"message":"no"}`, Typed: faulttest.Is[*github.ErrorResponse], Refusals: []int{429}},
		Alone:  func() *github.Client { return must(github.NewClient(opts...)) },
		Recipe: func() *github.Client { return must(newGitHub(opts...)) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c *github.Client) error {
		_, _, err := c.Users.Get(ctx, "")
		return err
	})
	sdk.Write(t, "merge", func(ctx context.Context, c *github.Client) error {
		_, _, err := c.PullRequests.Merge(ctx, "o", "r", 1, "merge", nil)
		return err
	})
}

func TestOpenAIRecipeLosesNothing(t *testing.T) {
	opts := []option.RequestOption{option.WithAPIKey("fake"), option.WithBaseURL(faulttest.URL)}
	sdk := faulttest.SDK[openai.Client]{
		API:    faulttest.API{Success: `{"id":"a"}`, Failure: openAIError, Typed: faulttest.Is[*openai.Error], Refusals: []int{429}},
		Alone:  func() openai.Client { return openai.NewClient(opts...) },
		Recipe: func() openai.Client { return newOpenAI(opts...) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c openai.Client) error {
		_, err := c.Models.Get(ctx, "m")
		return err
	})
	sdk.Repeatable(t, "count tokens", func(ctx context.Context, c openai.Client) error {
		return c.Post(ctx, "responses/input_tokens", map[string]string{"model": "m"}, new([]byte))
	})
	sdk.Write(t, "chat", func(ctx context.Context, c openai.Client) error { return chat(ctx, c) })
}

func TestAnthropicRecipeLosesNothing(t *testing.T) {
	opts := []anthropicoption.RequestOption{anthropicoption.WithAPIKey("fake"), anthropicoption.WithBaseURL(faulttest.URL)}
	sdk := faulttest.SDK[anthropic.Client]{
		API:    faulttest.API{Success: `{"id":"a"}`, Failure: anthropicError, Typed: faulttest.Is[*anthropic.Error], Refusals: []int{429, 529}},
		Alone:  func() anthropic.Client { return anthropic.NewClient(opts...) },
		Recipe: func() anthropic.Client { return newAnthropic(opts...) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c anthropic.Client) error {
		_, err := c.Messages.Batches.Get(ctx, "b", anthropic.MessageBatchGetParams{})
		return err
	})
	sdk.Repeatable(t, "count tokens", func(ctx context.Context, c anthropic.Client) error {
		_, err := c.Messages.CountTokens(ctx, anthropic.MessageCountTokensParams{Model: "m"})
		return err
	})
	sdk.Write(t, "message", func(ctx context.Context, c anthropic.Client) error { return message(ctx, c, "m", "hello") })
}

func TestS3RecipeLosesNothing(t *testing.T) {
	options := func() s3.Options {
		o := s3Options(faulttest.URL)
		o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(faulttest.Connect)
		return o
	}
	sdk := faulttest.SDK[*s3.Client]{
		API: faulttest.API{
			ContentType: "application/xml", Success: `<Result></Result>`, Failure: `<Error><Code>No</Code></Error>`, Typed: faulttest.Is[smithy.APIError],
		},
		Alone:  func() *s3.Client { return s3.New(options()) },
		Recipe: func() *s3.Client { return newS3(options()) },
		Base:   &base,
	}
	sdk.Repeatable(t, "list", func(ctx context.Context, c *s3.Client) error {
		_, err := c.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: new("bucket")})
		return err
	})
	sdk.Repeatable(t, "put", func(ctx context.Context, c *s3.Client) error { return put(ctx, c, strings.NewReader("content")) })
}

func TestOAuth2RecipeLosesNothing(t *testing.T) {
	// A client is made for each call, since it takes its context when it is made.
	type newClient func(context.Context, *oauth2.Token) *http.Client
	config := oauth2.Config{ClientID: "fake", ClientSecret: "fake", Endpoint: oauth2.Endpoint{TokenURL: faulttest.URL + "/token"}}
	sdk := faulttest.SDK[newClient]{
		API: faulttest.API{
			Success: `{"access_token":"a","token_type":"Bearer"}`, Failure: `{"error":"no"}`, Typed: faulttest.Is[*oauth2.RetrieveError],
		},
		Alone: func() newClient { return config.Client },
		Recipe: func() newClient {
			return func(ctx context.Context, token *oauth2.Token) *http.Client { return newOAuth2(ctx, config, token) }
		},
		Base: &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c newClient) error {
		return faulttest.Send(ctx, c(ctx, &oauth2.Token{AccessToken: "a"}), http.MethodGet, &oauth2.RetrieveError{})
	})
	sdk.Write(t, "refresh", func(ctx context.Context, c newClient) error {
		_, err := c(ctx, &oauth2.Token{RefreshToken: "good-once"}).Transport.(*oauth2.Transport).Source.Token()
		return err
	})
}
