//go:build go1.27

package conns

import (
	"net/http"
	"sync/atomic"
)

// ResendsAfterReset is false because net/http resends an HTTP/2 request only if the
// server has not processed it.
const ResendsAfterReset = false

func countResets(*http.Transport, *atomic.Uint64) bool { return false }
