package httpretry

import (
	"cmp"
	"context"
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
	s := newCallContext(ctx, callContextOf(ctx), AttemptNumber(ctx))
	s.call = Call{
		MaxAttempts:    cmp.Or(c.MaxAttempts, s.call.MaxAttempts),
		AttemptTimeout: cmp.Or(c.AttemptTimeout, s.call.AttemptTimeout),
		Idempotent:     c.Idempotent || s.call.Idempotent,
		Report:         cmp.Or(c.Report, s.call.Report),
	}
	return s
}

// AttemptNumber tells the layers below a [Transport], or the function given to
// [Do], which attempt they are serving: 1, 2 and so on. Where those are nested, it
// is the attempt of the nearest.
func AttemptNumber(ctx context.Context) int {
	if s := callContextOf(ctx); s != nil {
		return s.nearest
	}
	return 1
}

// A callContext is all that this package keeps in a context, so one lookup finds it.
type callContext struct {
	context.Context
	call    Call
	nearest int  // attempt of the nearest layer
	attempt int  // highest attempt of any enclosing layer
	run     *run // run of the nearest enclosing Do; nil outside Do
}

type callContextKey struct{}

func callContextOf(ctx context.Context) *callContext {
	s, _ := ctx.Value(callContextKey{}).(*callContext)
	return s
}

func newCallContext(ctx context.Context, outer *callContext, attempt int) *callContext {
	s := new(callContext)
	s.init(ctx, outer, attempt)
	return s
}

// init makes s a child of ctx, whose own callContext is outer, or nil.
func (s *callContext) init(ctx context.Context, outer *callContext, attempt int) {
	if outer != nil {
		*s = *outer
	}
	s.Context = ctx
	s.nearest = attempt
	s.attempt = max(s.attempt, attempt)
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

// enclosingRun returns the run of the nearest Do around s, which may be nil.
func (s *callContext) enclosingRun() *run {
	if s == nil {
		return nil
	}
	return s.run
}
