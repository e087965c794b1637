package httpretry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/attempt"
)

// This file makes the events of a call, and hands them to all who observe them.

// notes are what a call keeps for those who observe it.
type notes struct {
	request      *http.Request   // the caller's; nil under Do
	result       *attempt.Result // where the last attempt's result is kept; nil under Do
	host         string          // where the last attempt went
	failures     []string        // cause of each failed attempt; kept only for Classify
	maybeApplied bool            // a write was sent again after an attempt that may have been applied
	lastUnknown  bool            // the latest attempt wrote, and may have been applied
	bodyErr      error           // why the request body could not be opened again
	noRoom       bool            // the transport had no room for the call to wait
	reason       Reason          // why the call failed, once it has
	ending       *ending         // how the call ended; nil if its first attempt simply succeeded
}

// observers are all who are told of events.
type observers struct {
	metrics metrics
	history history
	log     func(context.Context, Event) // a function, so that a program without a Logger does not link slog
	onEvent func(context.Context, Event)
}

// noteFailure remembers o for [Attempt.Earlier].
func (c *call) noteFailure(o outcome) {
	if c.policy.Classify != nil && (o.failed() || o.transient) {
		c.notes.failures = append(c.notes.failures, o.cause())
	}
}

func (c *call) retrying(last outcome, wait time.Duration) {
	c.emit(Event{Kind: EventRetry, Status: last.status, Err: last.err, Cause: last.cause(), Wait: wait})
}

// waiting announces a wait of about d, whose cause is "budget" or "throttle".
func (c *call) waiting(cause string, d time.Duration) {
	c.emit(Event{Kind: EventWaiting, Cause: cause, Wait: d})
}

// ended announces the end of the call. reason is empty if the call has succeeded.
func (c *call) ended(last outcome, reason Reason) {
	c.notes.reason = reason
	if reason == "" && c.attempts == 1 && c.waited == 0 && !c.notes.maybeApplied {
		c.addToReport(&ending{attempts: 1})
		c.succeededAtOnce(last)
		return
	}
	if c.canceled != nil {
		last = outcome{err: c.canceled}
	}
	e := Event{
		Kind:         endingKind(reason),
		Host:         c.notes.host,
		Status:       last.status,
		Err:          last.err,
		Wait:         c.waited,
		Retries:      c.retries,
		Reason:       reason,
		MaybeApplied: c.notes.maybeApplied,
	}
	if c.notes.bodyErr != nil {
		e.Err = errors.Join(c.notes.bodyErr, last.err)
	}
	if reason != "" {
		e.Cause = last.finalCause(reason)
	}
	c.notes.ending = c.newEnding(last, e.Cause)
	c.addToReport(c.notes.ending)
	if reason != "" && debugging() {
		debugFailure(c.policy, c.notes.request, c.notes.ending)
	}
	c.emit(e)
}

func endingKind(reason Reason) EventKind {
	switch reason {
	case "":
		return EventSuccess
	case ReasonPermanent, ReasonUnsafe, ReasonBody:
		return EventNotRetried
	}
	return EventGaveUp
}

func (c *call) addToReport(e *ending) {
	if c.scope != nil && c.scope.call.Report != nil {
		c.scope.call.Report.add(e)
	}
}

// succeededAtOnce is emit for a first attempt that went well. It takes no lock.
func (c *call) succeededAtOnce(last outcome) {
	c.policy.meters.firstTime.Add(1)
	if onEvent := c.engine.observers.onEvent; onEvent != nil {
		onEvent(c.ctx, c.complete(Event{Kind: EventSuccess, Status: last.status}))
	}
}

func (c *call) emit(e Event) {
	e = c.complete(e)
	if e.Kind == EventRetry && debugging() {
		debugRetry(c.policy, c.notes.request, &e)
	}
	c.engine.observers.publish(c.ctx, c.policy, e)
}

// complete fills in what all the events of a call have.
func (c *call) complete(e Event) Event {
	e.Policy = c.policy.Name
	e.Method = c.method
	e.Host = cmp.Or(e.Host, c.host())
	e.Attempt = c.attempts
	e.MaxAttempts = c.maxAttempts
	e.Resume = c.resuming
	e.exchange = c.exchange()
	return e
}

// exchange returns nil under Do, and if nobody would look at it.
func (c *call) exchange() exchange {
	if c.notes.request == nil || c.engine.observers.onEvent == nil {
		return nil
	}
	req := c.notes.request
	resp := c.notes.result.Response
	return func() (*http.Request, *http.Response) { return req, resp }
}

// announce reports what may happen after a call has ended, or concerns more than one
// call, such as an origin going down.
func (e *engine) announce(ctx context.Context, p *policy, event Event) {
	event.Policy = p.Name
	e.observers.publish(ctx, p, event)
}

func (o *observers) publish(ctx context.Context, p *policy, e Event) {
	p.meters.record(&e)
	if e.Kind != EventSuccess || e.Attempt > 1 || e.MaybeApplied {
		bare := e
		bare.exchange = nil
		o.history.add(bare)
		if o.log != nil {
			o.log(ctx, bare)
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

func (c *call) newEnding(last outcome, cause string) *ending {
	e := &ending{
		attempts:     c.attempts,
		waited:       c.waited,
		maybeApplied: c.notes.maybeApplied,
		reason:       c.notes.reason,
		cause:        cause,
		status:       last.status,
		named:        last.wait,
		listed:       c.policy.listsStatus(last.status),
		statuses:     c.policy.Statuses,
		maxElapsed:   c.policy.MaxElapsed,
		pastDeadline: c.notes.reason == ReasonDeadline && c.abandoned() == ReasonDeadline,
		noRoom:       c.notes.noRoom,
		conditional:  !isRead(c.method) && isConditional(c.header),
		underDo:      c.notes.request == nil,
	}
	if c.resuming {
		e.attempts-- // The one that was cut has been counted.
	}
	return e
}
