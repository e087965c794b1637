// Package failover chooses among origins that serve the same API. They are known
// by number: 0 is the primary, and the fallbacks follow in their order.
package failover

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// downAfter failures in a row are seldom chance, even at a flaky origin.
	downAfter = 5
	// upAfter probes must succeed in a row, so that an origin that half works does
	// not get all the traffic back.
	upAfter = 3

	// Probes come less and less often, since each may cost its call a timeout. The
	// longest gap bounds how late traffic returns.
	firstProbeGap, longestProbeGap = time.Second, 8 * time.Second
	// unsafeProbeAfter is how long a probe may be overdue before a call that cannot
	// be retried is risked. Otherwise a client that only POSTs would never return.
	unsafeProbeAfter = time.Minute
	// staleAfter is the age at which a failure says nothing of an origin any more.
	staleAfter = 30 * time.Second
)

// A Group has the health of a primary and its fallbacks. While none of them is
// failing, using it takes no lock.
type Group struct {
	troubled atomic.Bool
	mu       sync.Mutex
	origins  []health
}

type health struct {
	failures, probes int // So many in a row have failed, and have succeeded while it is down.
	failedAt         time.Time
	downSince        time.Time // It is zero while the origin is up.
	probeAt          time.Time
	probeGap         time.Duration
}

func (h *health) down() bool { return !h.downSince.IsZero() }

// New returns the Group for a primary with so many fallbacks.
func New(fallbacks int) *Group { return &Group{origins: make([]health, 1+fallbacks)} }

// First chooses for a first attempt, among the origins that are usable. A call that
// could be retried may be sent as a probe to one that is down.
func (g *Group) First(retryable bool, usable func(int) bool) int {
	if !g.troubled.Load() && usable(0) {
		return 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for i := range g.origins {
		switch h := &g.origins[i]; {
		case !usable(i):
		case !h.down():
			return i
		case !now.Before(h.probeAt) && (retryable || now.Sub(h.probeAt) > unsafeProbeAfter):
			h.probeGap = min(2*h.probeGap, longestProbeGap)
			h.probeAt = now.Add(h.probeGap)
			return i
		}
	}
	return 0
}

// Next chooses the healthiest usable origin for a call that from has just failed or
// is keeping waiting, which counts against from. The first listed wins a tie.
func (g *Group) Next(from int, usable func(int) bool) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	best, least := from, g.origins[from].badness(now)+1
	for i := range g.origins {
		if badness := g.origins[i].badness(now); i != from && usable(i) && (badness < least || (badness == least && i < best)) {
			best, least = i, badness
		}
	}
	return best
}

func (h *health) badness(now time.Time) int {
	switch {
	case now.Sub(h.failedAt) > staleAfter:
		return 0
	case h.down():
		return 2 * downAfter // It is worse than any origin that is up.
	}
	return h.failures
}

// Failed records a failure of origin i.
func (g *Group) Failed(i int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.troubled.Store(true)
	h, now := &g.origins[i], time.Now()
	h.failures, h.probes, h.failedAt = h.failures+1, 0, now
	if h.failures >= downAfter && !h.down() {
		h.downSince, h.probeGap, h.probeAt = now, firstProbeGap, now.Add(firstProbeGap)
	}
}

// Succeeded records a success of origin i.
func (g *Group) Succeeded(i int) {
	if !g.troubled.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	h := &g.origins[i]
	if h.probes++; h.down() && h.probes < upAfter {
		h.probeAt = time.Now().Add(-unsafeProbeAfter) // The next call of any kind may follow.
		return
	}
	*h = health{}
	g.troubled.Store(i != 0 || g.anyFailure())
}

func (g *Group) anyFailure() bool {
	for _, h := range g.origins {
		if h.failures > 0 && time.Since(h.failedAt) <= staleAfter {
			return true
		}
	}
	return false
}

// InUse returns the fallback that first attempts go to and since when, or 0.
func (g *Group) InUse() (int, time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, h := range g.origins {
		if !h.down() {
			return i, g.origins[0].downSince
		}
	}
	return 0, time.Time{}
}
