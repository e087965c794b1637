package httpretry

import (
	"net/http"
	"runtime"
	"sync"
	"time"
	"weak"
)

// Report says what happened to a call: see [ReportOf]. Given to [WithCall], it adds
// up the calls made under that context, each as it ends. The zero value is ready, and
// it is safe for concurrent use.
type Report struct {
	mu           sync.Mutex
	attempts     int
	waited       time.Duration
	maybeApplied bool
	failure      ending // how the last call that failed ended; zero if none has failed
}

// Attempts returns how many attempts were made, first ones included.
func (r *Report) Attempts() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.attempts
}

// Waited returns the time spent waiting to make them.
func (r *Report) Waited() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waited
}

// Reason returns why the last call that failed was not tried again, or "".
func (r *Report) Reason() Reason {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure.reason
}

// MaybeApplied reports whether a write was sent again after an attempt that may
// have been applied. See [Event].MaybeApplied.
func (r *Report) MaybeApplied() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.maybeApplied
}

// String says in one sentence what happened. After a failure, it names the setting
// that would have changed the outcome. It holds no text of a request or a response.
func (r *Report) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.failure.reason != "":
		return r.failure.String()
	case r.attempts == 0:
		return "no call has been recorded; for one that may end without a response, pass a Report to WithCall"
	}
	success := ending{attempts: r.attempts, waited: r.waited, maybeApplied: r.maybeApplied}
	return success.String()
}

func (r *Report) add(e *ending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts += e.attempts
	r.waited += e.waited
	r.maybeApplied = r.maybeApplied || e.maybeApplied
	if e.reason != "" {
		r.failure = *e
	}
}

// ReportOf says what happened to the call that gave resp. After redirects, that is
// the last of them. It never returns nil.
//
// A call that ends in an error has no response. Give that call a Report through [WithCall].
func ReportOf(resp *http.Response) *Report {
	r := new(Report)
	if resp == nil {
		return r
	}
	if e, ok := endings.Load(weak.Make(resp)); ok {
		r.add(e.(*ending))
	} else if resp.StatusCode < http.StatusBadRequest {
		r.attempts = 1
	}
	return r
}

// endings maps a weak pointer to a response to the *ending of its call. Nothing can be
// kept in the response itself: it must stay as the base transport gave it, and
// http.Client and SDKs replace its body.
var endings sync.Map

// keepReport remembers e for as long as resp lives. A nil e is a first attempt that
// succeeded, which needs no entry.
func keepReport(resp *http.Response, e *ending) {
	if e == nil {
		return
	}
	key := weak.Make(resp)
	if _, known := endings.Swap(key, e); !known {
		runtime.AddCleanup(resp, func(key weak.Pointer[http.Response]) { endings.Delete(key) }, key)
	}
}
