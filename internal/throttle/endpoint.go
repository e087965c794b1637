package throttle

import (
	"strconv"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// An Endpoint is a method, and the hash of a path without its identifiers.
//
// A server may limit one endpoint within a quota. Once one has, each endpoint gets a
// limiter of its own, with a learned rate, which its calls pass before the quota's.
type Endpoint struct {
	Method string
	Path   uint32
}

// endpointTicket returns t's ticket at its endpoint's limiter. It is nil until some
// server has limited an endpoint, so that other calls pay nothing.
func (t *Ticket) endpointTicket() *Ticket {
	if t.inner == nil && t.table.limitsEndpoints.Load() {
		name := t.endpoint.Method + " " + strconv.FormatUint(uint64(t.endpoint.Path), 10)
		t.inner = &Ticket{table: t.table, key: t.key.Within(name), load: load{requests: 1, cost: 1}, sent: t.sent}
	}
	return t.inner
}

// tellEndpoint passes a on to the endpoint's limiter, as far as it concerns that.
func (t *Ticket) tellEndpoint(x Caller, a *Answer) (spaced bool) {
	if a.Result == EndpointLimited {
		t.table.limitsEndpoints.Store(true)
	}
	inner := t.endpointTicket()
	if inner == nil {
		return false
	}
	own := Answer{Result: Private, Quota: ratelimit.ReadQuota(nil)}
	switch a.Result {
	case Served:
		own.Result = Served
	case EndpointLimited:
		own.Result, own.Wait = Limited, a.Wait
	}
	return inner.answered(x, &own)
}
