package integration

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

// An sdkCall sends text through an SDK.
type sdkCall func(ctx context.Context, text string) error

func stripeCall(f *fake, client *http.Client) sdkCall {
	config := stripeConfig(f.URL)
	config.HTTPClient = client
	sdk := stripe.NewClient("sk_test_fake", stripe.WithBackends(stripe.NewBackendsWithConfig(&config)))
	return func(ctx context.Context, text string) error {
		_, err := sdk.V1Charges.Create(ctx, &stripe.ChargeCreateParams{Description: &text})
		return err
	}
}

func openAICall(f *fake, client *http.Client) sdkCall {
	sdk := openai.NewClient(option.WithAPIKey("fake"), option.WithBaseURL(f.URL), option.WithHTTPClient(client))
	return func(ctx context.Context, text string) error {
		messages := []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)}
		_, err := sdk.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{Model: "m", Messages: messages})
		return err
	}
}

// withEveryFeature adds what a preset leaves off. No call needs the spare origin.
func withEveryFeature(b *testing.B, p httpretry.Policy, primary, spare *fake) *http.Client {
	b.Helper()
	p.ReadAhead, p.StallTimeout, p.Fallbacks = 1<<20, time.Minute, []string{spare.URL}
	p.Routes = map[string]httpretry.Policy{"POST /v1/{kind}": {MaxAttempts: 3}, "POST /chat/{kind}": {MaxAttempts: 3}}
	p.Throttle.Cost = func(r *http.Request) float64 { return float64(r.ContentLength) }
	transport, err := httpretry.New(httpretry.Config{Hosts: map[string]httpretry.Policy{primary.Listener.Addr().String(): p}})
	require.NoError(b, err)
	return &http.Client{Transport: transport}
}

// BenchmarkSDK times a call that succeeds on loopback. Its answer is as long as its request.
func BenchmarkSDK(b *testing.B) {
	for _, sdk := range []struct {
		name   string
		preset func() httpretry.Policy
		call   func(*fake, *http.Client) sdkCall
	}{{"stripe-go", preset.Stripe, stripeCall}, {"openai-go", preset.OpenAI, openAICall}} {
		for _, size := range []int{300, 200_000} {
			text := strings.Repeat("word ", size/5)
			answer := says(200, `{"id":"1","description":"`+text+`"}`)
			f, spare := newFake(b, answer), newFake(b, answer)
			for i, client := range []*http.Client{f.Client(), retrying(sdk.preset()), withEveryFeature(b, sdk.preset(), f, spare)} {
				call := sdk.call(f, client)
				b.Run(fmt.Sprint(sdk.name, "/", size, "/", []string{"plain", "preset", "everything"}[i]), func(b *testing.B) {
					for b.Loop() {
						require.NoError(b, call(b.Context(), text))
					}
				})
			}
		}
	}
}
