package integration

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

const openAIError = `{"error":{"message":"no","type":"server_error"}}`

func fakeOpenAI(t *testing.T, h handler) (openai.Client, *fake) {
	t.Helper()
	t.Parallel()
	f := newFake(t, h)
	return newOpenAI(option.WithAPIKey("fake"), option.WithBaseURL(f.URL)), f
}

func chat(ctx context.Context, client openai.Client, opts ...option.RequestOption) error {
	params := openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hello")}}
	_, err := client.Chat.Completions.New(ctx, params, opts...)
	return err
}

func TestOpenAIKeepsItsTypedError(t *testing.T) {
	listModels := func(ctx context.Context, client openai.Client, opts ...option.RequestOption) error {
		_, err := client.Models.List(ctx, opts...)
		return err
	}
	limited := says(429, openAIError, "Retry-After-Ms", "20")
	for name, tc := range map[string]struct {
		call                  func(context.Context, openai.Client, ...option.RequestOption) error
		handler               handler
		sdkRetries, requested int
	}{
		"a GET, always 503":          {listModels, says(503, openAIError), 0, 5},
		"with the SDK's retries too": {listModels, says(503, openAIError), 2, 5 + 2},
		"told not to":                {listModels, says(503, openAIError, "X-Should-Retry", "false"), 0, 1},
		"a POST, always 503":         {chat, says(503, openAIError), 0, 1},
		"a POST, 429 twice":          {chat, inTurn(limited, limited, says(400, openAIError)), 0, 3},
		"a GET, always 409":          {listModels, says(409, openAIError), 0, 5},
		"a POST, always 409":         {chat, says(409, openAIError), 0, 1},
		"an hour to wait":            {chat, says(429, openAIError, "Retry-After", "3600"), 0, 1},
		"an exhausted bill":          {chat, says(429, `{"error":{"message":"no","type":"insufficient_quota"}}`), 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			client, f := fakeOpenAI(t, tc.handler)
			var typed *openai.Error
			require.ErrorAs(t, tc.call(t.Context(), client, option.WithMaxRetries(tc.sdkRetries)), &typed)
			assert.Equal(t, "no", typed.Message)
			assert.Equal(t, tc.requested, f.count())
		})
	}
}

// The SDK hides that its bodies are in memory, and writes the model after the messages.
func TestOpenAIPromptWithPhotosIsCounted(t *testing.T) {
	t.Parallel()
	photo := "data:image/jpeg;base64," + strings.Repeat("QUJD", 1<<20)
	f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, 2, bytes.Count(body, []byte(photo)))
		inTurn(says(429, openAIError, "Retry-After-Ms", "1"), says(200, "{}"))(w, r, n)
	})
	policy := preset.OpenAI()
	settings := *policy.Throttle
	policy.Throttle.Cost = func(req *http.Request) float64 {
		assert.Contains(t, settings.Key(req), "model=gpt-x")
		assert.InDelta(t, 3000, settings.Tokens(req), 100)
		return 1
	}
	client := openai.NewClient(option.WithAPIKey("fake"), option.WithBaseURL(f.URL), option.WithHTTPClient(retrying(policy)), option.WithMaxRetries(0))
	part := openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: photo})
	_, err := client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
		Model:    "gpt-x",
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{part, part})},
	})
	require.NoError(t, err)
	assert.Equal(t, 2, f.count())
}

func TestOpenAIDroppedPOSTIsSentOnce(t *testing.T) {
	client, f := fakeOpenAI(t, drops)
	require.Error(t, chat(t.Context(), client))
	assert.Equal(t, 1, f.count())
}

func TestOpenAIStillRefusesARedirectElsewhere(t *testing.T) {
	elsewhere := newFake(t, says(200, "{}"))
	client, _ := fakeOpenAI(t, says(307, "", "Location", elsewhere.URL))
	require.Error(t, chat(t.Context(), client))
	assert.Zero(t, elsewhere.count())
}

func TestOpenAITimeoutStaysATimeout(t *testing.T) {
	client, _ := fakeOpenAI(t, func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() })
	_, err := client.Models.List(httpretry.WithCall(t.Context(), httpretry.Call{MaxAttempts: 2, AttemptTimeout: 50 * time.Millisecond}))
	assert.True(t, os.IsTimeout(err), err)
}

// For a raw body, the SDK's GetBody rewinds the very reader that is being sent.
func TestOpenAISharedReaderWithAnEarlyAnswer(t *testing.T) {
	data := bytes.Repeat([]byte("0123456"), 1<<20)
	early := func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(http.StatusServiceUnavailable) }
	client, f := fakeOpenAI(t, inTurn(early, early, func(w http.ResponseWriter, r *http.Request, n int) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.True(t, bytes.Equal(data, body))
		says(200, "{}")(w, r, n)
	}))
	require.NoError(t, client.Put(t.Context(), "raw", nil, nil, option.WithRequestBody("application/octet-stream", bytes.NewReader(data))))
	assert.Equal(t, 3, f.count())
}
