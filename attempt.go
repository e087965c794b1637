package httpretry

import (
	"cmp"
	"io"
	"net/http"
	"net/url"

	"github.com/httpretry/httpretry/internal/attempt"
	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/neterr"
)

// ErrAttemptTimeout is returned when the last attempt passed AttemptTimeout, or
// the limit that our own pool puts on a call with no timeout and no deadline.
// It is a timeout to [os.IsTimeout] and [net.Error], but it is not
// [context.DeadlineExceeded], since the caller's deadline has not passed.
var ErrAttemptTimeout = attempt.ErrTimeout

// attempt drops the last result, and makes the next attempt.
func (rt *roundTrip) attempt() outcome {
	rt.dropLast()
	if rt.hedgeable() {
		return rt.hedged()
	}
	rt.last = rt.newAttempt(rt.req, rt.url).Send()
	return rt.classify(rt.last, rt.attempts)
}

// dropLast closes the last attempt's response, and forgets its result.
func (rt *roundTrip) dropLast() {
	rt.last.Discard()
	rt.last = attempt.Result{}
}

// newAttempt readies the latest attempt, to send req to a URL.
func (rt *roundTrip) newAttempt(req *http.Request, to *url.URL) *attempt.Attempt {
	t := rt.transport
	s := attempt.Settings{
		Shared:       &t.attempts,
		Base:         t.Unwrap(),
		Request:      req,
		URL:          to,
		Upload:       rt.upload,
		Retry:        rt.attempts > 1,
		Unsafe:       rt.safety != always,
		Writes:       rt.writes(),
		Timeout:      rt.timeout,
		StallTimeout: rt.policy.StallTimeout,
		ReadAhead:    rt.policy.ReadAhead,
	}
	s.Pool = poolOf(s.Base)
	if s.Pool == t.pool {
		s.Own = t.own
	}

	a := &rt.first
	if rt.attempts > 1 {
		a = new(attempt.Attempt)
	}
	ctx := rt.ctx
	if rt.attempts > 1 || (rt.scope != nil && rt.scope.attempt > 1) {
		ctx = newScope(ctx, rt.scope, rt.attempts)
	}
	a.Prepare(ctx, s)
	return a
}

// classify works out what r means, and tells all who learn from that.
func (rt *roundTrip) classify(r attempt.Result, number int) outcome {
	a := Attempt{Number: number, Request: rt.req, Err: cmp.Or(r.Err, r.Cut), earlier: rt.notes.failures}
	if a.Err == nil {
		a.Response = r.Response
	}
	rules := rt.rulesFor(a.Err)
	if rt.mayConflictWithItself(r) {
		rules = retryConflicts
	}
	o := rt.policy.classify(a, rules)
	rt.noteFailure(o)
	o.notApplied = (o.notApplied || r.Unsent) && !r.Resent && r.Cut == nil
	if o.err != nil && (rt.upload.Failed() || rt.abandoned() == ReasonCanceled) {
		o.blame = blameRequest
	}
	if r.Response == nil && r.Err == nil {
		o.err = io.ErrUnexpectedEOF // The base is broken, and http.Client will say so.
	}

	r.Report(rt.health(o))
	rt.throttlePaces = rt.gate != nil && rt.gate.observe(o, a.Response)
	if r.Response != nil {
		rt.redirectHome(r.Response)
	}
	rt.tellFallbacks(o)
	rt.notes.host = rt.url.Host
	if rt.writes() {
		rt.notes.maybeApplied = rt.notes.maybeApplied || rt.notes.lastUnknown || r.Resent
		rt.notes.lastUnknown = !o.notApplied && !o.refused()
	}
	if o.vetoed {
		return o
	}
	return rt.doubtFallback(o, a.Response)
}

// mayConflictWithItself reports whether r is a 409 to a keyed write that we have
// repeated. The first request is then likely to be running still.
func (rt *roundTrip) mayConflictWithItself(r attempt.Result) bool {
	repeated := rt.notes.maybeApplied || rt.notes.lastUnknown || r.Resent
	conflict := r.Response != nil && r.Cut == nil && r.Response.StatusCode == http.StatusConflict
	return conflict && repeated && rt.isKeyedWrite()
}

// health says what o shows of the server behind its attempt's connection.
func (rt *roundTrip) health(o outcome) conns.Health {
	switch {
	case o.status == http.StatusMisdirectedRequest:
		return conns.Misdirected
	case o.healthy:
		return conns.Good
	case o.err != nil && rt.abandoned() == ReasonDeadline:
		return conns.Late
	case o.blame != blameServer:
		return conns.Unknown
	case o.err == nil || neterr.IsStreamReset(o.err):
		return conns.Failed
	case neterr.IsTimeout(o.err):
		return conns.Hung
	}
	return conns.Lost
}
