package throttle

import (
	"crypto/sha256"
	"net/http"
	"strings"

	"github.com/httpretry/httpretry/internal/origin"
)

// A Key is the first half of the SHA-256 hash of a quota's name. Processes of
// different releases share keys through a Store, so neither the hash nor the
// default name may change.
type Key [16]byte

// KeyOf returns the key of the quota with this name.
func KeyOf(name []byte) Key {
	sum := sha256.Sum256(name)
	return Key(sum[:len(Key{})])
}

// Within returns the key of a separate quota for one part of k's calls.
func (k Key) Within(part string) Key { return KeyOf(append(k[:], part...)) }

var (
	credentialHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token", "X-Shopify-Access-Token"}
	credentialParams  = []string{"api_key", "apikey", "access_token"}
)

// DefaultName names a quota by req's origin and credentials. It builds the name
// in buf if it fits.
func DefaultName(buf *origin.Buffer, req *http.Request) []byte {
	name := append(append(buf.Of(req.URL), 0), req.URL.User.String()...)
	for _, header := range credentialHeaders {
		name = append(name, 0)
		for _, value := range req.Header[header] {
			name = append(name, value...)
		}
	}
	for _, param := range credentialParams {
		if name = append(name, 0); strings.Contains(req.URL.RawQuery, param) {
			name = append(name, req.URL.Query().Get(param)...)
		}
	}
	return name
}
