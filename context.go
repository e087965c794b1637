package httpretry

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Call adjusts the policy for the calls made under a context. A zero field
// inherits, from an outer [WithCall] and then from the policy.
type Call struct {
	MaxAttempts    int           // 1, or Off, never retries
	AttemptTimeout time.Duration // may be Off
	Idempotent     bool          // the request is safe to repeat, whatever its method
	Report         *Report       // receives what happened
}

// WithCall returns a context under which every call follows c, so derive one
// for a single call. It reaches the transport through any SDK that passes its
// context on.
func WithCall(ctx context.Context, c Call) context.Context {
	s := newCallContext(ctx, callContextOf(ctx), 1)
	s.call = Call{
		MaxAttempts:    cmp.Or(c.MaxAttempts, s.call.MaxAttempts),
		AttemptTimeout: cmp.Or(c.AttemptTimeout, s.call.AttemptTimeout),
		Idempotent:     c.Idempotent || s.call.Idempotent,
		Report:         cmp.Or(c.Report, s.call.Report),
	}
	return s
}

// AttemptNumber tells the layers below a [Transport], or the function given to
// [Do], which attempt they are serving: 1, 2 and so on.
func AttemptNumber(ctx context.Context) int {
	if s := callContextOf(ctx); s != nil {
		return s.attempt
	}
	return 1
}

// A callContext is all that this package keeps in a context, so one lookup finds it.
type callContext struct {
	context.Context
	outer   *callContext
	call    Call
	attempt int
	unsafe  atomic.Bool // A request made under it may have had an effect, and must not be repeated.
}

type callContextKey struct{}

func callContextOf(ctx context.Context) *callContext {
	s, _ := ctx.Value(callContextKey{}).(*callContext)
	return s
}

func newCallContext(ctx context.Context, outer *callContext, attempt int) *callContext {
	s := &callContext{Context: ctx, outer: outer, attempt: attempt}
	if outer != nil {
		s.call, s.attempt = outer.call, max(attempt, outer.attempt)
	}
	return s
}

func (s *callContext) Value(key any) any {
	if key == (callContextKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func (s *callContext) markUnsafe() {
	for ; s != nil; s = s.outer {
		s.unsafe.Store(true)
	}
}

// Report adds up the calls made under a [Call], each as it ends. The zero value
// is ready, and it is safe for concurrent use.
type Report struct {
	mu       sync.Mutex
	attempts int
	waited   time.Duration
	reason   Reason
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
	return r.reason
}

func (r *Report) add(attempts int, waited time.Duration, reason Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts += attempts
	r.waited += waited
	r.reason = cmp.Or(reason, r.reason)
}
