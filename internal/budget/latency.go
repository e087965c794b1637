package budget

import "time"

const (
	// window is about how many answers make up a recent mean. Fewer would follow
	// chance, and more would be slow to see a change.
	window = 16

	// fewSamples is the fewest attempts that anything is judged by. A small client
	// sees few before it has to act.
	fewSamples = 4

	// baselineDrift is the time in which the baseline may double, so that an origin
	// that has become slower for good soon counts as normal.
	baselineDrift = 10 * time.Second

	// quickFactor is how many times longer one time must be than another to differ in kind.
	quickFactor = 3

	// noise is a difference in time that a network or a scheduler can make alone.
	noise = 50 * time.Millisecond

	// usualTimeout is a short timeout. It stands for the time of a failure until one
	// has been timed, and a gateway that gives up sooner has not waited at all.
	usualTimeout = time.Second
)

// latency keeps how long an origin's answers take.
type latency struct {
	success  time.Duration // mean of recent successes
	baseline time.Duration // lowest that success has lately been
	last     time.Duration // time that the last success took
	lastAt   time.Time     // when the last success came
	samples  int           // successes in the mean

	failure      time.Duration // near the longest of recent failures
	failureKnown bool          // a failure has been timed
	stalledAt    time.Time     // when attempts last timed out one after another; zero if never
}

func (l *latency) succeeded(now time.Time, took time.Duration) {
	l.samples = min(l.samples+1, window)
	l.success += (took - l.success) / time.Duration(l.samples)
	if l.samples < fewSamples {
		l.baseline = l.success
	} else {
		drift := min(float64(now.Sub(l.lastAt))/float64(baselineDrift), 1)
		rise := time.Duration(drift * float64(max(l.baseline, noise/quickFactor)))
		l.baseline = min(l.baseline+rise, l.success)
	}
	l.last = took
	l.lastAt = now
}

func (l *latency) failed(took time.Duration) {
	l.failure = max(took, l.failure+(took-l.failure)/window)
	l.failureKnown = true
}

// explain returns what a failure amounts to, given the time it took, which is zero if unknown.
func (l *latency) explain(kind Failure, took time.Duration) Failure {
	if kind == GatewayTimedOut {
		if took < max(usualTimeout, 2*l.baseline) {
			return Refused
		}
		kind = TimedOut
	}
	if kind == TimedOut && l.samples > 0 && quickFactor*max(l.success, l.last) < took {
		return Unreached // Others are answered quickly, so it was lost and not queued.
	}
	return kind
}

func (l *latency) afterStall(now time.Time) bool {
	return !l.stalledAt.IsZero() && now.Sub(l.stalledAt) < forgetAfter
}

// ofFailure returns about how long a failure takes.
func (l *latency) ofFailure() time.Duration {
	if !l.failureKnown {
		return usualTimeout
	}
	return l.failure
}

// beyondFailure returns a time that is far longer than failures take.
func (l *latency) beyondFailure() time.Duration { return quickFactor*l.ofFailure() + noise }

// queueing reports whether requests seem to be queueing at the origin: answers
// have become far slower, or are not yet quick after a stall.
func (l *latency) queueing(now time.Time) bool {
	slower := l.success > quickFactor*l.baseline+noise
	return slower || (l.afterStall(now) && quickFactor*l.last > l.ofFailure())
}
