package clients

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

func grants(token string) http.HandlerFunc {
	return says(200, fmt.Sprintf(`{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, token))
}

func refreshingClient(t *testing.T, tokens *fake) *http.Client {
	t.Helper()
	t.Parallel()
	client, err := newRefreshing(t.Context(), &clientcredentials.Config{
		ClientID: "fake", ClientSecret: "fake", TokenURL: tokens.URL, AuthStyle: oauth2.AuthStyleInHeader,
	})
	require.NoError(t, err)
	return client
}

// post sends a body that can be read only once. It returns 0 after an error.
func post(client *http.Client, url, body string) (status int) {
	resp, err := client.Post(url, "text/plain", io.MultiReader(strings.NewReader(body)))
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestCallsThatGet401ShareOneNewToken(t *testing.T) {
	tokens := newFake(t, grants("revoked"), grants("good"))
	client := refreshingClient(t, tokens)
	const calls = 50
	var refused, callers sync.WaitGroup
	refused.Add(calls)
	applied := make(chan string, 2*calls)
	api := newFake(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" {
			refused.Done()
			refused.Wait() // Every call meets the revoked token.
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		applied <- string(body)
	})

	var sent, got []string
	for i := range calls {
		body := fmt.Sprint("payment ", i)
		sent = append(sent, body)
		callers.Go(func() { assert.Equal(t, 200, post(client, api.URL, body)) })
	}
	callers.Wait()
	for range len(applied) {
		got = append(got, <-applied)
	}
	assert.ElementsMatch(t, sent, got)
	assert.Len(t, tokens.received(), 2)
}

func TestSecond401GoesToTheCaller(t *testing.T) {
	tokens, api := newFake(t, grants("bad")), newFake(t, says(401, `{}`))
	assert.Equal(t, 401, post(refreshingClient(t, tokens), api.URL, "payment"))
	api.assertSent(t, 2)
	assert.Len(t, tokens.received(), 2)
}

func TestWriteIsNotRepeatedAfterItsRetryFails(t *testing.T) {
	for name, fails := range map[string]http.HandlerFunc{"503": says(503, `{}`), "dropped": drops} {
		t.Run(name, func(t *testing.T) {
			api := newFake(t, says(401, `{}`), fails, says(200, `{}`))
			assert.NotEqual(t, 200, post(refreshingClient(t, newFake(t, grants("a"))), api.URL, "payment"))
			api.assertSent(t, 2)
		})
	}
}
