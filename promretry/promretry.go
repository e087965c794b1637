// Package promretry exports the counts of a Transport or a Retrier to Prometheus.
//
//	err := promretry.Register(prometheus.DefaultRegisterer, transport)
package promretry

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/metric"
)

// A Source is a [*httpretry.Transport] or a [*httpretry.Retrier].
type Source interface {
	Metrics() map[string]httpretry.Metrics
}

// Register makes r report the sources' counts whenever it is scraped. It may be
// called again with other sources, and the counts of policies with the same name
// add up. r keeps the sources for good, so register ones that last.
func Register(r prometheus.Registerer, sources ...Source) error {
	c := new(collector)
	err := r.Register(c)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if first, ok := taken.ExistingCollector.(*collector); ok {
			c, err = first, nil
		}
	}
	if err != nil {
		return fmt.Errorf("promretry: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range sources {
		if !slices.Contains(c.sources, s) {
			c.sources = append(c.sources, s)
		}
	}
	return nil
}

var (
	waiting  = prometheus.NewDesc("httpretry_waiting_calls", "Calls that are now waiting to make an attempt.", []string{"policy"}, nil)
	counters = func() (descs [len(metric.Counters)]*prometheus.Desc) {
		for id, c := range metric.Counters {
			name, labels := "httpretry_"+c.Name+"_total", []string{"policy", c.Label}
			if metric.ID(id) == metric.Wait {
				name, labels = "httpretry_"+c.Name+"_seconds_total", labels[:1]
			}
			descs[id] = prometheus.NewDesc(name, c.Help, labels, nil)
		}
		return descs
	}()
)

type collector struct {
	mu      sync.Mutex
	sources []Source
}

func (*collector) Describe(descs chan<- *prometheus.Desc) {
	descs <- waiting
	for _, desc := range counters {
		descs <- desc
	}
}

type series struct {
	desc          *prometheus.Desc
	policy, value string
}

type sums map[series]float64

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	sources := c.sources
	c.mu.Unlock()

	all := sums{}
	for _, source := range sources {
		for policy, m := range source.Metrics() {
			all.add(policy, m)
		}
	}
	for s, sum := range all {
		kind, labels := prometheus.CounterValue, []string{s.policy, s.value}
		if s.desc == waiting {
			kind = prometheus.GaugeValue
		}
		if s.value == "" {
			labels = labels[:1]
		}
		metrics <- prometheus.MustNewConstMetric(s.desc, kind, sum, labels...) // A policy's name is valid UTF-8.
	}
}

func (s sums) add(policy string, m httpretry.Metrics) {
	s[series{waiting, policy, ""}] += float64(m.Waiting)
	s[series{counters[metric.Wait], policy, ""}] += m.WaitSeconds
	addEach(s, metric.Calls, policy, map[string]int64{
		"successful_without_retry": m.SuccessfulWithoutRetry, "successful_with_retry": m.SuccessfulWithRetry,
		"failed_without_retry": m.FailedWithoutRetry, "failed_with_retry": m.FailedWithRetry,
	})
	addEach(s, metric.Retries, policy, m.Retries)
	addEach(s, metric.Failures, policy, m.Failures)
	addEach(s, metric.BodyFailures, policy, m.BodyFailures)
	addEach(s, metric.Stops, policy, m.Stops)
	// An alert reads this, and rate() misses the first rise of a new series.
	addEach(s, metric.Stops, policy, map[httpretry.Reason]int64{httpretry.ReasonBudget: 0})
}

func addEach[K ~string](s sums, id metric.ID, policy string, counts map[K]int64) {
	for value, n := range counts {
		s[series{counters[id], policy, string(value)}] += float64(n)
	}
}
