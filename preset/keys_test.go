package preset_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

// A keyStore passes on the key of each booking.
type keyStore chan string

func (s keyStore) Book(_ context.Context, key string, _, _ time.Duration) (time.Duration, error) {
	s <- key
	return 0, nil
}

func (keyStore) Pause(context.Context, string, time.Duration) error { return nil }

// Processes of different releases share these keys.
func TestKeysInAStoreDoNotChange(t *testing.T) {
	for _, tc := range []struct {
		policy       httpretry.Policy
		request, key string
	}{
		{preset.Stripe(), "GET /v1/charges", "4131ece82de0bf9134546dfd90de22f5"},
		{preset.GitHub(), "GET /user", "45d557887870010cd9cbbe474a9078e6"},
		{preset.GitHub(), "GET /search/issues", "1b8adcb96da8a185fe9b70b06a0c9bf0"},
		{preset.Slack(), "POST /api/chat.postMessage", "7fe7aedd8160acaa4b97394a3bd6d09f"},
		{preset.OpenAI(), "GET /v1/files", "aec280d666f4785abad3c73930868c8e"},
	} {
		store := make(keyStore, 1)
		tc.policy.Throttle.Store = store
		transport, _ := vendor(t, tc.policy)
		_, _, err := call(t, transport, tc.request, "Authorization", "Bearer fake", "Stripe-Account", "acct_1")
		require.NoError(t, err)
		assert.Equal(t, tc.key, <-store, tc.request)
	}
}
