package conns

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A count that nothing keeps would stay at zero, and so pass every resend as harmless.
func TestResetsAreTrustedOnlyIfTheyAreCounted(t *testing.T) {
	own := NewPool()
	assert.Equal(t, ResendsAfterReset, OwnOf(own).Resets(own) != nil)
	assert.False(t, countResets(own, new(atomic.Uint64)), "the hook is taken")

	http1 := NewPool()
	http1.ForceAttemptHTTP2 = false
	assert.Nil(t, OwnOf(http1).Resets(http1), "there is no HTTP/2 client")

	other := new(http.Transport)
	assert.Nil(t, OwnOf(other).Resets(other), "the pool is not ours")
}
