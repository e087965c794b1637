package simulation_test

import (
	"fmt"
	"slices"
	"time"
)

// A fault is how a server treats one arrival of a request.
type fault struct {
	kind   faultKind
	stage  stage
	delay  time.Duration // before it strikes, or for which it lasts
	status int           // for answers
	wait   string        // the answer's Retry-After; empty for none
}

// A stage is how far a request has got when a fault strikes.
type stage string

const (
	unread   stage = "before it reads the request"
	halfRead stage = "halfway through the request"
	applied  stage = "after the effect"
)

type faultKind string

// These take the place of a good answer.
const (
	answers       faultKind = "answers"
	redirects     faultKind = "redirects with a 307"
	resets        faultKind = "resets the connection"
	hangsUp       faultKind = "closes the connection"
	aborts        faultKind = "aborts its handler"
	refuses       faultKind = "refuses the stream"
	turnsAway     faultKind = "turns the stream away with a GOAWAY"
	protocolError faultKind = "resets the stream with PROTOCOL_ERROR"
)

// These come with a good answer.
const (
	behaves      faultKind = "behaves"
	stalls       faultKind = "stalls"
	freezes      faultKind = "freezes the connection"
	readsSlowly  faultKind = "reads slowly"
	deploys      faultKind = "is deployed"
	goesAway     faultKind = "ends the connection after this request"
	cutsBody     faultKind = "cuts the answer's body"
	stallsBody   faultKind = "stalls in the answer's body"
	republishes  faultKind = "has a new version, and cuts it"
	ignoresRange faultKind = "ignores any Range"
)

func drawFault(d dice, kind faultKind, when stage) fault {
	f := fault{kind: kind, stage: when, delay: d.around(0, 0, 5*ms, 100*ms)}
	switch kind {
	case answers:
		f.status = pick(d, 503, 503, 503, 503, 429, 429, 502, 504, 500, 404, 409, 421)
		f.wait = pick(d, "", "", "", "", "0", "1", "30", "soon")
		if f.status < 500 { // A 4xx is the server's word that it did nothing.
			f.stage = pick(d, unread, halfRead)
		}
	case redirects, refuses, turnsAway:
		f.stage = pick(d, unread, unread, halfRead)
	case stalls, freezes, stallsBody:
		f.delay = d.around(100*ms, 2*time.Second, 30*time.Second, 3*time.Minute)
	case readsSlowly:
		f.delay = d.around(10*ms, 500*ms)
	}
	return f
}

// unprocessed reports whether HTTP/2 itself promises that the request had no effect.
func (f fault) unprocessed() bool { return f.kind == refuses || f.kind == turnsAway }

func (f fault) cuts() bool { return f.kind == cutsBody }

// transient reports whether the default policy retries after f, and soon.
func (f fault) transient() bool {
	if f.kind == answers {
		return slices.Contains([]int{429, 502, 503, 504}, f.status) && f.wait != "30"
	}
	return slices.Contains([]faultKind{resets, hangsUp, aborts, refuses, turnsAway, protocolError}, f.kind)
}

func (f fault) String() string {
	switch f.kind {
	case behaves:
		return string(f.kind)
	case answers:
		return fmt.Sprintf("answers %d (Retry-After %q) %s, delay %v", f.status, f.wait, f.stage, f.delay)
	default:
		return fmt.Sprintf("%s %s, delay %v", f.kind, f.stage, f.delay)
	}
}
