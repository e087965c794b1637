package budget

import (
	"math"
	"time"
)

const (
	// drainRate is how fast a queue drains, as a multiple of the callers' rate. With
	// the first attempts and with chance, the origin then sees under three times that rate.
	drainRate = 1.6

	// slowDrainRate replaces it while requests queue at the origin. Most servers have
	// this much to spare.
	slowDrainRate = 0.1

	// timerSlack is how late a timer may fire without slowing the queue.
	timerSlack = 2 * time.Millisecond

	// idleGaps is how many of the callers' usual gaps make the origin idle. Random
	// arrivals leave such a gap once in 400 times.
	idleGaps = 6

	// maxIdleGap is the longest that the origin must be left alone before a retry may
	// probe it. It is less than the default MaxWait, so that a lone call makes one.
	maxIdleGap = 10 * time.Second

	// In an outage, probes are apart by its age over outageGaps. A recovery is then
	// noticed a third late at worst.
	outageGaps = 3

	// A pool probes as often as that many lone callers would, up to maxProbers. More
	// would find a recovery no sooner than its queue can use it.
	maxProbers = 8

	// poolTurn is how often each worker of a pool may retry without a permit. It gives
	// a worker three turns in the default MaxWait, or one after a rate limit.
	poolTurn, rateLimitedTurn = 5 * time.Second, 15 * time.Second
)

// holdsBack reports whether retries must wait at t for the sake of the experiment.
// A pool takes no part, since its retries only replace its first attempts.
func (c *controller) holdsBack(t time.Time) bool {
	return c.last == Refused && c.experiment.running() && holdSlot(t) && !c.callers.blocked()
}

// drainGap returns the time between two retries that take permits from the queue.
func (c *controller) drainGap(now time.Time) time.Duration {
	rate := drainRate
	if c.latency.queueing(now) {
		rate = slowDrainRate
	}
	return min(time.Duration(float64(c.callers.gap)/rate), maxIdleGap)
}

// drainAt returns when the queue may next take a permit, which is now or later.
func (c *controller) drainAt(now time.Time) time.Time {
	at := later(c.lastPaid.Add(c.drainGap(now)), now)
	if c.holdsBack(at) {
		return slotEnd(at)
	}
	return at
}

// grant records that the head of the queue may go.
func (c *controller) grant(now time.Time, paid bool) {
	c.lastSent = now
	if !paid {
		c.lastUnpaid = now
		return
	}
	c.permits--
	c.lastPaid = later(c.lastPaid.Add(c.drainGap(now)), now.Add(-timerSlack))
}

// idleAt returns when the origin will have been left alone for so long that a retry
// takes the place of a first attempt, and needs no permit. The call waits at most
// limit for any reason but the callers' usual gap.
func (c *controller) idleAt(limit time.Duration) time.Time {
	workers := time.Duration(max(c.callers.pool, 1))
	gap := c.probeGap()
	if c.callers.blocked() {
		turn := poolTurn
		if c.last == RateLimited {
			turn = rateLimitedTurn
		}
		gap = min(gap, c.lastUnpaid.Add(turn/workers).Sub(c.lastSent))
	}
	if c.inOutage() {
		gap = max(gap, min(c.lastSent.Sub(c.runSince)/outageGaps, maxIdleGap)/min(workers, maxProbers))
	}
	gap = min(gap, limit)
	switch {
	case c.callers.blocked():
	case c.callers.oneAtATime() && !c.inOutage(): // It keeps its own pace, if its attempts fit in MaxWait.
		gap = max(gap, min(c.callers.gap, c.MaxWait/shortRun))
	default:
		gap = max(gap, idleGaps*c.callers.cautiousGap())
	}
	return c.lastSent.Add(min(gap, maxIdleGap))
}

// probeGap returns the least time between retries that have no permit. It is a round
// trip, so that one is out at a time, and grows quickly as they are turned away.
func (c *controller) probeGap() time.Duration {
	gap := float64(c.latency.ofFailure())
	if c.last == Refused || c.last == RateLimited {
		gap /= max(c.retrySuccess*c.retrySuccess, math.SmallestNonzeroFloat32)
	}
	return time.Duration(min(gap, float64(maxIdleGap)))
}

// presumeAt returns when the attempts in flight will have taken so much longer than
// failures do that they are presumed to succeed. It is zero if that would change
// nothing, or if they may be in a stalled queue.
func (c *controller) presumeAt(now time.Time) time.Time {
	if c.quietSince.IsZero() || (c.inFlight == 0 && !c.inOutage()) || c.stalling || c.latency.afterStall(now) {
		return time.Time{}
	}
	return c.quietSince.Add(c.latency.beyondFailure())
}

// presume ends the outage and takes back the permits in flight, if it is time.
func (c *controller) presume(now time.Time) {
	if at := c.presumeAt(now); !at.IsZero() && !now.Before(at) {
		c.permits += float64(c.inFlight)
		c.batch, c.inFlight, c.quietSince, c.run = c.batch+1, 0, time.Time{}, 0
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
