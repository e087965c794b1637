package promretry_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

type counts map[string]httpretry.Metrics

func (c counts) Metrics() map[string]httpretry.Metrics { return c }

type sourceFunc func() map[string]httpretry.Metrics

func (f sourceFunc) Metrics() map[string]httpretry.Metrics { return f() }

// A wrapper's type can be compared, but its value may not be.
type wrapper struct{ promretry.Source }

func TestSourcesOfAnyKindAddUp(t *testing.T) {
	one := counts{"api": {Waiting: 1}}
	for name, tc := range map[string]struct {
		source promretry.Source
		want   float64
	}{
		"a pointer":         {&one, 1},
		"a wrapped pointer": {wrapper{&one}, 1},
		"a map":             {one, 2},
		"a function":        {sourceFunc(one.Metrics), 2},
		"a wrapped map":     {wrapper{one}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			registry := prometheus.NewPedanticRegistry()
			require.NoError(t, promretry.Register(registry, tc.source))
			require.NoError(t, promretry.Register(registry, tc.source))
			families, err := registry.Gather()
			require.NoError(t, err)
			var waiting float64
			for _, family := range families {
				waiting += family.GetMetric()[0].GetGauge().GetValue()
			}
			assert.InDelta(t, tc.want, waiting, 0)
		})
	}
}

func TestNilSourceIsAnError(t *testing.T) {
	for _, source := range []promretry.Source{nil, (*httpretry.Transport)(nil)} {
		assert.ErrorContains(t, promretry.Register(prometheus.NewRegistry(), source), "nil")
	}
}

func TestBadLabelIsAnErrorOfTheScrape(t *testing.T) {
	registry := prometheus.NewRegistry()
	require.NoError(t, promretry.Register(registry, counts{"\xff": {}}))
	_, err := registry.Gather()
	assert.ErrorContains(t, err, "UTF-8")
}
