package ratelimit

import (
	"net/http"
	"time"
)

// A Unit is what a [Bucket] counts.
type Unit int

// The units.
const (
	Requests     Unit = iota
	InputTokens       // the request shows about how many it uses
	OutputTokens      // only the response shows how many were used
)

// A Bucket is a quota that refills evenly, as those of OpenAI and Anthropic do.
type Bucket struct {
	Unit      Unit
	Limit     float64 // size of the bucket; zero if the response does not describe it
	Remaining float64
	Rounding  float64       // how far off Remaining may be
	Reset     time.Duration // time until the bucket is full again
	Dated     bool          // Reset counts from the response's Date, and not from when Remaining was read
}

type bucketNames struct {
	limit, remaining, reset string
	unit                    Unit
	rounding                float64
}

// anthropicRounding follows from token counts that are rounded to the nearest thousand.
const anthropicRounding = 500

var bucketHeaders = [...]bucketNames{
	{"X-Ratelimit-Limit-Requests", "X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests", Requests, 1},
	{"X-Ratelimit-Limit-Tokens", "X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Reset-Tokens", InputTokens, 1},
	{"X-Ratelimit-Limit-Project-Tokens", "X-Ratelimit-Remaining-Project-Tokens", "X-Ratelimit-Reset-Project-Tokens", InputTokens, 1},
	anthropic("Requests", Requests, 1),
	anthropic("Output-Tokens", OutputTokens, anthropicRounding),
	anthropicInput: anthropic("Input-Tokens", InputTokens, anthropicRounding),
	anthropicTotal: anthropic("Tokens", InputTokens, anthropicRounding),
}

const (
	anthropicPrefix = "Anthropic-Ratelimit-"

	// Places in bucketHeaders.
	anthropicInput = 5
	anthropicTotal = 6
)

func anthropic(name string, unit Unit, rounding float64) bucketNames {
	prefix := anthropicPrefix + name
	return bucketNames{prefix + "-Limit", prefix + "-Remaining", prefix + "-Reset", unit, rounding}
}

// Buckets has a fixed place for each bucket that a response may describe.
type Buckets [len(bucketHeaders)]Bucket

// ReadBuckets reports whether h describes any bucket, and is not from a cache.
func ReadBuckets(h http.Header) (all Buckets, found bool) {
	if Cached(h) {
		return all, false
	}
	for i := range bucketHeaders {
		all[i] = bucketHeaders[i].read(h)
		found = found || all[i].Limit > 0
	}
	// Unless a workspace has a lower limit of its own, the total only repeats the other two.
	if input := all[anthropicInput].Limit; input > 0 && all[anthropicTotal].Limit >= input {
		all[anthropicTotal] = Bucket{}
	}
	return all, found
}

func (names *bucketNames) read(h http.Header) Bucket {
	limit, _ := parseCount(first(h, names.limit))
	if limit < 1 {
		return Bucket{}
	}
	remaining, ok := parseCount(first(h, names.remaining))
	reset := first(h, names.reset)
	if !ok || reset == "" {
		return Bucket{}
	}
	b := Bucket{Unit: names.unit, Limit: limit, Remaining: min(remaining, limit), Rounding: names.rounding}
	b.Dated = isISO(reset)
	if !b.Dated {
		b.Reset = max(parseWait(reset, h), 0)
	} else if full, ok := ParseDate(reset); ok {
		b.Reset = max(full.Sub(serverTime(h)), 0)
	}
	return b
}

// untilUsable returns the wait for one unit of a bucket that is empty. It is zero
// if that is under a second: the request may need many units, and other calls
// want them too, so the ordinary backoff is the better guess.
func (names *bucketNames) untilUsable(h http.Header) time.Duration {
	reset := LongestWait(h, names.reset)
	limit, _ := parseCount(first(h, names.limit))
	if limit <= 1 {
		return reset
	}
	if wait := time.Duration(float64(reset) / limit); wait >= time.Second {
		return wait
	}
	return 0
}
