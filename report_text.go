package httpretry

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// An ending is how one call ended, with all that it takes to explain that.
type ending struct {
	attempts     int
	waited       time.Duration
	maybeApplied bool

	reason       Reason        // empty if the call succeeded
	cause        string        // as in Event
	status       int           // of the last attempt; zero without a response
	named        time.Duration // wait that the server asked for last; zero if none
	listed       bool          // the policy lists status as transient
	statuses     []int         // the policy's Statuses
	maxElapsed   time.Duration // the policy's MaxElapsed
	conditional  bool          // the request is a conditional write
	pastDeadline bool          // the caller's deadline had passed
	noRoom       bool          // the transport had no room for the call to wait
	underDo      bool
}

// String returns one sentence. It starts in lower case, to fit into an error.
func (e *ending) String() string {
	var s strings.Builder
	switch {
	case e.reason == "":
		s.WriteString("the call succeeded " + e.effort())
	case e.attempts == 0:
		s.WriteString("the call was not sent, because " + e.why())
	default:
		fmt.Fprintf(&s, "the call failed with %s %s, and stopped because %s", describeCause(e.cause), e.effort(), e.why())
	}
	if e.maybeApplied {
		s.WriteString(" (an earlier attempt may have been applied too)")
	}
	return s.String()
}

func afterAttempts(n int) string {
	if n == 1 {
		return "after 1 attempt"
	}
	return fmt.Sprintf("after %d attempts", n)
}

func (e *ending) effort() string {
	effort := afterAttempts(e.attempts)
	if e.waited > 0 {
		effort += fmt.Sprintf(" and %v of waiting", roundWait(e.waited))
	}
	return effort
}

// why gives the reason, and then what to change.
func (e *ending) why() string {
	switch e.reason {
	case ReasonPermanent:
		return e.whyPermanent()
	case ReasonUnsafe:
		return e.whyUnsafe()
	case ReasonBody:
		return "its body cannot be sent again; set Request.GetBody, or raise Policy.ReplayBuffer"
	case ReasonAttempts:
		return "it had no attempts left; raise Policy.MaxAttempts, or use preset.Patient"
	case ReasonNested:
		return "it is itself a retry by an outer layer; raise that layer's attempts, or turn its retries off and set Policy.MaxAttempts"
	case ReasonElapsed:
		return fmt.Sprintf("%s would pass Policy.MaxElapsed, which is %v; raise that, or pass a longer time to preset.Patient", e.nextWait(), e.maxElapsed)
	case ReasonDeadline:
		if e.pastDeadline {
			return "its deadline had passed; extend the context's deadline, or Client.Timeout"
		}
		return e.nextWait() + " would leave too little of its time; extend the context's deadline, or Client.Timeout"
	case ReasonBudget:
		if e.noRoom {
			return "the transport was holding too many calls or bodies; make fewer calls at once, or give large uploads a Request.GetBody"
		}
		return "the retry budget allowed no retry in time; raise Policy.Budget.MaxWait, or use preset.Patient"
	case ReasonThrottled:
		return "the wait for the rate limit would be too long; raise Throttle.MaxWait, Policy.MaxElapsed or the deadline"
	}
	return "the caller cancelled its context"
}

func (e *ending) whyPermanent() string {
	switch {
	case e.cause == causePermanent && e.status == 0:
		return "it was marked as final, by Permanent or by Policy.Classify"
	case e.status == 0:
		return "that is not known to be transient; retry it in Policy.Classify if it is"
	case e.listed:
		return "the server or Policy.Classify said not to retry; Policy.Classify can overrule the server"
	}
	// The whole list is spelled out, since setting Statuses replaces the defaults.
	statuses := append(slices.Clone(e.statuses), e.status)
	slices.Sort(statuses)
	return fmt.Sprintf("that status is not retried; if it is transient at this server, set Policy.Statuses to %#v", statuses)
}

func (e *ending) whyUnsafe() string {
	switch {
	case e.underDo || e.attempts == 0:
		return "a request inside Do may have taken effect; give it an idempotency key that is chosen outside Do"
	case e.conditional:
		return "a conditional write may have taken effect; list in Policy.NotApplied any status by which this server did nothing"
	}
	return "the request may have taken effect; send an Idempotency-Key, or if a repeat is safe, say so in Policy.Methods or Policy.NotApplied"
}

func (e *ending) nextWait() string {
	if e.named > 0 {
		return fmt.Sprintf("the wait of %v that the server asked for", roundWait(e.named))
	}
	return "the next wait"
}

// describeCause puts an Event.Cause into words.
func describeCause(cause string) string {
	switch cause {
	case "timeout":
		return "a timeout"
	case "connection":
		return "a broken or refused connection"
	case "dns":
		return "a DNS failure"
	case "unknown_host":
		return "an unknown host"
	case "tls":
		return "a TLS error"
	case "proxy":
		return "a proxy's error"
	case "hedge":
		return "no answer yet"
	case "throttled", "canceled", causePermanent, causeOther:
		return "an error"
	}
	return "status " + cause
}

// roundWait leaves the digits that a reader cares about.
func roundWait(d time.Duration) time.Duration {
	switch {
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d
}
