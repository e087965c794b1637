package simulation_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

const (
	// hangLimit is far longer than all the faults and waits of a scenario together.
	hangLimit = 48 * time.Hour

	// settleTime outlasts every stall and freeze.
	settleTime = 30 * time.Minute
)

// A trial is one run of a scenario.
type trial struct {
	*scenario
	noiseFile string    // a file that holds noise
	plainCall *call     // goes through plain net/http, and is the last; nil for none
	records   []*record // by the call's id

	primary   *wire.Server
	proxy     *wire.Proxy
	hosts     []*wire.Host
	policies  map[string]httpretry.Policy
	transport *httpretry.Transport
	retrier   *httpretry.Retrier
	top       http.RoundTripper // what callers use
	base      http.RoundTripper // the stack without the library
	pool      *http.Transport
	began     time.Time

	mu         sync.Mutex
	notes      []note
	violations []string
}

// A note is a line of the history, which is formatted only after a failure.
type note struct {
	at     time.Duration
	format string
	args   []any
}

func newTrial(s *scenario, noiseFile string) *trial {
	t := &trial{scenario: s, noiseFile: noiseFile}
	for _, c := range s.calls {
		t.records = append(t.records, &record{call: c, upload: &upload{body: c.body}})
	}
	return t
}

func (t *trial) run(test *testing.T) {
	t.began = time.Now()
	t.setUp(test)
	if t.warm {
		t.warmUp()
	}
	for _, e := range t.events {
		time.AfterFunc(e.at, func() { t.happen(e) })
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.makeCalls()
	}()
	select {
	case <-done:
	case <-time.After(hangLimit):
		t.violate("hang", "a call has not ended after %v:\n%s", hangLimit, strings.Join(bubbleStacks(), "\n\n"))
		return
	}

	time.Sleep(settleTime)
	t.transport.CloseIdleConnections()
	t.pool.CloseIdleConnections() // A wrapper does not pass that on.
	time.Sleep(time.Minute)
	synctest.Wait()
	t.checkAll()
}

func (t *trial) setUp(test *testing.T) {
	network := wire.New(test)
	serve := func(name string) *wire.Server {
		network.Host(name).SetLink(t.link)
		t.hosts = append(t.hosts, network.Host(name))
		if t.frames != nil {
			return network.ServeFrames(name, t.protocol, *t.frames, t.serve)
		}
		return network.Serve(name, t.protocol, t.serve)
	}
	t.primary = serve(primaryHost)
	spareURL := ""
	if t.policy.Fallbacks != nil {
		spareURL = serve(spareHost).URL
	}
	t.policies = t.policy.hosts(spareURL)
	if t.stack.nested { // Only the outer transport fails over.
		t.policies = t.policy.hosts("")
	}

	cfg := httpretry.Config{Hosts: t.policies, OnEvent: t.onEvent, KeepConnections: t.stack.keeps}
	if t.seed%8 == 0 {
		cfg.Logger = slog.New(slog.NewTextHandler(new(strings.Builder), nil))
	}
	t.transport, t.base, t.pool = t.stack.build(test, cfg)
	t.top = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		recordOf(req.Context()).roundTrips.Add(1)
		return t.transport.RoundTrip(req)
	})
	if t.stack.nested {
		outer, err := httpretry.New(httpretry.Config{Base: t.top, Hosts: t.policy.hosts(spareURL)})
		require.NoError(test, err)
		t.top = outer
	}

	retrier, err := httpretry.NewRetrier(httpretry.Config{})
	require.NoError(test, err)
	t.retrier = retrier

	t.primary.Attach(t.pool)
	t.proxy = network.Proxy("proxy.test")
	t.hosts = append(t.hosts, t.proxy.Host)
	if t.proxied {
		t.proxy.Route(t.pool)
	}
}

// warmUp leaves idle connections in the pool, and lets the library learn the protocol.
func (t *trial) warmUp() {
	get := func() {
		resp, err := (&http.Client{Transport: t.transport}).Get(t.primary.URL)
		if err == nil {
			_ = resp.Body.Close()
		}
	}
	get()
	var group sync.WaitGroup
	group.Go(get)
	group.Go(get)
	group.Wait()
	time.Sleep(5 * time.Second)
}

func (t *trial) makeCalls() {
	var group sync.WaitGroup
	defer group.Wait()
	for _, r := range t.records {
		if t.together {
			group.Go(func() { t.makeCall(r) })
			continue
		}
		t.makeCall(r)
		if r.call == t.plainCall {
			return
		}
		if t.isolated() {
			time.Sleep(t.aftermath(r.call))
		}
	}
}

// aftermath bounds how long the faults of c can go on after c has ended.
func (t *trial) aftermath(c *call) time.Duration {
	total := 5*time.Second + 50*c.body.longestPause()
	for _, f := range c.faults {
		total += f.delay
		if f.kind == readsSlowly {
			total += 10 * f.delay
		}
	}
	return total
}

func (t *trial) happen(e event) {
	t.note("%s", e.kind)
	switch e.kind {
	case deploy:
		t.primary.Deploy()
	case crash:
		t.primary.Refuse(e.lasts)
		t.primary.ResetAll()
	case blackHole:
		t.primary.BlackHole(e.lasts)
	case proxyFails:
		t.proxy.FailNext(http.StatusServiceUnavailable, http.StatusBadGateway)
	case closeIdle:
		t.transport.CloseIdleConnections()
	case setPolicies:
		if err := t.transport.SetPolicies(httpretry.Policy{}, t.policies); err != nil {
			t.violate("policy", "%v", err)
		}
	}
}

func (t *trial) onEvent(ctx context.Context, e httpretry.Event) {
	r := recordOf(ctx)
	if r == nil {
		return
	}
	t.note("call %d has event %s: attempt %d, cause %q, reason %q, wait %v, error %v", r.id, e.Kind, e.Attempt, e.Cause, e.Reason, e.Wait, e.Err)
	if e.CallKind() != "" {
		r.endings.Add(1)
		t.checkAttempts(r, e.Attempt)
	}
}

func (t *trial) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notes = append(t.notes, note{at: time.Since(t.began), format: format, args: args})
}

func (t *trial) violate(oracle, format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.violations = append(t.violations, "["+oracle+"] "+fmt.Sprintf(format, args...))
}

func (t *trial) verdict() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.violations)
}

func (t *trial) history() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	for _, n := range t.notes {
		fmt.Fprintf(&b, "  %12v %s\n", n.at, fmt.Sprintf(n.format, n.args...))
	}
	return b.String()
}
