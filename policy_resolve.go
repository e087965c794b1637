package httpretry

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/httpretry/httpretry/internal/budget"
	"github.com/httpretry/httpretry/internal/throttle"
)

// inherit returns a deep copy of p with its zero fields taken from parent.
func (p Policy) inherit(parent Policy) Policy {
	return Policy{
		Name:               p.Name,
		MaxAttempts:        cmp.Or(p.MaxAttempts, parent.MaxAttempts),
		Backoff:            p.Backoff.inherit(parent.Backoff),
		MaxElapsed:         cmp.Or(p.MaxElapsed, parent.MaxElapsed),
		AttemptTimeout:     cmp.Or(p.AttemptTimeout, parent.AttemptTimeout),
		Statuses:           listOr(p.Statuses, parent.Statuses),
		Methods:            listOr(p.Methods, parent.Methods),
		IdempotencyHeaders: listOr(p.IdempotencyHeaders, parent.IdempotencyHeaders),
		NotApplied:         listOr(p.NotApplied, parent.NotApplied),
		Classify:           chain(p.Classify, parent.Classify),
		ReplayBuffer:       cmp.Or(p.ReplayBuffer, parent.ReplayBuffer),
		Budget: Budget{
			Ratio:   cmp.Or(p.Budget.Ratio, parent.Budget.Ratio),
			Reserve: cmp.Or(p.Budget.Reserve, parent.Budget.Reserve),
			MaxWait: cmp.Or(p.Budget.MaxWait, parent.Budget.MaxWait),
		},
		Throttle:     p.Throttle.inherit(parent.Throttle),
		HedgeAfter:   cmp.Or(p.HedgeAfter, parent.HedgeAfter),
		MaxResumes:   cmp.Or(p.MaxResumes, parent.MaxResumes),
		ReadAhead:    cmp.Or(p.ReadAhead, parent.ReadAhead),
		StallTimeout: cmp.Or(p.StallTimeout, parent.StallTimeout),
		Routes:       cloneRoutes(p.Routes),
		Fallbacks:    listOr(p.Fallbacks, parent.Fallbacks),
	}
}

func cloneRoutes(routes map[string]Policy) map[string]Policy {
	routes = maps.Clone(routes)
	for pattern, p := range routes {
		routes[pattern] = p.inherit(Policy{})
	}
	return routes
}

func listOr[E int | string](own, inherited []E) []E {
	if own == nil {
		own = inherited
	}
	return slices.Clone(own)
}

// A policy is a Policy with every field settled. It never changes.
type policy struct {
	Policy
	key       string                                                // key in Config.Hosts
	route     string                                                // key in Routes; empty for a host's own policy
	fallbacks *fallbacks                                            // nil if there are none
	ownQuota  bool                                                  // a route with a Throttle.Rate of its own, which shares no quota with its host
	routes    *routeSet                                             // nil if there are none
	resolved  sync.Map                                              // policies derived from this one, by route pattern or restrictedBy
	throttled bool                                                  // calls go through a Throttle
	newGate   func(*roundTrip, *http.Request) (gate, *http.Request) // nil for the built-in policy
	budget    budget.Config
	set       userLimits           // the limits that the user has set, without the defaults
	store     *throttle.OwnedStore // nil without a Store
	meters    *meters
	version   uint64 // of the whole set of policies; a later set has a higher one
}

func resolve(own Policy, parent *policy, key, route string, m *metrics) *policy {
	p := &policy{
		Policy:  own.inherit(parent.Policy),
		key:     key,
		route:   route,
		store:   parent.store,
		newGate: parent.newGate,
		version: parent.version,
	}
	p.Name = cmp.Or(p.Name, key)
	for i, method := range p.Methods {
		p.Methods[i] = strings.ToUpper(method)
	}
	for i, header := range p.IdempotencyHeaders {
		p.IdempotencyHeaders[i] = http.CanonicalHeaderKey(header)
	}
	if own.Throttle != nil && own.Throttle.Store != nil {
		p.store = &throttle.OwnedStore{Store: own.Throttle.Store, Owner: key + " " + route}
	}
	p.ownQuota = route != "" && own.Throttle != nil && own.Throttle.Rate > 0
	p.throttled = p.Throttle != nil && p.Throttle.Rate != Off
	p.set = parent.set.with(own)
	p.budget = p.Budget.config(p.set)
	p.Backoff = p.set.backoff.settled()
	p.fallbacks = parent.fallbacks
	if own.Fallbacks != nil {
		p.fallbacks = newFallbacks(own.Fallbacks)
	}
	p.meters = m.forPolicy(p.Name)
	return p
}
