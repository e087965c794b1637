package integration

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/httpretry/httpretry"
)

func oauth2Client(t *testing.T, tokens *fake) *http.Client {
	t.Helper()
	t.Parallel()
	config := oauth2.Config{ClientID: "fake", ClientSecret: "fake", Endpoint: oauth2.Endpoint{TokenURL: tokens.URL}}
	return newOAuth2(t.Context(), config, &oauth2.Token{RefreshToken: "good-once"})
}

func TestOAuth2RetriesTheAPIWithOneToken(t *testing.T) {
	tokens := newFake(t, says(200, `{"access_token":"a","token_type":"Bearer","expires_in":3600}`))
	api := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
		assert.Equal(t, "Bearer a", r.Header.Get("Authorization"))
		inTurn(says(503, ""), drops, says(200, ""))(w, r, n)
	})
	resp, err := oauth2Client(t, tokens).Get(api.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, []int{200, 1, 3}, []int{resp.StatusCode, tokens.count(), api.count()})
}

func TestOAuth2NeverSpendsARefreshTokenTwice(t *testing.T) {
	for name, h := range map[string]handler{"503": says(503, `{"error":"temporarily_unavailable"}`), "dropped": drops} {
		t.Run(name, func(t *testing.T) {
			tokens := newFake(t, h)
			_, err := oauth2Client(t, tokens).Get(tokens.URL)
			require.Error(t, err)
			if name == "503" {
				require.ErrorAs(t, err, new(*oauth2.RetrieveError))
			}
			assert.Equal(t, 1, tokens.count())
		})
	}
}

// With the retries above oauth2, a failed refresh comes to us as the GET's error.
func TestOAuth2BelowUsIsNotAskedTwice(t *testing.T) {
	for name, h := range map[string]handler{"a bad secret": says(401, `{"error":"invalid_client"}`), "dropped": drops} {
		t.Run(name, func(t *testing.T) {
			tokens := newFake(t, h)
			client := oauth2Client(t, tokens)
			client.Transport = httpretry.Wrap(client.Transport)
			_, err := client.Get(tokens.URL)
			require.Error(t, err)
			assert.Equal(t, 1, tokens.count())
		})
	}
}
