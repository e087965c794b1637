package budget

import "time"

const (
	// gapWindow is about how many first attempts make up the usual gap. That knows
	// a steady rate to within a tenth.
	gapWindow = 64

	// poolGaps is how many usual gaps without a new call show that every caller is
	// waiting. Random arrivals leave such a gap once in 20,000 times.
	poolGaps = 10

	// promptGap is the most that a worker takes between two calls, if it has nothing
	// else to do. It allows for a busy scheduler.
	promptGap = 10 * time.Millisecond

	// promptMemory is how many starts a prompt one vouches for, itself included, so
	// that one pause does not hide a pool.
	promptMemory = 2

	// More than largePool calls that wait while no new one starts are a burst or a pool,
	// however they began. Callers with a schedule of their own do not all stop at once.
	largePool = 16
)

// callers describes the calls to one origin: how often they start, and whether
// they come from a pool of workers, which starts no call while its others wait.
type callers struct {
	gap       time.Duration // usual time between first attempts, when nothing holds them up
	samples   int           // first attempts in that mean
	lastStart time.Time     // when a call last started
	lastEnd   time.Time     // when a call last succeeded, or ended after a failure
	prompt    int           // positive while calls start as soon as others end
	streak    int           // calls in a row that have started so

	failing int // calls that have had a failure and have not ended
	pool    int // number of workers; zero if the callers are no pool

	lastOverlap time.Time     // when a call last started beside a failing one; zero if never
	alone       time.Duration // how long failing calls have lasted since then, in all
}

// noticePool looks for a pool: calls are waiting, and new ones have stopped.
func (c *callers) noticePool(now time.Time) {
	if now.Sub(c.lastStart) >= poolGaps*c.cautiousGap() {
		c.pool = max(c.pool, c.failing)
	}
}

// start records a first attempt.
func (c *callers) start(now time.Time) {
	gap := now.Sub(c.lastStart)
	rest := now.Sub(c.lastEnd)
	c.prompt = max(c.prompt-1, 0)
	if rest < promptGap {
		c.prompt = promptMemory
		c.streak++
	} else {
		c.streak = 0
	}
	if c.failing >= c.pool { // A pool starts no call while every worker is busy.
		c.pool = 0
	}
	if c.failing > 0 {
		c.overlap(now)
	}
	if c.pool > 0 || c.polling() {
		gap = min(gap, rest)
	}
	c.samples = min(c.samples+1, gapWindow)
	c.gap += (gap - c.gap) / time.Duration(c.samples)
	c.lastStart = now
}

// join records a call's first failure.
func (c *callers) join(now time.Time) {
	if c.failing > 0 {
		c.overlap(now)
	}
	c.failing++
	c.noticePool(now)
}

func (c *callers) overlap(now time.Time) {
	c.lastOverlap = now
	c.alone = 0
}

// leave records the end of a call that had joined.
func (c *callers) leave(now time.Time) {
	c.noticePool(now)
	c.failing--
	if c.failing == 0 {
		c.alone += now.Sub(c.lastStart)
	}
	c.lastEnd = now
}

// blocked reports whether the callers would send more at once if they were not
// waiting, so that a retry certainly takes the place of a first attempt.
func (c *callers) blocked() bool { return c.pool > largePool || (c.pool > 0 && c.prompt > 0) }

// workers returns how many workers are known to wait, if each starts its next call as soon
// as its last has ended. It returns zero for other callers.
func (c *callers) workers() int {
	if c.blocked() || c.streak >= largePool {
		return max(c.pool, c.failing)
	}
	return 0
}

// polling reports whether each call waits for the one before. Calls that started on a
// schedule of their own would have overlapped by now.
func (c *callers) polling() bool {
	return c.failing <= 1 && c.alone > idleGaps*c.cautiousGap()
}

// inLoop reports whether the one failing call is a loop's, so that its retries only put
// off the loop's next call.
func (c *callers) inLoop() bool {
	return c.failing == 1 && (c.polling() || (c.blocked() && c.pool == 1))
}

// isAlone reports whether one call is failing, at an origin where calls do not overlap.
func (c *callers) isAlone(now time.Time) bool {
	return c.failing == 1 && now.Sub(c.lastOverlap) > forgetAfter
}

// cautiousGap returns the usual gap, made longer while few calls have been seen.
func (c *callers) cautiousGap() time.Duration {
	return c.gap + fewSamples*c.gap/time.Duration(max(c.samples, 1))
}
