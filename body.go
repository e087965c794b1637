package httpretry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/replay"
)

// This file handles what goes wrong with a response after its headers.

var errStalled error = timeoutError("httpretry: the response body stalled")

// guardBody applies StallTimeout and ReadAhead to the response of f. It returns
// the error that cut the body short within ReadAhead, if any.
func (s *sender) guardBody(f *flight, resp *http.Response) error {
	stall, readsAhead := s.policy.StallTimeout, s.policy.ReadAhead > 0 && hasContent(resp.StatusCode)
	if stall <= 0 && !readsAhead {
		return nil
	}
	body := &stallingBody{flight: f, timeout: stall, chunked: len(resp.TransferEncoding) > 0}
	if stall <= 0 && readsAhead && s.safety == always {
		body.timeout = s.timeout // The attempt is not over until those bytes have come.
	}
	if body.timeout > 0 {
		resp.Body = body
	}
	if !readsAhead {
		return nil
	}
	defer func() { body.timeout = stall }()
	return replay.ReadAhead(resp, s.policy.ReadAhead)
}

// hasContent reports whether a response is good and has a body. A 304 may state a
// length and have none.
func hasContent(status int) bool {
	return status < http.StatusBadRequest && status != http.StatusNotModified && status != http.StatusNoContent
}

// chunkedRead bounds one Read of a chunked body. net/http returns from it only when the
// buffer is full or the chunk ends, so a larger one could time out while bytes flow.
const chunkedRead = 4 << 10

// A stallingBody fails a Read that gets nothing for too long. Its timer runs only
// during a Read, so a slow reader is no stall.
type stallingBody struct {
	flight  *flight
	timeout time.Duration
	timer   *time.Timer
	chunked bool
	stalled bool
	closing sync.Once
}

func (b *stallingBody) Read(p []byte) (int, error) {
	switch {
	case b.stalled:
		return 0, errStalled
	case b.timeout <= 0:
		return b.flight.body.Read(p)
	case b.timer == nil:
		b.timer = time.AfterFunc(b.timeout, b.giveUp)
	default:
		b.timer.Reset(b.timeout)
	}
	if b.chunked {
		p = p[:min(len(p), chunkedRead)]
	}
	n, err := b.flight.body.Read(p)
	if b.stalled = !b.timer.Stop(); b.stalled {
		b.flight.trace.Report(conns.Hung, b.flight.req.URL)
		return n, errStalled
	}
	return n, err
}

// giveUp closes the body, for a base that pays no heed to its context.
func (b *stallingBody) giveUp() {
	b.flight.body.cancel(errStalled)
	_ = b.Close()
}

func (b *stallingBody) Close() (err error) {
	b.closing.Do(func() { err = b.flight.body.Close() })
	return err
}

// A bodyWatch reports a body that fails after its call has succeeded.
type bodyWatch struct {
	engine *engine
	policy *policy
	req    *http.Request
	why    *Reason // It says why the download was not resumed, if that was asked for.
}

// watchBody sees to it that the failure of resp's body will be reported.
func (e *engine) watchBody(p *policy, resp *http.Response, req *http.Request, why *Reason) {
	body, ok := resp.Body.(*attemptBody)
	if !ok || body.watch.engine != nil { // The latter belongs to an inner transport.
		body = &attemptBody{body: resp.Body, cancel: func(error) {}}
		resp.Body = body
	}
	if resp.Request != nil && resp.Request.URL != nil {
		req = resp.Request // It names the origin that answered.
	}
	body.watch = bodyWatch{e, p, req, why}
}

// failed reports err, once, unless the caller brought it about.
func (w *bodyWatch) failed(err error) {
	e, ctx := w.engine, w.req.Context()
	if w.engine = nil; err == io.EOF || errors.Is(ctx.Err(), context.Canceled) { //nolint:errorlint // Only a bare EOF is a clean end.
		return
	}
	event := Event{Kind: EventBodyFailed, Method: method(w.req), Host: w.req.URL.Host, Err: err, Cause: outcome{err: err}.cause()}
	if w.why != nil {
		event.Reason = *w.why
	}
	e.announce(ctx, w.policy, event)
}
