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
	s := newScope(ctx, scopeOf(ctx), AttemptNumber(ctx))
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
	if s := scopeOf(ctx); s != nil {
		return s.attempt
	}
	return 1
}

// A scope is what [WithCall], [Do] and the retries of outer transports tell the calls made
// inside them. It is all that this package keeps in a context, so one lookup finds it.
type scope struct {
	context.Context
	call     Call
	attempt  int  // attempt of the nearest layer
	retrying bool // some enclosing layer is making a retry
	run      *run // run of the nearest enclosing Do; nil outside Do
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func newScope(ctx context.Context, outer *scope, attempt int) *scope {
	s := new(scope)
	s.init(ctx, outer, attempt)
	return s
}

// init makes s a child of ctx, whose own scope is outer, or nil.
func (s *scope) init(ctx context.Context, outer *scope, attempt int) {
	if outer != nil {
		*s = *outer
	}
	s.Context = ctx
	s.attempt = attempt
	s.retrying = s.retrying || attempt > 1
}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// attemptTimeout returns the AttemptTimeout in force under s, which may be nil.
func (s *scope) attemptTimeout(p *policy) time.Duration {
	if s == nil {
		return p.AttemptTimeout
	}
	return cmp.Or(s.call.AttemptTimeout, p.AttemptTimeout)
}

// enclosingRun returns the run of the nearest Do around s, which may be nil.
func (s *scope) enclosingRun() *run {
	if s == nil {
		return nil
	}
	return s.run
}
