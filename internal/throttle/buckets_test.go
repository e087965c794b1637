package throttle

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// tokens describes a bucket of 60,000 tokens that gains 1,000 a second.
func tokens(remaining float64) ratelimit.Bucket {
	return ratelimit.Bucket{Unit: ratelimit.InputTokens, Limit: 60_000, Remaining: remaining, Rounding: 1, Reset: seconds(60 - remaining/1000)}
}

func (c *call) report(result Result, b ratelimit.Bucket) {
	c.answer(Answer{Result: result, Buckets: &ratelimit.Buckets{b}})
}

// drained leaves the rig's bucket with so many tokens.
func (r *rig) drained(remaining float64) {
	r.config.FollowsTokens = true
	r.call(withTokens(60_000-remaining)).report(Served, tokens(remaining))
}

func TestBuckets(t *testing.T) {
	rules{
		"before the first answer, calls start gradually": func(r *rig) {
			r.config.FollowsTokens = true
			calls := r.calls(20, withTokens(10))
			r.sleep(sec)
			calls[7].is("sent at 0s")
			calls[15].is("sent at 1s")
			calls[16].is("waiting")
			calls[0].serve()
			calls[19].is("sent at 1s")
		},
		"a call waits for its tokens and a margin": func(r *rig) {
			r.drained(1000)
			c := r.call(withTokens(5000))
			r.Equal(7*sec, c.notice)
			r.InDelta(0.2, r.status().Rate, 1e-9)
			r.sleep(7 * sec)
			c.is("sent at 7s")
		},
		"the lower half of a bucket is spent at a bounded speed": func(r *rig) {
			r.drained(40_000)
			calls := r.calls(2, withTokens(12_000))
			r.sleep(sec)
			calls[0].is("sent at 0s")
			calls[1].is("sent at 1s")
		},
		"good news wakes the queue": func(r *rig) {
			r.drained(59_000)
			calls := r.calls(2, withTokens(50_000))
			r.sleep(5 * sec)
			calls[1].is("waiting")
			calls[0].report(Served, tokens(60_000))
			calls[1].is("sent at 5s")
		},
		"one call that cannot wait goes regardless, and the next does not": func(r *rig) {
			r.drained(0)
			r.call(withTokens(20_000), within(sec)).is("sent at 0s")
			r.call(withTokens(20_000), within(sec)).is("too late at 0s")
			r.sleep(shortWait)
			r.call(withTokens(20_000), within(sec)).is("sent at 10s")
		},
		"a call that is late even if the estimates are high is turned away": func(r *rig) {
			r.drained(0)
			r.call(withTokens(16_000), within(30*sec))
			r.call(withTokens(1000), within(15*sec)).is("too late at 0s")
			r.call(withTokens(1000), within(16*sec)).is("waiting")
		},
		"a call with a deadline passes a batch": func(r *rig) {
			r.drained(0)
			r.calls(5, withTokens(10_000))
			c := r.call(withTokens(1000), within(10*sec))
			r.sleep(4 * sec)
			c.is("sent at 4s")
		},
		"a refusal that a low bucket explains brings caution, and no pause": func(r *rig) {
			r.drained(50_000)
			r.sleep(sec)
			r.call(withTokens(1000)).report(Limited, tokens(0))
			r.Zero(r.status())
			r.InDelta(leastCaution, r.table.find(r.key).buckets.caution, 0)
			r.sleep(time.Minute)
			r.call(withTokens(1000)).report(Limited, tokens(0))
			r.sleep(time.Minute)
			r.call(withTokens(1000)).report(Served, tokens(59_000))
			r.InDelta(2*leastCaution*cautionDecay, r.table.find(r.key).buckets.caution, 1e-9)
		},
		"such a refusal pauses for a wait that it names, and leaves no rate": func(r *rig) {
			r.drained(50_000)
			r.call(withTokens(1000)).answer(Answer{Result: Limited, Wait: 5 * sec, Buckets: &ratelimit.Buckets{tokens(0)}})
			r.Equal(5*sec, r.pausedFor())
			r.sleep(30 * sec)
			r.call().serve()
			r.Zero(r.status())
		},
		"one that no bucket explains pauses": func(r *rig) {
			r.drained(50_000)
			r.call(withTokens(1000)).report(Limited, tokens(50_000))
			r.Equal(sec, r.pausedFor())
		},
	}.check(t)
}

func TestWhatABucketNeeds(t *testing.T) {
	input := bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 1000}
	slow := bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 100}
	for name, tc := range map[string]struct {
		bucket   bucket
		tokens   float64
		refusals int
		caution  float64
		want     float64
	}{
		"the estimate and a margin":        {input, 2000, 0, 0, 5000},
		"a smaller one if it fills slowly": {slow, 2000, 0, 0, 2300},
		"caution":                          {input, 2000, 0, 0.25, 20_000},
		"the same after refusals":          {input, 2000, 3, 0, 5000},
		"never more than all":              {input, 60_000, 0, 0, 60_000},
		"nothing if it can never fit":      {input, 60_001, 0, 0, math.Inf(-1)},
		"nothing if it has no tokens":      {input, 0, 0, 0, math.Inf(-1)},
		"what the server counts":           {bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 1000, counted: 18_000, estimated: 6000}, 2000, 0, 0, 7000},
		"one request":                      {bucket{unit: ratelimit.Requests, limit: 600, rate: 10}, 2000, 0, 0, 2},
		"the usual output":                 {bucket{unit: ratelimit.OutputTokens, limit: 6000, rate: 100, counted: 2000, estimated: 4}, 1, 0, 0, 800},
		"but not much of the bucket":       {bucket{unit: ratelimit.OutputTokens, limit: 6000, rate: 100, counted: 9000, estimated: 1}, 1, 0, 0, 1050},
	} {
		ticket := &Ticket{load: load{1, 1, tc.tokens}, refusals: tc.refusals}
		assert.Equal(t, tc.want, tc.bucket.need(ticket, tc.caution), name) //nolint:testifylint // The figures are exact, and one is infinite.
	}
}

func TestBucketLearnsItsRate(t *testing.T) {
	for name, tc := range map[string]struct {
		remaining float64
		reset     time.Duration
		dated     bool
		want      float64
	}{
		"full within the usual window":     {3000, 30 * sec, false, 100},
		"within rounding of that":          {3000, 29 * sec, false, 100},
		"faster":                           {3000, 25 * sec, false, 120},
		"slower":                           {3000, 100 * sec, false, 30},
		"slower, but within a minute":      {3000, 61 * sec, false, 100},
		"a full bucket says nothing":       {6000, 30 * sec, false, 7},
		"nor does one with no reset":       {3000, 0, false, 7},
		"nor a dated one that may be full": {5990, sec, true, 7},
		"a dated reset may be late":        {3000, 27 * sec, true, 100},
		"but only by rounding and latency": {3000, 25 * sec, true, 120},
	} {
		k := bucket{rate: 7}
		k.learnRate(ratelimit.Bucket{Limit: 6000, Remaining: tc.remaining, Rounding: 10, Reset: tc.reset, Dated: tc.dated}, 2*sec)
		assert.InDelta(t, tc.want, k.rate, 1e-9, name)
	}
}

func TestBucketLearnsWhatTheServerCounts(t *testing.T) {
	// Two seconds after a reading, a request of 1,000 brings all that was sent since to 4,000.
	for name, tc := range map[string]struct {
		before, remaining, sum float64
		charged                bool
		counted, estimated     float64
	}{
		"the fall and the refill":           {30_000, 24_000, 0, true, 8000, 4000},
		"a refused request is left out":     {30_000, 24_000, 0, false, 8000, 3000},
		"a bucket that may have overflowed": {59_000, 55_000, 0, true, 0, 0},
		"one that has clearly been used":    {59_000, 54_000, 0, true, 6000, 4000},
		"old counts fade":                   {30_000, 24_000, 114_000, true, 61_000, 59_000},
	} {
		k := bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 1000, counted: tc.sum, estimated: tc.sum, last: reading{epoch, tc.before, 500}}
		ticket := &Ticket{load: load{tokens: 1000}, sent: epoch.Add(2 * sec), position: position{own: load{tokens: 4500}}}
		k.learnScale(tokens(tc.remaining), ticket, tc.charged)
		assert.Equal(t, [2]float64{tc.counted, tc.estimated}, [2]float64{k.counted, k.estimated}, name)
	}
}

func TestResponseBoundsTheLevel(t *testing.T) {
	// The answer takes 3 s and says that 20,000 remain. 1,000 were sent after its request, and 500 just before.
	for model, want := range map[float64]float64{0: 20_000, 21_000: 21_000, 50_000: 22_000} {
		k := bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 1000, level: model, at: epoch.Add(3 * sec), last: reading{sent: 700}}
		ticket := &Ticket{load: load{tokens: 200}, sent: epoch, position: position{own: load{tokens: 700}}}
		k.observe(tokens(20_000), ticket, load{tokens: 1700}, true, k.at)
		assert.InDelta(t, want, k.level, 0, model)
	}
}

func TestCallThatKeepsBeingRefusedWaitsForTheReset(t *testing.T) {
	report := ratelimit.Bucket{Unit: ratelimit.InputTokens, Limit: 6000, Remaining: 3000, Reset: 50 * sec}
	for refusals, want := range map[int]time.Duration{enough - 1: 0, enough: report.Reset + resetRounding} {
		ticket := &Ticket{load: load{requests: 1, tokens: 100}, sent: epoch, refusals: refusals}
		b := &buckets{known: true}
		b.all[0] = newBucket(report, ticket, epoch)
		b.all[0].observe(report, ticket, load{}, false, epoch)
		assert.Equal(t, want, b.timeFor(ticket, load{}, epoch), "an even refill would take only 30 s")
	}
}

func TestNoCallWaitsForTheResetOfASlowBucket(t *testing.T) {
	k := bucket{unit: ratelimit.InputTokens, limit: 60_000, rate: 100}
	assert.False(t, k.needsReset(&Ticket{refusals: enough}))
}

func TestResetThatACallWaitsFor(t *testing.T) {
	type response struct {
		sent, answered, reset time.Duration
		remaining             float64
	}
	refusal := response{59 * sec, 59 * sec, sec, 0}
	for name, tc := range map[string]struct {
		success response
		want    time.Duration
	}{
		"is that of the next window, once others have spent it": {response{61 * sec, 61 * sec, 59 * sec, 100}, 121 * sec},
		"but not while that has room":                           {response{61 * sec, 61 * sec, 59 * sec, 1000}, 61 * sec},
		"is not brought forward by an older request":            {response{50 * sec, 59 * sec, 0, 100}, 61 * sec},
		"is not put off for long by a slow answer":              {response{0, 59 * sec, 60 * sec, 100}, 61*sec + shortWait},
	} {
		k := bucket{unit: ratelimit.InputTokens, limit: 6000, at: epoch}
		for _, r := range []response{refusal, tc.success} {
			report := ratelimit.Bucket{Unit: k.unit, Limit: k.limit, Remaining: r.remaining, Reset: r.reset}
			k.observe(report, &Ticket{sent: epoch.Add(r.sent), load: load{tokens: 100}}, load{}, r != refusal, epoch.Add(r.answered))
		}
		assert.Equal(t, tc.want, k.resetAt.Sub(epoch), name)
	}
}
