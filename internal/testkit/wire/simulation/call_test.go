package simulation_test

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// A call is one request, its caller's habits, and the faults that it meets.
type call struct {
	id       int
	start    time.Duration // after the scenario begins, or after the last call
	method   string
	path     string
	mark     mark
	body     body
	expects  bool // it sends Expect: 100-continue
	download int  // bytes in the answer
	chunked  bool // the answer has no length, and so no ranges
	ending   ending
	patience time.Duration // when the ending comes
	reading  reading
	underDo  bool    // httpretry.Do makes the request anew after any failure, with a new key as an SDK would
	faults   []fault // one for each time that it reaches a server; later arrivals are served well
}

// A mark is what a request says about being repeated.
type mark string

const (
	unmarked    mark = ""
	keyed       mark = "an idempotency key"
	declared    mark = "Call.Idempotent"
	conditional mark = "If-Match"
)

// An ending is how a caller gives up.
type ending string

const (
	never         ending = ""
	deadline      ending = "a deadline"
	cancellation  ending = "a cancellation"
	clientTimeout ending = "Client.Timeout"
)

// A reading is what a caller does with the response's body.
type reading string

const (
	readWhole    reading = "reads the answer"
	readSlowly   reading = "reads the answer slowly"
	readNoClose  reading = "reads the answer to its end and does not close it"
	closeUnread  reading = "closes the answer unread"
	closeHalfway reading = "closes the answer halfway"
)

func drawCall(d dice, id int, theme theme) *call {
	c := &call{
		id:       id,
		start:    d.around(0, 0, 5*ms, 200*ms),
		method:   pick(d, theme.methods...),
		path:     pick(d, "/items", "/items", routedPath),
		download: d.size(),
		chunked:  d.oneIn(4),
		ending:   pick(d, never, never, never, never, never, deadline, cancellation, clientTimeout),
		patience: ms + d.around(2*ms, 50*ms, 500*ms, 5*time.Second, time.Minute),
		reading:  pick(d, readWhole, readWhole, readWhole, readWhole, readSlowly, readNoClose, closeUnread, closeHalfway),
	}
	switch c.method {
	case http.MethodPost, http.MethodPatch:
		c.mark = pick(d, unmarked, unmarked, unmarked, keyed, keyed, declared)
	case http.MethodPut, http.MethodDelete:
		c.mark = pick(d, unmarked, unmarked, unmarked, unmarked, conditional)
	}
	if kind := pick(d, theme.bodies...); kind != noBody && c.method != http.MethodGet && c.method != http.MethodHead {
		c.body = drawBody(d, kind, theme.pauses)
		c.expects = d.oneIn(12)
	}
	c.underDo = d.oneIn(8) && c.ending != clientTimeout && (c.body.kind == noBody || c.body.kind == inMemory)
	for range pick(d, 0, 1, 1, 2, 2, 3, 4, 7) {
		c.faults = append(c.faults, drawFault(d, pick(d, theme.faults...), pick(d, theme.stages...)))
	}
	return c
}

func (c *call) isRead() bool {
	return c.method == http.MethodGet || c.method == http.MethodHead || c.method == "QUERY"
}

func (c *call) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "call %d, after %v: %s %s", c.id, c.start, c.method, c.path)
	if c.mark != unmarked {
		fmt.Fprintf(&b, " with %s", c.mark)
	}
	if c.body.kind != noBody {
		fmt.Fprintf(&b, ", sends %v", c.body)
	}
	if c.underDo {
		b.WriteString(", under Do")
	}
	if c.expects {
		b.WriteString(", expects 100")
	}
	if c.ending != never {
		fmt.Fprintf(&b, ", %s after %v", c.ending, c.patience)
	}
	fmt.Fprintf(&b, ", %s (%d bytes, chunked: %t)", c.reading, c.download, c.chunked)
	for _, f := range c.faults {
		fmt.Fprintf(&b, "\n      then the server %v", f)
	}
	return b.String()
}
