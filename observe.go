package httpretry

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// This file makes the events of a call, and hands them to all who observe them.

// notes are what a call keeps only for the event that ends it.
type notes struct {
	host         string // The last attempt went here.
	reason       Reason
	maybeApplied bool
	lastUnknown  bool  // The latest attempt wrote, and may have been applied.
	bodyErr      error // The request body could not be opened again.
}

// observers are all who are told of events.
type observers struct {
	metrics metrics
	history history
	log     func(context.Context, Event) // It is a function so that a program without a Logger does not link slog.
	onEvent func(context.Context, Event)
}

// succeeded is emit for a first attempt that went well, at the least cost.
func (o *observers) succeeded(ctx context.Context, p *policy, method, host string, status, maxAttempts int) {
	p.meters.firstTime.Add(1)
	if o.onEvent != nil {
		o.onEvent(ctx, Event{Kind: EventSuccess, Policy: p.Name, Method: method, Host: host, Attempt: 1, MaxAttempts: maxAttempts, Status: status})
	}
}

func (c *call) retrying(last outcome, wait time.Duration) {
	c.emit(Event{Kind: EventRetry, Status: last.status, Err: last.err, Cause: last.cause(), Wait: wait})
}

// waiting announces a wait of about d, whose cause is "budget" or "throttle".
func (c *call) waiting(cause string, d time.Duration) {
	c.emit(Event{Kind: EventWaiting, Cause: cause, Wait: d})
}

// announce reports a change that concerns more than one call, such as an origin
// going down. It may be used after the call that noticed the change has ended.
func (e *engine) announce(ctx context.Context, p *policy, event Event) {
	event.Policy = p.Name
	e.observers.publish(ctx, p, event)
}

func (c *call) ended(last outcome, reason Reason) {
	c.notes.reason = reason
	if c.callCtx != nil && c.callCtx.call.Report != nil {
		attempts := c.attempts
		if c.resuming {
			attempts-- // The one that was cut has been counted.
		}
		c.callCtx.call.Report.add(attempts, c.waited, reason, c.notes.maybeApplied)
	}
	if reason == "" && c.attempts == 1 && c.waited == 0 && !c.notes.maybeApplied {
		c.engine.observers.succeeded(c.ctx, c.policy, c.method, c.host(), last.status, c.maxAttempts)
		return
	}
	if c.canceled != nil {
		last = outcome{err: c.canceled}
	}
	e := Event{Kind: EventGaveUp, Host: c.notes.host, Status: last.status, Err: last.err, Wait: c.waited, Retries: c.retries, Reason: reason, MaybeApplied: c.notes.maybeApplied}
	if c.notes.bodyErr != nil {
		e.Err = errors.Join(c.notes.bodyErr, last.err)
	}
	switch reason {
	case "":
		e.Kind = EventSuccess
	case ReasonPermanent, ReasonUnsafe, ReasonBody:
		e.Kind = EventNotRetried
	}
	if reason != "" {
		e.Cause = last.finalCause(reason)
	}
	c.emit(e)
}

func (c *call) emit(e Event) {
	e.Policy, e.Method, e.Host, e.Attempt, e.Resume = c.policy.Name, c.method, cmp.Or(e.Host, c.host()), c.attempts, c.resuming
	e.MaxAttempts = c.maxAttempts
	c.engine.observers.publish(c.ctx, c.policy, e)
}

func (o *observers) publish(ctx context.Context, p *policy, e Event) {
	p.meters.record(&e)
	if e.Kind != EventSuccess || e.Attempt > 1 || e.MaybeApplied {
		o.history.add(e)
		if o.log != nil {
			o.log(ctx, e)
		}
	}
	if o.onEvent != nil {
		o.onEvent(ctx, e)
	}
}

func (c *call) host() string {
	if c.url == nil {
		return ""
	}
	return c.url.Host
}
