package throttle

import "time"

// holdGrowth is what a refusal multiplies a window's hold by. Each step up halves the
// hold, so it takes more than two for a real limit to be tried ever more rarely.
const holdGrowth = 4

// A window is a learned limit on the requests in flight.
//
// A refusal sets it to what was in flight beside the refused request. While calls wait,
// it takes a step up after a hold. The holds shrink until a step is refused, and then grow.
type window struct {
	inFlight int
	size     int // zero for no limit

	cutAt   time.Time     // when size was last set by a refusal
	latency time.Duration // how long requests took then
	hold    time.Duration // time between two steps up
	stepAt  time.Time     // when the next step may be taken
	stepped bool          // a step has been taken since cutAt
}

func (w *window) full() bool { return w.size > 0 && w.inFlight >= w.size }

// slot returns when the next request may go, unless another ends first.
func (w *window) slot() time.Time {
	if w.full() {
		return w.stepAt
	}
	return time.Time{}
}

// take counts a request that is sent.
func (w *window) take(now time.Time) {
	if w.full() && !now.Before(w.stepAt) {
		w.size++
		w.stepped = true
		w.hold = max(w.hold/2, w.latency/time.Duration(w.size)) // The size at most doubles before answers are back.
		w.stepAt = now.Add(w.hold)
	}
	w.inFlight++
}

// refused takes in the refusal of a request that is no longer counted in inFlight.
// latency is the mean for requests that were served.
func (w *window) refused(sent time.Time, latency time.Duration, now time.Time) {
	if w.size > 0 && !sent.After(w.cutAt) { // The last cut took this request for one that had fitted.
		w.size = max(w.size-1, 1)
		return
	}
	if w.inFlight == 0 { // No limit on concurrency refuses a request that is alone.
		return
	}
	refusalTime := now.Sub(sent)
	w.latency = max(latency, refusalTime)
	switch {
	case w.size == 0: // One refusal is weak evidence.
		w.hold = holdGrowth * refusalTime
	case w.stepped:
		w.hold = holdGrowth * max(min(w.hold, shortWait), w.latency)
	}
	w.size = w.inFlight
	w.cutAt = now
	w.stepAt = now.Add(w.hold)
	w.stepped = false
}

// advance lifts a limit that has long held no call back.
func (w *window) advance(now time.Time) {
	if w.size > 0 && now.Sub(w.stepAt) > usualWindow {
		w.lift()
	}
}

func (w *window) lift() { *w = window{inFlight: w.inFlight} }
