package httpretry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/attempt"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/resend"
)

// A roundTrip is one call of RoundTrip: the operation of sending a request until it
// succeeds. Each optional feature adds its methods in a file of its own.
type roundTrip struct {
	call
	transport  *Transport
	req        *http.Request // the caller's, which must not be changed
	safety     safety
	upload     *replay.Upload  // nil if the request has no body
	last       attempt.Result  // result of the latest attempt
	gate       gate            // nil without a throttle
	place      placement       // where the call stands among the primary and its fallbacks
	notResumed *Reason         // why a broken download was not resumed; nil if that was not asked for
	first      attempt.Attempt // the first attempt, kept here to save an allocation
}

// newRoundTrip takes over the body of req.
func (t *Transport) newRoundTrip(req *http.Request, p *policy) *roundTrip {
	rt := &roundTrip{transport: t}
	rt.begin(req.Context(), &t.engine, p)
	rt.req = req
	rt.safety = p.safetyOf(req, rt.scope != nil && rt.scope.call.Idempotent)
	rt.method = method(req)
	rt.header = req.Header
	rt.notes.request = req
	rt.notes.result = &rt.last
	rt.abort = req.Cancel //nolint:staticcheck // Client.Timeout still sets it.
	if p.throttled {
		rt.gate, req = p.newGate(rt, req)
	}
	rt.upload = replay.NewUpload(req, rt.maxAttempts <= 1, p.ReplayBuffer, &t.memory)
	rt.chooseOrigin()
	return rt
}

// do makes the call, and looks after the body of a good response.
func (rt *roundTrip) do() (*http.Response, error) {
	resp, err := rt.respond(rt.start)
	if attempt.HasStream(resp) && resp.StatusCode < http.StatusBadRequest {
		if rt.policy.MaxResumes > 0 {
			rt.notResumed = rt.makeResumable(resp)
		}
		if rt.last.Cut == nil { // Otherwise the call has ended with that failure.
			attempt.Watch(resp, rt)
		}
	}
	return resp, err
}

// respond runs the loop, and returns the result of the last attempt. The function
// first makes the first attempt.
func (rt *roundTrip) respond(first func() outcome) (*http.Response, error) {
	handedOver := false
	defer func() {
		rt.leaveGate()
		rt.upload.Finish(handedOver)
		if !handedOver {
			rt.last.Discard()
		}
	}()

	rt.leaveRun(rt.loop(rt, first))
	if rt.notes.maybeApplied {
		resend.TellEnclosingAttempt(rt.ctx)
	}
	rt.transport.memory.Release(rt.upload, rt.last.Response)
	if rt.canceled != nil {
		return nil, rt.canceled
	}
	if rt.last.Response == nil {
		return nil, rt.last.Err
	}
	handedOver = true
	resp := replay.Detach(rt.last.Response)
	keepReport(resp, rt.notes.ending)
	return resp, rt.last.Err
}

func (rt *roundTrip) leaveGate() {
	if rt.gate != nil {
		rt.gate.done()
	}
}

// start makes the first attempt.
func (rt *roundTrip) start() outcome {
	if !rt.joinRun() {
		rt.last.Err = errNewKey
		return outcome{err: errNewKey, skipped: ReasonUnsafe}
	}
	if rt.ctx.Err() != nil { // Not every base transport checks.
		rt.last.Err = context.Cause(rt.ctx)
		return outcome{err: rt.last.Err, skipped: rt.abandoned()}
	}
	if reason := rt.awaitSlot(); reason != "" {
		rt.last.Err = cmp.Or(context.Cause(rt.ctx), ErrThrottled)
		return outcome{err: rt.last.Err, skipped: reason}
	}
	rt.retryBy = retryDeadline{} // MaxElapsed counts from the first failure, not from that wait.
	rt.attempts = 1
	rt.ticket.Sending()
	return rt.attempt()
}

// writes reports whether the request may have an effect.
func (rt *roundTrip) writes() bool { return rt.safety != always || !isRead(rt.method) }

// cannotRetry asks whether a repeat is safe, and whether the body can be sent again.
func (rt *roundTrip) cannotRetry(last outcome) Reason {
	switch {
	case rt.unsafeAfter(last):
		return ReasonUnsafe
	case rt.maxAttempts <= 1: // The body was not recorded, but that is not the setting to change.
		return ReasonAttempts
	case !rt.upload.Replayable() && rt.upload.Starved():
		return rt.noRoom()
	case !rt.upload.Replayable():
		return ReasonBody
	case !rt.transport.memory.Admits(rt.last.Response):
		return rt.noRoom()
	}
	return ""
}

// unsafeAfter reports whether sending the request again after last could apply it twice.
func (rt *roundTrip) unsafeAfter(last outcome) bool {
	safety := rt.safety
	if last.idempotent {
		safety = rt.policy.safetyOf(rt.req, true)
	}
	if safety != always && rt.notes.maybeApplied { // A refusal of net/http's resend says nothing of the send before it.
		return true
	}
	return !safety.allowsRepeat(last) || sideEffect(last.err, rt.req)
}

// briefWait is too short for a response to break or to keep anyone waiting.
const briefWait = time.Millisecond

// hold frees the last response's connection for a wait of at most d.
func (rt *roundTrip) hold(d time.Duration) {
	// Only over HTTP/1 must a response be read before its connection can be reused.
	resp := rt.last.Response
	if d < briefWait && !rt.policy.throttled && resp != nil && resp.ProtoMajor != 1 {
		return
	}
	rt.transport.memory.Hold(rt.upload, resp)
	rt.last.Hold(&rt.transport.memory)
}

// prepare makes the waits that follow the backoff, and readies the body.
func (rt *roundTrip) prepare() Reason {
	if reason := rt.awaitPrimary(); reason != "" {
		return reason
	}
	if reason := rt.awaitSlot(); reason != "" {
		return reason
	}
	if reason := rt.awaitLastRead(); reason != "" {
		return reason
	}
	rt.last.AwaitHold()
	rt.transport.memory.Release(rt.upload, rt.last.Response)
	rt.notes.bodyErr = rt.upload.Reopen()
	if rt.notes.bodyErr != nil {
		return ReasonBody
	}
	return ""
}

// maxReadWait is how long a retry waits for the last attempt's Read of the request
// body. A source that is silent for longer is taken to be stuck.
const maxReadWait = 30 * time.Second

// awaitLastRead lets a slow source finish a Read, since GetBody may rewind that source.
func (rt *roundTrip) awaitLastRead() Reason {
	ended := rt.upload.LetGo(maxReadWait)
	if ended == nil {
		return ""
	}
	// Reopen would wait that long too, but it cannot see the caller give up.
	wait := max(min(maxReadWait, rt.timeLeft(time.Now())), replay.ReaderGrace)
	came, reason := rt.await(ended, wait)
	if reason == "" && !came {
		return ReasonBody
	}
	return reason
}

// BodyFailed reports a response body that breaks after its call has succeeded,
// unless the caller brought that about.
func (rt *roundTrip) BodyFailed(err error) {
	if errors.Is(rt.ctx.Err(), context.Canceled) {
		return
	}
	event := Event{Kind: EventBodyFailed, Method: rt.method, Host: rt.notes.host, Err: err, Cause: outcome{err: err}.cause()}
	if rt.notResumed != nil {
		event.Reason = *rt.notResumed
	}
	event.exchange = rt.exchange()
	rt.engine.announce(rt.ctx, rt.policy, event)
}
