package otelretry

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/httpretry/httpretry"
)

// Metrics returns a Config.OnEvent that keeps the counters that a Registerer
// would get: httpretry.calls, httpretry.retries, httpretry.stops and
// httpretry.wait, with the same attributes.
func Metrics(provider metric.MeterProvider) (func(context.Context, httpretry.Event), error) {
	meter := provider.Meter("github.com/httpretry/httpretry/otelretry")
	var errs []error
	counter := func(name, unit, help, key string) *labelled {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return &labelled{counter: c, key: attribute.Key(key)}
	}
	calls := counter("httpretry.calls", "{call}", "Calls that have ended, each counted once.", "kind")
	retries := counter("httpretry.retries", "{retry}", "Retries that were sent, by the failure that caused them.", "cause")
	stops := counter("httpretry.stops", "{call}", "Failures that were not tried again, by reason.", "reason")
	waited, err := meter.Float64Counter("httpretry.wait", metric.WithUnit("s"), metric.WithDescription("Time that calls spent waiting to make an attempt."))
	if err = errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}

	return func(ctx context.Context, e httpretry.Event) {
		if e.Kind == httpretry.EventRetry || e.Kind == httpretry.EventWaiting {
			return // it is counted once it has been sent
		}
		calls.add(ctx, e.Policy, e.CallKind())
		stops.add(ctx, e.Policy, string(e.Reason))
		for _, cause := range e.Retries {
			retries.add(ctx, e.Policy, cause)
		}
		if e.Wait > 0 {
			waited.Add(ctx, e.Wait.Seconds(), metric.WithAttributes(attribute.String("policy", e.Policy)))
		}
	}, nil
}

// A labelled counter builds each set of attributes once.
type labelled struct {
	counter metric.Int64Counter
	key     attribute.Key
	options sync.Map // [2]string to []metric.AddOption
}

func (l *labelled) add(ctx context.Context, policy, value string) {
	if value == "" {
		return
	}
	options, ok := l.options.Load([2]string{policy, value})
	if !ok {
		options = []metric.AddOption{metric.WithAttributes(attribute.String("policy", policy), l.key.String(value))}
		l.options.Store([2]string{policy, value}, options)
	}
	l.counter.Add(ctx, 1, options.([]metric.AddOption)...)
}
