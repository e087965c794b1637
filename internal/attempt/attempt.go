package attempt

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/resend"
)

// Shared is what the attempts of one transport have in common. The zero value is ready.
type Shared struct {
	Conns     conns.Table
	protocols resend.Protocols
}

// Settings say what an attempt sends, and how. A duration or size that is not positive is off.
type Settings struct {
	Shared *Shared
	Base   http.RoundTripper
	Pool   *http.Transport // the pool that Base is or passes each request to; nil if not known
	Own    *conns.Own      // nil unless Pool is our own

	Request *http.Request  // the caller's, which is not changed
	URL     *url.URL       // where this attempt goes
	Upload  *replay.Upload // nil if the request has no body
	Retry   bool           // the call has made an attempt before
	Unsafe  bool           // the request must not be sent again once it may have been applied
	Writes  bool           // the request may have an effect

	Timeout      time.Duration // for the response's headers
	StallTimeout time.Duration // for each Read of the response's body
	ReadAhead    int64         // bytes of a good response to wait for
}

// An Attempt is the state of one attempt. It is used once: Prepare, then Send.
type Attempt struct {
	settings Settings
	req      http.Request // what the base transport gets
	base     http.RoundTripper
	ctx      context.Context
	cancel   context.CancelCauseFunc

	use       conns.Use
	guard     resend.Guard
	exclusive bool // the connection speaks HTTP/1
	watchdog  watchdog
	upload    *replay.Body // nil if the request has no body, or a small one in memory
	response  responseBody
}

// Prepare readies the attempt, under ctx.
func (a *Attempt) Prepare(ctx context.Context, s Settings) {
	a.settings = s
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	a.response.attempt = a

	a.req = *s.Request
	a.req.URL = s.URL
	if s.URL.Host != s.Request.URL.Host {
		a.req.Host = s.URL.Host
	}
	if s.Retry { // A base that sets a header must not race with another attempt.
		a.req.Header = s.Request.Header.Clone()
	}
	a.upload = s.Upload.Attach(&a.req, (*uploadWatcher)(a))

	key := origin.Hash(s.URL)
	resets := s.Own.Resets(s.Pool)
	direct, _ := s.Base.(*http.Transport)
	a.base = s.Base
	detour := a.use.Start(a.ctx, &s.Shared.Conns, &a.req, conns.Settings{Origin: key, Direct: direct, Resets: resets, Timeout: s.Timeout})
	if detour != nil {
		a.base = detour
	}
	traced := a.guard.Start(&a.use, &s.Shared.protocols, &a.req, resend.Attempt{
		Origin: key,
		Pool:   s.Pool,
		Resets: resets,
		Cancel: a.cancel,
		Body:   a.upload,
		Conns:  &a.use,
		Unsafe: s.Unsafe,
		Writes: s.Writes,
	})
	a.req = *a.req.WithContext(traced)
}

// Cancel ends the attempt, from any goroutine.
func (a *Attempt) Cancel() { a.cancel(nil) }

// Send makes the attempt. If the result has a response, its body must be closed.
func (a *Attempt) Send() Result {
	defer func() { // This runs even if the base panics.
		if a.response.body == nil {
			a.end()
		}
	}()
	a.startWatchdog()
	defer a.watchdog.stop()
	if a.upload != nil && (a.settings.Timeout > 0 || a.settings.Request.Context().Done() != nil) {
		stop := context.AfterFunc(a.ctx, a.interruptUpload)
		defer stop()
	}

	resp, err := a.roundTrip()
	a.upload.Returned()
	if a.watchdog.stop() && (err == nil || !callerLeft(a.settings.Request)) {
		Result{Response: resp}.Discard() // Even a response that has just arrived is doomed, its context being cancelled.
		resp, err = nil, ErrTimeout
	}
	found := a.guard.Finish(resp, err)
	a.exclusive = found.Exclusive
	r := Result{Response: resp, Err: err, Unsent: found.Unsent, Resent: found.Resent, attempt: a}
	if resp == nil {
		r.Err = a.trueCause(err)
		return r
	}
	RestoreRequest(resp, a.settings.Request, a.settings.URL)
	if HasStream(resp) {
		a.response.body = resp.Body
		a.response.refuses = resp.StatusCode >= http.StatusMultipleChoices
		resp.Body = &a.response // It stays the same Response, which is where trailers arrive.
		r.Cut = a.guardBody(resp)
	}
	return r
}

// roundTrip calls the base transport. It calls it again where net/http would have
// resent the request by itself, had we not closed a connection or withheld GetBody.
func (a *Attempt) roundTrip() (*http.Response, error) {
	req := &a.req
	for {
		resp, err := a.base.RoundTrip(req)
		if resp != nil || err == nil {
			return resp, err
		}
		wait, again := a.guard.Again(err)
		if !again {
			return nil, err
		}
		if !a.sleep(wait) {
			return nil, a.ctx.Err()
		}
		req = new(a.req)
		if a.settings.Upload == nil {
			continue
		}
		body, bodyErr := a.settings.Upload.Again()
		if bodyErr != nil {
			return nil, err
		}
		req.Body = body
	}
}

// sleep waits for d. It reports false if the attempt was cancelled first.
func (a *Attempt) sleep(d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-a.ctx.Done():
		return false
	}
}

// interruptUpload ends a Read of the request body, which HTTP/1 waits for even
// when its request is cancelled.
func (a *Attempt) interruptUpload() {
	if a.settings.Request.Context().Err() != nil {
		a.upload.Cancel()
		return
	}
	a.upload.Abort()
}

// trueCause looks behind an error that we brought about ourselves.
func (a *Attempt) trueCause(err error) error {
	cause := context.Cause(a.ctx)
	// net/http may see that we closed the body before it sees the cancellation.
	if cause != nil && (errors.Is(cause, neterr.ErrDropped) || errors.Is(err, http.ErrBodyReadAfterClose)) {
		return cause
	}
	return err
}

// end releases all that the attempt holds.
func (a *Attempt) end() {
	a.cancel(nil)
	a.upload.Abort() // Not every base transport closes it.
}

// callerLeft reports whether req's caller has cancelled it, or its deadline has passed.
func callerLeft(req *http.Request) bool {
	select {
	case <-req.Cancel: //nolint:staticcheck // Client.Timeout still sets it.
		return true
	default:
		return req.Context().Err() != nil
	}
}

// RestoreRequest keeps an attempt's context, which will be cancelled, from the
// caller. A URL that is not the caller's stays, since Location depends on it.
func RestoreRequest(resp *http.Response, callers *http.Request, sent *url.URL) {
	if resp.Request != nil && resp.Request.URL != nil {
		sent = resp.Request.URL
	}
	if *sent == *callers.URL || sent.String() == callers.URL.String() {
		resp.Request = callers
		return
	}
	if resp.Request == nil {
		resp.Request = callers
	}
	resp.Request = resp.Request.WithContext(callers.Context())
	resp.Request.URL = sent
}
