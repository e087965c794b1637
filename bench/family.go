package main

import (
	"flag"
	"fmt"
	"testing"

	"github.com/httpretry/httpretry/internal/sim"
)

var (
	seed = flag.Uint64("seed", 1, "of the random incidents")
	each = flag.Int("each", 10, "random incidents of each kind")
)

// scores has a score for each contender, in their order.
type scores []sim.Score

// judge plays random incidents of each kind, and prints a row for each kind.
func judge(t *testing.T, title string, kinds []sim.Kind) (all scores, ours map[string]sim.Score) {
	t.Helper()
	playing := contenders[:1+references]
	heading(fmt.Sprintf("%s, seed %d: calls lost", title, *seed),
		append(append([]string{"Kind"}, namesOf(playing)...), "Our worst harm", "Our worst regret", "Our load")...)
	all, ours = make(scores, len(playing)), map[string]sim.Score{}
	for _, kind := range kinds {
		these := make(scores, len(playing))
		for _, incident := range kind.Draw(*seed, *each) {
			var results []sim.Result
			for _, c := range playing {
				results = append(results, play(t, incident, c.client))
			}
			for i, r := range results {
				these[i].Add(r, results[1:])
				all[i].Add(r, results[1:])
			}
		}
		cells, our := these.cells(kind.Name, "%.1f%%", sim.Score.Lost), these[0]
		row(append(cells, fmt.Sprintf("%.1f", our.WorstHarm), fmt.Sprintf("%.1f", our.WorstRegret), fmt.Sprintf("%.2f", our.Load()))...)
		ours[kind.Name] = our
	}
	return all, ours
}

func (s scores) cells(name, format string, of func(sim.Score) float64) []string {
	cells := []string{name}
	for _, score := range s {
		cells = append(cells, fmt.Sprintf(format, of(score)))
	}
	return cells
}

var summaries = []struct {
	name, format string
	of           func(sim.Score) float64
	most         float64
}{
	{"Worst harm", "%.1f", func(s sim.Score) float64 { return s.WorstHarm }, 7},
	{"Mean regret", "%.2f", sim.Score.Regret, 0},
	{"Worst regret", "%.1f", func(s sim.Score) float64 { return s.WorstRegret }, 15},
}

func family(t *testing.T) {
	all, ours := judge(t, "Random incidents", sim.Family)
	heading("Their scores", append(append([]string{"Points"}, namesOf(contenders[:len(all)])...), "Target: at most")...)
	for _, s := range summaries {
		row(append(all.cells(s.name, s.format, s.of), verdict(t, fmt.Sprint(s.most), s.of(all[0]) <= s.most))...)
	}
	overload, outage := ours["Overload"].Load(), ours["Outage"].Load()
	fmt.Printf("\nOur load is %.3f in overload (target %s) and %.3f in an outage (target %s).\n",
		overload, verdict(t, "1.25", overload <= 1.25), outage, verdict(t, "1.02", outage <= 1.02))
}

// heldOut has no targets, since meeting one would mean tuning on it.
func heldOut(t *testing.T) {
	all, _ := judge(t, "Held-out incidents", sim.HeldOut)
	heading("Their scores", append([]string{"Points"}, namesOf(contenders[:len(all)])...)...)
	for _, s := range summaries {
		row(all.cells(s.name, s.format, s.of)...)
	}
}
