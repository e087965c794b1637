package budget

import "time"

const (
	// gapWindow is about how many first attempts make up the usual gap. That knows
	// a steady rate to within a tenth.
	gapWindow = 64

	// fewSamples is how many first attempts leave the gap so uncertain that it is doubled.
	fewSamples = 4

	// poolGaps is how many usual gaps without a new call show that every caller is
	// waiting. Random arrivals leave such a gap once in 20,000 times.
	poolGaps = 10

	// promptGap is the most that a worker takes between two calls, if it has nothing
	// else to do. It allows for a busy scheduler.
	promptGap = 10 * time.Millisecond

	// promptMemory is how many starts a prompt one vouches for, itself included, so
	// that one pause does not hide a pool.
	promptMemory = 2
)

// callers describes the calls to one origin: how often they start, and whether
// they come from a pool of workers, which starts no call while its others wait.
type callers struct {
	gap       time.Duration // It is the usual time between first attempts, when nothing holds them up.
	samples   int
	lastStart time.Time
	lastEnd   time.Time // A call last succeeded then, or ended after a failure.
	prompt    int       // It is positive while calls start as soon as others end.

	failing int // It counts the calls that have had a failure and have not ended.
	pool    int // It is the number of workers, or zero if this is no pool.

	alone time.Duration // Failing calls have lasted this long, in all, since one began beside another.
}

// look notices a pool: calls are waiting, and new ones have stopped.
func (c *callers) look(now time.Time) {
	if now.Sub(c.lastStart) >= poolGaps*c.cautiousGap() {
		c.pool = max(c.pool, c.failing)
	}
}

// start records a first attempt.
func (c *callers) start(now time.Time) {
	gap, rest := now.Sub(c.lastStart), now.Sub(c.lastEnd)
	if c.prompt = max(c.prompt-1, 0); rest < promptGap {
		c.prompt = promptMemory
	}
	// It is no pool if a call starts while every worker is busy, or if the callers
	// spend much of their time elsewhere.
	elsewhere := c.failing == 0 && c.prompt == 0 && rest <= gap && rest > gap/3
	if c.failing >= c.pool || elsewhere {
		c.pool = 0
	}
	if c.failing > 0 {
		c.alone = 0
	}
	if c.pool > 0 || c.oneAtATime() {
		gap = min(gap, rest)
	}
	c.samples = min(c.samples+1, gapWindow)
	c.gap += (gap - c.gap) / time.Duration(c.samples)
	c.lastStart = now
}

// join records a call's first failure.
func (c *callers) join(now time.Time) {
	c.failing++
	c.look(now)
}

// leave records the end of a call that had joined.
func (c *callers) leave(now time.Time) {
	c.look(now)
	if c.failing--; c.failing == 0 {
		c.alone += now.Sub(c.lastStart)
	}
	c.lastEnd = now
}

// blocked reports whether the callers would send more at once if they were not
// waiting, so that a retry certainly takes the place of a first attempt.
func (c *callers) blocked() bool { return c.pool > 0 && c.prompt > 0 }

// oneAtATime reports whether each call waits for the one before, as in a loop that
// polls. Its retries then put off its next call.
func (c *callers) oneAtATime() bool { return c.failing <= 1 && c.alone > idleGaps*c.cautiousGap() }

// cautiousGap returns the usual gap, made longer while few calls have been seen.
func (c *callers) cautiousGap() time.Duration {
	return c.gap + fewSamples*c.gap/time.Duration(max(c.samples, 1))
}
