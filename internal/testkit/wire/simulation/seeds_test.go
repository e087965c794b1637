package simulation_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	seeds       = flag.Int("sim.seeds", 500, "how many seeds to run")
	firstSeed   = flag.Uint64("sim.first", 1, "the first seed")
	maxFailures = flag.Int("sim.failures", 5, "stop after so many seeds have failed")
)

// gcPercent suits a tiny heap, on which the default collects all the time.
const gcPercent = 400

func TestMain(m *testing.M) {
	debug.SetGCPercent(gcPercent)
	m.Run()
}

func TestSeeds(t *testing.T) {
	noiseFile := filepath.Join(t.TempDir(), "noise")
	require.NoError(t, os.WriteFile(noiseFile, noise, 0o600))

	ran, failed, unfinished := 0, 0, 0
	for ; ran < *seeds && failed < *maxFailures; ran++ {
		seed := *firstSeed + uint64(ran)
		passed := t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if !runSeed(t, seed, noiseFile) {
				unfinished++
			}
		})
		if !passed {
			failed++
		}
	}
	fmt.Printf("%d seeds from %d: %d failed, %d could not finish in virtual time\n", ran, *firstSeed, failed, unfinished)
	assert.LessOrEqual(t, unfinished, 5+ran/100, "too many seeds prove nothing")
}

// runSeed reports whether the scenario ran to its end.
func runSeed(t *testing.T, seed uint64, noiseFile string) bool {
	s := drawScenario(seed)
	ours := newTrial(s, noiseFile)
	exit := inBubble(t, s, ours.run)
	switch exit.kind {
	case clean:
		for _, lost := range ours.lostCalls() {
			// Plain net/http takes over at the lost call, so that it finds the pool as we did.
			plain := newTrial(s, noiseFile)
			plain.plainCall = lost.call
			if inBubble(t, s, plain.run).kind == clean {
				ours.checkAgainstPlain(lost, plain.records[lost.id])
			}
		}
	case leaked, stuck:
		ours.violate(string(exit.kind), "these goroutines were left:\n%s", exit.stacks)
	}

	for _, violation := range ours.verdict() {
		t.Error(violation)
	}
	if t.Failed() { // The race detector may have failed it, too.
		t.Logf("%v\nWhat happened:\n%s\nRun it again with -sim.first %d -sim.seeds 1 -count 100", s, ours.history(), seed)
	}
	return exit.kind != stuckInNetHTTP
}
