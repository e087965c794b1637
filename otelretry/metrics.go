package otelretry

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	otelmetric "go.opentelemetry.io/otel/metric"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/metric"
)

// Metrics returns a Config.OnEvent that keeps the counters of [httpretry.Metrics]:
// httpretry.calls, httpretry.retries, httpretry.stops, httpretry.failures,
// httpretry.body_failures and httpretry.wait, with promretry's labels as attributes.
func Metrics(provider otelmetric.MeterProvider) (func(context.Context, httpretry.Event), error) {
	meter := provider.Meter("github.com/httpretry/httpretry/otelretry")
	r, errs := new(recorder), make([]error, len(metric.Counters))
	for id, c := range metric.Counters {
		name, unit, help := "httpretry."+c.Name, otelmetric.WithUnit(c.Unit), otelmetric.WithDescription(c.Help)
		if metric.ID(id) == metric.Wait {
			r.wait, errs[id] = meter.Float64Counter(name, unit, help)
		} else {
			r.counters[id], errs[id] = meter.Int64Counter(name, unit, help)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return r.record, nil
}

type recorder struct {
	counters [len(metric.Counters)]otelmetric.Int64Counter
	wait     otelmetric.Float64Counter
	options  sync.Map // It has the attributes of each series, built once.
}

func (r *recorder) record(ctx context.Context, e httpretry.Event) {
	counted := metric.Event{Kind: string(e.Kind), CallKind: e.CallKind(), Reason: string(e.Reason), Cause: e.Cause, Retries: e.Retries, Wait: e.Wait}
	counted.Count(func(id metric.ID, value string, n float64) {
		if options := r.attributes(series{e.Policy, metric.Counters[id].Label, value}); id == metric.Wait {
			r.wait.Add(ctx, n, options...)
		} else {
			r.counters[id].Add(ctx, int64(n), options...)
		}
	})
}

type series struct{ policy, label, value string }

func (r *recorder) attributes(s series) []otelmetric.AddOption {
	options, ok := r.options.Load(s)
	if !ok {
		attributes := []attribute.KeyValue{attribute.String("policy", s.policy)}
		if s.label != "" {
			attributes = append(attributes, attribute.String(s.label, s.value))
		}
		options = []otelmetric.AddOption{otelmetric.WithAttributes(attributes...)}
		r.options.Store(s, options)
	}
	return options.([]otelmetric.AddOption)
}
