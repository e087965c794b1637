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

	// Do reads these to learn of the requests that its function made.
	unsafe    atomic.Int32              // This many may have had an effect, and must not be repeated.
	wrote     atomic.Bool               // A write may have been applied, safe or not.
	notBefore atomic.Pointer[time.Time] // A server asked for no request until then.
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

// attemptTimeout returns the one in force under s, which may be nil.
func (s *callContext) attemptTimeout(p *policy) time.Duration {
	if s == nil {
		return p.AttemptTimeout
	}
	return cmp.Or(s.call.AttemptTimeout, p.AttemptTimeout)
}

func (s *callContext) addUnsafe(n int32) {
	for ; s != nil; s = s.outer {
		s.unsafe.Add(n)
	}
}

// ended notes a request that has ended, and the wait that its server named.
func (s *callContext) ended(wrote bool, wait time.Duration) {
	for ; s != nil; s = s.outer {
		if wrote {
			s.wrote.Store(true)
		}
		for known := s.notBefore.Load(); wait > 0 && (known == nil || time.Until(*known) < wait); known = s.notBefore.Load() {
			if s.notBefore.CompareAndSwap(known, new(time.Now().Add(wait))) {
				break
			}
		}
	}
}

// Report adds up the calls made under a [Call], each as it ends. The zero value
// is ready, and it is safe for concurrent use.
type Report struct {
	mu           sync.Mutex
	attempts     int
	waited       time.Duration
	reason       Reason
	maybeApplied bool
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

// MaybeApplied reports whether a write was sent again after an attempt that may
// have been applied. See [Event].MaybeApplied.
func (r *Report) MaybeApplied() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.maybeApplied
}

func (r *Report) add(attempts int, waited time.Duration, reason Reason, maybeApplied bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts += attempts
	r.waited += waited
	r.maybeApplied = r.maybeApplied || maybeApplied
	r.reason = cmp.Or(reason, r.reason)
}
