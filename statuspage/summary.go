package statuspage

import (
	"slices"

	"github.com/httpretry/httpretry"
)

// A summary is the page's first line. It counts the rows that are left out, too.
type summary struct {
	Parts  []string // what is wrong; empty if nothing is
	Severe bool     // some calls cannot get through at all

	// Unwatched says that a policy has no budget, which is what follows an origin's health.
	Unwatched bool
}

func summarize(s httpretry.Status) summary {
	var down, paused, connections int
	for _, o := range s.Origins {
		if o.Down {
			down++
		}
	}
	for _, q := range s.Quotas {
		if !q.PausedUntil.IsZero() {
			paused++
		}
	}
	for _, r := range s.Retired {
		connections += r.Count
	}
	unwatched := hasNoBudget(s.Policy)
	for _, p := range s.Hosts {
		unwatched = unwatched || hasNoBudget(p)
	}
	part := func(n int, noun, state string) string { return when(n > 0, count(n, noun)+" "+state) }
	return summary{
		Parts: slices.DeleteFunc([]string{
			part(down, "origin", "down"), part(len(s.Origins)-down, "origin", "degraded"),
			part(paused, "quota", "paused"), part(len(s.Quotas)-paused, "quota", "slowed"),
			part(len(s.Stores), "store", "down"),
			part(len(s.Fallbacks), "fallback", "in use"), part(connections, "connection", "retired"),
		}, isEmpty),
		Severe:    down+paused > 0,
		Unwatched: unwatched,
	}
}

func hasNoBudget(p httpretry.Policy) bool {
	for _, r := range p.Routes {
		if r.Budget.Ratio == httpretry.Off {
			return true
		}
	}
	return p.Budget.Ratio == httpretry.Off
}
