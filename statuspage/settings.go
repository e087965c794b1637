package statuspage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/httpretry/httpretry"
)

type policy struct {
	Host     string            `json:"host"` // empty for every other host
	Name     string            `json:"name"`
	Settings map[string]string `json:"settings"`
	Routes   []route           `json:"routes,omitempty"`

	Own map[string]string `json:"-"` // settings that differ from every other host's
}

type route struct {
	Pattern  string            `json:"pattern"`
	Name     string            `json:"name,omitempty"`
	Settings map[string]string `json:"settings"` // only what the route sets
}

// addPolicies lists the policy for every other host first, and then each host's.
func (v *view) addPolicies(s httpretry.Status) {
	common := settings(s.Policy)
	routesLeft := maxRows
	add := func(host string, p httpretry.Policy) {
		row := policy{Host: clip(host), Name: clip(p.Name), Settings: settings(p)}
		row.Own = maps.Clone(row.Settings)
		maps.DeleteFunc(row.Own, func(name, value string) bool {
			return name == "routes" || (host != "" && common[name] == value) // Routes have rows of their own.
		})
		patterns := slices.Sorted(maps.Keys(p.Routes))
		shown := min(len(patterns), routesLeft)
		for _, pattern := range patterns[:shown] {
			r := p.Routes[pattern]
			row.Routes = append(row.Routes, route{clip(pattern), clip(r.Name), setFields(r, "learned or inherited rate")})
		}
		routesLeft -= shown
		v.MoreRoutes += len(patterns) - shown
		v.Policies = append(v.Policies, row)
	}
	add("", s.Policy)
	for _, host := range firstRows(slices.Sorted(maps.Keys(s.Hosts)), &v.MorePolicies) {
		add(host, s.Hosts[host])
	}
}

// settings describes a settled policy, in which a zero field has a meaning of its own.
func settings(p httpretry.Policy) map[string]string {
	s := map[string]string{"backoff": "adaptive", "throttle": "off", "classify": "none", "fallbacks": "none", "routes": "none"}
	maps.Copy(s, setFields(p, "learned rate"))
	return s
}

// setFields describes the fields of p that are not zero, by their names in a policy
// file. zeroRate is what a throttle without a rate means for p.
func setFields(p httpretry.Policy, zeroRate string) map[string]string {
	b := p.Backoff
	s := map[string]string{
		"maxAttempts":        attempts(p.MaxAttempts),
		"backoff":            join(named("initial", b.Initial), named("max", b.Max), named("multiplier", b.Multiplier), named("jitter", b.Jitter)),
		"maxElapsed":         number(p.MaxElapsed),
		"attemptTimeout":     number(p.AttemptTimeout),
		"statuses":           list(p.Statuses),
		"methods":            list(p.Methods),
		"idempotencyHeaders": list(p.IdempotencyHeaders),
		"notApplied":         list(p.NotApplied),
		"replayBuffer":       number(p.ReplayBuffer),
		"hedgeAfter":         number(p.HedgeAfter),
		"readAhead":          number(p.ReadAhead),
		"stallTimeout":       number(p.StallTimeout),
		"fallbacks":          list(p.Fallbacks),
		"routes":             list(slices.Sorted(maps.Keys(p.Routes))),
		"maxResumes":         number(p.MaxResumes),
		"budget":             budget(p.Budget),
		"throttle":           throttle(p.Throttle, zeroRate),
		"classify":           when(p.Classify != nil, "set"),
	}
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
	return s
}

func attempts(n int) string {
	if n == httpretry.Unlimited {
		return "unlimited"
	}
	return number(n)
}

func budget(b httpretry.Budget) string {
	if b.Ratio == httpretry.Off {
		return "off"
	}
	return join(named("ratio", b.Ratio), named("reserve", b.Reserve), named("maxWait", b.MaxWait))
}

func throttle(t *httpretry.Throttle, zeroRate string) string {
	switch {
	case t == nil:
		return ""
	case t.Rate == httpretry.Off:
		return "off"
	}
	rate := zeroRate
	if t.Rate > 0 {
		rate = fmt.Sprint(t.Rate, " a second")
	}
	return join(rate, named("burst", t.Burst), named("maxWait", t.MaxWait), when(t.Cost != nil, "own cost"),
		when(t.Tokens != nil, "follows tokens"), when(t.Key != nil, "own key"), when(t.Store != nil, "shared"))
}

type numeric interface{ ~int | ~int64 | float64 }

func number[T numeric](n T) string {
	if n == httpretry.Off {
		return "off"
	}
	return when(n != 0, fmt.Sprint(n))
}

func named[T numeric](name string, n T) string { return when(n != 0, name+" "+number(n)) }

// list tells a nil list, which inherits, from an empty one.
func list[T int | string](items []T) string {
	if len(items) == 0 {
		return when(items != nil, "none")
	}
	return clip(strings.Trim(fmt.Sprint(items), "[]"))
}
