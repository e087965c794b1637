package integration

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const anthropicError = `{"type":"error","error":{"type":"api_error","message":"no"}}`

func message(ctx context.Context, client anthropic.Client, model, text string) error {
	_, err := client.Messages.New(ctx, anthropic.MessageNewParams{
		Model: model, MaxTokens: 1024, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))},
	})
	return err
}

func TestAnthropicKeepsItsTypedError(t *testing.T) {
	const spendCap = `{"type":"error","error":{"type":"rate_limit_error","message":"no","details":{"error_code":"enforced_spend_limit_reached"}}}`
	soon := []string{"Retry-After-Ms", "20"}
	for name, tc := range map[string]struct {
		status    int
		body      string
		header    []string
		requested int
	}{
		"a rate limit": {429, anthropicError, soon, 3},
		"a spend cap":  {429, spendCap, nil, 1},
		"overloaded":   {529, anthropicError, soon, 3},
		"a 500":        {500, anthropicError, nil, 1},
		"a 409":        {409, anthropicError, nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, says(tc.status, tc.body, tc.header...))
			var typed *anthropic.Error
			ctx := httpretry.WithCall(t.Context(), httpretry.Call{MaxAttempts: 3})
			require.ErrorAs(t, message(ctx, newAnthropic(option.WithAPIKey("fake"), option.WithBaseURL(f.URL)), "m", "hello"), &typed)
			assert.Equal(t, tc.status, typed.StatusCode)
			assert.Equal(t, tc.requested, f.count())
		})
	}
}

func TestAnthropicStreamsAreNotReadAhead(t *testing.T) {
	t.Parallel()
	f := newFake(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client := newAnthropic(option.WithAPIKey("fake"), option.WithBaseURL(f.URL))
	for path, method := range map[string]string{"v1/messages": "POST", "v1/sessions/s/events/stream": "GET"} {
		var resp *http.Response
		require.NoError(t, client.Execute(ctx, method, path, nil, &resp))
		require.NoError(t, resp.Body.Close())
	}
}
