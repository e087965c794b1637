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

	// The earliest that a call has lately been rescued, in retries and in time.
	fewest  int // zero before any rescue
	soonest time.Duration
	since   time.Time // when a rescue last took as few retries as fewest
}

func (r *retries) succeeded(now time.Time, a attempt) {
	r.successRate += (1 - r.successRate) / window
	if r.fewest == 0 || now.Sub(r.since) > forgetAfter {
		r.fewest = a.retry
		r.soonest = a.age
	}
	r.soonest = min(r.soonest, a.age)
	if a.retry <= r.fewest {
		r.fewest = a.retry
		r.since = now
	}
}

func (r *retries) failed() { r.successRate -= r.successRate / window }

// tooEarly reports whether every recent rescue took several retries, and more than a.
func (r *retries) tooEarly(now time.Time, a attempt) bool {
	return r.fewest > 1 && a.retry < r.fewest && now.Sub(r.since) <= forgetAfter
}

// couldSucceed reports whether a retry as early as a has rescued a call. If none has,
// the origin may refuse every early attempt, whatever its load.
func (r *retries) couldSucceed(a attempt) bool {
	return r.fewest > 0 && a.retry >= r.fewest && a.age >= r.soonest
}
