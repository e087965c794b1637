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

var defaultPolicies = resolvePolicies(Policy{}, nil, nil)

func (e *engine) current() *policySet {
	if set := e.policies.Load(); set != nil {
		return set
	}
	return defaultPolicies
}

func (e *engine) configure(cfg Config) (err error) {
	if err = validate(cfg.Policy, cfg.Hosts); err != nil {
		return err
	}
	if e.observers.metrics, err = newMetrics(cfg.Registerer); err != nil {
		return err
	}
	e.observers.logger, e.observers.onEvent = cfg.Logger, cfg.OnEvent
	e.policies.Store(resolvePolicies(cfg.Policy, cfg.Hosts, e.observers.metrics))
	return nil
}
