package httpretry

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const forever = time.Duration(math.MaxInt64)

var millisecondHeaders = []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"}

// retryAfter returns the wait that h asks for, or zero.
func retryAfter(h http.Header) time.Duration {
	for _, name := range millisecondHeaders {
		if wait := longest(h[name], func(v string) time.Duration { return parseDuration(v + "ms") }); wait > 0 {
			return wait
		}
	}
	if wait := longestWait(h, "Retry-After"); wait > 0 {
		return wait
	}
	return readQuota(h).wait
}

func longestWait(h http.Header, name string) time.Duration {
	return longest(h[name], func(v string) time.Duration { return parseWait(v, h) })
}

// maxListItems bounds the work that one header can cause.
const maxListItems = 64

// longest reads a header that may be a list, or repeated. The comma in a date
// only cuts off the weekday, which says nothing.
func longest(values []string, parse func(string) time.Duration) (wait time.Duration) {
	items := 0
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			if items++; items > maxListItems {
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
	time.RFC3339,
}

// parseWait reads seconds, a Go duration, a Unix time or a date without its
// weekday. The result is not positive if v is unreadable or in the past.
func parseWait(v string, h http.Header) time.Duration {
	if strings.Trim(v, "0123456789.") == "" {
		return parseNumber(v, h)
	}
	if wait := parseDuration(v); wait != 0 {
		return wait
	}
	if t, ok := parseDate(v); ok {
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
	now, unit := serverTime(h), "s"
	switch firstTimestamp := min(1e9, float64(now.Unix()-year)); {
	case n < firstTimestamp:
		return parseDuration(v + unit)
	case n >= firstTimestamp*1000:
		unit = "ms"
	}
	return time.Unix(0, int64(parseDuration(v+unit))).Sub(now)
}

var durationSyntax = regexp.MustCompile(`^(\d+(\.\d*)?(ns|us|ms|s|m|h))+$`)

// parseDuration returns zero if v is unreadable, and forever if it is too long.
func parseDuration(v string) time.Duration {
	d, err := time.ParseDuration(v)
	if err != nil && durationSyntax.MatchString(v) {
		return forever
	}
	return d
}

func parseDate(v string) (time.Time, bool) {
	if _, rest, found := strings.Cut(v, ","); found {
		v = strings.TrimSpace(rest)
	}
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, v); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// serverTime is the clock that h's dates were written by; ours may be far off.
func serverTime(h http.Header) time.Time {
	if t, ok := parseDate(h.Get("Date")); ok {
		return t
	}
	return time.Now()
}
