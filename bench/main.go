// Bench measures httpretry beside its peers, prints the tables of
// README.md and draws the picture in docs. It fails if a figure passes its bound.
//
//	go run .                    # everything
//	go run . -test.run Budget   # one section
package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Virtual time needs a *testing.T, so the sections run as tests.
func main() {
	testing.Main(regexp.MatchString, []testing.InternalTest{
		{Name: "OneProcess", F: oneProcess},
		{Name: "Tools", F: tools},
		{Name: "Patient", F: patient},
		{Name: "Small", F: small},
		{Name: "Budget", F: budget},
		{Name: "Fleets", F: fleets},
		{Name: "Callers", F: callers},
		{Name: "Family", F: family},
		{Name: "Crowds", F: crowds},
		{Name: "HeldOut", F: heldOut},
		{Name: "RealServer", F: realFleet},
		{Name: "Replicas", F: replicas},
		{Name: "Picture", F: picture},
		{Name: "Throttle", F: throttle},
		{Name: "Quotas", F: quotas},
		{Name: "Hedging", F: hedging},
		{Name: "Cost", F: cost},
		{Name: "Features", F: features},
		{Name: "Loopback", F: loopback},
		{Name: "Do", F: do},
	}, nil, nil)
}

// heading starts a Markdown table.
func heading(title string, columns ...string) {
	fmt.Printf("\n## %s\n\n", title)
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

// verdict returns the target's text, and fails the run if it was not met.
func verdict(t *testing.T, target string, met bool) string {
	t.Helper()
	if !met {
		t.Fail()
		return target + " **MISSED**"
	}
	return target
}

func median(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }
