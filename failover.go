package httpretry

import (
	"math"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/failover"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/origin"
)

// primary is the index of the origin in the caller's URL. The fallbacks follow it.
const primary = 0

// A placement is where one call stands among the origins that may serve it.
type placement struct {
	origin    int               // index of the origin of the latest attempt
	notBefore map[int]time.Time // end of the wait that each origin has named to this call
	pinned    bool              // this origin may be applying the write, or did so in an earlier run of Do
	sentBack  bool              // a fallback has redirected the call to the primary, and would do so again
	doubted   []int             // fallbacks that failed this call where the primary might not
}

// chooseOrigin decides the URL of the next attempt, and with it the budget and
// the quota that the attempt draws on.
func (rt *roundTrip) chooseOrigin() {
	f := rt.policy.fallbacks
	switch {
	case f == nil:
		rt.useOrigin(primary)
	case rt.resuming: // Another origin is likely to have another ETag.
	case rt.attempts == 0 && rt.sentBackByFallback():
		rt.useOrigin(primary)
		rt.place.sentBack = true
	case rt.attempts == 0:
		canMove := rt.safety == always && rt.maxAttempts > 1 && !rt.upload.Recorded() && !rt.isKeyedWrite()
		rt.useOrigin(f.health.First(rt.path(), canMove, rt.mayUse))
	case rt.doubts(rt.place.origin):
		rt.useOrigin(primary)
	default:
		rt.useOrigin(f.health.Next(rt.path(), rt.place.origin, rt.mayUse))
	}
}

// sentBackByFallback reports whether the request follows a fallback's redirect to the
// same resource at the primary, as a standby sends for a write.
func (rt *roundTrip) sentBackByFallback() bool {
	req := rt.req
	if req.Response == nil || req.Response.Request == nil {
		return false
	}
	from := req.Response.Request.URL
	return from.RequestURI() == req.URL.RequestURI() && rt.policy.fallbacks.indexOf(from.Host) != primary
}

// stayAt keeps the call at the origin with this host, where an earlier run of Do may have applied it.
func (rt *roundTrip) stayAt(host string) {
	if rt.policy.fallbacks != nil {
		rt.useOrigin(rt.policy.fallbacks.indexOf(host))
		rt.place.pinned = true
	}
}

func (rt *roundTrip) path() failover.Path {
	return failover.Path(origin.HashPath(rt.req.URL))
}

// useOrigin sends the next attempt to origin i.
func (rt *roundTrip) useOrigin(i int) {
	target := rt.req.URL
	if i != primary {
		fallback := rt.policy.fallbacks.origins[i-1]
		target = new(*target)
		target.Scheme = fallback.Scheme
		target.Host = fallback.Host
	}
	rt.place.origin = i
	rt.moveTo(target)
}

// mayUse reports whether the call may go to origin i now.
func (rt *roundTrip) mayUse(i int) bool {
	switch {
	case i != rt.place.origin && (rt.place.sentBack || rt.mustStay()):
		return false
	case i != primary && rt.req.URL.Scheme == "https" && rt.policy.fallbacks.origins[i-1].Scheme != "https":
		return false
	case rt.waitFor(i) > 0 || rt.doubts(i):
		return false
	}
	return rt.gate == nil || !rt.gate.paused(i)
}

// mustStay reports whether the call is a keyed write that its origin may have applied.
// Another origin may not know the key, and would apply the write again.
func (rt *roundTrip) mustStay() bool {
	return (rt.notes.maybeApplied || rt.notes.lastUnknown || rt.place.pinned) && rt.isKeyedWrite()
}

func (rt *roundTrip) isKeyedWrite() bool {
	return rt.writes() && rt.policy.idempotencyKey(rt.req) != ""
}

// avoid keeps the call from the latest attempt's origin for d.
func (rt *roundTrip) avoid(d time.Duration) {
	if rt.place.notBefore == nil {
		rt.place.notBefore = map[int]time.Time{}
	}
	rt.place.notBefore[rt.place.origin] = time.Now().Add(d)
}

// waitFor returns how much longer the call must keep away from origin i.
func (rt *roundTrip) waitFor(i int) time.Duration {
	until, ok := rt.place.notBefore[i]
	if !ok {
		return 0
	}
	return time.Until(until)
}

// ruleOutOrigin keeps the call from its origin for good. It returns another that the
// call may use, if there is one.
func (rt *roundTrip) ruleOutOrigin() (other int, ok bool) {
	if !rt.hasOtherOrigins() {
		return 0, false
	}
	rt.avoid(math.MaxInt64)
	return rt.otherOrigin()
}

// hasOtherOrigins reports whether the call has fallbacks. A resume has none, since another
// origin is likely to have another ETag.
func (rt *roundTrip) hasOtherOrigins() bool { return rt.policy.fallbacks != nil && !rt.resuming }

// otherOrigin returns an origin that the call could use in place of its present one.
func (rt *roundTrip) otherOrigin() (other int, ok bool) {
	if !rt.hasOtherOrigins() {
		return 0, false
	}
	for i := range 1 + len(rt.policy.fallbacks.origins) {
		if i != rt.place.origin && rt.mayUse(i) {
			return i, true
		}
	}
	return 0, false
}

// rulesFor returns the rules for an attempt that ended with err. A bad certificate or
// an unknown host rules out the attempt's origin, and is final if no other is left.
func (rt *roundTrip) rulesFor(err error) func(*policy, Attempt) Verdict {
	if rt.policy.fallbacks == nil || neterr.Lasting(err) == "" {
		return httpRules
	}
	if _, ok := rt.ruleOutOrigin(); !ok {
		return httpRules
	}
	return retryAnyError
}

// tellFallbacks records how the latest attempt's origin did.
func (rt *roundTrip) tellFallbacks(o outcome) {
	f := rt.policy.fallbacks
	if f == nil {
		return
	}
	switch {
	case o.blame == blameNobody:
		f.health.Served(rt.place.origin, rt.path())
	case o.blame == blameServer:
		f.health.Failed(rt.place.origin, rt.path())
	case o.healthy:
		f.health.Answered(rt.place.origin)
	}
	if o.status == http.StatusConflict { // The origin may be applying this key now.
		rt.place.pinned = true
	}
	if o.wait > 0 {
		rt.avoid(o.wait)
	}
}

// doubtFallback makes a fallback's final answer transient, if it is a failure and the primary
// can still be asked. A replica that lags answers 404, 403 or 412 where the primary would
// succeed, and one that is read-only or runs other code has failures of its own.
func (rt *roundTrip) doubtFallback(o outcome, resp *http.Response) outcome {
	switch {
	case rt.place.origin == primary || rt.resuming:
		return o
	case o.transient && rt.owesPrimaryLastAttempt():
	case !o.failed():
		return o
	case o.transient && o.blame != blameRequest: // The origin's health or quota steers this retry.
		return o
	case o.status == http.StatusConflict && rt.isKeyedWrite(): // The fallback may be applying that key now.
		return o
	case !o.transient && resp != nil && forbidsRetry(resp.Header):
		return o
	case rt.unsafeAfter(o) || !rt.mayReturnToPrimary():
		return o
	}
	rt.place.doubted = append(rt.place.doubted, rt.place.origin)
	o.transient = true
	o.healthy = false
	return o
}

// owesPrimaryLastAttempt reports whether one attempt is left, and the primary has said
// when it will serve. A dead fallback would otherwise take every retry.
func (rt *roundTrip) owesPrimaryLastAttempt() bool {
	return rt.attempts+1 == rt.maxAttempts && rt.waitFor(primary) > 0 && rt.mayReturnToPrimary()
}

// doubts reports whether the call would rather wait for the primary than ask origin i again.
func (rt *roundTrip) doubts(i int) bool {
	return slices.Contains(rt.place.doubted, i) && rt.mayReturnToPrimary()
}

func (rt *roundTrip) mayReturnToPrimary() bool {
	if rt.mustStay() || rt.policy.fallbacks.health.Down(primary, rt.path()) {
		return false
	}
	wait := rt.waitFor(primary)
	return wait <= 0 || wait <= rt.timeLeft(time.Now())
}

// awaitPrimary lets a call that returns from a fallback finish a wait that the primary named.
func (rt *roundTrip) awaitPrimary() Reason {
	if rt.place.doubted == nil || rt.place.origin != primary {
		return ""
	}
	_, reason := rt.await(nil, min(rt.waitFor(primary), rt.timeLeft(time.Now())))
	return reason
}

// redirectHome makes a fallback's redirect to itself lead to the caller's origin, as a
// relative one does. http.Client would take it for another site, and drop the credentials.
func (rt *roundTrip) redirectHome(resp *http.Response) {
	if rt.place.origin == primary || resp.StatusCode/100 != 3 {
		return
	}
	to, err := url.Parse(resp.Header.Get("Location"))
	if err != nil || to.Scheme != rt.url.Scheme || origin.Hash(to) != origin.Hash(rt.url) {
		return
	}
	to.Scheme = rt.req.URL.Scheme
	to.Host = rt.req.URL.Host
	resp.Header.Set("Location", to.String())
}
