package main

import (
	"flag"
	"fmt"
	"math"
	"testing"

	"github.com/httpretry/httpretry/internal/sim"
)

var (
	seed = flag.Uint64("seed", 1, "of the random incidents")
	each = flag.Int("each", 4, "random incidents of each kind; ten times as many for one small process")
)

// scores has a score for each contender, in their order.
type scores []sim.Score

// judge plays n random incidents of each kind, and prints a row for each kind.
func judge(t *testing.T, title string, kinds []sim.Kind, n int) scores {
	t.Helper()
	playing := contenders[:1+references]
	columns := append([]string{"Kind"}, namesOf(playing)...)
	heading(title+": calls lost", append(columns, "Our worst harm", "Our worst regret", "Our load")...)
	all := make(scores, len(playing))
	for _, kind := range kinds {
		these := make(scores, len(playing))
		for _, incident := range kind.Draw(*seed, n) {
			var results []sim.Result
			for _, c := range playing {
				results = append(results, play(t, incident, c.client))
			}
			for i, r := range results {
				these[i].Add(r, results[1:])
				all[i].Add(r, results[1:])
			}
		}
		our := these[0]
		cells := these.cells(kind.Name, "%.1f%%", sim.Score.Lost)
		row(append(cells, fmt.Sprintf("%.1f", our.WorstHarm), fmt.Sprintf("%.1f", our.WorstRegret), fmt.Sprintf("%.2f", our.Load()))...)
	}
	return all
}

func (s scores) cells(name, format string, of func(sim.Score) float64) []string {
	cells := []string{name}
	for _, score := range s {
		cells = append(cells, fmt.Sprintf(format, of(score)))
	}
	return cells
}

// targets has the most that each of our scores may be, by its name.
type targets map[string]float64

// The names of the scores.
const (
	worstHarm   = "Worst harm"
	meanRegret  = "Mean regret"
	worstRegret = "Worst regret"
	badShare    = "Incidents with a regret over 10"
)

// summarise prints the scores over all the kinds.
func (s scores) summarise(t *testing.T, want targets) {
	t.Helper()
	heading("Their scores", append([]string{"Points"}, namesOf(contenders[:len(s)])...)...)
	for _, score := range []struct {
		name, format string
		of           func(sim.Score) float64
	}{
		{worstHarm, "%.1f", func(s sim.Score) float64 { return s.WorstHarm }},
		{meanRegret, "%.2f", sim.Score.Regret},
		{worstRegret, "%.1f", func(s sim.Score) float64 { return s.WorstRegret }},
		{badShare, "%.1f%%", sim.Score.BadPercent},
	} {
		cells := s.cells(score.name, score.format, score.of)
		if most, ok := want[score.name]; ok && score.of(s[0]) > most {
			cells[1] += verdict(t, fmt.Sprintf("; at most %.3g", most), false)
		}
		row(cells...)
	}
}

func small(t *testing.T) {
	judge(t, "One small process", sim.Small, 10**each).summarise(t, targets{meanRegret: 0, badShare: 1})
}

func family(t *testing.T) {
	judge(t, "Fleets", sim.Fleet, *each).summarise(t, targets{worstHarm: 7, meanRegret: 0, worstRegret: 12})
}

func crowds(t *testing.T) {
	all := judge(t, "Crowds", sim.Crowd, *each)
	best := math.Inf(1)
	for _, peer := range all[2:] { // These are the references that retry.
		best = min(best, peer.Regret())
	}
	all.summarise(t, targets{meanRegret: best / 2})
}

// heldOut has no targets, since meeting one would mean tuning on it.
func heldOut(t *testing.T) {
	judge(t, "Held out, one small process", sim.SmallHeldOut, 10**each).summarise(t, nil)
	judge(t, "Held out, fleets", sim.HeldOut, (*each+1)/2).summarise(t, nil)
}
