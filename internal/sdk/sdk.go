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
	if len(h) == 0 {
		return 0
	}
	retries := max(
		numberAfter(h["X-Stainless-Retry-Count"], ""), // OpenAI, Anthropic and others
		numberAfter(h["Retry-Attempt"], ""),           // Microsoft's Kiota
	)
	attempts := max(
		numberAfter(h["Amz-Sdk-Request"], "attempt="),
		numberAfter(h["X-Goog-Api-Client"], "gccl-attempt-count/"),
	)
	return max(retries, attempts-1)
}

func isSeparator(r rune) bool { return r == ';' || r == ' ' }

// numberAfter returns the number that follows prefix in a header's fields, or zero.
func numberAfter(values []string, prefix string) int {
	for _, value := range values {
		for field := range strings.FieldsFuncSeq(value, isSeparator) {
			if digits, ok := strings.CutPrefix(field, prefix); ok {
				n, _ := strconv.ParseUint(digits, 10, 16)
				return int(n)
			}
		}
	}
	return 0
}
