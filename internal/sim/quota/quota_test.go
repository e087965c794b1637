package quota

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func plain(base http.RoundTripper) http.RoundTripper { return base }

func TestMeters(t *testing.T) {
	const s = time.Second
	// Two units of two in 10 s are used at 1 s and 3 s, for 5 s each. A third asks at 4 s.
	for algorithm, want := range map[Algorithm]time.Duration{Bucket: 2 * s, Fixed: 6 * s, Sliding: 7 * s, Concurrency: 2 * s} {
		m := meter{algorithm: algorithm, limit: 2, window: 10 * s}
		for _, at := range []time.Duration{s, 3 * s} {
			assert.Zero(t, m.wait(1, at), algorithm)
			m.use(1, 5*s, at)
		}
		assert.Equal(t, want, m.wait(1, 4*s), algorithm)
		assert.Zero(t, m.wait(1, 4*s+want), algorithm)
	}
}

func TestScores(t *testing.T) {
	c := Case{API: API{Algorithm: Sliding, Limit: 1000, Window: time.Hour, Service: time.Second}, Processes: 1, Workers: 1, Calls: 100}
	assert.Equal(t, Score{Time: 1}, c.Play(t, plain))

	c.Limit = 25
	got := c.Play(t, plain)
	assert.InDelta(t, 75, got.Lost, 0)
	assert.InDelta(t, 75, got.Refused, 0)
	assert.InDelta(t, 0.75, got.Time, 0.01, "the calls that were lost still count")
}

func TestSeedFixesTheCases(t *testing.T) {
	for _, kind := range slices.Concat(Kinds, HeldOut) {
		cases := kind.Draw(1, 20)
		assert.Equal(t, cases, kind.Draw(1, 20), kind.Name)
		assert.NotEqual(t, cases, kind.Draw(2, 20), kind.Name)
	}
}
