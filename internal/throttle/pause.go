package throttle

import "time"

const (
	// maxPause keeps one wild header from shutting a quota for good.
	maxPause = time.Hour

	// Each early probe that is refused puts the next off for probeGrowth times as long,
	// so a real limit costs a handful of requests and then one in longestProbeGap.
	probeGrowth     = 4
	longestProbeGap = 10 * time.Minute

	// Servers refuse quickly and may serve slowly. So a probe has passed once it has been
	// silent for probeLatencies times as long as the last refusal took. A long pause is
	// worth a longer silence: one part in probeShare of it, up to shortestWindow.
	probeLatencies = 3
	probeShare     = 30
)

// A cause is why a quota is paused.
type cause int

const (
	refusal    cause = iota // a rate limit
	spentQuota              // a success said that nothing remains
	lowBucket               // a rate limit that a token bucket explains
	outage                  // failures in a row named a wait
	heard                   // the Store told of another process's pause
)

// A pause holds every call of a quota but one at a time, the probe. It ends when a probe
// is served or is long unanswered, and grows when a probe is refused.
//
// Once the wait is over, any call may be the probe. The wait may concern one call only, or
// be wrong, so a call that can afford a refusal is also sent early now and then.
type pause struct {
	since time.Time // zero if there is no pause
	until time.Time // end of the wait
	cause cause
	probe probe

	guessed       bool     // the server named no wait, or one that proved too short
	fineGrained   bool     // the server named a wait under a second, so it counts in no long window
	shared        bool     // the Store holds the pause
	suspect       bool     // the Store has named so many pauses that any call may probe early
	endpoint      Endpoint // the only one that has been refused; zero if there are several
	refusedProbes int
	lastRefusal   lastRefusal

	pauseHistory
}

// A pauseHistory outlasts each pause, so that waits which are true are seldom probed.
type pauseHistory struct {
	lastBegan time.Time     // when the latest pause began
	gap       time.Duration // time from an early probe that is refused to the next
	nextEarly time.Time     // time before which no early probe goes
	narrow    Endpoint      // one that was refused while another was served; zero for none
}

type lastRefusal struct {
	sent     time.Time
	took     time.Duration
	inFlight int // other requests that were then in flight
}

type probe struct {
	attempt  uint64 // zero if no probe is in flight
	endpoint Endpoint
	weight   float64       // what the learned rate counts the probe as
	early    bool          // the probe was sent before the wait was over
	prompt   bool          // the probe followed a refusal so closely that a real limit would refuse it too
	idle     time.Duration // how long after the wait was over its call came
	passes   time.Time     // when its silence counts as a success
}

func (p *pause) active() bool  { return !p.since.IsZero() }
func (p *pause) probing() bool { return p.probe.attempt != 0 }

func (p *pause) begin(why cause, e Endpoint, now time.Time) {
	p.since = now
	p.lastBegan = now
	p.until = now
	p.cause = why
	p.endpoint = e
}

func (p *pause) end() { *p = pause{pauseHistory: p.pauseHistory} }

// extend begins or extends the pause, because of the answer to t.
func (p *pause) extend(t *Ticket, why cause, wait time.Duration, now time.Time) {
	if !p.active() {
		p.begin(why, t.endpoint, now)
	}
	if t.endpoint != p.endpoint {
		p.endpoint = Endpoint{}
	}
	if t.endpoint != p.narrow {
		p.narrow = Endpoint{}
	}
	p.until = latest(p.until, now.Add(min(wait, maxPause)))
}

// probeRefused ends the probe. Its answer then sets the wait anew, even to a shorter one.
func (p *pause) probeRefused(now time.Time) {
	if p.probe.early {
		p.gap = min(max(probeGrowth*p.gap, shortestWindow), longestProbeGap)
		p.nextEarly = now.Add(p.gap)
	}
	p.refusedProbes++
	p.probe = probe{}
	p.until = now
}

// disproved notes that an early probe was served. A real limit serves one now and
// then, so the gap shrinks and does not vanish.
func (p *pause) disproved() {
	p.gap /= probeGrowth * probeGrowth
	p.nextEarly = time.Time{}
}

// spares reports whether the pause rests only on an endpoint other than e.
func (p *pause) spares(e Endpoint) bool { return p.endpoint != Endpoint{} && e != p.endpoint }

// guess returns how long to wait when the server has not said. The wait grows with the
// time that the server has been refusing, and leaves room for two requests at the learned rate.
func (p *pause) guess(rate float64, now time.Time) time.Duration {
	wait := shortestWindow
	if p.active() {
		wait = max(wait, min(now.Sub(p.since), shortWait))
	}
	if rate > 0 {
		wait = max(wait, seconds(2/rate))
	}
	return wait
}

// probeAt returns when w may be the probe. A desperate call would fail if it waited.
func (p *pause) probeAt(w *waiter, desperate bool) time.Time {
	if w.ticket.refusals > 0 {
		// A call keeps its last attempt until even a long window must have ended.
		windowEnds := p.since.Add(usualWindow)
		if p.guessed && !p.fineGrained && !w.Repeatable && p.refusedProbes > 1 && windowEnds.Before(w.Deadline) {
			return latest(p.until, windowEnds)
		}
		return p.until
	}
	// Every process of a fleet would probe a pause that it heard of.
	notWorthIt := p.cause == heard && p.until.Sub(p.since) <= shortWait
	switch {
	case !desperate && !p.suspect && (!w.Repeatable || notWorthIt):
		return p.until
	case p.spares(w.ticket.endpoint):
		return p.since
	case !desperate && p.nextEarly.After(p.since) && p.until.Sub(p.nextEarly) < shortestWindow:
		return p.until // Waits are rounded up, so a probe this late would prove nothing.
	}
	return earliest(p.nextEarly, p.until)
}

// prefers reports whether w makes a better probe than other, which is ahead of it.
//
// At first the calls take turns, so that a limit which soon has room uses up no call's
// attempts. But each may have a resource that refuses its first few requests, and a round
// of long waits takes minutes. So then one call goes on while it has attempts to spare.
func (p *pause) prefers(w, other *waiter) bool {
	if p.refusedProbes < enough || !w.Repeatable {
		return false
	}
	return other.ticket.refusals > 0 && w.ticket.refusals > other.ticket.refusals
}

// silence returns how long a probe must go unanswered to pass.
func (p *pause) silence() time.Duration {
	share := min(p.until.Sub(p.since)/probeShare, shortestWindow)
	return max(probeLatencies*p.lastRefusal.took, share, timerSlack)
}

// needsSharing reports whether the Store has yet to hear of the wait, which ended at
// before until the latest answer. A guess is shared only once a probe has confirmed it.
func (p *pause) needsSharing(before, now time.Time) bool {
	if !p.until.After(now) || (p.guessed && p.refusedProbes == 0) {
		return false
	}
	return !p.shared || p.until.After(before)
}
