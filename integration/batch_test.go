package integration

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/llmtest"
	"github.com/httpretry/httpretry/preset"
)

// The modelled server is the SDK's transport, so nothing is sent to this address.
const modelledURL = "http://127.0.0.1"

func openAISender(t *testing.T, transport http.RoundTripper, retries int) llmtest.Send {
	client := openai.NewClient(option.WithAPIKey("fake"), option.WithBaseURL(modelledURL),
		option.WithHTTPClient(&http.Client{Transport: transport}), option.WithMaxRetries(retries))
	return func(model, text string) bool {
		_, err := client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
			Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)},
		})
		return err == nil
	}
}

func anthropicSender(t *testing.T, transport http.RoundTripper, retries int) llmtest.Send {
	client := anthropic.NewClient(anthropicoption.WithAPIKey("fake"), anthropicoption.WithBaseURL(modelledURL),
		anthropicoption.WithHTTPClient(&http.Client{Transport: transport}), anthropicoption.WithMaxRetries(retries),
		anthropicoption.WithRequestTimeout(24*time.Hour))
	return func(model, text string) bool { return message(t.Context(), client, model, text) == nil }
}

// With -v, TestLLMBatch prints the figures of each run.
func TestLLMBatch(t *testing.T) {
	const prompts, sdkDefaultRetries = 600, 2
	for _, vendor := range []struct {
		policy httpretry.Policy
		sender func(*testing.T, http.RoundTripper, int) llmtest.Send
	}{{preset.OpenAI(), openAISender}, {preset.Anthropic(), anthropicSender}} {
		for _, workers := range []int{32, prompts} {
			for _, retryAfter := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s, %d workers, Retry-After %v", vendor.policy.Name, workers, retryAfter), func(t *testing.T) {
					newServer := func() *llmtest.Server {
						return &llmtest.Server{Anthropic: vendor.policy.Name == "anthropic", RetryAfter: retryAfter, Requests: 500, Tokens: 200_000}
					}
					synctest.Test(t, func(t *testing.T) {
						server := newServer()
						t.Log("the SDK alone:", server.Run(prompts, workers, vendor.sender(t, server, sdkDefaultRetries)))

						server = newServer()
						transport, err := httpretry.New(httpretry.Config{Base: server, Policy: vendor.policy})
						require.NoError(t, err)
						got := server.Run(prompts, workers, vendor.sender(t, transport, 0))
						t.Log("with the preset:", got)
						assert.Zero(t, got.Lost+got.OtherLost)
						assert.LessOrEqual(t, got.Refused, 0.1)
						assert.GreaterOrEqual(t, got.Used, 0.9)
						assert.LessOrEqual(t, got.OtherSlowest, 4500*time.Millisecond, "longer than the server takes")
					})
				})
			}
		}
	}
}
