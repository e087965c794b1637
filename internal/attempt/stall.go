package attempt

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/replay"
)

var errStalled error = timeoutError("httpretry: the response body stalled")

// guardBody applies StallTimeout and ReadAhead to resp. It returns the error that cut
// the body short within ReadAhead, if any.
func (a *Attempt) guardBody(resp *http.Response) error {
	s := &a.settings
	failed := resp.StatusCode >= http.StatusBadRequest
	// A 304 may state a length and have no body.
	readsAhead := s.ReadAhead > 0 && !failed && resp.StatusCode != http.StatusNotModified && resp.StatusCode != http.StatusNoContent

	// Without a StallTimeout, the attempt's own timeout stands in where silence cannot
	// be a stream at rest: in an error's body, and in the bytes that are read ahead.
	timeout := s.StallTimeout
	if timeout <= 0 && (failed || (readsAhead && !s.Unsafe)) {
		timeout = s.Timeout
	}
	if timeout > 0 {
		body := &stallingBody{attempt: a, timeout: timeout, chunked: len(resp.TransferEncoding) > 0}
		resp.Body = body
		if readsAhead {
			defer func() { body.timeout = s.StallTimeout }()
		}
	}
	if !readsAhead {
		return nil
	}
	return replay.ReadAhead(resp, s.ReadAhead)
}

// maxChunkedRead bounds one Read of a chunked body. net/http returns from it only when
// the buffer is full or the chunk ends, so a larger one could time out while bytes flow.
const maxChunkedRead = 4 << 10

// A stallingBody fails a Read that gets nothing for too long. Its timer runs only
// during a Read, so a slow reader is no stall.
type stallingBody struct {
	attempt *Attempt
	timeout time.Duration // off unless positive
	timer   *time.Timer
	chunked bool
	stalled bool
	closed  atomic.Bool
}

func (b *stallingBody) Read(p []byte) (int, error) {
	a := b.attempt
	switch {
	case b.stalled:
		return 0, errStalled
	case b.timeout <= 0:
		return a.response.Read(p)
	case b.timer == nil:
		b.timer = time.AfterFunc(b.timeout, b.giveUp)
	default:
		b.timer.Reset(b.timeout)
	}
	if b.chunked {
		p = p[:min(len(p), maxChunkedRead)]
	}
	a.use.Waiting()
	n, err := a.response.Read(p)
	if b.timer.Stop() {
		return n, err
	}
	b.stalled = true
	a.use.Report(conns.Hung, a.exclusive)
	return n, errStalled
}

// giveUp also closes the body, for a base transport that pays no heed to its context.
func (b *stallingBody) giveUp() {
	b.attempt.cancel(errStalled)
	_ = b.Close()
}

// Close does not wait for a Close that giveUp has begun, which may be slow.
func (b *stallingBody) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	return b.attempt.response.Close()
}
