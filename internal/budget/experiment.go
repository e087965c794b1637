package budget

import (
	"math"
	"time"
)

// An experiment finds out whether retries make an origin's other attempts fail.
//
// To one client, a few bad replicas look just like overload, yet retries cure the
// first and deepen the second. One client is also too small to see its own effect.
// So while many attempts fail, every process holds its retries back in the same
// slots of the wall clock, and compares the attempts of those slots with the rest.
type experiment struct {
	held tally     // attempts sent in held slots
	free tally     // all other attempts
	aged time.Time // when the tallies last forgot a part of their attempts
}

const (
	// slot is long beside a round trip and the skew of synchronized clocks, and short
	// enough for most calls to wait out.
	slot = 750 * time.Millisecond

	// One slot in slotsPerRound is held, so that most retries are not delayed.
	slotsPerRound = 4

	// The experiment runs while more than manyFailing of the attempts fail. Below that,
	// retries nearly pay for themselves.
	manyFailing = 0.25

	// Above mostFailing, retries are not worth their load, whatever the cause.
	mostFailing = 0.6

	// proof is the standard of proof for harm, in standard errors. A higher one leaves a
	// fleet in overload for too long, and a lower one takes calls from a small client.
	proof = 1.5

	// hint is the standard for starting the experiment, which only delays a few retries.
	hint = 0.5

	// leastEffect is the least rise in the failure rate that counts as harm. A busy
	// client looks so often that it would meet a smaller one by chance.
	leastEffect = 0.12

	// A tally forgets with the time constant tallyMemory, and keeps at most tallySize
	// attempts, so that it follows a failure rate that drifts.
	tallyMemory = time.Minute
	tallySize   = 400

	// restrainedWeight is what an attempt in a free slot counts for once retries have
	// been found to do harm. Few are then sent, so the slot says little of their effect.
	restrainedWeight = 0.25
)

// holdSlot reports whether the fleet holds back at t. The held slot of each round
// is drawn from the round's number, so that it cannot keep step with a periodic fault.
func holdSlot(t time.Time) bool {
	n := uint64(t.UnixNano() / int64(slot))
	x := (n/slotsPerRound + 1) * 0x9e3779b97f4a7c15 // These are SplitMix64's constants.
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	return n%slotsPerRound == (x>>32)%slotsPerRound
}

// slotEnd returns when the slot of t ends.
func slotEnd(t time.Time) time.Time { return t.Add(slot - time.Duration(t.UnixNano())%slot) }

// A tally counts attempts, each with a weight that fades.
type tally struct{ n, failed float64 }

func (t *tally) scale(by float64) {
	t.n *= by
	t.failed *= by
}

func (t *tally) add(failed bool, weight float64) {
	if t.n >= tallySize {
		t.scale((tallySize - weight) / t.n)
	}
	t.n += weight
	if failed {
		t.failed += weight
	}
}

func (t tally) rate() float64 { return t.failed / max(t.n, 1) }

// above reports whether the failure rate is above rate by so many standard errors.
func (t tally) above(rate, errors float64) bool {
	excess := t.failed - rate*t.n
	return t.n >= fewSamples && excess > errors*math.Sqrt(rate*(1-rate)*t.n)
}

// observe counts the outcome of an attempt.
func (e *experiment) observe(now, sent time.Time, failed bool) {
	if now.Sub(e.aged) >= slot { // A longer silence counts as one slot, or a slow client could never learn.
		by := 1 - float64(slot)/float64(tallyMemory)
		e.held.scale(by)
		e.free.scale(by)
		e.aged = now
	}
	switch {
	case holdSlot(sent):
		e.held.add(failed, 1)
	case e.worse():
		e.free.add(failed, restrainedWeight)
	default:
		e.free.add(failed, 1)
	}
}

func (e *experiment) all() tally { return tally{e.held.n + e.free.n, e.held.failed + e.free.failed} }

// running reports whether enough attempts fail for retries to be held back.
func (e *experiment) running() bool { return e.free.above(manyFailing, hint) }

// mostFail reports whether most attempts fail, with or without retries.
func (e *experiment) mostFail() bool { return e.all().above(mostFailing, proof) }

// worse reports whether attempts fail more often beside retries than without them.
func (e *experiment) worse() bool {
	if e.held.n < fewSamples || !e.running() {
		return false
	}
	p := e.all().rate()
	chance := math.Sqrt(p * (1 - p) * (1/e.held.n + 1/e.free.n))
	return e.free.rate()-e.held.rate() > max(leastEffect, proof*chance)
}
