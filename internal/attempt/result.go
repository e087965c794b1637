package attempt

import (
	"net/http"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/replay"
)

// A Result is what happened to an attempt.
type Result struct {
	Response *http.Response
	Err      error
	Cut      error // what broke the response's body within ReadAhead; nil if nothing did
	Unsent   bool  // the request provably had no effect
	Resent   bool  // net/http sent it again after it may have been applied

	attempt *Attempt // nil if the result is not from Send
}

// HasStream reports whether resp has a body that we may wrap. That of a 101 is
// a tunnel, and must stay writable.
func HasStream(resp *http.Response) bool {
	return resp != nil && replay.HasBody(resp.Body) && resp.StatusCode != http.StatusSwitchingProtocols
}

// Report says what the result shows of the server behind the attempt's connection.
func (r Result) Report(health conns.Health) {
	a := r.attempt
	if a == nil || r.Cut == errStalled { //nolint:errorlint // A body reports its own stall.
		return
	}
	a.use.Report(health, a.exclusive)
	if r.Response != nil && !a.exclusive {
		a.use.ReportAnswer(conns.Answer{Status: r.Response.StatusCode, Health: health, Uploaded: a.uploaded()})
	}
}

// uploaded returns how many bytes of the request's body may have been sent.
func (a *Attempt) uploaded() int64 {
	if a.upload == nil { // There is no body, or a small one that goes with the headers.
		return max(a.req.ContentLength, 0)
	}
	return a.upload.BytesRead()
}

// Hold starts to read the response into memory, and charges m for it. That frees its
// connection, and keeps it whole in case it turns out to be the last.
func (r Result) Hold(m *replay.Memory) {
	if HasStream(r.Response) && r.Response.ContentLength <= replay.MaxHeld {
		replay.Prefetch(r.Response, m)
	}
}

// AwaitHold lets Hold finish, if it has had next to no time.
func (r Result) AwaitHold() {
	if r.Response != nil {
		replay.AwaitPrefetch(r.Response)
	}
}

// Discard closes the response, if there is one.
func (r Result) Discard() {
	if r.Response != nil && r.Response.Body != nil {
		_ = r.Response.Body.Close()
	}
}
