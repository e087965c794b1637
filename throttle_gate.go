package httpretry

import (
	"math"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/inspect"
	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/ratelimit"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/throttle"
)

// A gate decides when each attempt of one call may be sent. It is all that the
// retry loop knows of the throttle, so a program that sets no policies does not link
// package throttle.
type gate interface {
	// acquire reports whether the attempt got a slot in time. It may move the call
	// to another origin, if the quota at its own is paused.
	acquire() bool
	// tryAcquire takes a slot only if one is free now.
	tryAcquire() bool
	// mayWait reports whether a call that asks for a slot after d is likely to queue.
	mayWait(d time.Duration) bool
	// paused reports whether the call's quota at origin i is paused.
	paused(i int) bool
	// observe gives back an attempt's slot and learns from its outcome. resp may be nil.
	// It reports whether the gate will pace the retry, so that the budget need not.
	observe(o outcome, resp *http.Response) (paces bool)
	// fork returns a gate of its own for an attempt that runs beside another. The slot
	// that was last acquired passes to it.
	fork() gate
	// done gives back the slot of an attempt that will never be observed. It does
	// nothing if the gate holds none.
	done()
}

// awaitSlot returns when the request may be sent, or once that would be too late.
func (rt *roundTrip) awaitSlot() Reason {
	if rt.gate == nil {
		return ""
	}
	waited := rt.waited
	for !rt.gate.acquire() {
		if reason := rt.abandoned(); reason != "" {
			return reason
		}
		other, ok := rt.ruleOutOrigin()
		if !ok {
			return ReasonThrottled
		}
		rt.useOrigin(other)
	}
	// With no limit on attempts, a MaxElapsed that kept starting over would never end the call.
	startsOver := rt.policy.Throttle.MaxWait > 0 && rt.maxAttempts != Unlimited
	if rt.waited > waited && (startsOver || rt.policy.set.maxElapsed == 0) {
		rt.retryBy = retryDeadline{} // That wait must not use up MaxElapsed.
	}
	return ""
}

func (rt *roundTrip) mayQueue(last outcome, d time.Duration) bool {
	return rt.gate != nil && (last.blame == blameQuota || rt.gate.mayWait(d))
}

// A quotaGate is the gate of a call with a [Throttle].
type quotaGate struct {
	*roundTrip
	key    throttle.Key // key at the request's own origin
	ticket throttle.Ticket
	moves  int // how often the present wait for a slot has left a paused quota
}

// newQuotaGate also returns req with its body whole, since the callbacks may read that.
func newQuotaGate(rt *roundTrip, req *http.Request) (gate, *http.Request) {
	settings := rt.policy.Throttle
	var view *inspect.View
	if replay.HasBody(req.Body) && (settings.Key != nil || settings.Cost != nil || settings.Tokens != nil) {
		view = inspect.New(req)
	}
	q := &quotaGate{roundTrip: rt, key: rt.policy.quotaKey(req, view)}
	cost := 1.0
	if settings.Cost != nil {
		cost = amountOr(settings.Cost(view.Or(req)), cost)
	}
	tokens := 0.0
	if settings.Tokens != nil {
		tokens = amountOr(settings.Tokens(view.Or(req)), tokens)
	}
	endpoint := throttle.Endpoint{Method: method(req), Path: origin.HashPath(req.URL)}
	q.ticket = rt.transport.quotas.Ticket(q.key, rt.policy.quotaConfig(), endpoint, cost, tokens)
	return q, view.Whole(req)
}

func (p *policy) quotaKey(req *http.Request, view *inspect.View) throttle.Key {
	var key throttle.Key
	if p.Throttle.Key != nil {
		key = throttle.KeyOf([]byte(p.Throttle.Key(view.Or(req))), p.store != nil)
	} else {
		var buf origin.Buffer
		key = throttle.KeyOf(throttle.DefaultName(&buf, req), p.store != nil)
	}
	if p.ownQuota { // One schedule cannot keep two rates.
		return key.Within(p.route)
	}
	return key
}

func (p *policy) quotaConfig() throttle.Config {
	if !p.throttled {
		return throttle.Config{Version: p.version}
	}
	return throttle.Config{
		Rate:          p.Throttle.Rate,
		Burst:         float64(p.Throttle.Burst),
		Store:         p.store,
		Version:       p.version,
		VariesInCost:  p.Throttle.Cost != nil,
		FollowsTokens: p.Throttle.Tokens != nil,
	}
}

// maxAmount keeps the sums of costs and tokens exact enough to subtract from.
const maxAmount = 1e12

func amountOr(amount, fallback float64) float64 {
	if !within(amount, 0, math.MaxFloat64) {
		return fallback
	}
	return min(amount, maxAmount)
}

// keyAt returns the call's key at origin i. A fallback has a quota of its own.
func (q *quotaGate) keyAt(i int) throttle.Key {
	if i == primary {
		return q.key
	}
	return q.key.Within(origin.Name(q.policy.fallbacks.origins[i-1]))
}

// next returns the ticket for the next attempt.
func (q *quotaGate) next() *throttle.Ticket {
	q.ticket.MoveTo(q.keyAt(q.place.origin))
	return &q.ticket
}

// mayMove reports whether the call would leave a paused quota for another origin. It tries
// each once, since a pause of one endpoint shows only when the call gets there.
func (q *quotaGate) mayMove() bool {
	_, ok := q.otherOrigin()
	return ok && q.moves <= len(q.policy.fallbacks.origins)
}

func (q *quotaGate) acquire() bool {
	for q.moves = 0; ; q.moves++ {
		verdict := q.next().Acquire(q)
		if verdict != throttle.Paused {
			return verdict == throttle.Granted
		}
		if other, ok := q.otherOrigin(); ok {
			q.useOrigin(other)
		}
	}
}

func (q *quotaGate) tryAcquire() bool             { return q.next().TryAcquire(q) }
func (q *quotaGate) mayWait(d time.Duration) bool { return q.next().MayWait(d) }
func (q *quotaGate) paused(i int) bool            { return q.transport.quotas.Paused(q.keyAt(i)) }
func (q *quotaGate) fork() gate {
	return &quotaGate{roundTrip: q.roundTrip, key: q.key, ticket: q.ticket.Fork()}
}
func (q *quotaGate) done() { q.ticket.Release() }

func (q *quotaGate) observe(o outcome, resp *http.Response) (paces bool) {
	if resp == nil && !o.limitsOthers() {
		q.ticket.Release()
		return false
	}
	var h http.Header
	if resp != nil {
		h = resp.Header
	}
	a := quotaAnswer(o, h)
	if q.policy.Throttle.Tokens != nil {
		if buckets, ok := ratelimit.ReadBuckets(h); ok {
			a.Buckets = new(buckets)
		}
	}
	// One tenant's rate limit must not drain the budget that all of them share.
	return q.ticket.Answered(q, a) && o.transient
}

// quotaAnswer returns what an outcome with these headers means for the quota.
func quotaAnswer(o outcome, h http.Header) throttle.Answer {
	var a throttle.Answer
	if !o.healthy || o.status == http.StatusTooManyRequests || o.limitsOthers() {
		a.Wait = retryAfter(h)
	}
	limitWait := max(a.Wait, o.wait)
	if o.exact {
		limitWait = o.wait
	}
	switch {
	case o.limit == LimitCall:
		return throttle.Answer{Result: throttle.Unknown}
	case o.limit == LimitEndpoint:
		return throttle.Answer{Result: throttle.EndpointLimited, Wait: limitWait}
	case o.limit == LimitShared, o.blame == blameQuota:
		return throttle.Answer{Result: throttle.Limited, Wait: limitWait}
	case o.status == http.StatusTooManyRequests:
		// The 429 is final. If it names no wait, waiting is no cure.
		if a.Wait > 0 {
			a.Result = throttle.Limited
		}
		return a
	case o.blame == blameServer:
		a.Result = throttle.Failed // A wait that Classify chose concerns this call alone.
	case usedQuota(o.status, h):
		a.Result = throttle.Served
	}
	a.Quota = ratelimit.ReadQuota(h)
	return a
}

// usedQuota reports whether a response shows that the limiter let its request pass. A
// cache or a gateway may give the others before the limiter is asked, and GitHub does
// not count a 304.
func usedQuota(status int, h http.Header) bool {
	return status < http.StatusInternalServerError && status != http.StatusUnauthorized &&
		status != http.StatusNotModified && !ratelimit.Cached(h)
}
