package failover

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Group has the health of a primary and its fallbacks. While none of them is
// failing, a first attempt takes no lock.
type Group struct {
	troubled atomic.Bool // some origin has failed lately

	mu      sync.Mutex
	origins []health
}

// New returns the Group for a primary with so many fallbacks.
func New(fallbacks int) *Group {
	return &Group{origins: make([]health, 1+fallbacks)}
}

// First chooses among the usable origins for a first attempt. canMove says that the call
// could go on to another origin after any failure, which makes it fit to be a probe.
func (g *Group) First(path Path, canMove bool, usable func(int) bool) int {
	if !g.troubled.Load() && usable(0) {
		return 0
	}
	open := g.ask(usable)
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for i := range g.origins {
		h := &g.origins[i]
		if open[i] && (!h.downFor(path) || h.takeProbe(canMove, now)) {
			return i
		}
	}
	return 0
}

// Next chooses the healthiest usable origin for a call that from has just failed or
// is keeping waiting, which counts against from. The first listed wins a tie. It
// returns from if no other is usable.
func (g *Group) Next(path Path, from int, usable func(int) bool) int {
	open := g.ask(usable)
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	best := from
	least := g.origins[from].badness(path, now) + 1
	for i := range g.origins {
		if i == from || !open[i] {
			continue
		}
		badness := g.origins[i].badness(path, now)
		if badness < least || (badness == least && i < best) {
			best = i
			least = badness
		}
	}
	return best
}

// ask calls usable for every origin. That is done outside the lock, since usable may call Down.
func (g *Group) ask(usable func(int) bool) []bool {
	open := make([]bool, len(g.origins))
	for i := range open {
		open[i] = usable(i)
	}
	return open
}

// Failed records that origin i failed a call to path, in a way that shows it may be sick.
func (g *Group) Failed(i int, path Path) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.troubled.Store(true)
	g.origins[i].failed(path, time.Now())
	for other := range g.origins {
		if other != i {
			g.origins[other].failedElsewhere(path)
		}
	}
}

// Served records that a call to path succeeded at origin i.
func (g *Group) Served(i int, path Path) {
	if !g.troubled.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for other := range g.origins {
		if other != i {
			g.origins[other].servedElsewhere(path)
		}
	}
	g.answered(i)
}

// Answered records an answer that shows only that origin i works, such as a 404.
func (g *Group) Answered(i int) {
	if !g.troubled.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.answered(i)
}

func (g *Group) answered(i int) {
	now := time.Now()
	if g.origins[i].answered(now) && i == 0 {
		g.troubled.Store(g.failedLately(now))
	}
}

func (g *Group) failedLately(now time.Time) bool {
	for _, h := range g.origins {
		if h.failures > 0 && now.Sub(h.failedAt) <= staleAfter {
			return true
		}
	}
	return false
}

// Down reports whether first attempts to path keep away from origin i.
func (g *Group) Down(i int, path Path) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.origins[i].downFor(path)
}

// InUse returns the fallback that first attempts go to and since when, or 0.
func (g *Group) InUse() (int, time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range g.origins {
		if !g.origins[i].downForAll() {
			return i, g.origins[0].downSince
		}
	}
	return 0, time.Time{}
}
