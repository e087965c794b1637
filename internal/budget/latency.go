package budget

import "time"

const (
	// latencyWindow is about how many answers make up a usual time.
	latencyWindow = 16

	// baselineSamples is how many successes give the first baseline. A small client
	// sees few before a backlog builds up.
	baselineSamples = 3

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

	// stallMemory is how long after a stall answers are compared with its timeout.
	stallMemory = 30 * time.Second
)

// latency keeps how long an origin's answers take.
type latency struct {
	success  time.Duration // It is the mean of recent successes.
	baseline time.Duration // It is the lowest that success has lately been.
	last     time.Duration // The last success took this long.
	lastAt   time.Time
	samples  int

	failure      time.Duration // It is near the longest of recent failures.
	failureKnown bool
	stalledAt    time.Time
}

func (l *latency) succeeded(now time.Time, took time.Duration) {
	l.samples = min(l.samples+1, latencyWindow)
	l.success += (took - l.success) / time.Duration(l.samples)
	if l.samples <= baselineSamples {
		l.baseline = l.success
	} else {
		drift := min(float64(now.Sub(l.lastAt))/float64(baselineDrift), 1)
		l.baseline = min(l.baseline+time.Duration(drift*float64(max(l.baseline, noise/quickFactor))), l.success)
	}
	l.last, l.lastAt = took, now
}

func (l *latency) failed(took time.Duration) {
	l.failure, l.failureKnown = max(took, l.failure+(took-l.failure)/latencyWindow), true
}

// explain returns what a failure amounts to, given its time. That is zero if unknown.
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

// stalled records that attempts are timing out one after another.
func (l *latency) stalled(now time.Time) { l.stalledAt = now }

func (l *latency) afterStall(now time.Time) bool {
	return !l.stalledAt.IsZero() && now.Sub(l.stalledAt) < stallMemory
}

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
	return l.success > quickFactor*l.baseline+noise || (l.afterStall(now) && quickFactor*l.last > l.failure)
}
