package ratelimit

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// windowHeaders pair each remaining count with the headers that may say when it
// is reset, the most exact first.
var windowHeaders = []struct {
	remaining string
	resets    []string
}{
	{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}},
	{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Reset"}},
	{"Ratelimit-Remaining", []string{"Ratelimit-Reset"}},
}

// A Quota is what a response says of the caller's allowances.
type Quota struct {
	Remaining float64       // least of the remaining counts; +Inf if the response has none
	Wait      time.Duration // time until the allowances that are spent can be used again; zero if none is
}

// ReadQuota reads the quota headers of a response, unless it came from a cache.
func ReadQuota(h http.Header) Quota {
	q := Quota{Remaining: math.Inf(1)}
	if !mentionsQuota(h) || Cached(h) {
		return q
	}
	for _, names := range windowHeaders {
		spent := q.count(first(h, names.remaining))
		if !spent {
			continue
		}
		for _, name := range names.resets {
			if wait := LongestWait(h, name); wait > 0 {
				q.Wait = max(q.Wait, wait)
				break
			}
		}
	}
	for i := range bucketHeaders {
		names := &bucketHeaders[i]
		spent := q.count(first(h, names.remaining))
		if spent {
			q.Wait = max(q.Wait, names.untilUsable(h))
		}
	}
	for _, value := range h["Ratelimit"] {
		q.readDraft(value, h)
	}
	return q
}

// mentionsQuota is one pass over h, which is quicker than a lookup of each name.
func mentionsQuota(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Rate") || strings.HasPrefix(name, "Ratelimit") || strings.HasPrefix(name, anthropicPrefix) {
			return true
		}
	}
	return false
}

// Cached reports whether the counts in h are those of some earlier request. Go's
// client-side caches set X-From-Cache in place of Age.
func Cached(h http.Header) bool {
	age, _ := parseCount(first(h, "Age"))
	return age > 0 || first(h, "X-From-Cache") != ""
}

// first is h.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// parseCount refuses a negative count, which some servers send for "no limit".
func parseCount(v string) (float64, bool) {
	if v == "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(v), 64)
	if err != nil || !(n >= 0) || math.IsInf(n, 1) {
		return 0, false
	}
	return n, true
}

// count takes in a remaining count, and reports whether it is spent.
func (q *Quota) count(v string) bool {
	n, ok := parseCount(v)
	if ok {
		q.Remaining = min(q.Remaining, n)
	}
	return ok && n == 0
}

// readDraft reads the forms that the IETF's RateLimit header has had:
// `limit=100, remaining=0, reset=50`, `"a";r=0;t=30` and, since draft 12,
// `a;a=0;w=30`. The last two are lists.
func (q *Quota) readDraft(value string, h http.Header) {
	policies := strings.SplitN(value, ",", maxListItems)
	if strings.Contains(value, "remaining=") {
		policies = []string{strings.Join(policies, ";")}
	}
	for _, policy := range policies {
		spent := false
		reset := ""
		for field := range strings.SplitSeq(policy, ";") {
			name, v, _ := strings.Cut(strings.TrimSpace(field), "=")
			switch name {
			case "a", "r", "remaining":
				spent = q.count(v)
			case "w", "t", "reset":
				reset = v
			}
		}
		if spent {
			q.Wait = max(q.Wait, parseWait(reset, h))
		}
	}
}
