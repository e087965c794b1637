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
	held, free tally
	aged       time.Time
}

type verdict int

const (
	unknown  verdict = iota // Too few attempts fail to ask, or too few have been seen.
	harmless                // Attempts fare the same beside retries.
	harmful                 // They fare worse, or most fail anyway.
)

const (
	// slot is long beside a round trip and the skew of synchronized clocks, and short
	// enough for most calls to wait out. One slot in slotsPerRound is held.
	slot, slotsPerRound = 750 * time.Millisecond, 4

	// The experiment runs while more than manyFailing of the attempts fail. Below that,
	// retries nearly pay for themselves.
	manyFailing = 0.25

	// Above mostFailing, retries are not worth their load, whatever the cause.
	mostFailing = 0.6

	// These are standards of proof, in standard errors. They are low because a small
	// client has few attempts to go by, and a false alarm only slows its retries.
	suspected, likely, certain = 0.5, 1, 2

	// leastEffect is the least rise in the failure rate that counts as harm. A busy
	// client looks so often that it would meet a smaller one by chance.
	leastEffect = 0.12

	// A tally forgets with the time constant tallyMemory, and keeps at most tallySize
	// attempts, so that it follows a failure rate that drifts.
	tallyMemory, tallySize = time.Minute, 400

	// leastSamples is the fewest attempts that a tally is judged by.
	leastSamples = 4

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

type tally struct{ n, failed float64 }

func (t *tally) scale(by float64) { t.n, t.failed = t.n*by, t.failed*by }

func (t *tally) add(failed bool, weight float64) {
	if t.n >= tallySize {
		t.scale((tallySize - weight) / t.n)
	}
	if t.n += weight; failed {
		t.failed += weight
	}
}

func (t tally) rate() float64 { return t.failed / max(t.n, 1) }

// above reports whether the failure rate is above rate by more than chance.
func (t tally) above(rate, proof float64) bool {
	excess := t.failed - rate*t.n
	return t.n >= leastSamples && excess > proof*math.Sqrt(rate*(1-rate)*t.n)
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

// failureRate returns the share of recent attempts that failed.
func (e *experiment) failureRate() float64 { return e.all().rate() }

func (e *experiment) running() bool { return e.free.above(manyFailing, suspected) }

func (e *experiment) mostFail(proof float64) bool { return e.all().above(mostFailing, proof) }

// worse reports whether attempts fail more often beside retries than without them.
func (e *experiment) worse() bool {
	if e.held.n < leastSamples || !e.running() {
		return false
	}
	p := e.failureRate()
	return e.free.rate()-e.held.rate() > max(leastEffect, likely*math.Sqrt(p*(1-p)*(1/e.held.n+1/e.free.n)))
}

func (e *experiment) verdict() verdict {
	switch {
	case e.worse() || e.mostFail(likely):
		return harmful
	case e.running() && e.held.n >= leastSamples && e.held.rate() > manyFailing:
		return harmless
	}
	return unknown
}
