package deploy_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/httpretry/httpretry/promretry"
)

const (
	// Calls succeed at first, so that the failure's series appear in mid-run.
	healthyMinutes = 5
	// brokenMinutes is long enough for an alert's window and then its wait.
	brokenMinutes = 15
	// callsPerMinute is a quiet client's rate, just enough for the alerts' least counts.
	callsPerMinute = 10
)

// TestAlertTestsUseWhatTheLibraryEmits plays each incident, and compares the scrapes
// with the input of promtool's test of the same name. On a mismatch, it prints the
// lines to paste.
func TestAlertTestsUseWhatTheLibraryEmits(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	inputs := readInputs(t)
	for name, in := range incidents {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var emitted []string
				samples := play(t, in)
				for _, series := range slices.Sorted(maps.Keys(samples)) {
					metric, _, _ := strings.Cut(series, "{")
					if strings.Contains(string(rules), metric) {
						emitted = append(emitted, inputLine(series, notation(samples[series])))
					}
				}
				assert.True(t, slices.Equal(emitted, inputs[name]), "the input_series of %q must be:\n%s", name, strings.Join(emitted, "\n"))
			})
		})
	}
}

func inputLine(series, values string) string {
	return fmt.Sprintf("- {series: '%s', values: %q}", series, values)
}

// readInputs returns the input series of each of promtool's tests.
func readInputs(t *testing.T) map[string][]string {
	text, err := os.ReadFile("alerts_test.yml")
	require.NoError(t, err)
	var file struct {
		Tests []struct {
			Name  string
			Input []struct{ Series, Values string } `yaml:"input_series"`
		}
	}
	require.NoError(t, yaml.Unmarshal(text, &file))
	inputs := map[string][]string{}
	for _, test := range file.Tests {
		for _, in := range test.Input {
			inputs[test.Name] = append(inputs[test.Name], inputLine(in.Series, in.Values))
		}
	}
	return inputs
}

// play returns the value of each series after each minute, from when it appears.
func play(t *testing.T, in incident) map[string][]float64 {
	source, call := in.start(t)
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, promretry.Register(registry, source))

	samples := map[string][]float64{}
	for minute := range healthyMinutes + brokenMinutes {
		for range callsPerMinute {
			next := time.After(time.Minute / callsPerMinute)
			call(minute >= healthyMinutes)
			<-next
		}
		families, err := registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			for _, m := range family.GetMetric() {
				series := family.GetName() + `{job="app"`
				for _, label := range m.GetLabel() {
					series += fmt.Sprintf(",%s=%q", label.GetName(), label.GetValue())
				}
				samples[series+"}"] = append(samples[series+"}"], m.GetCounter().GetValue())
			}
		}
	}
	return samples
}

// notation writes samples as promtool reads them: "_x5" is five missing samples, and
// "10+10x2" is 10, 20 and 30.
func notation(samples []float64) string {
	var runs []string
	if missing := healthyMinutes + brokenMinutes - len(samples); missing > 0 {
		runs = append(runs, fmt.Sprint("_x", missing))
	}
	for len(samples) > 1 {
		step, n := samples[1]-samples[0], 2
		for n < len(samples) && samples[n]-samples[n-1] == step {
			n++
		}
		runs, samples = append(runs, fmt.Sprintf("%v+%vx%d", samples[0], step, n-1)), samples[n:]
	}
	if len(samples) == 1 {
		runs = append(runs, fmt.Sprint(samples[0]))
	}
	return strings.Join(runs, " ")
}
