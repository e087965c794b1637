package throttle

import (
	"strconv"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// An Endpoint is a method, and the hash of a path without its identifiers.
//
// A server may limit one endpoint within a quota. Once it has, each endpoint of that
// quota gets a limiter of its own, which its calls pass before the quota's.
type Endpoint struct {
	Method string
	Path   uint32
}

// endpointTicket returns t's ticket at its endpoint's limiter, or nil if the quota is
// not split.
func (t *Ticket) endpointTicket() *Ticket {
	if t.limiter == nil {
		t.limiter = t.table.find(t.key)
	}
	if t.inner == nil && t.limiter.split.Load() {
		name := t.endpoint.Method + " " + strconv.FormatUint(uint64(t.endpoint.Path), 10)
		t.inner = &Ticket{table: t.table, key: t.key.Within(name), load: load{requests: 1, cost: 1}, sent: t.sent, isInner: true}
	}
	return t.inner
}

// isNarrow reports whether t's endpoint is known to be refused while others are served.
func (t *Ticket) isNarrow() bool {
	l := t.lock()
	defer l.mu.Unlock()
	return l.pause.narrow != Endpoint{} && l.pause.narrow == t.endpoint
}

// tellEndpoint passes a on to the endpoint's limiter, as far as it concerns that.
func (t *Ticket) tellEndpoint(x Caller, a Answer) (paces bool) {
	if a.Result == EndpointLimited {
		l := t.lock()
		l.split.Store(true)
		l.mu.Unlock()
	}
	inner := t.endpointTicket()
	if inner == nil {
		return false
	}
	var own Answer
	switch a.Result {
	case Served:
		own = Answer{Result: Served, Quota: ratelimit.ReadQuota(nil)}
	case EndpointLimited:
		own = Answer{Result: Limited, Wait: a.Wait}
	}
	return inner.answered(x, &own)
}
