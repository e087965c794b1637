package httpretry

import (
	"sync"
	"sync/atomic"

	"github.com/httpretry/httpretry/internal/metric"
)

// Metrics are the counts of one policy since its [Transport] or [Retrier] was made.
// All but Waiting and BodyFailures move when a call ends. Package promretry exports them.
type Metrics struct {
	// Each call is of one kind. See [Event.CallKind].
	SuccessfulWithoutRetry, SuccessfulWithRetry int64
	FailedWithoutRetry, FailedWithRetry         int64

	Retries      map[string]int64 // retries that were sent, by [Event].Cause
	Failures     map[string]int64 // calls that failed, by the cause of their last failure
	BodyFailures map[string]int64 // response bodies that broke or stalled, by cause
	Stops        map[Reason]int64 // failures that were not tried again, by reason

	WaitSeconds float64 // in backoff, for the budget and for the throttle
	Waiting     int     // calls that are waiting now
}

// Metrics returns a copy of the counts, by Policy.Name. They are always kept.
func (t *Transport) Metrics() map[string]Metrics { return t.engine.snapshotMetrics() }

// Metrics returns a copy of the counts, by Policy.Name. They are always kept.
func (r *Retrier) Metrics() map[string]Metrics { return r.engine.snapshotMetrics() }

// metrics has the meters of every name that a policy has had, so that counts go on
// through SetPolicies.
type metrics struct{ byName sync.Map }

func (m *metrics) forPolicy(name string) *meters {
	found, ok := m.byName.Load(name)
	if !ok {
		found, _ = m.byName.LoadOrStore(name, new(meters))
	}
	return found.(*meters)
}

// meters are the counts of one policy.
type meters struct {
	firstTime atomic.Int64 // calls that succeeded at once, which must take no lock
	waiters   atomic.Int64 // calls that are waiting now

	mu     sync.Mutex
	counts [len(metric.Counters)][]labelledCount
}

// A labelledCount is kept in a slice, since a counter has few values of its label.
type labelledCount struct {
	value string
	n     float64
}

func (m *meters) waiting(change int64) { m.waiters.Add(change) }

func (m *meters) record(e *Event) {
	if e.Kind == EventRetry || e.Kind == EventWaiting {
		return // They count for nothing, and are too many to take the lock for.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	counted := metric.Event{Kind: string(e.Kind), CallKind: e.CallKind(), Reason: string(e.Reason), Cause: e.Cause, Retries: e.Retries, Wait: e.Wait}
	counted.Count(m.add)
}

func (m *meters) add(id metric.ID, value string, n float64) {
	for i := range m.counts[id] {
		if c := &m.counts[id][i]; c.value == value {
			c.n += n
			return
		}
	}
	m.counts[id] = append(m.counts[id], labelledCount{value, n})
}

func (e *engine) snapshotMetrics() map[string]Metrics {
	e.current() // The default policy is listed even before its first call.
	all := map[string]Metrics{}
	for name, m := range e.observers.metrics.byName.Range {
		all[name.(string)] = m.(*meters).snapshot()
	}
	return all
}

func (m *meters) snapshot() Metrics {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls := byLabel[string](m.counts[metric.Calls])
	var waited float64 // A Duration would overflow within days, if many calls wait.
	for _, c := range m.counts[metric.Wait] {
		waited += c.n
	}
	return Metrics{
		SuccessfulWithoutRetry: calls[successfulWithoutRetry] + m.firstTime.Load(),
		SuccessfulWithRetry:    calls[successfulWithRetry],
		FailedWithoutRetry:     calls[failedWithoutRetry],
		FailedWithRetry:        calls[failedWithRetry],
		Retries:                byLabel[string](m.counts[metric.Retries]),
		Failures:               byLabel[string](m.counts[metric.Failures]),
		BodyFailures:           byLabel[string](m.counts[metric.BodyFailures]),
		Stops:                  byLabel[Reason](m.counts[metric.Stops]),
		WaitSeconds:            waited,
		Waiting:                int(m.waiters.Load()),
	}
}

func byLabel[K ~string](counts []labelledCount) map[K]int64 {
	if len(counts) == 0 {
		return nil
	}
	values := make(map[K]int64, len(counts))
	for _, c := range counts {
		values[K(c.value)] = int64(c.n)
	}
	return values
}
