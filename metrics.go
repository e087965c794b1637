package httpretry

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	calls, retries, stops, waited *prometheus.CounterVec
	waiting                       *prometheus.GaugeVec
}

func newMetrics(r prometheus.Registerer) (*metrics, error) {
	if r == nil {
		return nil, nil
	}
	var errs []error
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return register(r, &errs, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels))
	}
	m := &metrics{
		calls:   counter("httpretry_calls_total", "Calls that have ended, each counted once.", "policy", "kind"),
		retries: counter("httpretry_retries_total", "Retries that were sent, by the failure that caused them.", "policy", "cause"),
		stops:   counter("httpretry_stops_total", "Failures that were not tried again, by reason.", "policy", "reason"),
		waited:  counter("httpretry_wait_seconds_total", "Time that calls spent waiting to make an attempt.", "policy"),
		waiting: register(r, &errs, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "httpretry_waiting_calls", Help: "Calls that are now waiting to make an attempt.",
		}, []string{"policy"})),
	}
	return m, errors.Join(errs...)
}

// register returns c, or its twin if another transport came first.
func register[C prometheus.Collector](r prometheus.Registerer, errs *[]error, c C) C {
	err := r.Register(c)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if other, ok := taken.ExistingCollector.(C); ok {
			return other
		}
	}
	if err != nil {
		*errs = append(*errs, fmt.Errorf("httpretry: Registerer: %w", err))
	}
	return c
}

// meters are the series of one policy, looked up once. Nil meters do nothing.
type meters struct {
	all       *metrics
	firstTime prometheus.Counter
	waited    prometheus.Counter
	waiters   prometheus.Gauge
}

func (m *metrics) forPolicy(name string) *meters {
	if m == nil {
		return nil
	}
	// Alerts read these, and rate() misses the first rise of a new series.
	for _, kind := range []string{successfulWithRetry, failedWithoutRetry, failedWithRetry} {
		m.calls.WithLabelValues(name, kind)
	}
	m.stops.WithLabelValues(name, string(ReasonBudget))
	return &meters{
		all:       m,
		firstTime: m.calls.WithLabelValues(name, successfulWithoutRetry),
		waited:    m.waited.WithLabelValues(name),
		waiters:   m.waiting.WithLabelValues(name),
	}
}

func (m *meters) record(e *Event) {
	if m == nil || e.Kind == EventRetry || e.Kind == EventWaiting {
		return
	}
	if kind := e.CallKind(); kind != "" {
		m.all.calls.WithLabelValues(e.Policy, kind).Inc()
	}
	for _, cause := range e.Retries {
		m.all.retries.WithLabelValues(e.Policy, cause).Inc()
	}
	if e.Reason != "" {
		m.all.stops.WithLabelValues(e.Policy, string(e.Reason)).Inc()
	}
	if e.Wait > 0 {
		m.waited.Add(e.Wait.Seconds())
	}
}

func (m *meters) waiting(change float64) {
	if m != nil {
		m.waiters.Add(change)
	}
}
