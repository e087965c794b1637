package simulation_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// A scenario is all that a seed decides. It never changes once it is drawn.
type scenario struct {
	seed     uint64
	theme    string
	protocol wire.Protocol
	frames   *wire.Frames // nil for net/http's own server
	proxied  bool
	link     wire.Link
	stack    stack
	policy   policy
	warm     bool // the pool has connections before the first call
	together bool // the calls overlap; otherwise each waits for the last to end
	calls    []*call
	events   []event
}

// An event happens at a time of its own, and may hit any call.
type event struct {
	kind  eventKind
	at    time.Duration
	lasts time.Duration
}

type eventKind string

const (
	deploy      eventKind = "the server is deployed"
	crash       eventKind = "the server resets its connections and refuses new ones"
	blackHole   eventKind = "the network drops everything"
	proxyFails  eventKind = "the proxy fails two tunnels"
	closeIdle   eventKind = "the client closes its idle connections"
	setPolicies eventKind = "the policies are set again"
)

func drawScenario(seed uint64) *scenario {
	d := newDice(seed)
	theme := pick(d, themes...)
	s := &scenario{seed: seed, theme: theme.name, protocol: pick(d, theme.protocols...)}
	s.proxied = s.protocol.Secure() && d.oneIn(2)
	if s.protocol.Multiplexed() && !d.oneIn(4) {
		s.frames = &wire.Frames{MaxStreams: pick(d, 0, 0, 0, 1, 2), MaxRequests: pick(d, 0, 0, 0, 0, 1, 3), Window: pick(d, 0, 0, 1<<20)}
	}
	s.link = wire.Link{Latency: d.around(0, ms, ms, 20*ms), Bandwidth: pick(d, 0, 0, 0, 0, 1<<20)}
	if !s.protocol.Multiplexed() {
		s.link.Buffer = pick(d, 0, 16<<10)
	}
	s.stack = drawStack(d)
	s.policy = drawPolicy(d)
	if theme.adjust != nil {
		theme.adjust(d, &s.policy)
	}
	s.policy.ensureAnEnd()
	s.warm = d.oneIn(2)
	s.together = d.oneIn(2)

	theme = theme.narrow(d, s.frames != nil)
	calls := pick(d, 1, 2, 3, 4, 6)
	if theme.crowd {
		s.together = true
		calls = 8 + d.IntN(8)
	}
	for id := range calls {
		s.calls = append(s.calls, drawCall(d, id, theme))
	}
	for range pick(d, 0, 0, 0, 0, 1, 2) {
		kind := pick(d, deploy, deploy, crash, blackHole, proxyFails, closeIdle, setPolicies)
		s.events = append(s.events, event{kind: kind, at: d.around(0, 5*ms, 100*ms, time.Second), lasts: d.around(10*ms, time.Second, 40*time.Second)})
	}
	return s
}

// isolated reports whether nothing but a call's own faults can harm it.
func (s *scenario) isolated() bool {
	return len(s.events) == 0 && (!s.together || len(s.calls) == 1)
}

func (s *scenario) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d, on %s: %s", s.seed, s.theme, s.protocol)
	if s.frames != nil {
		fmt.Fprintf(&b, " to a scripted server %+v", *s.frames)
	}
	if s.proxied {
		b.WriteString(" through a proxy")
	}
	fmt.Fprintf(&b, ", link %+v\n  stack: %v\n  policy: %v\n", s.link, s.stack, s.policy)
	if s.warm {
		b.WriteString("  the pool is warm\n")
	}
	if s.together {
		b.WriteString("  the calls overlap\n")
	}
	for _, c := range s.calls {
		fmt.Fprintf(&b, "  %v\n", c)
	}
	for _, e := range s.events {
		fmt.Fprintf(&b, "  at %v %s (for %v)\n", e.at, e.kind, e.lasts)
	}
	return b.String()
}
