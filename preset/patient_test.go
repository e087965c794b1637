package preset_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/preset"
)

func patientClient(t *testing.T, d time.Duration) sim.Client {
	return func(base http.RoundTripper) http.RoundTripper {
		transport, err := httpretry.New(httpretry.Config{Base: base, Policy: preset.Patient(d)})
		require.NoError(t, err)
		return transport
	}
}

func TestPatientRunHasNoFailure(t *testing.T) {
	for _, run := range sim.HardTools {
		t.Run(run.Name, func(t *testing.T) {
			for seed := range uint64(3) {
				synctest.Test(t, func(t *testing.T) {
					run.Seed = seed
					got := run.Run(patientClient(t, 5*time.Minute))
					assert.Zero(t, got.Failed)
					assert.Less(t, got.Load(), 2.5)
					assert.Less(t, got.Took, 10*time.Minute)
				})
			}
		})
	}
}

func TestPatientGivesUpAfterItsTime(t *testing.T) {
	for d, want := range map[time.Duration]time.Duration{0: 2 * time.Minute, 5 * time.Minute: 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			got := sim.Scenario{Workers: 10, Calls: 10, Server: sim.Outage(0, time.Hour)}.Run(patientClient(t, d))
			assert.InDelta(t, want, got.MedianFailure(), float64(time.Second))
			assert.InDelta(t, want, got.Slowest(), float64(time.Second))
		})
	}
}
