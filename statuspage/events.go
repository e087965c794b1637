package statuspage

import (
	"fmt"
	"time"

	"github.com/httpretry/httpretry"
)

// openEvents is how many events the HTML shows unfolded: less than one screen.
const openEvents = 8

type event struct {
	Time         time.Time           `json:"time"`
	Kind         httpretry.EventKind `json:"kind"`
	Resume       bool                `json:"resume,omitempty"`
	Policy       string              `json:"policy"`
	Method       string              `json:"method,omitempty"`
	Host         string              `json:"host,omitempty"`
	Attempt      int                 `json:"attempt"`
	MaxAttempts  int                 `json:"maxAttempts,omitempty"`
	Status       int                 `json:"status,omitempty"`
	Cause        string              `json:"cause,omitempty"`
	Wait         string              `json:"wait"`
	Retries      map[string]int64    `json:"retries,omitempty"` // by cause
	Reason       httpretry.Reason    `json:"reason,omitempty"`
	MaybeApplied bool                `json:"maybeApplied,omitempty"`
}

func newEvent(e httpretry.RecentEvent) event {
	retries := map[string]int64{}
	for _, cause := range e.Retries {
		retries[cause]++
	}
	return event{
		Time: e.Time.UTC(), Kind: e.Kind, Resume: e.Resume, Policy: clip(e.Policy), Method: clip(e.Method), Host: clip(e.Host),
		Attempt: e.Attempt, MaxAttempts: e.MaxAttempts, Status: e.Status, Cause: e.Cause,
		Wait: e.Wait.Round(time.Millisecond).String(), Retries: retries, Reason: e.Reason, MaybeApplied: e.MaybeApplied,
	}
}

func (v view) NewestEvents() []event { return v.Events[:min(len(v.Events), openEvents)] }
func (v view) OlderEvents() []event  { return v.Events[min(len(v.Events), openEvents):] }

// Details puts the event's fields in words, since what Attempt and Wait mean depends
// on the kind.
func (e event) Details() string {
	waits := e.Wait != "0s"
	switch {
	case e.Kind == httpretry.EventRetry:
		return join(e.attempt(e.Attempt+1)+when(waits, " in "+e.Wait), "cause: "+e.Cause)
	case e.Kind == httpretry.EventWaiting && e.Cause == "budget":
		return "up to " + e.Wait + " for the retry budget"
	case e.Kind == httpretry.EventWaiting:
		return "about " + e.Wait + " for the rate limit"
	}
	return join(
		e.Cause, when(e.Cause == "", number(e.Status)),
		when(e.Reason != "", "reason: "+string(e.Reason)),
		when(e.Attempt > 0, e.attempt(e.Attempt)),
		when(len(e.Retries) > 0, "retried "+tally(e.Retries)),
		when(waits, "waited "+e.Wait),
		when(e.MaybeApplied, "an earlier attempt may have been applied"),
	)
}

// attempt returns the likes of "attempt 2 of 5".
func (e event) attempt(n int) string {
	return fmt.Sprint("attempt ", n, when(e.MaxAttempts != httpretry.Unlimited, fmt.Sprint(" of ", e.MaxAttempts)))
}
