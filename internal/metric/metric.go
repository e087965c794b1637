// Package metric defines what is counted, once, for the transport's own counts,
// Prometheus and OpenTelemetry.
package metric

import "time"

// An ID is one of the counters.
type ID int

// The counters.
const (
	Calls ID = iota
	Retries
	Stops
	Failures
	BodyFailures
	Wait
)

// A Counter describes one. Each has the label "policy", and Label if that is set.
type Counter struct{ Name, Unit, Label, Help string }

// Counters has the description of each ID.
var Counters = [...]Counter{
	Calls:        {"calls", "{call}", "kind", "Calls that have ended, each counted once."},
	Retries:      {"retries", "{retry}", "cause", "Retries that were sent, by the failure that caused them."},
	Stops:        {"stops", "{call}", "reason", "Failures that were not tried again, by reason."},
	Failures:     {"failures", "{call}", "cause", "Calls that failed, by their last failure."},
	BodyFailures: {"body_failures", "{call}", "cause", "Response bodies that broke or stalled after their call had succeeded."},
	Wait:         {"wait", "s", "", "Time that calls spent waiting to make an attempt."},
}

// Event has the fields of an httpretry.Event that are counted.
type Event struct {
	Kind, CallKind, Reason, Cause string
	Retries                       []string
	Wait                          time.Duration
}

// Count calls add for each counter that e moves, with the value of its label.
func (e *Event) Count(add func(id ID, value string, n float64)) {
	switch e.Kind {
	case "body_failed":
		add(BodyFailures, e.Cause, 1)
		return
	case "success", "gave_up", "not_retried":
	default: // A retry or a wait is counted when its call ends, once it has happened.
		return
	}
	if e.CallKind != "" {
		add(Calls, e.CallKind, 1)
	}
	if e.Reason != "" {
		add(Stops, e.Reason, 1)
	}
	if e.Reason != "" && e.CallKind != "" {
		add(Failures, e.Cause, 1)
	}
	for _, cause := range e.Retries {
		add(Retries, cause, 1)
	}
	if e.Wait > 0 {
		add(Wait, "", e.Wait.Seconds())
	}
}
