package httpretry

import (
	"net/http"
	"time"
)

// Event is one step in the life of a call, or a change at an origin or a Store.
// Every call has any number of [EventWaiting] and [EventRetry], and then exactly one
// event that ends it, which [Event.CallKind] tells from the others.
//
// Of its fields, only Err can hold a path, a query or a secret, and that is never logged.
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
	// "other". For a retry beside a slow attempt, it is "hedge". For [EventWaiting],
	// it is "budget" or "throttle".
	Cause string

	// Wait depends on the kind of event:
	//   - [EventRetry]: the wait that begins, which may end early if it is adaptive.
	//     It is zero after an [EventWaiting], as the retry then goes at once.
	//   - [EventWaiting]: the most that the call will wait for the budget, or how
	//     long it expects to wait for the throttle.
	//   - The end of a call: all the time that the call spent waiting.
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

	exchange exchange // nil unless the event is of a request
}

// An exchange gives a request and its last response. It is a function, so that nothing
// that prints an Event can see inside it.
type exchange func() (*http.Request, *http.Response)

// Request returns the caller's request, which must not be changed. It is nil under
// [Do], in a [Status], and for an event about an origin or a Store.
func (e Event) Request() *http.Request {
	if e.exchange == nil {
		return nil
	}
	req, _ := e.exchange()
	return req
}

// Response returns the last attempt's response, whose body must not be read or
// closed. It is nil if that attempt had none, and wherever Request is nil.
func (e Event) Response() *http.Response {
	if e.exchange == nil {
		return nil
	}
	_, resp := e.exchange()
	return resp
}

// EventKind says what an [Event] is about.
type EventKind string

// The kinds of event.
const (
	EventRetry      EventKind = "retry"       // a retry has been granted, and is due after Wait
	EventSuccess    EventKind = "success"     // the call ended with a status below 400
	EventGaveUp     EventKind = "gave_up"     // the call ran out of attempts, time or budget, or was cancelled
	EventNotRetried EventKind = "not_retried" // the call met a failure that must not be retried

	EventBodyFailed EventKind = "body_failed" // the response body broke or stalled, after the call had succeeded

	EventWaiting EventKind = "waiting" // the call waits for the budget or the throttle, as Cause says

	EventOriginDown EventKind = "origin_down" // nothing sent to Host succeeds any more
	EventOriginUp   EventKind = "origin_up"   // something has succeeded there again

	EventStoreDown EventKind = "store_down" // the throttle's Store failed, and calls go on without it
	EventStoreUp   EventKind = "store_up"   // the Store is in use again
)

// Reason says why a call was not tried again.
type Reason string

// The reasons. The first three come with [EventNotRetried], the others with
// [EventGaveUp].
const (
	ReasonPermanent Reason = "permanent" // the failure is not transient
	ReasonUnsafe    Reason = "unsafe"    // the request may have taken effect
	ReasonBody      Reason = "body"      // the request's body cannot be sent again
	ReasonAttempts  Reason = "attempts"  // MaxAttempts were made
	ReasonNested    Reason = "nested"    // the call is itself a retry, by an outer layer
	ReasonElapsed   Reason = "elapsed"   // the wait would pass MaxElapsed
	ReasonDeadline  Reason = "deadline"  // the caller's deadline has passed, or would
	ReasonBudget    Reason = "budget"    // no permit came in time, or the transport had no room for the call to wait
	ReasonThrottled Reason = "throttled" // the wait for the rate limit would be too long
	ReasonCanceled  Reason = "canceled"  // the caller cancelled
)

// These come only with [EventBodyFailed], and say why a download was not resumed.
const (
	ReasonNoValidator Reason = "no_validator" // the response has no strong ETag or date
	ReasonNoRanges    Reason = "no_ranges"    // the length is unknown, the body was decompressed, or the server sends no ranges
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
