package httpretry

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Event is one step in the life of a call. Every call has any number of
// [EventRetry], and then exactly one event that ends it.
//
// Only Err can hold a path, a query or a secret, and it is never logged.
type Event struct {
	Kind    EventKind
	Policy  string // Policy.Name
	Method  string // empty under [Do]
	Host    string // as in the URL, or the fallback that answered or is tried next; empty under [Do]
	Attempt int    // how many have been made

	MaxAttempts int // how many may be made

	Status int   // of the last attempt; zero without a response
	Err    error // with [ReasonBody], also why the body could not be opened again

	// Cause names a failure: its status, or "timeout", "connection", "dns",
	// "proxy", "unknown_host", "tls", "throttled", "canceled", "permanent" or
	// "other". For a retry beside a slow attempt, it is "hedge".
	Cause string

	// Wait is the one that begins, for [EventRetry]; an adaptive one may end early.
	// For [EventWaiting] on the budget, it is the most that the call will wait.
	// When a call ends, it is all the time that the call spent waiting.
	Wait time.Duration

	// Retries has the cause of each retry that was sent, when a call ends.
	Retries []string

	// Reason says why a call that failed was not tried again.
	Reason Reason

	// MaybeApplied is set when a call ends, if a write was sent again after an
	// attempt that may have been applied. The last answer can then mislead: a
	// DELETE that worked gets a 404.
	MaybeApplied bool

	// Resume marks the events of carrying on a cut download. They follow the
	// same pattern, after the event that ended the call.
	Resume bool
}

// EventKind says what an [Event] is about.
type EventKind string

// The kinds of event.
const (
	EventRetry      EventKind = "retry"       // a retry will be sent, unless the caller gives up
	EventSuccess    EventKind = "success"     // the call ended with a status below 400
	EventGaveUp     EventKind = "gave_up"     // it ran out of attempts, time or budget, or was cancelled
	EventNotRetried EventKind = "not_retried" // it met a failure that must not be retried

	EventBodyFailed EventKind = "body_failed" // the response body broke or stalled, after the call had succeeded

	EventWaiting EventKind = "waiting" // the call waits for the budget or the throttle, as Cause says

	EventOriginDown EventKind = "origin_down" // nothing sent to Host succeeds any more
	EventOriginUp   EventKind = "origin_up"   // something has succeeded there again

	EventStoreDown EventKind = "store_down" // the throttle's Store failed, and calls go on without it
	EventStoreUp   EventKind = "store_up"   // it is in use again
)

// Reason says why a call was not tried again.
type Reason string

// The reasons. The first three come with [EventNotRetried], the others with
// [EventGaveUp].
const (
	ReasonPermanent Reason = "permanent" // the failure is not transient
	ReasonUnsafe    Reason = "unsafe"    // the request may have taken effect
	ReasonBody      Reason = "body"      // its body cannot be sent again
	ReasonAttempts  Reason = "attempts"  // MaxAttempts were made
	ReasonNested    Reason = "nested"    // the call is itself a retry, by an outer layer
	ReasonElapsed   Reason = "elapsed"   // the wait would pass MaxElapsed
	ReasonDeadline  Reason = "deadline"  // the caller's deadline has passed, or would
	ReasonBudget    Reason = "budget"    // no permit came in time
	ReasonThrottled Reason = "throttled" // the wait for the rate limit would exceed the deadline
	ReasonCanceled  Reason = "canceled"  // the caller cancelled
)

// These come only with [EventBodyFailed], and say why a download was not resumed.
const (
	ReasonNoValidator Reason = "no_validator" // it has no strong ETag or date
	ReasonNoRanges    Reason = "no_ranges"    // its length is unknown, it was decompressed, or the server sends no ranges
	ReasonChanged     Reason = "changed"      // the server now has other content
)

// The values of the label "kind".
const (
	successfulWithoutRetry = "successful_without_retry"
	successfulWithRetry    = "successful_with_retry"
	failedWithoutRetry     = "failed_without_retry"
	failedWithRetry        = "failed_with_retry"
)

// CallKind returns how a call that ends with e is counted: "successful_" or
// "failed_", then "with_retry" or "without_retry". Failed means an error, a
// status of 400 or above, or an answer that Classify still wanted retried.
// It returns "" if e does not end a call.
func (e Event) CallKind() string {
	if e.Resume || (e.Kind != EventSuccess && e.Kind != EventGaveUp && e.Kind != EventNotRetried) {
		return ""
	}
	switch failed := e.Kind != EventSuccess; {
	case failed && e.Attempt > 1:
		return failedWithRetry
	case failed:
		return failedWithoutRetry
	case e.Attempt > 1:
		return successfulWithRetry
	}
	return successfulWithoutRetry
}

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
