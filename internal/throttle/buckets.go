package throttle

import (
	"math"
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

const (
	// Nothing is known of a quota before its first response, and a batch that left
	// at once would mostly be refused. So firstRequests may go, and twice as many
	// with each second that brings no response.
	firstRequests = 8

	// Requests that leave within reorderTime may reach the server in any order.
	reorderTime = 50 * time.Millisecond

	// A refusal that the buckets did not foresee makes calls leave a part of them
	// unused: leastCaution at first, and twice as much after each further one. Each
	// success leaves cautionDecay of that.
	leastCaution = 1.0 / 16
	cautionDecay = 0.9
)

// buckets follows the quotas on requests and tokens that an LLM API reports. A nil
// *buckets belongs to a limiter that does not follow them, and holds nothing back.
type buckets struct {
	all   [len(ratelimit.Buckets{})]bucket
	began time.Time // when the first request was made
	known bool      // a response has shown which buckets there are, if any

	sent       load      // sum of all that was sent
	group      load      // what sent was when the latest group of requests began
	groupBegan time.Time // when that was; a group leaves within reorderTime

	caution   float64   // part of each bucket that calls leave unused
	refusedAt time.Time // when a request was last refused
	probedAt  time.Time // when a call last went regardless; zero after a success
}

// A position says where a request stands among all that were sent.
type position struct {
	group load // sum of those that surely reached the server earlier
	own   load // sum of those that were sent up to and including this one
}

// slot returns when t may go, if it is next.
func (b *buckets) slot(t *Ticket, now time.Time) time.Time {
	if b == nil {
		return time.Time{}
	}
	slot := now.Add(b.timeFor(t, load{}, now))
	for i := range b.all {
		if k := &b.all[i]; k.limit > 0 {
			slot = latest(slot, k.spacedAt)
		}
	}
	return slot
}

// timeFor returns how long until the buckets hold enough for t and the load ahead of it.
func (b *buckets) timeFor(t *Ticket, ahead load, now time.Time) (wait time.Duration) {
	if b == nil {
		return 0
	}
	if !b.known && t.load.tokens > 0 && ahead.requests == 0 {
		return max(b.began.Add(seconds(math.Log2((b.sent.requests+1)/firstRequests))).Sub(now), 0)
	}
	for i := range b.all {
		if k := &b.all[i]; k.limit > 0 {
			short := k.units(ahead)*k.scale() + k.need(t, b.caution) - k.levelAt(now)
			wait = max(wait, seconds(short/k.rate))
			if k.needsReset(t) { // A fixed window gains nothing until its end.
				wait = max(wait, k.resetAt.Sub(now))
			}
		}
	}
	return wait
}

// seenLow reports whether the server last said that a bucket was half empty. Until it
// does, a long wait rests on estimates alone, which may be a hundred times too high.
func (b *buckets) seenLow() bool {
	for i := range b.all {
		if k := &b.all[i]; k.last.remaining < k.limit/2 {
			return true
		}
	}
	return false
}

// bounded cuts a request down to a full bucket, which is the most that it can take.
func (b *buckets) bounded(of load) load {
	if b == nil {
		return of
	}
	for i := range b.all {
		if k := &b.all[i]; k.limit > 0 && k.unit == ratelimit.InputTokens {
			of.tokens = min(of.tokens, k.limit/k.scale())
		}
	}
	return of
}

// mayProbe reports whether t, which cannot wait for the buckets, may go regardless. Its
// tokens are only an estimate, so it may, unless that has just been tried or a request refused.
func (b *buckets) mayProbe(t *Ticket, now time.Time) bool {
	if b == nil || !b.known {
		return true
	}
	if t.refusals > 0 || now.Sub(latest(b.refusedAt, b.probedAt)) < shortWait {
		return false
	}
	b.probedAt = now
	return true
}

func (b *buckets) take(t *Ticket, now time.Time) {
	if b == nil {
		return
	}
	if now.Sub(b.groupBegan) > reorderTime {
		b.group = b.sent
		b.groupBegan = now
	}
	b.sent = b.sent.plus(t.load)
	t.position = position{b.group, b.sent}
	for i := range b.all {
		if k := &b.all[i]; k.limit > 0 {
			k.take(t.load, now)
		}
	}
}

// answered takes in the response to t. It reports whether that changed which
// buckets are known, and whether it is a refusal that a low bucket explains.
func (b *buckets) answered(t *Ticket, a *Answer, now time.Time) (changed, explained bool) {
	if b == nil {
		return false, false
	}
	first := !b.known && (a.Result == Served || a.Buckets != nil)
	b.known = b.known || first
	changed = first
	if a.Result == Served {
		b.caution *= cautionDecay
		b.probedAt = time.Time{}
	}
	if a.Buckets == nil {
		return changed, false
	}
	foreseeable := false
	for i, report := range a.Buckets {
		if report.Limit == 0 {
			continue
		}
		k := &b.all[i]
		if k.limit != report.Limit {
			*k = newBucket(report, t, now)
			changed = true
			if first {
				k.rewind(b.sent, b.began)
			}
		}
		k.observe(report, t, b.sent, a.Result == Served || a.Result == Failed, now)
		if a.Result == Limited && k.explains(report, t.load) {
			explained = true
			foreseeable = foreseeable || t.sent.After(k.knownSince)
		}
	}
	if foreseeable && t.sent.After(b.refusedAt) {
		b.caution = min(max(2*b.caution, leastCaution), 1)
	}
	if a.Result == Limited {
		b.refusedAt = now
	}
	return changed, explained
}

func (b *buckets) holdsBack(now time.Time) bool {
	if b == nil {
		return false
	}
	for i := range b.all {
		if k := &b.all[i]; k.levelAt(now) < k.limit {
			return true
		}
	}
	return false
}

// requestRate returns how many requests like those waiting the buckets allow a
// second, or zero if that is unknown.
func (b *buckets) requestRate(waiting load) float64 {
	if b == nil {
		return 0
	}
	longest := 0.0
	for i := range b.all {
		if k := &b.all[i]; k.limit > 0 {
			longest = max(longest, k.units(waiting)*k.scale()/k.rate)
		}
	}
	if longest == 0 {
		return 0
	}
	return waiting.requests / longest
}
