package attempt

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// A BodyWatcher is told of the error, other than EOF, that ends a response body.
type BodyWatcher interface{ BodyFailed(error) }

// A responseBody ends its attempt once nobody can read the response any more.
type responseBody struct {
	body    io.ReadCloser
	attempt *Attempt    // nil if this wraps another body only for the watcher's sake
	watcher BodyWatcher // nil unless this is the body that the caller gets
	refuses bool        // the status is above 299, at which HTTP/2 stops an upload
	reading atomic.Bool // a Read is under way
	closed  atomic.Bool
	ended   atomic.Bool // Read has returned an error, or EOF
}

// Watch sees to it that w is told if resp's body fails before the caller closes it.
func Watch(resp *http.Response, w BodyWatcher) {
	b, ok := resp.Body.(*responseBody)
	if !ok || b.watcher != nil { // A body with a watcher belongs to an inner transport.
		b = &responseBody{body: resp.Body}
		resp.Body = b
	}
	b.watcher = w
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.reading.Store(true)
	n, err := b.body.Read(p)
	b.reading.Store(false)
	if err == nil || b.ended.Swap(true) {
		return n, err
	}
	if err != io.EOF && b.watcher != nil && !b.closed.Load() {
		b.watcher.BodyFailed(err)
	}
	if b.attempt != nil {
		b.attempt.endIfDone()
	}
	return n, err
}

// endIfDone ends the attempt of a caller who reads to the end but never calls Close,
// as net/http does. An upload may outlast a complete response, unless that refuses it.
func (a *Attempt) endIfDone() {
	if a.response.ended.Load() && (a.response.refuses || !a.upload.Sending()) {
		a.end()
	}
}

// closeGrace is how long closing a body may take before its attempt is cancelled.
// Cancelling first would cost a connection that net/http can save, but Close alone
// can block on a stalled stream.
const closeGrace = 10 * time.Millisecond

func (b *responseBody) Close() error {
	b.closed.Store(true)
	a := b.attempt
	if a == nil {
		return b.body.Close()
	}
	defer a.end()
	a.upload.Abort()
	if b.reading.Load() { // net/http cannot drain a body that is stuck in a Read, so there is no connection to save.
		a.cancel(nil)
	}
	if !b.ended.Load() || a.ctx.Err() == nil {
		timer := time.AfterFunc(closeGrace, a.end)
		defer timer.Stop()
	}
	if err := b.body.Close(); err != context.Canceled { //nolint:errorlint // It is our own doing, and comes bare.
		return err
	}
	return nil
}
