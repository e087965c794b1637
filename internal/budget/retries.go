package budget

import "time"

const (
	// A rescue ends the backoff of other calls, if more than this share of recent
	// retries succeeded. A flaky origin reaches wakeRate. A call's last attempts wait for
	// lateWakeRate, which shows that it has recovered.
	wakeRate     = 0.4
	lateWakeRate = 0.8

	// tolerableWaste is the share of retried calls that may fail all the same before failed
	// retries are held against an origin. One call exceeds it, until four more are rescued.
	tolerableWaste = 0.05
)

// retries keeps how the recent retries to an origin have fared.
type retries struct {
	successRate float64 // share that succeeded
	wasteRate   float64 // share of the calls that made them which failed all the same

	fewest  int           // fewest retries that have lately rescued a call; zero before any rescue
	since   time.Time     // when a rescue last took that few
	soonest time.Duration // least age at which a call has lately been rescued
}

func (r *retries) succeeded(now time.Time, a attempt) {
	r.successRate += (1 - r.successRate) / window
	r.wasteRate -= r.wasteRate / window
	stale := now.Sub(r.since) > forgetAfter
	if stale || a.age < r.soonest {
		r.soonest = a.age
	}
	if stale || a.retry <= r.fewest {
		r.fewest = a.retry
		r.since = now
	}
}

func (r *retries) failed() { r.successRate -= r.successRate / window }

// gaveUp records a call that has retried in vain.
func (r *retries) gaveUp() { r.wasteRate += (1 - r.wasteRate) / window }

// wasteful reports whether calls have lately retried in vain. Until they do, retries
// work, however many of them fail on the way.
func (r *retries) wasteful() bool { return r.wasteRate > tolerableWaste }

// tooEarly reports whether every recent rescue took several retries, and more than a.
func (r *retries) tooEarly(now time.Time, a attempt) bool {
	return r.fewest > 1 && a.retry < r.fewest && now.Sub(r.since) <= forgetAfter
}

// couldSucceed reports whether a call as young as a's has been rescued. If none has,
// what the call asks for may not be ready yet, whatever the origin's load.
func (r *retries) couldSucceed(a attempt) bool { return r.fewest > 0 && a.age >= r.soonest }
