package throttle

import "time"

// gapGrowth is what a refusal multiplies a concurrency limit's stepGap by. Each step up halves the
// gap, so it takes more than two for a real limit to be tried ever more rarely.
const gapGrowth = 4

// A concurrencyLimit is a learned limit on the requests in flight.
//
// A refusal sets it to what was in flight beside the refused request. While calls wait,
// it takes a step up after a gap. The gaps shrink until a step is refused, and then grow.
type concurrencyLimit struct {
	inFlight int
	size     int // zero for no limit

	cutAt   time.Time     // when size was last set by a refusal
	latency time.Duration // how long requests took then
	stepGap time.Duration // time between two steps up
	stepAt  time.Time     // when the next step may be taken
	stepped bool          // a step has been taken since cutAt
}

func (c *concurrencyLimit) full() bool { return c.size > 0 && c.inFlight >= c.size }

// slot returns when the next request may go, unless another ends first.
func (c *concurrencyLimit) slot() time.Time {
	if c.full() {
		return c.stepAt
	}
	return time.Time{}
}

// take counts a request that is sent.
func (c *concurrencyLimit) take(now time.Time) {
	if c.full() && !now.Before(c.stepAt) {
		c.size++
		c.stepped = true
		c.stepGap = max(c.stepGap/2, c.latency/time.Duration(c.size)) // The size at most doubles before answers are back.
		c.stepAt = now.Add(c.stepGap)
	}
	c.inFlight++
}

// refused takes in the refusal of a request that is no longer counted in inFlight.
// latency is the mean for requests that were served.
func (c *concurrencyLimit) refused(sent time.Time, latency time.Duration, now time.Time) {
	if c.size > 0 && !sent.After(c.cutAt) { // The last cut took this request for one that had fitted.
		c.size = max(c.size-1, 1)
		return
	}
	if c.inFlight == 0 { // No limit on concurrency refuses a request that is alone.
		return
	}
	refusalTime := now.Sub(sent)
	c.latency = max(latency, refusalTime)
	switch {
	case c.size == 0: // One refusal is weak evidence.
		c.stepGap = gapGrowth * refusalTime
	case c.stepped:
		c.stepGap = gapGrowth * max(min(c.stepGap, shortWait), c.latency)
	}
	c.size = c.inFlight
	c.cutAt = now
	c.stepAt = now.Add(c.stepGap)
	c.stepped = false
}

// advance lifts a limit that has long held no call back.
func (c *concurrencyLimit) advance(now time.Time) {
	if c.size > 0 && now.Sub(c.stepAt) > usualWindow {
		c.lift()
	}
}

func (c *concurrencyLimit) lift() { *c = concurrencyLimit{inFlight: c.inFlight} }
