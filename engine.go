package httpretry

import (
	"sync/atomic"

	"github.com/httpretry/httpretry/internal/budget"
)

// An engine is what the calls of one Transport or Retrier share.
type engine struct {
	policies  atomic.Pointer[policySet]
	budgets   budget.Table
	observers observers
}

// current returns the policies in force. An engine that was never configured has
// the defaults.
func (e *engine) current() *policySet {
	if set := e.policies.Load(); set != nil {
		return set
	}
	e.policies.CompareAndSwap(nil, newPolicySet(Policy{}, &e.observers.metrics))
	return e.policies.Load()
}

func (e *engine) configure(cfg Config) error {
	e.observers.onEvent = cfg.OnEvent
	if cfg.Logger != nil {
		e.observers.log = (&eventLog{logger: cfg.Logger}).write
	}
	return e.setPolicies(cfg.Policy, cfg.Hosts)
}

func (e *engine) setPolicies(policy Policy, hosts map[string]Policy) error {
	if err := validate(policy, hosts); err != nil {
		return err
	}
	set := resolvePolicies(policy, hosts, &e.observers.metrics)
	if old := e.policies.Load(); old != nil {
		set.keepFallbacks(old)
	}
	e.policies.Store(set)
	return nil
}
