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
	pinned    bool              // an earlier run of Do may have applied the write at this origin
	doubted   []int             // fallbacks that failed this call where the primary might not
}

// chooseOrigin decides the URL of the next attempt, and with it the budget and
// the quota that the attempt draws on.
func (x *requestCall) chooseOrigin() {
	f := x.policy.fallbacks
	switch {
	case f == nil:
		x.useOrigin(primary)
	case x.resuming: // Another origin is likely to have another ETag.
	case x.attempts == 0 && x.sentBackByFallback():
		x.useOrigin(primary)
	case x.attempts == 0:
		canMove := x.sender.safety == always && x.maxAttempts > 1 && !x.upload.Recorded() && !x.isKeyedWrite()
		x.useOrigin(f.health.First(x.path(), canMove, x.mayUse))
	case x.doubts(x.place.origin):
		x.useOrigin(primary)
	default:
		x.useOrigin(f.health.Next(x.path(), x.place.origin, x.mayUse))
	}
}

// sentBackByFallback reports whether the request follows a fallback's redirect to the
// same resource at the primary, as a standby sends for a write.
func (x *requestCall) sentBackByFallback() bool {
	req := x.sender.req
	if req.Response == nil || req.Response.Request == nil {
		return false
	}
	from := req.Response.Request.URL
	return from.RequestURI() == req.URL.RequestURI() && x.policy.fallbacks.indexOf(from.Host) != primary
}

// stayAt keeps the call at the origin with this host, where an earlier run of Do may have applied it.
func (x *requestCall) stayAt(host string) {
	if x.policy.fallbacks != nil {
		x.useOrigin(x.policy.fallbacks.indexOf(host))
		x.place.pinned = true
	}
}

func (x *requestCall) path() failover.Path {
	return failover.Path(origin.HashPath(x.sender.req.URL))
}

// useOrigin sends the next attempt to origin i.
func (x *requestCall) useOrigin(i int) {
	target := x.sender.req.URL
	if i != primary {
		fallback := x.policy.fallbacks.origins[i-1]
		target = new(*target)
		target.Scheme = fallback.Scheme
		target.Host = fallback.Host
	}
	x.place.origin = i
	x.moveTo(target)
}

// mayUse reports whether the call may go to origin i now.
func (x *requestCall) mayUse(i int) bool {
	switch {
	case i != x.place.origin && x.mustStay():
		return false
	case i != primary && x.sender.req.URL.Scheme == "https" && x.policy.fallbacks.origins[i-1].Scheme != "https":
		return false
	case x.waitFor(i) > 0 || x.doubts(i):
		return false
	}
	return x.gate == nil || !x.gate.paused(i)
}

// mustStay reports whether the call is a keyed write that its origin may have applied.
// Another origin may not know the key, and would apply the write again.
func (x *requestCall) mustStay() bool {
	return (x.notes.maybeApplied || x.notes.lastUnknown || x.place.pinned) && x.isKeyedWrite()
}

func (x *requestCall) isKeyedWrite() bool {
	return x.writes() && x.policy.idempotencyKey(x.sender.req) != ""
}

// avoid keeps the call from the latest attempt's origin for d.
func (x *requestCall) avoid(d time.Duration) {
	if x.place.notBefore == nil {
		x.place.notBefore = map[int]time.Time{}
	}
	x.place.notBefore[x.place.origin] = time.Now().Add(d)
}

// waitFor returns how much longer the call must keep away from origin i.
func (x *requestCall) waitFor(i int) time.Duration {
	until, ok := x.place.notBefore[i]
	if !ok {
		return 0
	}
	return time.Until(until)
}

// ruleOutOrigin keeps the call from its origin for good. It returns another that the
// call may use, if there is one.
func (x *requestCall) ruleOutOrigin() (other int, ok bool) {
	if x.policy.fallbacks == nil || x.resuming {
		return 0, false
	}
	x.avoid(math.MaxInt64)
	for i := range 1 + len(x.policy.fallbacks.origins) {
		if x.mayUse(i) {
			return i, true
		}
	}
	return 0, false
}

// rulesFor returns the rules for an attempt that ended with err. A bad certificate or
// an unknown host rules out the attempt's origin, and is final if no other is left.
func (x *requestCall) rulesFor(err error) func(*policy, Attempt) Verdict {
	if x.policy.fallbacks == nil || neterr.Lasting(err) == "" {
		return httpRules
	}
	if _, ok := x.ruleOutOrigin(); !ok {
		return httpRules
	}
	return retryAnyError
}

// tellFallbacks records how the latest attempt's origin did.
func (x *requestCall) tellFallbacks(o outcome) {
	f := x.policy.fallbacks
	if f == nil {
		return
	}
	switch {
	case o.blame == blameNobody:
		f.health.Served(x.place.origin, x.path())
	case o.blame == blameServer:
		f.health.Failed(x.place.origin, x.path())
	case o.healthy:
		f.health.Answered(x.place.origin)
	}
	if o.wait > 0 {
		x.avoid(o.wait)
	}
}

// doubtFallback makes a fallback's final answer transient, if it is a failure and the primary
// can still be asked. A replica that lags answers 404, 403 or 412 where the primary would
// succeed, and one that is read-only or runs other code has failures of its own.
func (x *requestCall) doubtFallback(o outcome, resp *http.Response) outcome {
	switch {
	case x.place.origin == primary || x.resuming || o.status < http.StatusBadRequest:
		return o
	case o.transient && o.blame != blameRequest: // The origin's health or quota steers this retry.
		return o
	case o.status == http.StatusConflict && x.isKeyedWrite(): // The fallback may be applying that key now.
		return o
	case !o.transient && forbidsRetry(resp.Header):
		return o
	case x.unsafeAfter(o) || !x.mayReturnToPrimary():
		return o
	}
	x.place.doubted = append(x.place.doubted, x.place.origin)
	o.transient = true
	o.healthy = false
	return o
}

// doubts reports whether the call would rather wait for the primary than ask origin i again.
func (x *requestCall) doubts(i int) bool {
	return slices.Contains(x.place.doubted, i) && x.mayReturnToPrimary()
}

func (x *requestCall) mayReturnToPrimary() bool {
	if x.mustStay() || x.policy.fallbacks.health.Down(primary, x.path()) {
		return false
	}
	wait := x.waitFor(primary)
	return wait <= 0 || wait <= x.timeLeft(time.Now())
}

// awaitPrimary lets a call that returns from a fallback finish a wait that the primary named.
func (x *requestCall) awaitPrimary() Reason {
	if x.place.doubted == nil || x.place.origin != primary {
		return ""
	}
	_, reason := x.await(nil, min(x.waitFor(primary), x.timeLeft(time.Now())))
	return reason
}

// redirectHome makes a fallback's redirect to itself lead to the caller's origin, as a
// relative one does. http.Client would take it for another site, and drop the credentials.
func (x *requestCall) redirectHome(resp *http.Response) {
	if x.place.origin == primary || resp.StatusCode/100 != 3 {
		return
	}
	to, err := url.Parse(resp.Header.Get("Location"))
	if err != nil || to.Scheme != x.url.Scheme || origin.Hash(to) != origin.Hash(x.url) {
		return
	}
	to.Scheme = x.sender.req.URL.Scheme
	to.Host = x.sender.req.URL.Host
	resp.Header.Set("Location", to.String())
}
