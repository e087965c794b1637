package httpretry

import (
	"cmp"
	"slices"
	"time"
)

// QuotaStatus is the state of one quota that its [Throttle] holds back.
type QuotaStatus struct {
	Origin      string    // "host:port" of the call that was first held back
	Policy      string    // that call's Policy.Name
	Since       time.Time // when that was
	PausedUntil time.Time // zero if there is no pause
	Rate        float64   // stated or learned, in units a second; zero if there is none
	Waiting     int       // calls in the queue
	MaxInFlight int       // learned limit on requests in flight; zero if there is none
}

// quotaStatus lists the quotas that are paused, slowed or have calls waiting,
// those with the most calls waiting first.
func (t *Transport) quotaStatus() []QuotaStatus {
	var all []QuotaStatus
	for _, s := range t.quotas.Snapshot() {
		all = append(all, QuotaStatus(s))
	}
	slices.SortFunc(all, func(a, b QuotaStatus) int {
		return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.Origin, b.Origin), a.Since.Compare(b.Since))
	})
	return all
}
