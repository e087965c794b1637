package main

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/preset"
)

// toolRuns is how many times each run of a tool is played.
const toolRuns = 30

// runTool returns how many runs had no failed call, and a cell that also has the median
// time and load.
func runTool(t *testing.T, s sim.Scenario, client sim.Client) (clean int, text string) {
	t.Helper()
	var times, loads []float64
	for run := range uint64(toolRuns) {
		s.Seed = *seed*toolRuns + run
		r := play(t, s, client)
		if r.Failed == 0 {
			clean++
		}
		times = append(times, r.Took.Seconds())
		loads = append(loads, r.Load())
	}
	return clean, fmt.Sprintf("%d clean, %.3g s, load %.2f", clean, median(times), median(loads))
}

// compareTools prints a row for each run. We may have slack fewer clean runs than the peer.
func compareTools(t *testing.T, runs []sim.Scenario, our, peer sim.Client, slack int) {
	t.Helper()
	for _, s := range runs {
		ourClean, ourText := runTool(t, s, our)
		peerClean, peerText := runTool(t, s, peer)
		row(s.Name, verdict(t, ourText, ourClean+slack >= peerClean), peerText)
	}
}

func tools(t *testing.T) {
	heading(fmt.Sprintf("A tool's 300 calls from ten workers, %d runs", toolRuns), "The server", "httpretry", "retryablehttp")
	const chance = 4 // Both make five attempts, and differ by so many runs through luck alone.
	compareTools(t, sim.Tools, libraries[atOurs].client, libraries[atRetryablehttp].client, chance)
}

func patient(t *testing.T) {
	heading(fmt.Sprintf("The same with patience, %d runs", toolRuns), "The server", "`preset.Patient(5 * time.Minute)`", "retryablehttp, `RetryMax` 1,000")
	peer := func(base http.RoundTripper) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.Logger = nil
		client.RetryMax = 1000
		client.HTTPClient.Transport = base
		return &retryablehttp.RoundTripper{Client: client}
	}
	compareTools(t, sim.HardTools, ours(preset.Patient(5*time.Minute)), peer, 0)
}
