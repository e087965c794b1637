// Package ratelimit parses what response headers say about rate limits: how long
// to wait, and how much of a quota is left. Parsing never fails: a value that
// cannot be read counts as absent.
package ratelimit

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// LongestWait returns the longest wait that the named header asks for, or zero.
// The name must be in canonical form.
func LongestWait(h http.Header, name string) time.Duration {
	return longest(h[name], func(v string) time.Duration { return parseWait(v, h) })
}

// LongestMilliseconds is LongestWait for a header that counts milliseconds.
func LongestMilliseconds(h http.Header, name string) time.Duration {
	return longest(h[name], func(v string) time.Duration { return parseDuration(v + "ms") })
}

// maxListItems bounds the work that one header can cause.
const maxListItems = 64

// longest reads a header that may be a list, or repeated. The comma in a date
// only cuts off the weekday, which says nothing.
func longest(values []string, parse func(string) time.Duration) (wait time.Duration) {
	items := 0
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			items++
			if items > maxListItems {
				return wait
			}
			wait = max(wait, parse(strings.TrimSpace(item)))
		}
	}
	return wait
}

var dateLayouts = []string{
	"2 Jan 2006 15:04:05 GMT",
	"2 Jan 2006 15:04:05 UTC",
	"2 Jan 2006 15:04:05 -0700",
	"02-Jan-06 15:04:05 GMT",
	"02-Jan-06 15:04:05 UTC",
	time.ANSIC,
}

// isoLayouts include one without seconds, which Atlassian sends.
var isoLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00"}

// parseWait reads seconds, a Go duration, a Unix time or a date without its
// weekday. The result is not positive if v is unreadable or in the past.
func parseWait(v string, h http.Header) time.Duration {
	if strings.Trim(v, "0123456789.") == "" {
		return parseNumber(v, h)
	}
	if wait := parseDuration(v); wait != 0 {
		return wait
	}
	if t, ok := ParseDate(v); ok {
		return t.Sub(serverTime(h))
	}
	return 0
}

// parseNumber tells seconds from now, Unix seconds and Unix milliseconds apart
// by size.
func parseNumber(v string, h http.Header) time.Duration {
	const year = 365 * 24 * 60 * 60
	n, _ := strconv.ParseFloat(v, 64) // zero if unreadable, +Inf if huge
	if n < year {
		return parseDuration(v + "s")
	}
	now := serverTime(h)
	firstTimestamp := min(1e9, float64(now.Unix()-year))
	unit := "s"
	switch {
	case n < firstTimestamp:
		return parseDuration(v + unit)
	case n >= firstTimestamp*1000:
		unit = "ms"
	}
	return time.Unix(0, int64(parseDuration(v+unit))).Sub(now)
}

// zeroed turns every digit into 0, which leaves a duration's syntax but not its size.
func zeroed(v string) string {
	return strings.Map(func(r rune) rune {
		if r >= '1' && r <= '9' {
			return '0'
		}
		return r
	}, v)
}

// parseDuration returns zero if v is unreadable, and forever if it is too long.
func parseDuration(v string) time.Duration {
	d, err := time.ParseDuration(v)
	if err == nil || strings.HasPrefix(v, "-") {
		return d
	}
	if _, err := time.ParseDuration(zeroed(v)); err == nil {
		return forever
	}
	return d
}

// ParseDate reads an HTTP date, or one of the near misses that servers send.
func ParseDate(v string) (time.Time, bool) {
	if _, rest, found := strings.Cut(v, ","); found {
		v = strings.TrimSpace(rest)
	}
	layouts := dateLayouts
	if isISO(v) { // A layout that fails costs an allocation.
		layouts = isoLayouts
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, v); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func isISO(v string) bool { return len(v) > len("2006") && v[len("2006")] == '-' }

// serverTime is the clock that h's dates were written by; ours may be far off.
func serverTime(h http.Header) time.Time {
	if t, ok := ParseDate(first(h, "Date")); ok {
		return t
	}
	return time.Now()
}
