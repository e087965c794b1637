package throttle

import (
	"math"
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

const (
	// resetRounding is how far off a reset may be, since many are in whole seconds.
	resetRounding = time.Second

	// Calls leave this much refill unused, for errors in estimates of tokens and for
	// the jitter of the network, but never more than maxMargin of a bucket. That
	// costs no throughput, because a bucket that is not full goes on filling.
	tokenMargin   = 3 * time.Second
	requestMargin = 100 * time.Millisecond
	maxMargin     = 0.05

	// The lower half of a bucket is spent at most drainSpeed times as fast as it
	// fills, so that a refusal is back before many more requests have left.
	drainSpeed = 12

	// The server's count for each token that we estimate starts at 1, with the weight
	// of priorWeight buckets, and follows about the last memory buckets. Cached
	// prompts bring it far down. Other processes on the same quota raise it.
	priorWeight    = 0.1
	memory         = 2
	memoryIfCached = 16 // bound on the estimates when the server counts few of them
	mostScale      = 4
	// mostOutput is the most of a bucket that one response is expected to use.
	mostOutput = 0.125

	// A bucket this high may have overflowed, which hides what was taken from it.
	nearlyFull = 0.9
)

// A bucket is our model of one of the server's token buckets. Sending lowers its
// level and time raises it. Each response bounds what the level can be by now.
type bucket struct {
	unit       ratelimit.Unit
	limit      float64 // size of the bucket; zero if the server has no such bucket
	rate       float64 // units that it gains a second
	level      float64
	at         time.Time // when level was right
	spacedAt   time.Time // time before which no request goes
	resetAt    time.Time // by when the bucket will be full, as of the last response that found it low
	knownSince time.Time // when a response first described the bucket

	counted   float64 // units that the server has lately counted
	estimated float64 // our estimate of the same requests
	last      reading
}

// A reading is what the server said remained after a request.
type reading struct {
	at        time.Time
	remaining float64
	sent      float64 // units that we had sent by then
}

// newBucket returns a bucket that is first heard of in the response to t.
func newBucket(r ratelimit.Bucket, t *Ticket, now time.Time) bucket {
	k := bucket{unit: r.Unit, limit: r.Limit, rate: r.Limit / usualWindow.Seconds(), at: now, knownSince: now}
	k.last = reading{t.sent, r.Remaining, k.units(t.position.own)}
	return k
}

// rewind makes a new bucket account for all that was sent since began, when it was
// probably full. The first requests then already correct the estimates.
func (k *bucket) rewind(sent load, began time.Time) {
	full := k.limit
	if k.unit == ratelimit.InputTokens { // What our requests cannot have used was gone before.
		full = min(full, k.last.remaining+2*sent.tokens)
	}
	k.level = k.limit - k.units(sent)
	k.last = reading{at: began, remaining: full}
}

// units returns our estimate of a load. For output that is only a count of requests.
func (k *bucket) units(of load) float64 {
	if k.unit == ratelimit.InputTokens {
		return of.tokens
	}
	return of.requests
}

// scale returns what the server counts for each of our units.
func (k *bucket) scale() float64 {
	switch k.unit {
	case ratelimit.InputTokens:
		prior := priorWeight * k.limit
		return min((max(k.counted, 0)+prior)/(max(k.estimated, 0)+prior), mostScale)
	case ratelimit.OutputTokens:
		return min(max(k.counted/max(k.estimated, 1), 1), mostOutput*k.limit)
	}
	return 1
}

func (k *bucket) levelAt(now time.Time) float64 {
	return min(k.level+k.rate*now.Sub(k.at).Seconds(), k.limit)
}

// needsReset reports whether t waits until the server says that the bucket is full. It does
// if the model is clearly wrong, and that takes no longer than about the usual window.
func (k *bucket) needsReset(t *Ticket) bool {
	return t.refusals >= enough && k.rate*usualWindow.Seconds() >= nearlyFull*k.limit
}

// need returns the level at which t may go.
func (k *bucket) need(t *Ticket, caution float64) float64 {
	units := k.units(t.load)
	margin := tokenMargin
	need := units * k.scale()
	switch {
	case k.unit == ratelimit.Requests:
		margin = requestMargin
	case t.refusals > 0: // The estimate was too low, and the call has few attempts.
		need = max(need, units)
	case units == 0, min(need, units) > k.limit:
		// Waiting cannot help: the estimate is wrong, or the server will say that the request is too large.
		return math.Inf(-1)
	}
	return min(need+min(k.rate*margin.Seconds(), maxMargin*k.limit)+caution*k.limit, k.limit)
}

func (k *bucket) take(of load, now time.Time) {
	charge := min(k.units(of)*k.scale(), k.limit)
	k.level = k.levelAt(now) - charge
	k.at = now
	if k.unit != ratelimit.Requests && k.level < k.limit/2 {
		k.spacedAt = now.Add(seconds(charge / k.rate / drainSpeed))
	}
}

// observe takes in what the response to t reports. sent is all that has been sent
// by now, and charged says that the server counted t.
func (k *bucket) observe(r ratelimit.Bucket, t *Ticket, sent load, charged bool, now time.Time) {
	latency := now.Sub(t.sent)
	k.level = k.levelAt(now)
	k.at = now
	if !charged || k.explains(r, t.load) {
		// A slow answer may bring an old reading, which must not put the reset off for long.
		read := t.sent.Add(min(latency, shortWait))
		k.resetAt = latest(k.resetAt, read.Add(min(r.Reset, usualWindow)+resetRounding))
	}
	k.learnRate(r, latency)
	k.learnScale(r, t, charged)

	// The server read the count when the request arrived or when it answered. If it
	// was the first, the bucket has since been refilled, and used by other requests.
	refilled := min(r.Remaining+k.rate*latency.Seconds(), max(k.limit, r.Remaining))
	surelyLater := k.units(sent.minus(t.position.own)) * k.scale()
	perhapsLater := k.units(sent.minus(t.position.group).minus(t.load)) * k.scale()
	lowest := min(r.Remaining, refilled-perhapsLater)
	highest := max(r.Remaining, refilled-surelyLater)
	if k.unit == ratelimit.Requests && charged {
		highest += r.Rounding // The count is rounded down.
	}
	if k.unit != ratelimit.OutputTokens { // The server refuses what does not fit, so it is never in debt.
		lowest = max(lowest, 0)
	}
	k.level = min(max(k.level, lowest, -k.limit/2), highest)
}

// learnRate finds the rate from how long the bucket needs to fill.
func (k *bucket) learnRate(r ratelimit.Bucket, latency time.Duration) {
	missing := r.Limit - r.Remaining
	reset := r.Reset.Seconds()
	if missing <= r.Rounding && r.Dated || missing == 0 || reset == 0 {
		return
	}
	slack := min(resetRounding.Seconds(), reset/10)
	shortest := reset - slack
	longest := reset + slack
	if r.Dated {
		shortest = max(reset-resetRounding.Seconds(), reset/10)
		longest = reset + (resetRounding + latency).Seconds()
	}
	slowest := max(missing-r.Rounding, 0) / longest
	fastest := (missing + r.Rounding) / shortest
	// A bucket that seems slow but is full within the usual window is either nearly
	// full, so that its rate does not matter, or a gateway's fixed window.
	k.rate = r.Limit / usualWindow.Seconds()
	if k.rate < slowest || (k.rate > fastest && r.Reset > usualWindow+resetRounding) {
		k.rate = missing / reset
	}
}

// learnScale compares what the server has counted since the last reading with what
// we estimated. Errors from the order of requests cancel out in the sums.
func (k *bucket) learnScale(r ratelimit.Bucket, t *Ticket, charged bool) {
	if !charged {
		k.estimated -= k.units(t.load)
	}
	if sent := k.units(t.position.own); sent > k.last.sent {
		before := k.last.remaining + k.rate*t.sent.Sub(k.last.at).Seconds()
		if before <= k.limit || r.Remaining <= nearlyFull*k.limit {
			k.counted += min(before, k.limit) - r.Remaining
			k.estimated += sent - k.last.sent
		}
		k.last = reading{t.sent, r.Remaining, sent}
	}
	if charged && (k.counted > memory*k.limit || k.estimated > memoryIfCached*k.limit) {
		k.counted /= 2
		k.estimated /= 2
	}
}

// explains reports whether the bucket was too low for a request that was refused.
func (k *bucket) explains(r ratelimit.Bucket, of load) bool {
	if k.unit == ratelimit.Requests {
		return r.Remaining < 1
	}
	return r.Remaining < 2*k.units(of)*max(k.scale(), 1)
}
