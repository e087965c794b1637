package httpretry

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// quotaHeaders pair each remaining count with the headers that may say when it
// is reset, the most exact first.
var quotaHeaders = []struct {
	remaining string
	resets    []string
}{
	{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}},
	{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Reset"}},
	{"Ratelimit-Remaining", []string{"Ratelimit-Reset"}},
	{"X-Ratelimit-Remaining-Requests", []string{"X-Ratelimit-Reset-Requests"}},
	{"X-Ratelimit-Remaining-Tokens", []string{"X-Ratelimit-Reset-Tokens"}},
	{"Anthropic-Ratelimit-Requests-Remaining", []string{"Anthropic-Ratelimit-Requests-Reset"}},
	{"Anthropic-Ratelimit-Tokens-Remaining", []string{"Anthropic-Ratelimit-Tokens-Reset"}},
	{"Anthropic-Ratelimit-Input-Tokens-Remaining", []string{"Anthropic-Ratelimit-Input-Tokens-Reset"}},
	{"Anthropic-Ratelimit-Output-Tokens-Remaining", []string{"Anthropic-Ratelimit-Output-Tokens-Reset"}},
}

// A quota is what a response says of the caller's allowances.
type quota struct {
	remaining float64       // the least of them; +Inf if it names none
	wait      time.Duration // until all that are spent have been reset
}

func readQuota(h http.Header) quota {
	q := quota{remaining: math.Inf(1)}
	for _, names := range quotaHeaders {
		counts := h[names.remaining]
		if len(counts) == 0 || !q.count(counts[0]) {
			continue
		}
		for _, name := range names.resets {
			if wait := longestWait(h, name); wait > 0 {
				q.wait = max(q.wait, wait)
				break
			}
		}
	}
	for _, value := range h["Ratelimit"] {
		q.readDraft(value, h)
	}
	return q
}

// count takes in a remaining count, and reports whether it is spent.
func (q *quota) count(v string) bool {
	n, err := strconv.ParseFloat(strings.TrimSpace(v), 64)
	if err != nil || !(n >= 0) { // some servers send -1 for "no limit"
		return false
	}
	q.remaining = min(q.remaining, n)
	return n == 0
}

// readDraft reads both forms of the IETF's RateLimit header:
// `limit=100, remaining=0, reset=50` and `"a";r=0;t=30, "b";r=9;t=600`.
func (q *quota) readDraft(value string, h http.Header) {
	policies := strings.SplitN(value, ",", maxListItems)
	if strings.Contains(value, "remaining=") {
		policies = []string{strings.Join(policies, ";")}
	}
	for _, policy := range policies {
		spent, reset := false, ""
		for field := range strings.SplitSeq(policy, ";") {
			switch name, v, _ := strings.Cut(strings.TrimSpace(field), "="); name {
			case "r", "remaining":
				spent = q.count(v)
			case "t", "reset":
				reset = v
			}
		}
		if spent {
			q.wait = max(q.wait, parseWait(reset, h))
		}
	}
}
