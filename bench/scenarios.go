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

// Our figures in a row are the median of ourRuns. The peers have no targets to meet, and
// theirs come from one run.
const ourRuns = 3

// cell plays s several times, and gives the median of each measure. It also returns the
// targets that those miss.
func cell(t *testing.T, runs int, s sim.Scenario, client sim.Client, measures ...measure) (text string, missed []string) {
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
	for i, m := range measures {
		figure := median(figures[i])
		parts = append(parts, fmt.Sprintf(m.format, figure))
		if m.most != unbounded && figure > m.most {
			missed = append(missed, fmt.Sprintf(m.format, m.most))
		}
	}
	return strings.Join(parts, ", "), missed
}

// compare prints a row: the scenario, and each client, ours first.
func compare(t *testing.T, s sim.Scenario, clients []sim.Client, measures ...measure) {
	t.Helper()
	text, missed := cell(t, ourRuns, s, clients[0], measures...)
	if len(missed) > 0 {
		text += verdict(t, "; at most "+strings.Join(missed, ", "), false)
	}
	cells := []string{s.Name, text}
	for _, peer := range clients[1:] {
		text, _ = cell(t, 1, s, peer, measures...)
		cells = append(cells, text)
	}
	row(cells...)
}

// failures starts a table that has every contender, and returns their clients.
func failures(title string) (clients []sim.Client) {
	heading(title, append([]string{"Scenario"}, namesOf(contenders)...)...)
	for _, c := range contenders {
		clients = append(clients, c.client)
	}
	return clients
}

func oneProcess(t *testing.T) {
	all := failures("One process with modest traffic")
	compare(t, sim.StrayLimits, all, failed(1))
	compare(t, sim.FailsTwice, all, failed(0))
	compare(t, sim.FailsOnce, all, failed(0))
	compare(t, sim.Poller, all, failed(5))
	compare(t, sim.SlowCaller, all, failed(4))
	compare(t, sim.SmallBurst, all, failed(0), done(unbounded))
}

func fleets(t *testing.T) {
	all := failures("Fleets")
	compare(t, sim.FleetHalf, all, failed(10))
	compare(t, sim.FleetRestart, all, failed(0.05), peak(sim.FleetRestart, 3.3))
	compare(t, sim.FleetTight, all, failed(4.3))
	compare(t, sim.CostlyOverload, all, failed(17))
	compare(t, sim.FleetOverload, all, failed(21))
	compare(t, sim.FleetStall, all, failed(13))
	compare(t, sim.HugeFleetStall, all, failed(37), lastTimeout(120))
	compare(t, sim.FleetOutage, all, load(1.06))
}

func callers(t *testing.T) {
	all := failures("Deadlines, handlers and pools")
	compare(t, sim.FlakyHurried, all, failed(0.05))
	compare(t, sim.HalfDeadHurried, all, failed(4))
	compare(t, sim.HalfRefused, all, failed(7))
	// The handler goes on to make two calls that take 80 ms each.
	compare(t, sim.HurriedHandler, all, measure{"%.3g%% of its requests fail", func(r sim.Result) float64 { return r.SlowerPercent(840 * time.Millisecond) }, 1})
	compare(t, sim.Proxy, all, seconds("slowest %.2g s", sim.Result.Slowest, 2.5))
	compare(t, sim.Sequential, all, load(unbounded))
	compare(t, sim.PoolDeadlines, all, failed(1.28)) // That is one call for each worker, as retryablehttp loses.
	compare(t, sim.BusyBlip, all, failed(0))
}

func budget(t *testing.T) {
	all := failures("One busy client")
	compare(t, sim.FlakyHost, all, failed(0.05), p99(0.15))
	compare(t, sim.HalfDead, all, failed(4), p99(10))
	compare(t, sim.Herd, all, failed(0), done(unbounded))
	compare(t, sim.Restart, all, failed(0.05), measure{"%.0f retries wasted", func(r sim.Result) float64 { return float64(r.Wasted) }, 60}, peak(sim.Restart, 3))
	compare(t, sim.LongOutage, all, load(1.03), seconds("fails after %.2g s", sim.Result.MedianFailure, 0.1))
	compare(t, sim.QuietOutage, all, load(1.06), seconds("fails after %.2g s", sim.Result.MedianFailure, 0.1))
	compare(t, sim.PoolOutage, all, failed(1.5))
	compare(t, sim.Overload, all, load(1.6), failed(unbounded))
	compare(t, sim.SlightOverload, all, load(1.5), failed(unbounded), p99(unbounded))
	compare(t, sim.Stall, all, failed(9), lastTimeout(30))
	compare(t, sim.Burst, all, failed(0), load(2.1), done(14))
	compare(t, sim.Pool, all, failed(3.2), load(1.15))
	compare(t, sim.Nested, all, load(13))
}

func throttle(t *testing.T) {
	heading("The throttle", "Limit, and what the throttle knows", "httpretry", "without the throttle")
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
	heading("Hedging after 50 ms", "Scenario", "httpretry", "failsafe-go", "failsafe-go with its budget", "no hedging")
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
