package throttle

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRateGrowth(t *testing.T) {
	for name, tc := range map[string]struct {
		base   float64
		steady bool
		age    time.Duration
		want   float64
	}{
		"a first guess doubles each second":      {10, false, 3 * sec, 80},
		"and then lifts":                         {10, false, 10 * sec, 0},
		"a steady rate starts below":             {100, true, 0, 90.48},
		"is back after a period":                 {100, true, 4 * sec, 100},
		"climbs after a few":                     {100, true, 12 * sec, 222.55},
		"and lifts":                              {100, true, 21 * sec, 0},
		"a period is longer at a low rate":       {2, true, 10 * sec, 2},
		"but never longer than half of a minute": {0.1, true, 30 * sec, 0.1},
	} {
		r := learnedRate{base: tc.base, steady: tc.steady, since: epoch}
		assert.InDelta(t, tc.want, r.at(epoch.Add(tc.age)), tc.want/5000, name)
	}
}

func TestRateAfterAPause(t *testing.T) {
	for name, tc := range map[string]struct {
		before     learnedRate
		run, pause time.Duration
		want       float64
	}{
		"what was taken in the run":         {learnedRate{taken: 500}, 10 * sec, sec, 50},
		"or in the pause, if that's longer": {learnedRate{taken: 600}, sec, time.Minute, 10},
		"a paced run counts as it was":      {learnedRate{base: 100, taken: 50}, 500 * ms, ms, 100},
		"a burst after a quiet run":         {learnedRate{taken: 200, recent: 100}, time.Hour, 2 * sec, 50},
		"two windows count as one":          {learnedRate{taken: 180, quota: 99}, sec, sec, 100},
		"but not a longer run":              {learnedRate{taken: 300, quota: 99}, 2 * sec, sec, 150},
		"nor one with a short pause":        {learnedRate{taken: 180, quota: 99}, sec, ms, 180},
		"a first guess has a floor":         {learnedRate{}, sec, sec, firstRate},
		"one pause cuts only so far":        {learnedRate{base: 100, taken: 1}, sec, sec, 60},
		"some requests always go":           {learnedRate{base: 0.1}, sec, sec, 0.1},
	} {
		r := tc.before
		r.began = epoch
		r.since = epoch
		r.restart(&pause{since: epoch.Add(tc.run)}, epoch.Add(tc.run+tc.pause))
		assert.InDelta(t, tc.want, r.base, 0.001, name)
		assert.Equal(t, tc.before.base > 0, r.steady, name)
	}
}

func TestRunCounts(t *testing.T) {
	r := learnedRate{base: 4, since: epoch}
	r.take(2, epoch, epoch)
	assert.Equal(t, epoch.Add(500*ms), r.next)
	r.take(2, epoch.Add(sec), epoch.Add(sec))
	r.refused(1)
	assert.InDelta(t, 3, r.taken, 0)
	assert.InDelta(t, 1+2/math.E, r.recent, 1e-9)
}

func TestCountdownStopsTheGrowth(t *testing.T) {
	for name, tc := range map[string]struct {
		most, remaining float64
		stops           bool
	}{
		"requests in flight will spend it": {100, 4, true},
		"there is room":                    {100, 5, false},
		"it was never much higher":         {8, 4, false},
		"there is no count":                {100, math.Inf(1), false},
	} {
		r := learnedRate{base: 10, since: epoch, quota: tc.most}
		r.served(tc.remaining, 3, epoch.Add(sec))
		assert.Equal(t, tc.stops, r.at(epoch.Add(sec)) < 10, name)
	}
}

func TestConcurrencyLimit(t *testing.T) {
	at := epoch.Add
	step := func(w *concurrencyLimit) { w.take(w.slot()) }
	// Each row starts from the refusal, after 10 ms, of one request beside four that take 20 ms.
	for name, tc := range map[string]struct {
		then    func(w *concurrencyLimit)
		size    int
		stepGap time.Duration
	}{
		"a refusal sets the size":              {func(*concurrencyLimit) {}, 4, 40 * ms},
		"each of its wave takes off one":       {func(w *concurrencyLimit) { w.refused(at(10*ms), 20*ms, at(15*ms)) }, 3, 40 * ms},
		"a probe that goes early is no step":   {func(w *concurrencyLimit) { w.take(at(49 * ms)) }, 4, 40 * ms},
		"a step halves the gap":                {step, 5, 20 * ms},
		"but not without end":                  {func(w *concurrencyLimit) { w.stepGap = ms; step(w) }, 5, 4 * ms},
		"a refused step lengthens the gap":     {func(w *concurrencyLimit) { step(w); w.inFlight--; w.refused(at(50*ms), 30*ms, at(60*ms)) }, 4, 120 * ms},
		"up to a bound":                        {func(w *concurrencyLimit) { w.stepGap = time.Hour; w.stepped = true; w.refused(at(sec), ms, at(sec)) }, 4, 40 * sec},
		"a refusal with no step leaves it":     {func(w *concurrencyLimit) { w.inFlight = 2; w.refused(at(20*ms), 20*ms, at(30*ms)) }, 2, 40 * ms},
		"a request that is alone says nothing": {func(w *concurrencyLimit) { w.inFlight = 0; w.refused(at(sec), ms, at(sec)) }, 4, 40 * ms},
		"it stays for a minute":                {func(w *concurrencyLimit) { w.advance(at(time.Minute + 50*ms)) }, 4, 40 * ms},
		"and then lifts":                       {func(w *concurrencyLimit) { w.advance(at(time.Minute + 51*ms)) }, 0, 0},
	} {
		w := concurrencyLimit{inFlight: 4}
		w.refused(epoch, 20*ms, at(10*ms))
		tc.then(&w)
		assert.Equal(t, tc.size, w.size, name)
		assert.Equal(t, tc.stepGap, w.stepGap, name)
	}
}

func TestFallingSuccessesShowNoise(t *testing.T) {
	for name, tc := range map[string]struct {
		second int // successes between two pauses in the second sample; the first has 30
		gap    time.Duration
		solid  bool
		want   bool
	}{
		"under a third":              {9, 250 * ms, false, true},
		"a third":                    {10, 250 * ms, false, false},
		"too short a sample":         {1, 100 * ms, false, false},
		"a solid pause between them": {1, 250 * ms, true, true},
		"whose time does not count":  {10, 250 * ms, true, false},
	} {
		var n noise
		now := epoch
		sample := func(successes int, gap time.Duration) (found bool) {
			for range enough + 1 {
				for range successes {
					n.served()
				}
				now = now.Add(gap)
				found = n.pauseEnded(&pause{}, now)
			}
			return found
		}
		n.pauseEnded(&pause{}, now)
		sample(30, 250*ms)
		if tc.solid {
			now = now.Add(time.Minute)
			n.pauseEnded(&pause{refusedProbes: enough}, now)
		}
		assert.Equal(t, tc.want, sample(tc.second, tc.gap), name)
	}
}

func TestWhatNoiseExplains(t *testing.T) {
	// In a script, r is a call's first refusal, R a later one, and s a success.
	for script, want := range map[string]bool{"rrrr": true, "rrrrr": false, "rRRRRRR": true, "rrrrsr": true, "rrrrsrr": false, "rrrrrrrrsssr": true} {
		n := noise{until: epoch.Add(sec)}
		var explained bool
		for _, event := range script {
			if event == 's' {
				n.served()
			} else {
				explained = n.explains(event == 'R', epoch)
			}
		}
		assert.Equal(t, want, explained, script)
		assert.False(t, n.explains(true, n.until), "noise is forgotten")
	}
}
