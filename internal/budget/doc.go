// Package budget decides when a call may retry, so that retries cure what they
// can and never keep an origin down.
//
// The rules belong to the controller, which is given the time and holds no lock:
// controller.go has the permits, pace.go when a queued retry goes, callers.go what
// is known of the callers, experiment.go the test for overload, and latency.go what
// the answers' times say. schedule.go has the adaptive backoff.
//
// The rest puts the rules to work. A [Table] has an account for each origin in
// trouble. An account owns the lock for its queues, each of which has a
// controller. A call uses them only through its [Ticket].
package budget
