package budget

import "time"

const (
	// drainRate is how fast a queue drains, as a multiple of the callers' rate. With
	// the first attempts and with chance, the origin then sees under three times that rate.
	drainRate = 1.6

	// slowDrainRate replaces drainRate while requests queue at the origin. Most servers
	// have this much to spare.
	slowDrainRate = 0.1

	// timerSlack is how late a timer may fire without slowing the queue.
	timerSlack = 2 * time.Millisecond

	// idleGaps is how many of the callers' usual gaps make the origin idle. Random
	// arrivals leave such a gap once in 400 times.
	idleGaps = 6

	// maxIdleGap is the longest that the origin must be left alone before a retry may
	// probe it. It is less than the default MaxWait, so that a queued call makes a probe.
	maxIdleGap = 10 * time.Second

	// In an outage, probes are apart by its age over outageGaps. A recovery is then
	// noticed a sixth late at worst.
	outageGaps = 6

	// The gap between a pool's probes is multiplied by probeBackoff when a retry fails,
	// and by probeSpeedup when one succeeds. It settles where one in twelve fails, so that
	// hardly any call fails four times.
	probeBackoff = 1.25
	probeSpeedup = 0.98
)

// pace is what decides when the next queued retry goes.
type pace struct {
	lastSent   time.Time     // when the origin was last sent anything
	lastPaid   time.Time     // when the queue last took a permit
	lastUnpaid time.Time     // when the queue last let a retry go without one
	probeGap   time.Duration // least time between a pool's retries that have no permit

	// The paid retries in flight are counted in batches, so that a batch which takes
	// long can lend its permits to other calls.
	batch      int
	inFlight   int       // paid retries of the current batch
	quietSince time.Time // when the first attempt after the last failure was sent; zero if none was
}

// send records an attempt that is being sent, and returns it with its time and batch.
func (c *controller) send(now time.Time, a attempt) attempt {
	c.lastSent = now
	if c.quietSince.IsZero() {
		c.quietSince = now
	}
	if a.paid {
		c.inFlight++
	}
	a.sent = now
	a.batch = c.batch
	return a
}

// land takes a out of flight. If its permit was lent, the loan ends.
func (c *controller) land(a attempt) {
	switch {
	case !a.paid:
	case a.batch == c.batch:
		c.inFlight--
	default:
		c.permits--
	}
}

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

// nextTurn returns when to look at the queue again. If that is not after now, its head
// may go, and paid says whether it takes a permit.
func (c *controller) nextTurn(now time.Time) (at time.Time, paid bool) {
	idle := c.idleAt()
	if c.hasPermit() {
		drain := c.drainAt(now)
		if !drain.After(later(idle, now)) {
			return drain, true
		}
	} else if presume := c.presumeAt(now); presume.After(now) && presume.Before(idle) {
		return presume, false
	}
	return idle, false
}

// grant records that the head of the queue may go.
func (c *controller) grant(now time.Time, paid bool) {
	c.lastSent = now
	if !paid {
		c.lastUnpaid = now
		return
	}
	c.take()
	c.lastPaid = later(c.lastPaid.Add(c.drainGap(now)), now.Add(-timerSlack))
}

// idleAt returns when the origin will have been left alone for so long that a retry
// takes the place of a first attempt, and needs no permit.
func (c *controller) idleAt() time.Time {
	gap := c.latency.ofFailure()
	if !c.callers.blocked() {
		gap = max(gap, idleGaps*c.callers.cautiousGap())
	} else {
		gap = min(max(gap, c.probeGap), c.lastUnpaid.Add(c.turn()).Sub(c.lastSent))
	}
	if c.inOutage() {
		gap = max(gap, c.lastSent.Sub(c.run.since)/outageGaps)
	}
	return c.lastSent.Add(min(gap, maxIdleGap))
}

// slowProbes follows a retry that failed.
func (c *controller) slowProbes() {
	if c.last != Unreached && c.callers.blocked() {
		gap := float64(max(c.probeGap, c.latency.failure, timerSlack)) * probeBackoff
		c.probeGap = min(time.Duration(gap), c.turn())
	}
}

// quickenProbes follows a retry that succeeded.
func (c *controller) quickenProbes() {
	c.probeGap = time.Duration(float64(c.probeGap) * probeSpeedup)
}

// turn returns the time between retries that gives each worker of a pool one before it gives up.
func (c *controller) turn() time.Duration {
	return min(c.stretch(c.DownAfter)/time.Duration(c.callers.pool), maxIdleGap)
}

// stretch returns how long a call queues, given the usual time. A worker at a rate limit
// stays twice as long, since its next call would only join the same queue.
func (c *controller) stretch(usual time.Duration) time.Duration {
	if c.FollowsLimits && c.last == RateLimited && c.callers.workers() > 0 {
		return 2 * usual
	}
	return usual
}

// presumeAt returns when the attempts in flight will have taken so much longer than
// failures do that they are presumed to succeed. It is zero if that would change
// nothing, or if they may be in a stalled queue.
func (c *controller) presumeAt(now time.Time) time.Time {
	if c.quietSince.IsZero() || c.run.stalled || c.latency.afterStall(now) {
		return time.Time{}
	}
	if c.inFlight == 0 && !c.inOutage() {
		return time.Time{}
	}
	return c.quietSince.Add(c.latency.beyondFailure())
}

// presume ends the outage and lends the permits in flight, if it is time.
func (c *controller) presume(now time.Time) {
	at := c.presumeAt(now)
	if at.IsZero() || now.Before(at) {
		return
	}
	c.permits += float64(c.inFlight)
	c.inFlight = 0
	c.batch++
	c.quietSince = time.Time{}
	c.endRun()
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
