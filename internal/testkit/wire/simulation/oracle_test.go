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
)

// resendsAfterReset is whether net/http sends a request again after a PROTOCOL_ERROR.
var resendsAfterReset = version.Compare(version.Lang(runtime.Version()), "go1.27") < 0

// defaultMaxAttempts is in the manual.
const defaultMaxAttempts = 5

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
		t.checkNamedWaits(r)
		t.checkRescue(r)
	}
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
	if !r.upload.accepts(stored, t.policy.measuresBodies()) {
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
	onlyAnswers := r.meetsOnly(func(f fault) bool { return f.kind == answers })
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
	measured := t.policy.measuresBodies()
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

// checkNamedWaits: a wait that the server names is never shortened.
func (t *trial) checkNamedWaits(r *record) {
	sawEveryAnswer := t.isolated() && !t.policy.mayCutShort() && r.body.kind == noBody
	if !sawEveryAnswer || t.policy.classifier == retriesAtOnce {
		return
	}
	ledger := r.ledger()
	for i := 1; i < len(ledger); i++ {
		last, next := ledger[i-1], ledger[i]
		seconds, _ := strconv.Atoi(last.fault.wait) // Zero if it names none.
		if gap := next.at.Sub(last.at); next.host == last.host && gap < time.Duration(seconds)*time.Second {
			t.violate("early", "call %d was told to wait %d s, and came back after %v", r.id, seconds, gap)
		}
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
