package simulation_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

// routedPath is the path that a drawn policy may have a route for.
const routedPath = "/routed"

// A policy is that of the primary host.
type policy struct {
	httpretry.Policy
	classifier classifier
	shared     bool // the throttle has a Store
}

// A classifier names a Policy.Classify.
type classifier string

const (
	noClassifier   classifier = ""
	peeks          classifier = "peeks and has no opinion"
	trustsHeader   classifier = "trusts the server's word that it did nothing"
	retriesAnyway  classifier = "retries every failure"
	retriesAtOnce  classifier = "retries every failure with no wait"
	stopsAtTheNext classifier = "stops at the second attempt"
)

// drawPolicy leaves most fields at their defaults, as users do.
func drawPolicy(d dice) policy {
	var p policy
	sparseness := pick(d, 2, 4, 4, 10, 1000)
	for _, set := range []func(){
		func() { p.Name = "drawn" },
		func() { p.MaxAttempts = pick(d, 1, 2, 3, 9, httpretry.Unlimited) },
		func() {
			p.Backoff = httpretry.Backoff{Initial: d.around(ms/10, 10*ms, time.Second), Multiplier: pick(d, 1.0, 2), Jitter: pick(d, 0, httpretry.Off, 1.0)}
		},
		func() { p.MaxElapsed = pick(d, 100*ms, 5*time.Second, 10*time.Minute, httpretry.Off) },
		func() { p.AttemptTimeout = d.around(20*ms, 300*ms, 5*time.Second) },
		func() { p.Statuses = pick(d, []int{}, []int{503}, []int{404, 429, 500, 502, 503, 504}) },
		func() { p.Methods = pick(d, []string{}, []string{"GET"}, []string{"GET", "PUT", "POST"}) },
		func() { p.IdempotencyHeaders = pick(d, []string{}, []string{"Idempotency-Key"}) },
		func() { p.NotApplied = []int{http.StatusTooManyRequests} },
		func() { p.classifier = pick(d, peeks, trustsHeader, retriesAnyway, retriesAtOnce, stopsAtTheNext) },
		func() { p.ReplayBuffer = pick[int64](d, httpretry.Off, 100, 5000, 2<<20) },
		func() {
			p.Budget = httpretry.Budget{Ratio: pick(d, 0, httpretry.Off, 1.0), Reserve: pick(d, 0, 1), MaxWait: pick(d, 0, httpretry.Off, 50*ms, time.Minute)}
		},
		func() {
			p.Throttle = drawThrottle(d)
			p.shared = d.oneIn(4)
		},
		func() { p.HedgeAfter = d.around(ms, 50*ms, time.Second) },
		func() { p.MaxResumes = pick(d, 1, 3) },
		func() { p.ReadAhead = pick[int64](d, 1, 1000, 1<<20) },
		func() { p.StallTimeout = d.around(100*ms, 5*time.Second) },
		func() {
			route := pick(d, httpretry.Policy{Methods: []string{}}, httpretry.Policy{Methods: []string{"POST"}}, httpretry.Policy{ReadAhead: 1})
			p.Routes = map[string]httpretry.Policy{routedPath: route}
		},
		func() { p.Fallbacks = []string{spareHost} }, // A trial adds the scheme.
	} {
		if d.oneIn(sparseness) {
			set()
		}
	}
	p.Classify = p.classifier.classify()
	return p
}

// ensureAnEnd limits the attempts where a timeout may be too short for any to succeed.
func (p *policy) ensureAnEnd() {
	if p.MaxAttempts == httpretry.Unlimited && (p.AttemptTimeout > 0 || p.StallTimeout > 0) {
		p.MaxAttempts = 20
	}
}

func drawThrottle(d dice) *httpretry.Throttle {
	throttle := &httpretry.Throttle{Rate: pick(d, 0.0, 0, 2, 1000), MaxWait: pick(d, 0, 0, time.Second)}
	if throttle.Rate > 0 {
		throttle.Burst = pick(d, 0, 5)
	}
	readsBody := func(r *http.Request) float64 {
		if r.Body != nil {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		return 1
	}
	switch d.IntN(5) {
	case 0:
		throttle.Cost = readsBody
	case 1:
		throttle.Tokens = readsBody
	case 2:
		throttle.Key = func(r *http.Request) string { return r.Method }
	}
	return throttle
}

func (c classifier) classify() func(httpretry.Attempt) httpretry.Decision {
	if c == noClassifier {
		return nil
	}
	return func(a httpretry.Attempt) httpretry.Decision {
		failed := a.Response == nil || a.Response.StatusCode >= http.StatusBadRequest
		switch {
		case c == peeks && failed:
			a.Peek(100)
		case c == trustsHeader && a.Response != nil && a.Response.Header.Get(notAppliedHeader) != "":
			return httpretry.Decision{Verdict: httpretry.RetryNotApplied}
		case c == retriesAnyway && failed:
			return httpretry.Decision{Verdict: httpretry.Retry}
		case c == retriesAtOnce && failed && a.Number < 10:
			return httpretry.Decision{Verdict: httpretry.Retry, Exact: true}
		case c == stopsAtTheNext && failed && a.Number == 2:
			return httpretry.Decision{Verdict: httpretry.Stop}
		}
		return httpretry.Decision{}
	}
}

// hosts returns Config.Hosts for one transport, with no fallback if spareURL is empty.
func (p policy) hosts(spareURL string) map[string]httpretry.Policy {
	own := p.Policy
	own.Fallbacks = nil
	if p.shared {
		throttle := *own.Throttle
		throttle.Store = &memoryStore{freeAt: map[string]time.Time{}}
		own.Throttle = &throttle
	}
	spare := own
	if spareURL != "" {
		own.Fallbacks = []string{spareURL}
	}
	return map[string]httpretry.Policy{primaryHost: own, spareHost: spare}
}

// allowsMethod reports whether c's method alone makes it safe to repeat.
func (p policy) allowsMethod(c *call) bool {
	methods := p.Methods
	if route := p.Routes[c.path]; route.Methods != nil {
		methods = route.Methods
	}
	if methods == nil {
		return c.method != http.MethodPost && c.method != http.MethodPatch
	}
	return slices.Contains(methods, c.method)
}

// allowsRepeat reports whether c may be sent again after it may have been applied.
func (p policy) allowsRepeat(c *call) bool {
	honoursKeys := p.IdempotencyHeaders == nil || len(p.IdempotencyHeaders) > 0
	return c.mark != conditional && (p.allowsMethod(c) || c.mark == declared || (c.mark == keyed && honoursKeys))
}

// mayCutShort reports whether the user has asked for something that can lose a
// call which plain net/http would finish.
func (p policy) mayCutShort() bool {
	return p.AttemptTimeout > 0 || p.StallTimeout > 0 || p.Throttle != nil || p.HedgeAfter > 0
}

// measuresBodies reports whether Throttle.Cost or Throttle.Tokens reads each request's body.
func (p policy) measuresBodies() bool {
	return p.Throttle != nil && (p.Throttle.Cost != nil || p.Throttle.Tokens != nil)
}

func (p policy) String() string {
	var set []string
	for field, value := range reflect.ValueOf(p.Policy).Fields() {
		switch {
		case value.IsZero():
		case field.Name == "Classify":
			set = append(set, "Classify "+string(p.classifier))
		case field.Name == "Routes":
			set = append(set, fmt.Sprintf("Routes: %s has {%v}", routedPath, policy{Policy: p.Routes[routedPath]}))
		default:
			set = append(set, fmt.Sprintf("%s: %+v", field.Name, value))
		}
	}
	if p.shared {
		set = append(set, "a Store")
	}
	return strings.Join(set, ", ")
}

type memoryStore struct {
	mu     sync.Mutex
	freeAt map[string]time.Time
}

func (s *memoryStore) Book(_ context.Context, key string, span, within time.Duration) (time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := max(time.Until(s.freeAt[key]), 0)
	if wait <= within {
		s.freeAt[key] = time.Now().Add(wait + span)
	}
	return wait, nil
}

func (s *memoryStore) Pause(_ context.Context, key string, d time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Until(s.freeAt[key]) < d {
		s.freeAt[key] = time.Now().Add(d)
	}
	return nil
}

func TestEveryPolicyFieldIsDrawn(t *testing.T) {
	drawn := map[string]bool{}
	for seed := range uint64(200) {
		for field, value := range reflect.ValueOf(drawPolicy(newDice(seed)).Policy).Fields() {
			drawn[field.Name] = drawn[field.Name] || !value.IsZero()
		}
	}
	for name, isDrawn := range drawn {
		assert.True(t, isDrawn, "drawPolicy never sets %s", name)
	}
}
