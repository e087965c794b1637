package budget

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const sec = time.Second

var defaults = Config{Ratio: 0.1, Reserve: 10, MaxWait: 15 * sec, DownAfter: 15 * sec, FollowsLimits: true}

// A rig drives a controller on a clock of its own.
type rig struct {
	controller
	now time.Time
}

// A history is what has happened at an origin.
type history func(*rig)

func play(histories ...history) *rig {
	now := time.Unix(1e9, 0)
	r := &rig{newController(defaults, now), now}
	for _, h := range histories {
		h(r)
	}
	return r
}

const success Failure = -1

func (r *rig) answer(a attempt, took time.Duration, outcome Failure) (holds bool) {
	a = r.send(r.now, a)
	r.now = r.now.Add(took)
	if outcome == success {
		r.succeeded(r.now, a, 0)
		return false
	}
	return r.failed(r.now, a, outcome)
}

func pass(d time.Duration) history { return func(r *rig) { r.now = r.now.Add(d) } }
func permits(n float64) history    { return func(r *rig) { r.permits = n } }
func judged(v verdict) history     { return func(r *rig) { r.verdict = v } }
func workers(n int) history        { return func(r *rig) { r.callers.pool = n; r.callers.prompt = 1 } }

// calls makes n first attempts, one every gap. Each is answered half-way to the next.
func calls(n int, gap time.Duration, outcome Failure) history {
	return func(r *rig) {
		for range n {
			r.now = r.now.Add(gap / 2)
			r.callers.start(r.now)
			r.answer(attempt{}, gap/2, outcome)
		}
	}
}

func fails(n int, kind Failure) history { return calls(n, 40*ms, kind) }
func works(n int) history               { return calls(n, 40*ms, success) }

// retried makes the nth retry of a call of that age, with no permit.
func retried(n int, age time.Duration, outcome Failure) history {
	return func(r *rig) { r.answer(attempt{retry: n, age: age}, 20*ms, outcome) }
}

func times(n int, h history) history {
	return func(r *rig) {
		for range n {
			h(r)
		}
	}
}

// slots gives the experiment n attempts in each kind of slot, which failed at these rates.
func slots(n, held, free float64) history {
	return func(r *rig) {
		r.experiment = experiment{held: tally{n, n * held}, free: tally{n, n * free}, aged: r.now}
	}
}

// inFlight sends an attempt that is still unanswered after d.
func inFlight(d time.Duration) history {
	return func(r *rig) {
		r.send(r.now, attempt{})
		r.now = r.now.Add(d)
		r.presume(r.now)
	}
}

var rescue = retried(1, sec, success)

func named(r *rig) { r.named = true }
func waste(r *rig) { r.retries.gaveUp() }

func TestWhatARetryCosts(t *testing.T) {
	lowSuccess := func(r *rig) { r.retries.successRate = 0.5 }
	for name, tc := range map[string]struct {
		history []history
		retry   int
		outcome Failure
		change  float64 // in the permits that are free or held
	}{
		"a rescue earns what any success does":         {nil, 1, success, 0.1},
		"a rescue by a late retry refills the permits": {nil, 3, success, 5},
		"unless an earlier retry has rescued a call":   {[]history{rescue}, 3, success, 0.1},
		"which is forgotten":                           {[]history{rescue, pass(31 * sec)}, 3, success, 5},
		"a failure is free":                            {[]history{rescue}, 1, Refused, 0},
		"also at a rate limit":                         {[]history{rescue}, 1, RateLimited, 0},
		"but not in overload":                          {[]history{rescue, judged(harmful)}, 1, Refused, -4},
		"unless no retry has ever succeeded":           {[]history{judged(harmful)}, 1, Refused, 0},
		"or only later retries have":                   {[]history{retried(2, sec, success), judged(harmful)}, 1, Refused, 0},
		"or only older calls have":                     {[]history{retried(1, 2*sec, success), judged(harmful)}, 1, Refused, 0},
		"the youngest rescue counts":                   {[]history{retried(1, 2*sec, success), rescue, judged(harmful)}, 1, Refused, -4},
		"a large pool pays at a rate limit":            {[]history{rescue, workers(11), named}, 1, RateLimited, -4},
		"with no named wait, once a call is wasted":    {[]history{rescue, workers(11), waste}, 1, RateLimited, -4},
		"and not before":                               {[]history{rescue, workers(11)}, 1, RateLimited, 0},
		"nor after several rescues":                    {[]history{waste, times(4, rescue), workers(11)}, 1, RateLimited, 0},
		"a small pool never does":                      {[]history{rescue, workers(10), named}, 1, RateLimited, 0},
		"a 503 costs it if many retries fail":          {[]history{rescue, workers(11), waste, lowSuccess}, 1, Refused, -4},
		"but not with no call wasted":                  {[]history{rescue, workers(11), lowSuccess}, 1, Refused, 0},
		"nor if no server was reached":                 {[]history{rescue, workers(11), waste, lowSuccess}, 1, Unreached, 0},
		"nor if most retries succeed":                  {[]history{times(9, rescue), workers(11), waste}, 1, Refused, 0},
	} {
		r := play(tc.history...)
		r.permits = 5
		r.take()
		holds := r.answer(attempt{retry: tc.retry, age: sec, paid: true}, 20*ms, tc.outcome)
		assert.InDelta(t, tc.change, r.permits+float64(r.held)-5, 1e-9, name)
		assert.Equal(t, tc.outcome != success && tc.change == 0, holds, name)
	}
}

func TestWhatAWastedCallCosts(t *testing.T) {
	for name, tc := range map[string]struct {
		history []history
		left    float64
	}{
		"a permit for each retry":         {nil, 7},
		"nothing if retries do no harm":   {[]history{judged(harmless)}, 10},
		"double in an outage":             {[]history{fails(5, Refused), judged(harmless)}, 4},
		"the debt stops at the reserve":   {[]history{permits(-9)}, -10},
		"a deeper debt is not paid by it": {[]history{permits(-12)}, -12},
	} {
		r := play(tc.history...)
		r.wasted(3)
		assert.InDelta(t, tc.left, r.permits, 1e-9, name)
	}
}

func TestWhenAPermitCanBeTaken(t *testing.T) {
	noQueue := func(r *rig) { r.MaxWait = 0 }
	take := func(r *rig) { r.take() }
	for name, tc := range map[string]struct {
		history []history
		can     bool
	}{
		"time earns nothing":                      {[]history{permits(0), pass(time.Hour)}, false},
		"nine successes earn too little":          {[]history{permits(0), works(9)}, false},
		"ten earn a permit":                       {[]history{permits(0), works(10)}, true},
		"four failures in a row are no outage":    {[]history{take, fails(4, Refused)}, true},
		"five are":                                {[]history{take, fails(5, Refused)}, false},
		"unless every call needs several retries": {[]history{take, retried(2, sec, success), fails(9, Refused)}, true},
		"which is forgotten":                      {[]history{take, retried(2, sec, success), pass(30 * sec), fails(5, Refused)}, false},
		"and which one retry is not":              {[]history{take, rescue, fails(5, Refused)}, false},
		"one call may scout":                      {[]history{fails(5, Refused)}, true},
		"199 failures earn no scout":              {[]history{permits(0), fails(199, Refused)}, false},
		"200 do":                                  {[]history{permits(0), fails(200, Refused)}, true},
		"a timeout is a stall":                    {[]history{fails(1, TimedOut)}, false},
		"but not for calls that cannot queue":     {[]history{noQueue, fails(1, TimedOut)}, true},
		"nor beside quick answers":                {[]history{works(1), calls(1, 122*ms, TimedOut)}, true},
		"answers that are not so quick":           {[]history{works(1), calls(1, 120*ms, TimedOut)}, false},
		"a quick 504 is no timeout":               {[]history{calls(1, 1998*ms, GatewayTimedOut)}, true},
		"a slow one is":                           {[]history{calls(1, 2*sec, GatewayTimedOut)}, false},
		"unless answers take half as long":        {[]history{calls(1, 2*sec, success), calls(1, 3*sec, GatewayTimedOut)}, true},
		"an outage leaves a permit":               {[]history{permits(-5), fails(5, Refused), works(1)}, true},
		"so does a run of 429s":                   {[]history{permits(-5), fails(5, RateLimited), works(1)}, true},
		"but not for a large pool at its limit":   {[]history{permits(-5), fails(5, RateLimited), workers(17), named, works(1)}, false},
		"a harmless rescue cancels a debt":        {[]history{permits(-5), slots(100, 0.5, 0.5), rescue}, true},
		"a first attempt does not":                {[]history{permits(-5), slots(100, 0.5, 0.5), works(1)}, false},
		"nor a rescue in overload":                {[]history{permits(-5), slots(100, 0.1, 0.5), rescue}, false},
		"nor one of a large pool at its limit":    {[]history{permits(-5), slots(100, 0.5, 0.5), fails(1, RateLimited), workers(17), named, rescue}, false},
		"a stall leaves none":                     {[]history{permits(-5), fails(5, TimedOut), works(1)}, false},
		"nor a run that retries may have caused":  {[]history{permits(-5), judged(harmful), fails(16, Refused), works(1)}, false},
		"but a longer one does":                   {[]history{permits(-5), judged(harmful), fails(17, Refused), works(1)}, true},
		"an attempt that is slow to fail ends it": {[]history{take, fails(5, Refused), inFlight(110 * ms)}, true},
		"but not one that is as slow as failures": {[]history{take, fails(5, Refused), inFlight(109 * ms)}, false},
		"nor one in a stall":                      {[]history{fails(1, TimedOut), inFlight(sec)}, false},
	} {
		assert.Equal(t, tc.can, play(tc.history...).hasPermit(), name)
	}
}

func TestVerdicts(t *testing.T) {
	retriesFail := times(9, func(r *rig) { r.retries.failed() })
	unreached := func(r *rig) { r.last = Unreached }
	for name, tc := range map[string]struct {
		history []history
		want    verdict
	}{
		"few attempts fail":                 {[]history{slots(100, 0, 0.27)}, unknown},
		"too few attempts to ask":           {[]history{slots(3, 0, 1)}, unknown},
		"they fail anyway":                  {[]history{slots(100, 0.28, 0.28)}, harmless},
		"they fail a little more":           {[]history{slots(400, 0.25, 0.36)}, harmless},
		"they fail clearly more":            {[]history{slots(400, 0.25, 0.38)}, harmful},
		"more, but within chance":           {[]history{slots(18, 0.38, 0.62)}, harmless},
		"more, and just beyond chance":      {[]history{slots(18, 0.37, 0.63)}, harmful},
		"four attempts can show it":         {[]history{slots(4, 0, 1)}, harmful},
		"more, but no retry was held back":  {[]history{slots(400, 0.1, 0.5), unreached}, harmless},
		"most fail, and so do retries":      {[]history{slots(50, 0.68, 0.68), retriesFail, waste}, harmful},
		"most fail, but no call is wasted":  {[]history{slots(50, 0.68, 0.68), retriesFail}, harmless},
		"most fail, but that may be chance": {[]history{slots(50, 0.67, 0.67), retriesFail, waste}, harmless},
		"most fail, but retries succeed":    {[]history{slots(50, 0.8, 0.8), waste}, harmless},
	} {
		assert.Equal(t, tc.want, play(tc.history...).judge(), name)
	}
}

func TestHeldSlots(t *testing.T) {
	var heldAt [slotsPerRound]int
	start := time.Unix(0, 0)
	for i := range 4000 {
		if holdSlot(start.Add(time.Duration(i) * slot)) {
			heldAt[i%slotsPerRound]++
		}
	}
	// The exact counts matter, since processes of different releases must agree on the slots.
	assert.Equal(t, [...]int{226, 244, 259, 271}, heldAt)
	assert.Equal(t, start.Add(2*slot), slotEnd(start.Add(slot+ms)))

	r := play(slots(100, 0.4, 0.4))
	for !holdSlot(r.now) {
		r.now = r.now.Add(slot)
	}
	assert.Equal(t, slotEnd(r.now), r.drainAt(r.now))
	workers(2)(r)
	assert.Equal(t, r.now, r.drainAt(r.now), "a pool takes no part")
}

func TestExperimentForgets(t *testing.T) {
	r := play(slots(100, 0.5, 0.5))
	for !holdSlot(r.now) {
		r.now = r.now.Add(time.Hour + slot)
	}
	r.experiment.observe(r.experiment.aged.Add(slot), r.now, true)
	assert.Equal(t, tally{98.75, 49.375}, r.experiment.free)
	assert.Equal(t, tally{99.75, 50.375}, r.experiment.held)

	full := tally{400, 200}
	full.add(true, 1)
	assert.InDelta(t, 400, full.n, 1e-9)
	assert.InDelta(t, 200.5, full.failed, 1e-9)
}

func TestIdleGap(t *testing.T) {
	steady := calls(200, 100*ms, success)
	refused := retried(1, sec, Refused)
	for name, tc := range map[string]struct {
		history []history
		want    time.Duration
	}{
		"several of the callers' gaps":     {[]history{steady, calls(1, 100*ms, Refused)}, 637 * ms},
		"but at most 10 s":                 {[]history{calls(200, 5*sec, success)}, 10 * sec},
		"a usual timeout, knowing nothing": {nil, sec},
		"a round trip for a pool":          {[]history{fails(1, Refused), workers(8)}, 20 * ms},
		"more as its retries are refused":  {[]history{workers(8), times(2, refused)}, 31250 * time.Microsecond},
		"less as they succeed":             {[]history{workers(8), times(2, refused), times(10, rescue)}, 25530 * time.Microsecond},
		"no more if they reach no server":  {[]history{workers(8), times(2, retried(1, sec, Unreached))}, 20 * ms},
		"a turn for each of many workers":  {[]history{workers(1000)}, 15 * ms},
		"a sixth of an outage's age":       {[]history{fails(5, Refused), workers(8), pass(5840 * ms), refused}, sec},
	} {
		r := play(tc.history...)
		assert.InEpsilon(t, tc.want, r.idleAt().Sub(r.lastSent), 0.02, name)
	}
}

func TestDrainRate(t *testing.T) {
	slow := func(took time.Duration) history {
		return times(64, func(r *rig) { r.succeeded(r.now, attempt{sent: r.now.Add(-took)}, 0) })
	}
	stall := calls(2, 100*ms, TimedOut)
	for name, tc := range map[string]struct {
		history []history
		rate    float64
	}{
		"follows the callers' rate":         {nil, 1.6},
		"while answers are a little slower": {[]history{slow(195 * ms)}, 1.6},
		"falls when they get far slower":    {[]history{slow(210 * ms)}, 0.1},
		"and stays low for a while":         {[]history{slow(sec), pass(5 * sec), slow(sec)}, 0.1},
		"rises once that is usual":          {[]history{times(3, func(r *rig) { pass(10 * sec)(r); slow(sec)(r) })}, 1.6},
		"is low while a stall clears":       {[]history{stall, calls(1, 100*ms, success)}, 0.1},
		"but not after one timeout":         {[]history{calls(1, 100*ms, TimedOut), calls(1, 100*ms, success)}, 1.6},
		"nor once answers are quick":        {[]history{stall, calls(1, 32*ms, success)}, 1.6},
		"nor long after":                    {[]history{stall, pass(30 * sec)}, 1.6},
	} {
		r := play(append([]history{calls(200, 100*ms, success)}, tc.history...)...)
		assert.InEpsilon(t, tc.rate, float64(r.callers.gap)/float64(r.drainGap(r.now)), 0.01, name)
	}
}

func TestLentPermitCountsOnce(t *testing.T) {
	r := play(fails(1, Refused))
	r.take()
	a := r.send(r.now, attempt{retry: 1, paid: true})
	inFlight(sec)(r)
	assert.InDelta(t, 10, r.permits, 1e-9)
	r.succeeded(r.now, a, 0)
	assert.InDelta(t, 10.1, r.permits, 1e-9)

	r.take()
	r.answer(attempt{retry: 1, paid: true}, ms, Refused)
	inFlight(time.Minute)(r)
	assert.InDelta(t, 9.1, r.permits, 1e-9, "a retry that has landed lends nothing")
}

func TestCallers(t *testing.T) {
	steady := calls(100, 100*ms, Refused)
	join := func(n int) history { return times(n, func(r *rig) { r.callers.join(r.now) }) }
	leave := func(r *rig) { r.callers.leave(r.now) }
	start := func(r *rig) { r.callers.start(r.now) }
	look := func(r *rig) { r.callers.noticePool(r.now) }
	poll := func(n int) history {
		return times(n, func(r *rig) { start(r); join(1)(r); pass(sec)(r); leave(r); pass(sec)(r) })
	}
	for name, tc := range map[string]struct {
		history []history
		pool    int
		workers int
		inLoop  bool
	}{
		"calls that go on starting are no pool": {[]history{steady, join(8), pass(sec), look}, 0, 0, false},
		"calls that stop are":                   {[]history{steady, join(8), pass(2 * sec), look}, 8, 0, false},
		"a worker goes straight on":             {[]history{steady, join(8), pass(2 * sec), leave, start}, 8, 8, false},
		"or takes a rest":                       {[]history{steady, join(8), pass(2 * sec), leave, pass(10 * ms), start}, 8, 0, false},
		"a ninth call ends the pool":            {[]history{steady, join(8), pass(2 * sec), look, start}, 0, 0, false},
		"sixteen may not be waiting":            {[]history{steady, join(16), pass(2 * sec), look}, 16, 0, false},
		"more are a burst":                      {[]history{steady, join(17), pass(2 * sec), look}, 17, 17, false},
		"prompt starts show workers":            {[]history{steady, times(16, calls(1, 18*ms, success)), calls(1, 18*ms, success), join(3)}, 0, 3, false},
		"one worker is a loop":                  {[]history{steady, join(1), pass(2 * sec), leave, start, join(1)}, 1, 1, true},
		"so are many calls that never overlap":  {[]history{poll(20), start, join(1)}, 1, 0, true},
		"but not a few":                         {[]history{poll(4), start, join(1)}, 1, 0, false},
	} {
		c := play(tc.history...).callers
		assert.Equal(t, tc.pool, c.pool, name)
		assert.Equal(t, tc.workers, c.workers(), name)
		assert.Equal(t, tc.inLoop, c.inLoop(), name)
	}
}

func TestOnlyAWorkerAtARateLimitQueuesLonger(t *testing.T) {
	maxWaitSet := func(r *rig) { r.FollowsLimits = false }
	assert.Equal(t, 2*sec, play(fails(1, RateLimited), workers(2)).stretch(sec))
	assert.Equal(t, sec, play(fails(1, RateLimited), workers(2), maxWaitSet).stretch(sec))
	assert.Equal(t, sec, play(fails(1, Refused), workers(2)).stretch(sec))
	assert.Equal(t, sec, play(fails(1, RateLimited)).stretch(sec))
}

func TestHopeless(t *testing.T) {
	r := play(pass(time.Hour), calls(21, 100*ms, Refused))
	assert.False(t, r.hopeless(r.now, 2*sec), "the silence before the failures does not count")
	assert.True(t, r.hopeless(r.now, 2*sec-1))
	assert.True(t, r.hopeless(r.now.Add(14*sec), Forever))
}

func TestWaitingCallsAddToTheReserve(t *testing.T) {
	r := play()
	r.succeeded(r.now, attempt{retry: 2}, 30)
	assert.InDelta(t, 40, r.permits, 1e-9)
	r.trim(20)
	assert.InDelta(t, 30, r.permits, 1e-9)
}

func TestOnlyRetriesCountInTheirSuccessRate(t *testing.T) {
	assert.InDelta(t, 0.6, play(fails(3, Refused), works(1)).retries.successRate, 1e-9)
	assert.InDelta(t, 0.5625, play(retried(1, sec, Refused)).retries.successRate, 1e-9)
	assert.InDelta(t, 0.625, play(rescue).retries.successRate, 1e-9)
}

func TestEachRescueKeepsTheFewestRetriesFresh(t *testing.T) {
	late := retried(2, sec, success)
	r := play(late, pass(20*sec), late, pass(30*sec))
	assert.True(t, r.retries.tooEarly(r.now, attempt{retry: 1}))
	assert.False(t, r.retries.tooEarly(r.now, attempt{retry: 2}))
}
