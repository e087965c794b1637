package throttle

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"

	"github.com/httpretry/httpretry/internal/origin"
)

// A Key is the hash of a quota's name.
type Key [16]byte

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// KeyOf returns the key of the quota with this name. A key that is shared through
// a Store is the first half of a SHA-256 hash. Processes of different releases meet
// there, so neither that nor the default name may change. Other keys use a quicker hash.
func KeyOf(name []byte, shared bool) (k Key) {
	if shared {
		sum := sha256.Sum256(name)
		return Key(sum[:len(k)])
	}
	binary.LittleEndian.PutUint64(k[:8], maphash.Bytes(seeds[0], name))
	binary.LittleEndian.PutUint64(k[8:], maphash.Bytes(seeds[1], name))
	return k
}

// Within returns the key of a separate quota for one part of k's calls.
func (k Key) Within(part string) Key { return KeyOf(append(k[:], part...), true) }

var (
	credentialHeaders = [...]string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token", "X-Shopify-Access-Token"}
	credentialParams  = []string{"api_key", "apikey", "access_token"}
)

// DefaultName names a quota by req's origin and credentials. It builds the name
// in buf if it fits.
func DefaultName(buf *origin.Buffer, req *http.Request) []byte {
	name := append(append(buf.Of(req.URL), 0), req.URL.User.String()...)
	var credentials [len(credentialHeaders)][]string
	for header, values := range req.Header { // One pass is quicker than a lookup of each name.
		if i := slices.Index(credentialHeaders[:], header); i >= 0 {
			credentials[i] = values
		}
	}
	for _, values := range &credentials {
		name = append(name, 0)
		for _, value := range values {
			name = append(name, value...)
		}
	}
	for _, param := range credentialParams {
		name = append(name, 0)
		if strings.Contains(req.URL.RawQuery, param) {
			name = append(name, req.URL.Query().Get(param)...)
		}
	}
	return name
}
