package httpretry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
)

// A Retrier retries operations other than HTTP requests, through [Do]. It has
// one policy and one budget, so make one for each dependency and share it.
type Retrier struct{ engine engine }

// NewRetrier returns a Retrier for cfg.Policy, whose fields about requests and
// responses play no part. Base and Hosts must not be set.
func NewRetrier(cfg Config) (*Retrier, error) {
	v := validator{}
	check(&v, cfg.Base == nil, "Base", "set", "nil, since a Retrier sends no requests")
	check(&v, len(cfg.Hosts) == 0, "Hosts", "set", "none, since a Retrier has one policy")
	if len(v.errs) > 0 {
		return nil, errors.Join(v.errs...)
	}
	r := new(Retrier)
	if err := r.engine.configure(cfg); err != nil {
		return nil, err
	}
	return r, nil
}

// Do runs fn until it succeeds or r's policy says to stop. It returns the last
// value, and the last error wrapped with the number of attempts.
//
// Calling Do says that fn may be repeated, so every error is retried except a
// [Permanent] one and one that Policy.Classify stops. Do also stops if fn made
// a request, through a [Transport] and with the context it was given, that may
// have taken effect and is not safe to repeat, even one that succeeded. It waits
// at least as long as the server of such a request asked.
//
// A write with an idempotency key may be repeated, but only under the same key. If
// it may have been applied and a later run gives it another key, as an SDK that makes
// its own keys does, the transport does not send it, and Do stops.
//
// With an AttemptTimeout, fn's context ends when fn returns.
//
// To retry on a result, return an error with it.
func Do[T any](ctx context.Context, r *Retrier, fn func(context.Context) (T, error)) (T, error) {
	first := task[T]{fn: fn}
	first.begin(ctx, &r.engine, r.engine.current().others)
	if ctx.Err() != nil {
		first.ended(outcome{err: ctx.Err()}, first.abandoned())
		return first.value, ctx.Err()
	}
	first.attempts = 1
	first.ticket.Sending()
	result := first.attempt()
	if result.err == nil && !result.transient {
		first.tellBudget(result)
		first.ended(result, "")
		return first.value, nil
	}

	t := first // only a task that goes on has to live on the heap
	last := t.loop(&t, func() outcome { return result })
	if last.err == nil && t.canceled == nil {
		return t.value, nil
	}
	return t.value, &attemptsError{attempts: t.attempts, last: last.err, canceled: t.canceled}
}

// A task is the operation of running a function.
type task[T any] struct {
	call
	fn    func(context.Context) (T, error)
	value T
	run   *run  // the latest run of fn; nil before the first
	err   error // what that run returned
}

func (t *task[T]) attempt() outcome {
	before := t.err
	t.notes.maybeApplied = t.notes.maybeApplied || (t.run != nil && t.run.wrote())
	t.run = newRun(t.ctx, t.scope, t.attempts, t.run)
	var ctx context.Context = &t.run.ctx
	if t.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.timeout, ErrAttemptTimeout)
		defer cancel()
	}

	t.value, t.err = t.fn(ctx)
	if t.err == nil && t.policy.Classify == nil {
		return outcome{healthy: true}
	}
	if t.err != nil && t.run.changedKey() { // The earlier failure is the one that the caller must look into.
		return outcome{err: errors.Join(before, t.err), skipped: ReasonUnsafe}
	}
	o := t.policy.classify(Attempt{Number: t.attempts, Err: t.err, earlier: t.notes.failures}, retryAnyError)
	t.noteFailure(o)
	o.healthy = !o.transient && (t.err == nil || t.abandoned() == "") // A permanent error is an answer.
	if !o.exact {
		o.wait = max(o.wait, t.run.namedWait())
	}
	return o
}

func (t *task[T]) cannotRetry(outcome) Reason {
	if !t.run.repeatable() {
		return ReasonUnsafe
	}
	return ""
}

func (*task[T]) chooseOrigin()                        {}
func (*task[T]) mayQueue(outcome, time.Duration) bool { return false }
func (*task[T]) hold(time.Duration)                   {}

// prepare asks again, since a goroutine of fn's may have sent a request meanwhile.
func (t *task[T]) prepare() Reason { return t.cannotRetry(outcome{}) }

type attemptsError struct {
	attempts int
	last     error
	canceled error // set if the caller cancelled a wait
}

func (e *attemptsError) Error() string {
	count := afterAttempts(e.attempts)
	switch {
	case e.canceled == nil:
		return fmt.Sprintf("%s: %v", count, e.last)
	case e.last == nil:
		return fmt.Sprintf("%v %s", e.canceled, count)
	}
	return fmt.Sprintf("%v %s: %v", e.canceled, count, e.last)
}

func (e *attemptsError) Unwrap() error { return e.last }

func (e *attemptsError) Is(target error) bool {
	return e.canceled != nil && (target == context.Canceled || errors.Is(e.canceled, target))
}

// Timeout is for os.IsTimeout, which does not unwrap.
func (e *attemptsError) Timeout() bool { return neterr.IsTimeout(e.last) }
