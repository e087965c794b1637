package throttle

import (
	"context"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// epoch is the start of a test that needs no clock.
var epoch = time.Unix(1e9, 0)

// rules are the rows of a table: each name says what must hold.
type rules map[string]func(r *rig)

func (all rules) check(t *testing.T) {
	for name, rule := range all {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				r := &rig{Assertions: assert.New(t), ctx: ctx, start: time.Now(), table: new(Table)}
				rule(r)
				cancel()
				time.Sleep(2 * sec) // A Store may still be answering.
			})
		})
	}
}

// A rig is one process, in virtual time. Each of its methods returns when nothing more
// can happen without time passing.
type rig struct {
	*assert.Assertions
	ctx    context.Context
	start  time.Time
	table  *Table
	config Config
	key    Key

	mu      sync.Mutex
	reports []error
}

// A call is a [Caller] whose answers the test supplies.
type call struct {
	rig      *rig
	ctx      context.Context
	ticket   Ticket
	terms    Terms
	endpoint Endpoint
	load     load

	mu     sync.Mutex
	state  string
	notice time.Duration
	exempt bool
}

type option func(*call)

func unrepeatable(c *call) { c.terms.Repeatable = false }
func movable(c *call)      { c.terms.Movable = true }
func elsewhere(c *call)    { c.endpoint.Path = 2 }

func costing(n float64) option      { return func(c *call) { c.load.cost = n } }
func withTokens(n float64) option   { return func(c *call) { c.load.tokens = n } }
func within(d time.Duration) option { return func(c *call) { c.terms.Deadline = time.Now().Add(d) } }

func (r *rig) newCall(options ...option) *call {
	c := &call{rig: r, ctx: r.ctx, endpoint: Endpoint{"GET", 1}, load: load{cost: 1}}
	c.terms = Terms{Deadline: time.Now().Add(1000 * time.Hour), MaxPause: 2 * time.Minute, MaxStandstill: 2 * time.Minute, Repeatable: true}
	for _, apply := range options {
		apply(c)
	}
	c.ticket = r.table.Ticket(r.key, r.config, c.endpoint, c.load.cost, c.load.tokens)
	return c
}

// call starts a call.
func (r *rig) call(options ...option) *call { return r.newCall(options...).acquire() }

func (r *rig) calls(n int, options ...option) []*call {
	all := make([]*call, n)
	for i := range all {
		all[i] = r.call(options...)
	}
	return all
}

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pause has a request and the probe after it refused with this wait.
func (r *rig) pause(wait time.Duration) {
	r.call().refuse(wait)
	r.call().refuse(wait)
}

// status returns that of the quota, or zero if it holds nothing back.
func (r *rig) status() Status { return append(r.table.Snapshot(), Status{})[0] }

func (r *rig) pausedFor() time.Duration { return max(time.Until(r.status().PausedUntil), 0) }

func (c *call) set(state string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
}

func (c *call) acquire() *call {
	c.set("waiting")
	go func() {
		verdict := c.ticket.Acquire(c)
		name := map[Verdict]string{Granted: "sent", TooLate: "too late", Paused: "moved"}[verdict]
		c.set(fmt.Sprint(name, " at ", time.Since(c.rig.start).Round(ms)))
	}()
	synctest.Wait()
	return c
}

// is checks what has become of the call.
func (c *call) is(state string) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rig.Equal(state, c.state)
	return c
}

func (c *call) answer(a Answer) (paces bool) {
	if a.Quota == (ratelimit.Quota{}) {
		a.Quota.Remaining = math.Inf(1)
	}
	paces = c.ticket.Answered(c, a)
	synctest.Wait()
	return paces
}

func (c *call) serve() { c.answer(Answer{Result: Served}) }

func (c *call) spend() {
	const reset = time.Minute
	c.answer(Answer{Result: Served, Quota: ratelimit.Quota{Wait: reset}})
}

func (c *call) refuse(wait time.Duration) *call {
	c.answer(Answer{Result: Limited, Wait: wait})
	return c
}

func (c *call) Context() context.Context       { return c.ctx }
func (c *call) Terms(int, time.Duration) Terms { return c.terms }
func (c *call) Origin() string                 { return "api.test:443" }
func (c *call) Policy() string                 { return "default" }
func (c *call) Source() Source                 { return func() Config { return c.rig.config } }
func (c *call) Throttled(d time.Duration)      { c.notice = d }
func (c *call) Exempt() bool                   { return c.exempt }

func (c *call) StoreReporter() func(error) {
	return func(err error) {
		c.rig.mu.Lock()
		defer c.rig.mu.Unlock()
		c.rig.reports = append(c.rig.reports, err)
	}
}

func (c *call) Wait(ready <-chan struct{}, d time.Duration) bool {
	select {
	case <-ready:
	case <-time.After(d):
	case <-c.ctx.Done():
	}
	return c.ctx.Err() == nil
}
