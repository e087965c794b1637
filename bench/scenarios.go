package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	failsafebudget "github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
)

// A measure is one figure of a result, and the most that our target allows.
type measure struct {
	format string
	of     func(sim.Result) float64
	most   float64
}

const unbounded = -1

func failed(most float64) measure { return measure{"%.3g%% fail", sim.Result.FailedPercent, most} }
func load(most float64) measure   { return measure{"load %.4g", sim.Result.Load, most} }

func seconds(format string, of func(sim.Result) time.Duration, most float64) measure {
	return measure{format, func(r sim.Result) float64 { return of(r).Seconds() }, most}
}

func p99(most float64) measure { return seconds("p99 %.3g s", sim.Result.P99, most) }

func done(most float64) measure {
	return seconds("done in %.4g s", func(r sim.Result) time.Duration { return r.Took }, most)
}

func lastTimeout(most float64) measure {
	return seconds("last timeout at %.0f s", func(r sim.Result) time.Duration { return r.LastRefusal }, most)
}

// peak is the busiest second, over the rate of s's callers.
func peak(s sim.Scenario, most float64) measure {
	return measure{"peak %.2g×", func(r sim.Result) float64 { return float64(slices.Max(r.PerSecond)) / s.Rate }, most}
}

func play(t *testing.T, s sim.Scenario, client sim.Client) (r sim.Result) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { r = s.Run(client) })
	return r
}

// cell plays s several times, and gives the median of each measure.
func cell(t *testing.T, runs int, s sim.Scenario, client sim.Client, measures ...measure) (text string, met bool) {
	t.Helper()
	figures := make([][]float64, len(measures))
	for run := range runs {
		s.Seed = *seed + uint64(run)
		r := play(t, s, client)
		for i, m := range measures {
			figures[i] = append(figures[i], m.of(r))
		}
	}
	var parts []string
	met = true
	for i, m := range measures {
		figure := median(figures[i])
		parts, met = append(parts, fmt.Sprintf(m.format, figure)), met && (m.most == unbounded || figure <= m.most)
	}
	return strings.Join(parts, ", "), met
}

// compare prints a row: the scenario, our target, and each client, ours first.
func compare(t *testing.T, s sim.Scenario, clients []sim.Client, measures ...measure) {
	t.Helper()
	var targets []string
	for _, m := range measures {
		if m.most != unbounded {
			targets = append(targets, fmt.Sprintf(m.format, m.most))
		}
	}
	text, met := cell(t, 9, s, clients[0], measures...)
	cells := []string{s.Name, verdict(t, strings.Join(targets, ", "), met), text}
	for _, peer := range clients[1:] {
		text, _ = cell(t, 3, s, peer, measures...)
		cells = append(cells, text)
	}
	row(cells...)
}

// failures starts a table that has every contender, and returns their clients.
func failures(title string) (clients []sim.Client) {
	heading(title, append([]string{"Scenario", "Target: at most"}, namesOf(contenders)...)...)
	for _, c := range contenders {
		clients = append(clients, c.client)
	}
	return clients
}

func fleets(t *testing.T) {
	all := failures("Fleets")
	compare(t, sim.FleetHalf, all, failed(10))
	compare(t, sim.FleetRestart, all, failed(0.05), peak(sim.FleetRestart, 3))
	compare(t, sim.FleetTight, all, failed(2))
	compare(t, sim.CostlyOverload, all, failed(17))
	compare(t, sim.FleetOverload, all, failed(21))
	compare(t, sim.FleetStall, all, failed(13))
	compare(t, sim.HugeFleetStall, all, failed(unbounded), lastTimeout(120))
	compare(t, sim.FleetOutage, all, load(1.03))
}

func callers(t *testing.T) {
	all := failures("Deadlines, handlers and pools")
	compare(t, sim.FlakyHurried, all, failed(0.05))
	compare(t, sim.HalfDeadHurried, all, failed(4))
	compare(t, sim.HalfRefused, all, failed(5))
	compare(t, sim.SlowCaller, all, failed(unbounded))
	// The handler goes on to make two calls that take 80 ms each.
	compare(t, sim.HurriedHandler, all, measure{"%.3g%% of its requests fail", func(r sim.Result) float64 { return r.SlowerPercent(840 * time.Millisecond) }, 1})
	compare(t, sim.Proxy, all, seconds("slowest %.2g s", sim.Result.Slowest, 2.5))
	compare(t, sim.Sequential, all, load(2.5))
	compare(t, sim.PoolDeadlines, all, failed(1.28)) // That is one call for each worker, as retryablehttp loses.
	compare(t, sim.BusyBlip, all, failed(0))
}

func budget(t *testing.T) {
	all := failures("One client")
	compare(t, sim.FlakyHost, all, failed(0.02), p99(0.15))
	compare(t, sim.HalfDead, all, failed(3.7), p99(10))
	compare(t, sim.Herd, all, failed(0), done(unbounded))
	compare(t, sim.Restart, all, failed(0.05), measure{"%.0f retries wasted", func(r sim.Result) float64 { return float64(r.Wasted) }, 60}, peak(sim.Restart, 3))
	compare(t, sim.LongOutage, all, load(1.03), seconds("fails after %.2g s", sim.Result.MedianFailure, 0.1))
	compare(t, sim.QuietOutage, all, load(1.3), seconds("fails after %.2g s", sim.Result.MedianFailure, 0.1))
	compare(t, sim.PoolOutage, all, failed(1.5))
	compare(t, sim.Overload, all, load(1.6), failed(unbounded))
	compare(t, sim.SlightOverload, all, load(1.5), failed(unbounded), p99(unbounded))
	compare(t, sim.Stall, all, failed(9), lastTimeout(30))
	compare(t, sim.Burst, all, failed(0), load(2.1), done(14))
	compare(t, sim.Pool, all, failed(3.2), load(1.15))
	compare(t, sim.Nested, all, load(13))
}

// sweep looks for cliffs, away from the rate and round trip of the scenarios.
func sweep(t *testing.T) {
	heading("Other rates and round trips", "Calls a second", "Round trip", "15% get 503", "50% get 503", "1 s outage", "5 s outage", "5 min outage")
	const s = time.Second
	for _, rate := range []float64{1, 20, 200, 5000} {
		for _, trip := range []time.Duration{time.Millisecond, s / 10, 2 * s} {
			cells := []string{fmt.Sprint(rate), trip.String()}
			add := func(d time.Duration, server func() sim.Server, m measure) {
				scenario := sim.Scenario{Rate: rate, Duration: d, RoundTrip: trip, Server: server}
				text, _ := cell(t, 1, scenario, libraries[atOurs].client, m)
				cells = append(cells, text)
			}
			steady := max(time.Minute, time.Duration(10_000/rate)*s)
			add(steady, sim.Flaky(0.15, 503), failed(unbounded))
			add(steady, sim.Flaky(0.5, 503), failed(unbounded))
			for _, outage := range []time.Duration{s, 5 * s} {
				lost := func(r sim.Result) float64 { return 100 * float64(r.Failed) / (rate * outage.Seconds()) }
				add(30*s, sim.Outage(5*s, 5*s+outage), measure{"%.2g%% lost", lost, unbounded})
			}
			add(300*s, sim.Outage(0, 1000*s), load(unbounded))
			row(cells...)
		}
	}
}

func throttle(t *testing.T) {
	heading("The throttle", "Limit, and what the throttle knows", "Target: at most", "httpretry", "without the throttle")
	for _, limit := range []struct {
		name          string
		allows, calls int
		window        time.Duration
	}{
		{"100 a second", 100, 3000, time.Second},
		{"1 a second", 1, 3000, time.Second},
		{"2,000 a second", 2000, 60_000, time.Second},
		{"600 a minute", 600, 18_000, time.Minute},
	} {
		rate := float64(limit.allows) / limit.window.Seconds()
		refusing := sim.Limiter(rate, http.StatusTooManyRequests, "1")
		if limit.window > time.Second {
			refusing = sim.Window(limit.allows, limit.window, false)
		}
		// The targets are for a batch that takes 30 s at the limit; others scale.
		scale := float64(limit.calls) / rate / 30
		check := func(how string, server func() sim.Server, stated, mostLoad, mostTime float64) {
			s := sim.Scenario{Name: limit.name + ", " + how, Workers: 64, Calls: limit.calls, Server: server}
			clients := []sim.Client{ours(httpretry.Policy{Throttle: &httpretry.Throttle{Rate: stated}}), libraries[atOurs].client}
			compare(t, s, clients, failed(0), load(mostLoad), done(mostTime*scale))
		}
		check("429s alone", refusing, 0, 1.06, 35)
		check("quota headers", sim.Window(limit.allows, limit.window, true), 0, 1.03, 33)
		check("`Rate` stated", refusing, rate, 1.005, 31)
	}
}

func hedging(t *testing.T) {
	heading("Hedging after 50 ms", "Scenario", "Target: at most", "httpretry", "failsafe-go", "failsafe-go with its budget", "no hedging")
	const after = 50 * time.Millisecond
	clients := []sim.Client{
		ours(httpretry.Policy{HedgeAfter: after}),
		func(base http.RoundTripper) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, hedgepolicy.NewWithDelay[*http.Response](after))
		},
		func(base http.RoundTripper) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, hedgepolicy.NewBuilderWithDelay[*http.Response](after).WithBudget(failsafebudget.New()).Build())
		},
		libraries[atOurs].client,
	}
	compare(t, sim.SlowTail, clients, p99(0.1), load(1.05))
	compare(t, sim.AllSlow, clients, load(1.15))
}
