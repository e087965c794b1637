package budget

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const ms = time.Millisecond

// A rig drives a controller on a clock of its own.
type rig struct {
	controller
	now time.Time
}

func newRig() *rig {
	now := time.Unix(1e9, 0)
	return &rig{newController(Config{Ratio: 0.1, Reserve: 10, MaxWait: 15 * time.Second, DownAfter: 15 * time.Second}, now), now}
}

const success Failure = -1

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) answer(a attempt, took time.Duration, outcome Failure) {
	if r.pass(took); outcome == success {
		r.succeeded(r.now, a)
	} else if r.failed(r.now, a, outcome) {
		r.permits++ // The call gives back the permit that it kept.
	}
}

// calls makes n first attempts, one every gap. Each is answered half-way to the next.
func (r *rig) calls(n int, gap time.Duration, outcome Failure) {
	for range n {
		r.pass(gap / 2)
		r.callers.start(r.now)
		r.answer(r.send(r.now, false, false), gap/2, outcome)
	}
}

// retry makes a retry with a permit, and returns how that changed the permits.
func (r *rig) retry(took time.Duration, outcome Failure) float64 {
	before := r.permits
	r.permits--
	r.answer(r.send(r.now, true, true), took, outcome)
	return r.permits - before
}

// traffic makes first attempts for a minute, which fail at one rate in held slots and at
// another in the rest.
func (r *rig) traffic(held, free float64) {
	random := rand.New(rand.NewPCG(1, 2))
	for end := r.now.Add(time.Minute); r.now.Before(end); {
		rate, outcome := free, success
		if holdSlot(r.now.Add(15 * ms)) {
			rate = held
		}
		if random.Float64() < rate {
			outcome = Refused
		}
		r.calls(1, 30*ms, outcome)
	}
	r.calls(1, 30*ms, success)
	r.permits = 5
}

func TestPrices(t *testing.T) {
	healthy := func(r *rig) { r.calls(20, 40*ms, success) }
	traffic := func(held, free float64) func(*rig) { return func(r *rig) { r.traffic(held, free) } }
	for name, tc := range map[string]struct {
		history func(*rig)
		took    time.Duration
		outcome Failure
		change  float64
	}{
		"a retry that succeeds returns its permit, and more": {healthy, 20 * ms, success, 0.25},
		"a refusal loses it":                              {healthy, 20 * ms, Refused, -1},
		"a server that was not reached costs nothing":     {healthy, 20 * ms, Unreached, 0},
		"a rate limit is overload":                        {healthy, 20 * ms, RateLimited, -4},
		"a timeout beside quick answers costs nothing":    {healthy, time.Second, TimedOut, 0},
		"a timeout beside slow answers is overload":       {healthy, 50 * ms, TimedOut, -4},
		"a timeout beside no answers is overload":         {func(*rig) {}, time.Second, TimedOut, -4},
		"a quick 504 is a refusal":                        {healthy, 20 * ms, GatewayTimedOut, -1},
		"a slow 504 is a timeout":                         {func(*rig) {}, 5 * time.Second, GatewayTimedOut, -4},
		"a refusal is free if retries do no harm":         {traffic(0.45, 0.45), 20 * ms, Refused, 0},
		"a refusal is overload if retries do harm":        {traffic(0.15, 0.5), 20 * ms, Refused, -4},
		"a refusal is overload if most attempts fail":     {traffic(0.8, 0.8), 20 * ms, Refused, -4},
		"nothing is free if most attempts fail":           {traffic(0.8, 0.8), 20 * ms, Unreached, -4},
		"the start of an outage does not raise the price": {func(r *rig) { r.calls(4, 40*ms, Refused) }, 20 * ms, Refused, -1},
		"an overload that has passed is forgotten":        {func(r *rig) { traffic(0.15, 0.5)(r); traffic(0.45, 0.45)(r); traffic(0.45, 0.45)(r) }, 20 * ms, Refused, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			tc.history(r)
			assert.InDelta(t, tc.change, r.retry(tc.took, tc.outcome), 1e-9)
		})
	}
}

func TestWhenPermitsCanBeUsed(t *testing.T) {
	for name, tc := range map[string]struct {
		history func(*rig)
		usable  bool
	}{
		"time earns nothing":                      {func(r *rig) { r.permits = 0; r.pass(time.Hour) }, false},
		"nine successes earn too little":          {func(r *rig) { r.permits = 0; r.calls(9, ms, success) }, false},
		"ten earn a permit":                       {func(r *rig) { r.permits = 0; r.calls(10, ms, success) }, true},
		"four failures in a row are no outage":    {func(r *rig) { r.calls(4, ms, Refused) }, true},
		"five are":                                {func(r *rig) { r.calls(5, ms, Refused) }, false},
		"but not where half fail anyway":          {func(r *rig) { r.traffic(0.5, 0.5); r.calls(8, ms, Refused) }, true},
		"one timeout is":                          {func(r *rig) { r.calls(1, ms, TimedOut) }, false},
		"but not for calls that cannot queue":     {func(r *rig) { r.MaxWait = 0; r.calls(1, ms, TimedOut) }, true},
		"a success ends an outage":                {func(r *rig) { r.calls(50, ms, Refused); r.calls(1, ms, success) }, true},
		"and leaves a permit to drain the queue":  {func(r *rig) { r.permits = -5; r.calls(50, ms, Refused); r.calls(1, ms, success) }, true},
		"an attempt that is slow to fail ends it": {func(r *rig) { r.calls(5, 40*ms, Refused); r.leaveInFlight() }, true},
		"but not one that is as slow as failures": {func(r *rig) { r.calls(5, 2*time.Second, Refused); r.leaveInFlight() }, false},
		"nor one in a stall":                      {func(r *rig) { r.calls(5, 40*ms, TimedOut); r.leaveInFlight() }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			tc.history(r)
			assert.Equal(t, tc.usable, r.hasPermit())
		})
	}
}

// leaveInFlight sends an attempt that is still unanswered a second later.
func (r *rig) leaveInFlight() {
	r.send(r.now, false, false)
	r.pass(time.Second)
	r.presume(r.now)
}

func TestPermitThatComesBackEarlyCountsOnce(t *testing.T) {
	for outcome, want := range map[Failure]float64{success: 10.25, Refused: 9} {
		r := newRig()
		r.calls(1, 40*ms, Refused)
		r.permits--
		a := r.send(r.now, true, true)
		r.leaveInFlight()
		assert.InDelta(t, 10, r.permits, 1e-9)
		r.answer(a, time.Second, outcome)
		assert.InDelta(t, want, r.permits, 1e-9)
	}
}

// blockPool has that many workers fail, and then wait.
func (r *rig) blockPool(workers int) {
	for range workers {
		r.callers.join(r.now)
	}
	r.answer(r.send(r.now, false, false), 20*ms, Refused)
}

func TestIdleGap(t *testing.T) {
	const s, none = time.Second, time.Hour
	outage := func(workers int, age time.Duration) func(*rig) {
		return func(r *rig) {
			r.blockPool(workers)
			r.run, r.lastSent = 100, r.now.Add(age)
		}
	}
	for name, tc := range map[string]struct {
		history     func(*rig)
		limit, want time.Duration
	}{
		"several of the callers' gaps":        {func(r *rig) { r.calls(200, s/10, success); r.calls(1, s/10, Refused) }, none, 6 * s / 10},
		"whatever the call's own backoff":     {func(r *rig) { r.calls(200, s/10, success); r.calls(1, s/10, Refused) }, ms, 6 * s / 10},
		"but at most 10 s":                    {func(r *rig) { r.calls(200, 5*s, success) }, none, 10 * s},
		"a round trip for a pool":             {func(r *rig) { r.blockPool(8); r.retrySuccess = 1 }, none, 20 * ms},
		"and more as its retries are refused": {func(r *rig) { r.blockPool(8); r.retrySuccess = 0.5 }, none, 80 * ms},
		"a third of an outage's age":          {outage(1, 6*s), none, 2 * s},
		"which a pool's workers share":        {outage(4, 6*s), none, s / 2},
		"and a set backoff caps":              {outage(1, 6*s), ms, ms},
		"a turn in 5 s for each of the many":  {func(r *rig) { r.blockPool(1000) }, none, 5 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			tc.history(r)
			assert.InEpsilon(t, tc.want, r.idleAt(tc.limit).Sub(r.lastSent), 0.1)
		})
	}
}

func TestDrainRate(t *testing.T) {
	slowSuccesses := func(r *rig) {
		for range 16 {
			r.succeeded(r.now, attempt{sent: r.now.Add(-time.Second)})
		}
	}
	for name, tc := range map[string]struct {
		history func(*rig)
		rate    float64
	}{
		"follows the callers' rate":     {func(*rig) {}, 1.6},
		"falls when answers get slower": {slowSuccesses, 0.1},
		"rises once that is usual": {func(r *rig) {
			for range 60 {
				r.pass(time.Second)
				slowSuccesses(r)
			}
		}, 1.6},
		"is low while a stall clears":    {func(r *rig) { r.calls(3, 100*ms, TimedOut); r.calls(1, 100*ms, success) }, 0.1},
		"and not once answers are quick": {func(r *rig) { r.calls(3, 100*ms, TimedOut); r.calls(1, 20*ms, success) }, 1.6},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			r.calls(200, 100*ms, success)
			tc.history(r)
			assert.InEpsilon(t, tc.rate, float64(r.callers.gap)/float64(r.drainGap(r.now)), 0.01)
		})
	}
}

func TestHoldingBack(t *testing.T) {
	heldShare := func(r *rig) (share float64) {
		r.calls(1, 30*ms, Refused)
		for i := range 400 {
			if r.holdsBack(r.now.Add(time.Duration(i) * slot)) {
				share += 1.0 / 400
			}
		}
		return share
	}
	r := newRig()
	r.traffic(0.15, 0.15)
	assert.Zero(t, heldShare(r), "few attempts fail")
	r.traffic(0.4, 0.4)
	assert.InDelta(t, 0.25, heldShare(r), 0.01)

	var heldAt [slotsPerRound]int
	for i := range 4000 {
		if holdSlot(r.now.Add(time.Duration(i) * slot)) {
			heldAt[i%slotsPerRound]++
		}
	}
	for _, n := range heldAt {
		assert.InDelta(t, 250, n, 60, "the held slot keeps no period")
	}
}

func TestSlowClientLearnsThatRetriesDoNoHarm(t *testing.T) {
	for _, gap := range []time.Duration{time.Second, 10 * time.Second, 25 * time.Second} {
		r, fails := newRig(), map[bool]bool{}
		for range 200 { // Every other attempt fails, both in held slots and in the rest.
			held, outcome := holdSlot(r.now.Add(gap/2)), success
			if fails[held] = !fails[held]; fails[held] {
				outcome = Refused
			}
			r.calls(1, gap, outcome)
		}
		assert.Equal(t, harmless, r.settled.verdict(), gap)
	}
}

func TestPoolShowsItself(t *testing.T) {
	r := newRig()
	r.calls(100, 100*ms, Refused)
	for range 8 {
		r.callers.join(r.now)
	}
	assert.Zero(t, r.callers.pool)

	r.pass(2 * time.Second)
	r.callers.look(r.now)
	assert.Equal(t, 8, r.callers.pool, "new calls have stopped")

	r.callers.leave(r.now)
	r.callers.start(r.now)
	r.callers.join(r.now)
	assert.True(t, r.callers.blocked(), "a worker has gone on to its next call")

	r.callers.start(r.now)
	assert.Zero(t, r.callers.pool, "a ninth call has come")
}

func TestHopeless(t *testing.T) {
	r := newRig()
	r.pass(time.Hour)
	r.calls(30, 100*ms, Refused)
	assert.True(t, r.hopeless(r.now, 2*time.Second))
	assert.False(t, r.hopeless(r.now, Patient), "the silence before the failures does not count")
	r.calls(130, 100*ms, Refused)
	assert.True(t, r.hopeless(r.now, Patient))
}
