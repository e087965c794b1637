// Package sdk reads the marks that vendors' SDKs put on their own retries.
package sdk

import (
	"net/http"
	"strconv"
	"strings"
)

// Retries returns which of its retries an SDK says a request with header h is.
// It is zero for a first attempt, and for an SDK that gives no sign.
func Retries(h http.Header) int {
	for field := range strings.SplitSeq(h.Get("Amz-Sdk-Request"), ";") {
		if attempt, ok := strings.CutPrefix(strings.TrimSpace(field), "attempt="); ok {
			return max(count(attempt)-1, 0)
		}
	}
	return count(h.Get("X-Stainless-Retry-Count"))
}

func count(v string) int {
	if v == "" {
		return 0 // spares the usual request an error's allocation
	}
	n, _ := strconv.ParseUint(v, 10, 16)
	return int(n)
}
