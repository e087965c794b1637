package budget

import "time"

const (
	// A rescue ends the backoff of other calls, if more than this share of recent
	// retries succeeded. Fair news is a flaky origin, and good news is one that has
	// recovered.
	fairNews = 0.4
	goodNews = 0.8
)

// retries keeps how the recent retries to an origin have fared.
type retries struct {
	successRate float64 // share that succeeded

	fewest  int           // fewest retries that have lately rescued a call; zero before any rescue
	since   time.Time     // when a rescue last took that few
	soonest time.Duration // least age at which a call has lately been rescued
}

func (r *retries) succeeded(now time.Time, a attempt) {
	r.successRate += (1 - r.successRate) / window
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

// tooEarly reports whether every recent rescue took several retries, and more than a.
func (r *retries) tooEarly(now time.Time, a attempt) bool {
	return r.fewest > 1 && a.retry < r.fewest && now.Sub(r.since) <= forgetAfter
}

// couldSucceed reports whether a call as young as a's has been rescued. If none has,
// what the call asks for may not be ready yet, whatever the origin's load.
func (r *retries) couldSucceed(a attempt) bool { return r.fewest > 0 && a.age >= r.soonest }
