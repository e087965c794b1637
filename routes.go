package httpretry

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/httpretry/httpretry/internal/route"
)

// A routeSet has the routes of a host. Hosts with none of their own share
// Config.Policy's.
type routeSet struct {
	matcher  *route.Matcher
	policies map[string]Policy // by pattern, as the user wrote them
}

// newRouteSet takes routes that validate has passed.
func newRouteSet(own map[string]Policy, inherited *routeSet) *routeSet {
	if len(own) == 0 {
		return inherited
	}
	s := &routeSet{policies: map[string]Policy{}}
	if inherited != nil {
		maps.Copy(s.policies, inherited.policies)
	}
	for pattern, p := range own {
		p.Name = cmp.Or(p.Name, s.policies[pattern].Name)
		s.policies[pattern] = p.inherit(s.policies[pattern])
	}
	s.matcher, _ = route.New(slices.Collect(maps.Keys(s.policies)))
	return s
}

// matchRoute returns the policy for req at a host that has routes.
func (s *policySet) matchRoute(host *policy, req *http.Request) *policy {
	certain, possible := host.routes.matcher.Match(req)
	p := host
	if certain != "" {
		p = s.routePolicy(host, certain)
	}
	for _, pattern := range possible {
		p = s.restrictedPolicy(p, host, pattern)
	}
	return p
}

// routePolicy resolves a route when it is first used, since most pairs of a host
// and a route never are.
func (s *policySet) routePolicy(host *policy, pattern string) *policy {
	found, ok := host.resolved.Load(pattern)
	if !ok {
		own := host.routes.policies[pattern]
		own.Name = cmp.Or(own.Name, host.Name+" "+pattern)
		found, _ = host.resolved.LoadOrStore(pattern, resolve(own, host, host.key, pattern, s.metrics))
	}
	return found.(*policy)
}

// A restrictedBy is the key in policy.resolved for the result of restrictedPolicy.
type restrictedBy string

// restrictedPolicy returns p less whatever a route of host forbids. It is for a request
// that may or may not be the route's, so nothing that the route allows is added.
func (s *policySet) restrictedPolicy(p, host *policy, pattern string) *policy {
	found, ok := p.resolved.Load(restrictedBy(pattern))
	if !ok {
		own := restrictions(p, s.routePolicy(host, pattern))
		own.Classify = onlyStop(host.routes.policies[pattern].Classify)
		restricted := resolve(own, p, p.key, p.route, s.metrics)
		restricted.ownQuota = p.ownQuota
		found, _ = p.resolved.LoadOrStore(restrictedBy(pattern), restricted)
	}
	return found.(*policy)
}

// restrictions returns the settings to lay over p, so that a request is sent again only
// where other would send it too.
func restrictions(p, other *policy) Policy {
	own := Policy{
		Name:               p.Name,
		Statuses:           intersect(p.Statuses, other.Statuses),
		Methods:            intersect(p.Methods, other.Methods),
		IdempotencyHeaders: intersect(p.IdempotencyHeaders, other.IdempotencyHeaders),
		NotApplied:         intersect(p.NotApplied, other.NotApplied),
		ReplayBuffer:       min(p.ReplayBuffer, other.ReplayBuffer),
	}
	if other.MaxAttempts < p.MaxAttempts {
		own.MaxAttempts = other.MaxAttempts
	}
	if other.MaxResumes < p.MaxResumes {
		own.MaxResumes = other.MaxResumes
	}
	if other.HedgeAfter == Off {
		own.HedgeAfter = Off
	}
	if !slices.Equal(p.Fallbacks, other.Fallbacks) {
		own.Fallbacks = []string{}
	}
	return own
}

// intersect returns what is in both lists. It never returns nil, which would inherit.
func intersect[E comparable](a, b []E) []E {
	both := []E{}
	for _, e := range a {
		if slices.Contains(b, e) {
			both = append(both, e)
		}
	}
	return both
}

// onlyStop returns a classifier that has no opinion unless classify says Stop.
func onlyStop(classify func(Attempt) Decision) func(Attempt) Decision {
	if classify == nil {
		return nil
	}
	return func(a Attempt) Decision {
		if classify(a).Verdict == Stop {
			return Decision{Verdict: Stop}
		}
		return Decision{}
	}
}
