// Package promretry exports the counts of a Transport or a Retrier to Prometheus.
//
//	err := promretry.Register(prometheus.DefaultRegisterer, transport)
package promretry

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/metric"
)

// A Source is a [*httpretry.Transport], a [*httpretry.Retrier], or anything else
// that has their counts.
type Source interface {
	Metrics() map[string]httpretry.Metrics
}

// Register makes r report the sources' counts whenever it is scraped. It may be
// called again with other sources, and the counts of policies with the same name
// add up. r keeps the sources for good, so register ones that last.
//
// A source that is registered twice counts once, unless it is of a kind that Go
// cannot compare, such as a function.
func Register(r prometheus.Registerer, sources ...Source) error {
	if slices.ContainsFunc(sources, isNil) {
		return errors.New("promretry: a source is nil")
	}
	c, err := collectorOf(r)
	if err != nil {
		return fmt.Errorf("promretry: %w", err)
	}
	for _, source := range sources {
		c.add(source)
	}
	return nil
}

// isNil finds a source that would panic later, in a scrape.
func isNil(source Source) bool {
	v := reflect.ValueOf(source)
	return !v.IsValid() || (v.Kind() == reflect.Pointer && v.IsNil())
}

// collectorOf returns r's collector, and registers one if r has none.
func collectorOf(r prometheus.Registerer) (*collector, error) {
	c := new(collector)
	err := r.Register(c)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := taken.ExistingCollector.(*collector); ok {
			return existing, nil
		}
	}
	return c, err
}

var (
	waitingDesc  = prometheus.NewDesc("httpretry_waiting_calls", "Calls that are now waiting to make an attempt.", []string{"policy"}, nil)
	counterDescs = describeCounters()
)

func describeCounters() (descs [len(metric.Counters)]*prometheus.Desc) {
	for id, c := range metric.Counters {
		name := "httpretry_" + c.Name + "_total"
		labels := []string{"policy", c.Label}
		if metric.ID(id) == metric.Wait {
			name = "httpretry_" + c.Name + "_seconds_total"
			labels = []string{"policy"}
		}
		descs[id] = prometheus.NewDesc(name, c.Help, labels, nil)
	}
	return descs
}

// A collector reports the sum of all the sources of one registry.
type collector struct {
	mu      sync.Mutex
	sources []Source // only ever appended to
}

func (c *collector) add(source Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reflect.ValueOf(source).Comparable() && slices.Contains(c.sources, source) {
		return
	}
	c.sources = append(c.sources, source)
}

func (*collector) Describe(descs chan<- *prometheus.Desc) {
	descs <- waitingDesc
	for _, desc := range counterDescs {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	sources := c.sources
	c.mu.Unlock()

	all := totals{}
	for _, source := range sources {
		for policy, m := range source.Metrics() {
			all.add(policy, m)
		}
	}
	for s, total := range all {
		metrics <- s.sample(total)
	}
}

// A series is one metric with one set of labels.
type series struct {
	desc   *prometheus.Desc
	policy string
	label  string // value of the metric's other label; empty if it has none
}

func (s series) sample(value float64) prometheus.Metric {
	kind := prometheus.CounterValue
	if s.desc == waitingDesc {
		kind = prometheus.GaugeValue
	}
	labels := []string{s.policy}
	if s.label != "" {
		labels = append(labels, s.label)
	}
	sample, err := prometheus.NewConstMetric(s.desc, kind, value, labels...)
	if err != nil { // A source of the user's own may give any text as a label.
		return prometheus.NewInvalidMetric(s.desc, err)
	}
	return sample
}

// totals holds the value of each series during one scrape.
type totals map[series]float64

func (t totals) add(policy string, m httpretry.Metrics) {
	t[series{desc: waitingDesc, policy: policy}] += float64(m.Waiting)
	t[series{desc: counterDescs[metric.Wait], policy: policy}] += m.WaitSeconds
	addEach(t, metric.Calls, policy, map[string]int64{
		"successful_without_retry": m.SuccessfulWithoutRetry,
		"successful_with_retry":    m.SuccessfulWithRetry,
		"failed_without_retry":     m.FailedWithoutRetry,
		"failed_with_retry":        m.FailedWithRetry,
	})
	addEach(t, metric.Retries, policy, m.Retries)
	addEach(t, metric.Failures, policy, m.Failures)
	addEach(t, metric.BodyFailures, policy, m.BodyFailures)
	addEach(t, metric.Stops, policy, m.Stops)
	// An alert reads this series, and rate() misses the first rise of a new one.
	addEach(t, metric.Stops, policy, map[httpretry.Reason]int64{httpretry.ReasonBudget: 0})
}

func addEach[K ~string](t totals, id metric.ID, policy string, counts map[K]int64) {
	for label, n := range counts {
		t[series{desc: counterDescs[id], policy: policy, label: string(label)}] += float64(n)
	}
}
