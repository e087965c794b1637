package simulation_test

import (
	"net/http"
	"slices"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// These oracles hold the library to the plainer things that a user could have had:
// net/http alone, and a simple retry loop.

// maxLostConnections is how many connections in a row may fail a request before the
// library ends the attempt, where net/http would go on. Such a server is not healthy.
const maxLostConnections = 3

// lostCalls returns the calls that failed, where plain net/http can be held against
// the library: nothing else disturbed them, and the user set nothing that cuts them.
func (t *trial) lostCalls() []*record {
	if !t.isolated() || t.policy.mayCutShort() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.records), func(r *record) bool {
		return !r.ended || r.succeeded() || !t.comparable(r)
	})
}

// comparable reports whether plain net/http could finish r, and would do so fairly.
func (t *trial) comparable(r *record) bool {
	readsAhead := t.policy.ReadAhead > 0 || t.policy.Routes[r.path].ReadAhead > 0
	switch {
	case r.body.faulty() || r.body.kind == changedMemory || r.body.kind == changedStream:
		return false
	case len(r.faults) > 0 && r.faults[0].kind == answers:
		return false
	case readsAhead && (r.reading == closeUnread || r.reading == closeHalfway): // It meets a cut that this caller would miss.
		return false
	case r.ending != never && r.body.pause > 0: // The size of the reads decides how long the upload takes.
		return false
	case r.ending != never && r.id > 0: // Earlier faults may have retired its connection, and a dial takes time.
		return false
	case t.mayLookLikeHTTP1() && !t.policy.allowsRepeat(r.call) && r.replayableByNetHTTP(): // Over HTTP/1 that resend would be a repeat.
		return false
	}
	return true
}

// mayLookLikeHTTP1 reports whether nothing shows the library that a connection speaks HTTP/2.
func (t *trial) mayLookLikeHTTP1() bool {
	return t.protocol == wire.H2C && !t.warm && (t.stack.wrapper == opaque || t.stack.wrapper == signing)
}

// replayableByNetHTTP reports whether net/http sends c again when an HTTP/1 connection dies.
func (c *call) replayableByNetHTTP() bool {
	return c.method == http.MethodGet || c.method == http.MethodHead || c.mark == keyed
}

// checkAgainstPlain: no call is lost that plain net/http would finish, unless it
// does so by a repeat that is not safe, or by reading a stream twice at once.
func (t *trial) checkAgainstPlain(ours, plain *record) {
	if !plain.succeeded() || plain.upload.overlaps.Load() > 0 {
		return
	}
	ledger := plain.ledger()
	risked := false
	lostConnections := 0
	for i, a := range ledger[:len(ledger)-1] {
		risked = risked || (!a.fault.unprocessed() && a.fault.kind != redirects)
		if a.conn != ledger[i+1].conn {
			lostConnections++
		}
	}
	if lostConnections < maxLostConnections && (!risked || t.policy.allowsRepeat(ours.call)) {
		t.violate("plain", "call %d was lost, and plain net/http finishes it in %d sends", ours.id, len(ledger))
	}
}

// checkRescue: a lone call that is safe to repeat outlasts transient faults, and a
// download outlasts cuts, if the user has allowed enough tries and set no other limit.
func (t *trial) checkRescue(r *record) {
	p := t.policy
	unlimited := p.MaxElapsed <= 0 && p.Budget == (httpretry.Budget{}) && p.Statuses == nil &&
		p.classifier != stopsAtTheNext && !p.mayCutShort() && r.ending == never
	// Earlier calls may have spent the budget, which only a limit above the default overrides.
	entitled := r.id == 0 || p.MaxAttempts > defaultMaxAttempts
	if !t.isolated() || !unlimited || !entitled || !p.allowsRepeat(r.call) || !r.body.rereadable() {
		return
	}
	if p.MaxAttempts > len(r.faults) && r.meetsOnly(fault.transient) && r.status != http.StatusOK {
		t.violate("rescue", "call %d was lost, though a plain retry loop would have saved it", r.id)
	}
	resumable := r.id == 0 && r.method == http.MethodGet && !r.chunked && p.ReadAhead == 0 && p.Routes == nil
	if resumable && p.MaxResumes >= len(r.faults) && r.meetsOnly(fault.cuts) && !r.succeeded() {
		t.violate("resume", "call %d lost a download whose bytes could be had", r.id)
	}
}

func (c *call) meetsOnly(allowed func(fault) bool) bool {
	return !slices.ContainsFunc(c.faults, func(f fault) bool { return !allowed(f) })
}
