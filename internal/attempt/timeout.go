package attempt

import (
	"sync"
	"time"
)

// ErrTimeout ends an attempt that has waited too long for its response.
var ErrTimeout error = timeoutError("httpretry: attempt timed out")

type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

const (
	// lastResort frees a call through our own pool that has no deadline and no timeout.
	// The slowest APIs that we know of, language models, allow themselves as long.
	lastResort = 10 * time.Minute

	// maxTimedRead bounds one Read of an upload. HTTP/2 would take 512 KiB at once,
	// and show no progress until all of that had left.
	maxTimedRead = 16 << 10
	// maxBuffered is about what a socket's buffers or an HTTP/2 window can hold. So much
	// of an upload may still be on its way to the handler after the last Read.
	maxBuffered = 4 << 20
	// paceWindow is how many Reads the pace of an upload is averaged over. It evens out
	// the steps in which a peer opens its window.
	paceWindow = 8
)

// A watchdog cancels an attempt that makes no progress. A deadline on the context
// would cut the response body too.
type watchdog struct {
	timeout     time.Duration // zero if the attempt has none
	afterUpload bool          // the time counts only once the upload is over

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	fired   bool
	sent    int           // bytes of the upload that have been read, up to maxBuffered
	lastLen int           // size of the last Read; zero if there is none to time
	lastAt  time.Time     // when the last Read ended
	perRead time.Duration // average time that the peer needs for maxTimedRead bytes
}

func (a *Attempt) startWatchdog() {
	w := &a.watchdog
	_, hasDeadline := a.ctx.Deadline()
	switch {
	case a.settings.Timeout > 0:
		w.timeout = a.settings.Timeout
	case a.settings.Own != nil && !hasDeadline:
		w.timeout = lastResort
		w.afterUpload = true
	default:
		return
	}
	w.timer = time.AfterFunc(w.timeout, a.timedOut)
}

func (a *Attempt) timedOut() {
	w := &a.watchdog
	if w.afterUpload && a.upload.Sending() { // The end of the upload starts the timer again.
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped {
		w.stopped = true
		w.fired = true
		a.cancel(ErrTimeout)
	}
}

// stop reports whether the watchdog had cancelled the attempt.
func (w *watchdog) stop() (fired bool) {
	if w.timeout == 0 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.fired
}

// restart starts the timeout over, and extends it by extra. It does nothing once the
// response has begun, though the upload may go on. The caller holds mu.
func (w *watchdog) restart(extra time.Duration) {
	if !w.stopped {
		w.timer.Reset(max(w.timeout, w.timeout+extra)) // The sum may overflow.
	}
}

// An uploadWatcher is an Attempt, as its request body sees it.
type uploadWatcher Attempt

func (u *uploadWatcher) BeforeRead(n int) int {
	if u.settings.Timeout <= 0 {
		return n
	}
	w := &u.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lastLen > 0 { // The time since the last Read went to sending its bytes.
		took := time.Since(w.lastAt)
		share := float64(w.lastLen) / maxTimedRead
		w.perRead += time.Duration((float64(took) - share*float64(w.perRead)) / paceWindow)
		w.lastLen = 0
	}
	return min(n, maxTimedRead)
}

func (u *uploadWatcher) AfterRead(n int, last bool) {
	if u.settings.Timeout <= 0 || (n == 0 && !last) {
		return
	}
	w := &u.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = min(w.sent+n, maxBuffered)
	w.lastLen = n
	w.lastAt = time.Now()
	var tail time.Duration
	if last { // Nothing shows the progress of the bytes that are still buffered.
		tail = w.perRead * time.Duration(w.sent/maxTimedRead)
	}
	w.restart(tail)
}

func (u *uploadWatcher) AfterClose() {
	if w := &u.watchdog; w.afterUpload {
		w.mu.Lock()
		w.restart(0)
		w.mu.Unlock()
	}
	(*Attempt)(u).endIfDone()
}
