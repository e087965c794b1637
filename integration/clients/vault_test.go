package clients

import (
	"encoding/pem"
	"net/http"
	"testing"

	vault "github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newFakeVault speaks TLS and HTTP/2, which works only if the client keeps the
// transport that it has configured.
func newFakeVault(t *testing.T, handlers ...http.HandlerFunc) (*fake, *vault.Logical) {
	t.Helper()
	api := unstartedFake(t, handlers...)
	api.EnableHTTP2 = true
	api.StartTLS()
	config := vault.DefaultConfig()
	config.Address, config.AgentAddress = api.URL, ""
	require.NoError(t, config.ConfigureTLS(&vault.TLSConfig{CACertBytes: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})}))
	client, err := newVault(config)
	require.NoError(t, err)
	client.SetToken("fake")
	return api, client.Logical()
}

var secret = says(200, `{"data":{"keys":["a"]}}`)

func issue(l *vault.Logical) (*vault.Secret, error) {
	return l.WriteBytes("pki/issue/web", []byte(`{"common_name":"example.com"}`))
}

func TestVaultRepeatsOnlyWhatIsSafe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		safe bool
		call func(*vault.Logical) (*vault.Secret, error)
	}{
		"read": {true, func(l *vault.Logical) (*vault.Secret, error) { return l.Read("secret/data/app") }},
		"list": {true, func(l *vault.Logical) (*vault.Secret, error) { return l.List("secret/metadata") }},
		"decrypt": {true, func(l *vault.Logical) (*vault.Secret, error) {
			return l.WriteBytes("transit/decrypt/app", []byte(`{}`))
		}},
		"credentials": {false, func(l *vault.Logical) (*vault.Secret, error) { return l.Read("database/creds/app") }},
		"issue":       {false, issue},
	} {
		eachFailure(t, name, func(t *testing.T, fails http.HandlerFunc) {
			api, client := newFakeVault(t, fails, secret)
			_, err := c.call(client)
			api.assertRepeatedIf(t, c.safe, err)
		})
	}
}

// net/http by itself resends a GET when a connection that it has used before dies.
func TestVaultCredentialsAreNotResentOnAReusedConnection(t *testing.T) {
	t.Parallel()
	api := newFake(t, secret, drops, secret)
	config := vault.DefaultConfig()
	config.Address, config.AgentAddress = api.URL, ""
	client, err := newVault(config)
	require.NoError(t, err)
	client.SetToken("fake")
	_, err = client.Logical().Read("database/creds/app")
	require.NoError(t, err)
	_, err = client.Logical().Read("database/creds/app")
	require.Error(t, err)
	api.assertSent(t, 2)
}

func TestVaultRepeatsAWriteThatWasRefused(t *testing.T) {
	t.Parallel()
	api, client := newFakeVault(t, says(412, `{}`), says(429, `{}`), says(403, `{"errors":["permission denied"]}`))
	_, err := issue(client)
	var refusal *vault.ResponseError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, []string{"permission denied"}, refusal.Errors)
	api.assertSent(t, 3)
}
