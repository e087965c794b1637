package integration

import (
	"context"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func message(ctx context.Context, client anthropic.Client, model, text string) error {
	_, err := client.Messages.New(ctx, anthropic.MessageNewParams{
		Model: model, MaxTokens: 1024, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))},
	})
	return err
}

func TestAnthropicKeepsItsTypedError(t *testing.T) {
	const (
		failure  = `{"type":"error","error":{"type":"api_error","message":"no"}}`
		spendCap = `{"type":"error","error":{"type":"rate_limit_error","message":"no","details":{"error_code":"enforced_spend_limit_reached"}}}`
	)
	soon := []string{"Retry-After-Ms", "20"}
	for name, tc := range map[string]struct {
		status    int
		body      string
		header    []string
		requested int
	}{
		"a rate limit": {429, failure, soon, 5},
		"a spend cap":  {429, spendCap, nil, 1},
		"overloaded":   {529, failure, soon, 5},
		"a 500":        {500, failure, nil, 1},
		"a 409":        {409, failure, nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, says(tc.status, tc.body, tc.header...))
			var typed *anthropic.Error
			require.ErrorAs(t, message(t.Context(), newAnthropic(option.WithAPIKey("fake"), option.WithBaseURL(f.URL)), "m", "hello"), &typed)
			assert.Equal(t, tc.status, typed.StatusCode)
			assert.Equal(t, tc.requested, f.count())
		})
	}
}
