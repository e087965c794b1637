package failover

import "time"

const (
	// downAfter failures in a row are seldom chance, even at a flaky origin.
	downAfter = 5
	// upAfter probes must succeed in a row, so that an origin that half works does
	// not get all the traffic back.
	upAfter = 3

	// Probes come less and less often, since each may cost its call a timeout. The
	// longest gap bounds how late traffic returns.
	firstProbeGap   = time.Second
	longestProbeGap = 8 * time.Second
	// unsafeProbeAfter is how long a probe may be overdue before a call that cannot
	// move on is risked. Otherwise a client that only POSTs would never return.
	unsafeProbeAfter = time.Minute

	// staleAfter is the age at which a failure says nothing of an origin any more.
	staleAfter = 30 * time.Second
	// maxPaths bounds the memory for one origin. It is far more than downAfter needs.
	maxPaths = 64
)

// A Path identifies what a call asks for, apart from any identifiers.
type Path uint32

// health is what one origin has done since it last worked. The zero value is an
// origin that works.
type health struct {
	failures int                   // failures in a row
	failedAt time.Time             // time of the latest failure
	paths    map[Path]pathFailures // those failures by path, less any that were struck out

	downSince time.Time     // zero while the origin is up
	probeAt   time.Time     // when the next probe is due
	probeGap  time.Duration // time between the latest probe and the next
	probes    int           // good answers in a row while it is down
}

// pathFailures are the failures of one path at one origin.
type pathFailures struct {
	count           int
	servedElsewhere bool // another origin has served the path since the first of them
}

func (h *health) down() bool { return !h.downSince.IsZero() }

// downForAll reports whether the origin is down, and one broken path cannot explain that.
func (h *health) downForAll() bool {
	return h.down() && (len(h.paths) > 1 || h.anyServedElsewhere())
}

func (h *health) downFor(path Path) bool {
	return h.downForAll() || (h.down() && h.paths[path].count > 0)
}

func (h *health) anyServedElsewhere() bool {
	for _, f := range h.paths {
		if f.servedElsewhere {
			return true
		}
	}
	return false
}

// evidence returns the number of failures that have not been struck out.
func (h *health) evidence() int {
	total := 0
	for _, f := range h.paths {
		total += f.count
	}
	return total
}

// badness ranks the origins for a retry. Zero is the best.
func (h *health) badness(path Path, now time.Time) int {
	switch {
	case now.Sub(h.failedAt) > staleAfter:
		return 0
	case h.downFor(path):
		return 2 * downAfter // worse than any origin that is up
	}
	return min(h.failures, downAfter)
}

func (h *health) failed(path Path, now time.Time) {
	h.failures++
	h.failedAt = now
	h.probes = 0
	if h.paths == nil {
		h.paths = map[Path]pathFailures{}
	}
	if f, known := h.paths[path]; known || len(h.paths) < maxPaths {
		f.count++
		h.paths[path] = f
	}
	if !h.down() && h.evidence() >= downAfter {
		h.downSince = now
		h.probeGap = firstProbeGap
		h.probeAt = now.Add(firstProbeGap)
	}
}

// failedElsewhere strikes out the failures of a path that no origin serves.
func (h *health) failedElsewhere(path Path) {
	if f, known := h.paths[path]; !known || f.servedElsewhere {
		return
	}
	delete(h.paths, path)
	if h.evidence() < downAfter && !h.anyServedElsewhere() {
		h.downSince = time.Time{}
	}
}

func (h *health) servedElsewhere(path Path) {
	if f, known := h.paths[path]; known {
		f.servedElsewhere = true
		h.paths[path] = f
	}
}

// answered records a good answer, and reports whether the origin now works.
func (h *health) answered(now time.Time) bool {
	h.probes++
	if h.downForAll() && h.probes < upAfter {
		h.probeAt = now.Add(-unsafeProbeAfter) // The next call of any kind may follow.
		return false
	}
	*h = health{}
	return true
}

// takeProbe reports whether a call should probe the origin now, and if so schedules the next.
func (h *health) takeProbe(canMove bool, now time.Time) bool {
	overdue := now.Sub(h.probeAt)
	if overdue < 0 || (!canMove && overdue < unsafeProbeAfter) {
		return false
	}
	h.probeGap = min(2*h.probeGap, longestProbeGap)
	h.probeAt = now.Add(h.probeGap)
	return true
}
