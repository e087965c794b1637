package simulation_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	seeds       = flag.Uint64("sim.seeds", 500, "how many seeds to run")
	firstSeed   = flag.Uint64("sim.first", 1, "the first seed")
	maxFailures = flag.Int("sim.failures", 5, "stop after so many seeds have failed")
)

const (
	// watchdogLimit is real time. A seed takes milliseconds, unless a goroutine
	// waits for a mutex, which stops the virtual clock.
	watchdogLimit = time.Minute

	// gcPercent suits a tiny heap, on which the default collects all the time.
	gcPercent = 400
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(gcPercent)
	m.Run()
}

func TestSeeds(t *testing.T) {
	noiseFile := filepath.Join(t.TempDir(), "noise")
	require.NoError(t, os.WriteFile(noiseFile, noise, 0o600))

	failures := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < *maxFailures; seed++ {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { runSeed(t, seed, noiseFile) }) {
			failures++
		}
	}
}

func runSeed(t *testing.T, seed uint64, noiseFile string) {
	s := drawScenario(seed)
	ours := newTrial(s, noiseFile)
	defer func() { // The race detector ends the test without a return.
		if t.Failed() {
			t.Logf("%v\nWhat happened:\n%s\nRun it again with -sim.first %d -sim.seeds 1 -count 100", s, ours.history(), seed)
		}
	}()
	if leak := inBubble(t, s, ours.run); leak != "" {
		ours.violate("leak", "goroutines outlived the calls:\n%s", leak)
	}

	// Plain net/http takes over at the lost call, so that it finds the pool as we did.
	for _, lost := range ours.lostCalls() {
		plain := newTrial(s, noiseFile)
		plain.plainCall = lost.call
		inBubble(t, s, plain.run)
		ours.checkAgainstPlain(lost, plain.records[lost.id])
	}
	for _, violation := range ours.violations {
		t.Error(violation)
	}
}

// inBubble runs f in virtual time, under a watchdog that names what it was running.
// It returns the stacks of any goroutines that f left blocked for ever.
func inBubble(t *testing.T, what fmt.Stringer, f func(*testing.T)) (leak string) {
	watchdog := time.AfterFunc(watchdogLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("the virtual clock has stopped in %v", what))
	})
	defer watchdog.Stop()
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		if !strings.HasPrefix(fmt.Sprint(cause), "deadlock") {
			panic(cause)
		}
		leak = newestBubbleStacks()
	}()
	synctest.Test(t, f)
	return ""
}

// newestBubbleStacks leaves out the goroutines that earlier bubbles leaked.
func newestBubbleStacks() string {
	dump := make([]byte, 16<<20)
	dump = dump[:runtime.Stack(dump, true)]
	byBubble := map[int]string{}
	newest := 0
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		var bubble int
		if _, after, found := strings.Cut(stack, "synctest bubble "); found {
			_, _ = fmt.Sscanf(after, "%d", &bubble)
			byBubble[bubble] += stack + "\n\n"
			newest = max(newest, bubble)
		}
	}
	return byBubble[newest]
}
