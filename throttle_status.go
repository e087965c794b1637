package httpretry

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// QuotaStatus is the state of one quota that its [Throttle] holds back.
type QuotaStatus struct {
	Origin      string    // "host:port" of the call that was first held back
	Policy      string    // Policy.Name of the call that was first held back
	Since       time.Time // when a call was first held back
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

// StoreStatus is a [Store] that is down. The calls that would use it go on under their
// own process's throttle.
type StoreStatus struct {
	Policy string    // Name of the policy whose call found it down
	Since  time.Time // when the Store was found down
	Cause  string    // cause of the failure, as in [Event]
}

// storeStatus lists the Stores that are down, the one that failed first at the top.
func (t *Transport) storeStatus() []StoreStatus {
	set := t.engine.current()
	inUse := map[string]bool{} // SetPolicies may have dropped a Store while it was down.
	for _, host := range append(slices.Collect(maps.Values(set.hosts)), set.others) {
		if host.store != nil {
			inUse[host.store.Owner] = true
		}
		for _, route := range host.resolved.Range {
			if p := route.(*policy); p.store != nil {
				inUse[p.store.Owner] = true
			}
		}
	}
	var all []StoreStatus
	for owner := range inUse {
		if outage, down := t.quotas.Outage(owner); down {
			all = append(all, StoreStatus{Policy: outage.Policy, Since: outage.Since, Cause: outcome{err: outage.Err}.cause()})
		}
	}
	slices.SortFunc(all, func(a, b StoreStatus) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Policy, b.Policy)) })
	return all
}
