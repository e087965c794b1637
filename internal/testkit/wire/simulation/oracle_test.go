package simulation_test

import (
	"bytes"
	"cmp"
	"go/version"
	"io"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/httpretry/httpretry"
)

// resendsAfterReset is whether net/http sends a request again after a PROTOCOL_ERROR.
var resendsAfterReset = version.Compare(version.Lang(runtime.Version()), "go1.27") < 0

// defaultMaxAttempts is in the manual.
const defaultMaxAttempts = 5

// maxLostConnections is how many connections in a row may fail a request before the
// library ends the attempt, where net/http would go on. Such a server is not healthy.
const maxLostConnections = 3

// checkAll runs once the calls have ended and all is quiet.
func (t *trial) checkAll() {
	for _, r := range t.records {
		if !r.ended {
			continue
		}
		t.checkRepeats(r)
		t.checkRequestBody(r)
		t.checkPromptEnd(r)
		t.checkEvents(r)
		t.checkLastAnswer(r)
	}
	t.checkRescue(t.records[0])
	t.checkReleased()
}

// checkRepeats: never twice by accident, and never twice in silence.
func (t *trial) checkRepeats(r *record) {
	ledger := r.ledger()
	first := slices.IndexFunc(ledger, func(a arrival) bool { return a.applied })
	if first < 0 || first == len(ledger)-1 {
		return
	}
	safe := t.policy.allowsRepeat(r.call)
	if !safe && !t.resentByNetHTTP(ledger[first:]) {
		t.violate("twice", "call %d is not safe to repeat, and was sent again after it was applied", r.id)
	}
	if !r.isRead() && !r.report.MaybeApplied() {
		t.violate("silent", "call %d was sent again after it was applied, and MaybeApplied is false", r.id)
	}
	onlyKeyed := r.mark == keyed && !t.policy.allowsMethod(r.call)
	if onlyKeyed && slices.ContainsFunc(ledger[first:], func(a arrival) bool { return a.key != ledger[first].key }) {
		t.violate("rekeyed", "call %d was sent under another key after it was applied", r.id)
	}
	if onlyKeyed && slices.ContainsFunc(ledger[first:], func(a arrival) bool { return a.applied && a.host != ledger[first].host }) {
		t.violate("moved", "call %d was applied at two origins, which may not share its key", r.id)
	}
}

// resentByNetHTTP reports whether plain net/http would have made all of these
// sends, in a stack where the library cannot know to stop them.
func (t *trial) resentByNetHTTP(ledger []arrival) bool {
	if !resendsAfterReset || t.stack.seesResets() {
		return false
	}
	return !slices.ContainsFunc(ledger[:len(ledger)-1], func(a arrival) bool {
		return a.fault.kind != protocolError && a.fault.kind != redirects && !a.fault.unprocessed()
	})
}

// checkStored: a server never gets other bytes, or fewer, as a whole body.
func (t *trial) checkStored(r *record, stored []byte, trailer http.Header) {
	if r.misledByRedirect() {
		return
	}
	if !r.upload.accepts(stored) {
		t.violate("stored", "call %d: the server took %d bytes as whole that are not the %d sent", r.id, len(stored), len(r.body.content))
	}
	if r.body.kind == withTrailer && trailer.Get(checksumTrailer) == "" {
		t.violate("trailer", "call %d: the body came without its trailer", r.id)
	}
}

// misledByRedirect reports whether http.Client, above the library, may have used
// a GetBody that gives other bytes or disturbs a Read.
func (r *record) misledByRedirect() bool {
	return slices.Contains([]bodyKind{rewound, changedMemory, changedStream}, r.body.kind) && r.redirected()
}

func (r *record) redirected() bool {
	return slices.ContainsFunc(r.ledger(), func(a arrival) bool { return a.fault.kind == redirects })
}

// checkResponse: a response's body is the one that its header belongs to, and is
// whole unless reading it fails.
func (t *trial) checkResponse(r *record, header http.Header, got []byte) {
	offset, err := strconv.Atoi(header.Get(offsetHeader))
	if err != nil || header.Get(callHeader) != strconv.Itoa(r.id) {
		t.violate("answer", "call %d got a response that is not its own: %v", r.id, header)
		return
	}
	want := noise[offset : offset+r.download]
	if r.method == http.MethodHead {
		want = nil
	}
	if !bytes.HasPrefix(want, got) {
		t.violate("answer", "call %d read bytes that are not its response's", r.id)
	}
	if r.complete && len(got) < len(want) {
		t.violate("answer", "call %d read %d of %d bytes, and then a clean end", r.id, len(got), len(want))
	}
}

// checkLastAnswer: a failed response that the caller gets can still be read.
func (t *trial) checkLastAnswer(r *record) {
	undisturbed := t.isolated() && r.ending == never && !t.policy.mayCutShort() && r.body.kind == noBody
	onlyAnswers := !slices.ContainsFunc(r.faults, func(f fault) bool { return f.kind != answers })
	if undisturbed && onlyAnswers && (r.err != nil || r.readErr != nil) && !r.underDo && r.report.Attempts() == len(r.ledger()) {
		t.violate("spoiled", "call %d was answered every time, and got %v", r.id, cmp.Or(r.err, r.readErr))
	}
}

// checkRequestBody: every body is closed, the caller's own just once, and nothing
// disturbs a Read.
func (t *trial) checkRequestBody(r *record) {
	closes := r.upload.closes()
	closedTwice := len(closes) > 0 && closes[0] > 1 && !r.redirected() // http.Client closes it too, at a redirect.
	if slices.Contains(closes, 0) || closedTwice {
		t.violate("close", "call %d: its body, and those from GetBody, were closed %v times", r.id, closes)
	}
	if r.upload.overlaps.Load() > 0 && !r.misledByRedirect() {
		t.violate("overlap", "call %d: its body was read or moved during a Read", r.id)
	}
}

// checkUnchanged: the caller's request stays as it was.
func (t *trial) checkUnchanged(r *record, req *http.Request, header http.Header, body io.ReadCloser) {
	if req.Body != body || req.Close || req.URL.String() != t.primary.URL+r.path || !reflect.DeepEqual(req.Header, header) {
		t.violate("changed", "call %d: its request was changed", r.id)
	}
}

// checkPromptEnd: a call returns when its caller gives up. net/http itself may
// first wait for a Read of the body, and for a TLS alert to leave.
func (t *trial) checkPromptEnd(r *record) {
	const alertTimeout = 5 * time.Second
	if t.userReadsBody(r) {
		return // The user's own code may be reading all of a slow body.
	}
	limit := r.patience + 2*r.body.longestPause()
	if t.protocol.Secure() && t.link.Buffer > 0 {
		limit += alertTimeout
	}
	if r.ending != never && r.took > limit {
		t.violate("late", "call %d returned after %v, with %s after %v", r.id, r.took, r.ending, r.patience)
	}
}

// userReadsBody reports whether a signer, Throttle.Cost or Throttle.Tokens reads a stream.
func (t *trial) userReadsBody(r *record) bool {
	throttle := t.policy.Throttle
	measured := throttle != nil && (throttle.Cost != nil || throttle.Tokens != nil)
	return (r.body.kind == reopened && (measured || t.stack.wrapper == signing)) || (r.body.kind == rewound && measured)
}

// checkAttempts: MaxAttempts is a limit.
func (t *trial) checkAttempts(r *record, attempts int) {
	if limit := cmp.Or(t.policy.MaxAttempts, defaultMaxAttempts); attempts > limit {
		t.violate("attempts", "call %d made %d attempts of %d", r.id, attempts, limit)
	}
}

// checkEvents: exactly one event ends each call, and a call that is served at once
// is sent once.
func (t *trial) checkEvents(r *record) {
	if r.endings.Load() != r.roundTrips.Load() {
		t.violate("events", "call %d: %d events ended %d round trips", r.id, r.endings.Load(), r.roundTrips.Load())
	}
	if t.isolated() && len(r.faults) == 0 && !t.policy.mayCutShort() && len(r.ledger()) > 1 && !r.body.faulty() {
		t.violate("needless", "call %d met no fault, and arrived %d times", r.id, len(r.ledger()))
	}
}

// checkRescue: a first call that is safe to repeat outlasts transient faults, if the
// user has allowed enough attempts and set no other limit.
func (t *trial) checkRescue(r *record) {
	p := t.policy
	allowed := p.MaxAttempts > len(r.faults) && p.MaxElapsed == 0 && p.Budget == (httpretry.Budget{}) && p.Statuses == nil &&
		p.classifier != stopsAtTheNext && !p.mayCutShort() && r.ending == never
	possible := t.isolated() && p.allowsRepeat(r.call) && r.body.rereadable() &&
		!slices.ContainsFunc(r.faults, func(f fault) bool { return !f.transient() })
	if r.ended && allowed && possible && r.status != http.StatusOK {
		t.violate("rescue", "call %d was lost, though a plain retry loop would have saved it", r.id)
	}
}

// checkReleased: nothing is held once the calls have ended.
func (t *trial) checkReleased() {
	for _, host := range t.hosts {
		if open := host.Open(); open > 0 {
			t.violate("conns", "%d connections are neither idle nor closed", open)
		}
	}
	for _, origin := range t.transport.Status().Origins {
		if origin.Held+origin.Waiting > 0 {
			t.violate("budget", "%d permits are held and %d calls wait", origin.Held, origin.Waiting)
		}
	}
}

// lostCalls returns the calls that failed, where plain net/http can be held against
// the library: nothing else disturbed them, and the user set nothing that cuts them.
func (t *trial) lostCalls() []*record {
	if !t.isolated() || t.policy.mayCutShort() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.records), func(r *record) bool {
		readsForCaller := t.policy.ReadAhead > 0 || t.policy.Routes[r.path].ReadAhead > 0
		seesMore := readsForCaller && (r.reading == closeUnread || r.reading == closeHalfway) // It meets a cut that the caller would miss.
		return !r.ended || r.succeeded() || seesMore || !r.plainMaySucceed()
	})
}

// plainMaySucceed spares a second trial where its result is known.
func (r *record) plainMaySucceed() bool {
	if r.body.faulty() || r.body.kind == changedMemory || r.body.kind == changedStream {
		return false
	}
	return len(r.faults) == 0 || r.faults[0].kind != answers
}

// checkAgainstPlain: no call is lost that plain net/http would finish, unless it
// does so by a repeat that is not safe, or with the wrong bytes.
func (t *trial) checkAgainstPlain(ours, plain *record) {
	ledger := plain.ledger()
	if !plain.succeeded() || plain.upload.overlaps.Load() > 0 {
		return
	}
	if connectionsLost(ledger) >= maxLostConnections {
		return
	}
	risked := slices.ContainsFunc(ledger[:len(ledger)-1], func(a arrival) bool { return !a.fault.unprocessed() && a.fault.kind != redirects })
	if !risked || t.policy.allowsRepeat(ours.call) {
		t.violate("plain", "call %d was lost, and plain net/http finishes it in %d sends", ours.id, len(ledger))
	}
}

func connectionsLost(ledger []arrival) int {
	lost := 0
	for _, a := range ledger[:len(ledger)-1] {
		if a.fault.kind != refuses && a.fault.kind != redirects {
			lost++
		}
	}
	return lost
}
