package resend

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/neterr"
)

// Attempt is what a [Guard] needs to know besides the request.
type Attempt struct {
	Origin uint64          // hash of the request's origin
	Pool   *http.Transport // pool that sends it; nil if the base transport hides what it does
	Resets *atomic.Uint64  // Pool's count of PROTOCOL_ERROR resets; nil if it keeps none
	Cancel context.CancelCauseFunc
	Body   Body
	Conns  Conns
	Unsafe bool // the request must not be sent again once it may have been applied
	Writes bool // the caller is told if the request may have arrived twice
}

// Body is an attempt's request body. It stands for a missing body too.
type Body interface {
	// Unread reports whether the body could be sent without being opened again.
	Unread() bool
	// Revive undoes a Close that came before any Read.
	Revive()
}

// Conns is told where the request goes, and may turn a connection down.
type Conns interface {
	Retired(httptrace.GotConnInfo) bool
	Sending(info httptrace.GotConnInfo, exclusive bool)
}

// A Guard watches one attempt. It is also a layer of that attempt's context, where a
// nested transport finds it.
type Guard struct {
	context.Context
	Attempt
	hooks     httptrace.ClientTrace
	protocols *Protocols
	outer     *Guard // guard of an enclosing transport's attempt; nil if there is none
	url       *url.URL
	known     protocol // what the origin was known to speak when the attempt began

	secure       bool // the scheme is https
	hasBody      bool
	replayable   bool // net/http resends the request when a reused HTTP/1 connection dies
	withheld     bool // GetBody was taken from the request
	tracksWrites bool // the WroteHeaders hook is ours

	mu       sync.Mutex // the hooks run on several goroutines
	phase    phase
	sought   string    // address that a connection was last asked for with, perhaps a proxy's
	last     send      // the latest send, until another follows it
	strikes  int       // sends in a row that look like the request's or the server's fault
	refusals int       // sends in a row that one HTTP/2 connection has turned away
	struckAt time.Time // when the first strike was counted
	askedAt  time.Time // when a connection was last asked for; kept only after a strike
	nested   int       // attempts of an inner transport that are under way
	shared   bool      // a dialer's own requests call the hooks too
	reached  bool      // a send before last is not proved to have had no effect
	doubt    bool      // a send before last may well have been applied
	resent   bool      // a send has followed one that may well have been applied
}

// A phase is where the attempt stands with its connection.
type phase int

const (
	silent   phase = iota // no hook has been called, so nothing is known
	seeking               // net/http is getting a connection
	sending               // the request has a connection
	declined              // the connection on offer was closed unused
	stopped               // the guard has cancelled the attempt
	finished              // the base transport has returned
)

type guardKey struct{}

// Value finds the Guard itself, as well as its parent's values.
func (g *Guard) Value(key any) any {
	if key == (guardKey{}) {
		return g
	}
	return g.Context.Value(key)
}

// Start readies g to watch req, and returns the context to send it with. It may
// change req, which must be the attempt's own copy.
func (g *Guard) Start(ctx context.Context, protocols *Protocols, req *http.Request, a Attempt) context.Context {
	g.Context = ctx
	g.Attempt = a
	g.protocols = protocols
	g.url = req.URL
	g.known = protocols.of(a.Origin)
	g.secure = req.URL.Scheme == "https"
	g.hasBody = req.Body != nil && req.Body != http.NoBody
	g.replayable = replayable(req)

	mayBeReset := conns.ResendsAfterReset && g.mayUseHTTP2()
	g.withheld = mayBeReset && a.Unsafe && a.Pool != nil && g.hasBody && req.GetBody != nil
	if g.withheld {
		req.GetBody = nil
	}
	g.tracksWrites = mayBeReset && a.Writes
	if g.tracksWrites {
		g.hooks.WroteHeaders = g.wroteHeaders
	}
	if a.Pool == nil { // Only a layer below can make several requests.
		g.hooks.GotFirstResponseByte = g.gotResponse
	}
	g.hooks.GetConn = g.getConn
	g.hooks.GotConn = g.gotConn

	g.outer, _ = ctx.Value(guardKey{}).(*Guard)
	g.outer.addNested(+1)
	return httptrace.WithClientTrace(g, &g.hooks)
}

// replayable is net/http's own test of whether a request is idempotent.
func replayable(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	_, keyed := req.Header["Idempotency-Key"]
	_, xKeyed := req.Header["X-Idempotency-Key"]
	return keyed || xKeyed
}

func (g *Guard) addNested(n int) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.nested += n
}

// TellEnclosingAttempt is for a transport that has repeated a write which may have been
// applied. If ctx is that of an outer transport's attempt, the attempt counts as resent.
func TellEnclosingAttempt(ctx context.Context) {
	g, ok := ctx.Value(guardKey{}).(*Guard)
	if !ok {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reached = true
	g.doubt = true
	g.resent = true
}

// net/http resends this often on one connection. It waits a second before the second
// of these resends, and twice as long before each that follows.
const (
	maxRefusals  = 7
	firstRefusal = time.Second
)

// Again takes in an error of the base transport. It reports whether net/http would
// have sent the request again but for our doing, and after what wait. The caller is
// then to send it again, within the same attempt.
func (g *Guard) Again(err error) (wait time.Duration, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Err() != nil {
		return 0, false
	}
	if g.phase == declined {
		g.phase = seeking
		return 0, !g.reached
	}
	if g.last.conn == nil || !neterr.Unprocessed(err) {
		return 0, false
	}
	g.last.turnedAway = true
	if neterr.NeverLeft(err) {
		return 0, true
	}
	g.refusals++
	if !g.withheld || g.refusals > maxRefusals {
		return 0, false
	}
	if g.refusals == 1 {
		return 0, true
	}
	return firstRefusal << (g.refusals - 2), true
}

// Findings are what a [Guard] has learned.
type Findings struct {
	Unsent    bool // the request provably had no effect
	Resent    bool // the request was sent again after it may have been applied
	Exclusive bool // the request's connection speaks HTTP/1
}

// Finish ends the watch, with what the base transport returned.
func (g *Guard) Finish(resp *http.Response, err error) Findings {
	g.outer.addNested(-1)
	g.mu.Lock()
	defer g.mu.Unlock()
	found := Findings{Resent: g.resent, Exclusive: g.last.protocol == http1}
	switch {
	case resp == nil:
		found.Unsent = g.unsent(err)
	case g.last.conn != nil && !g.shared && resp.StatusCode != http.StatusSwitchingProtocols:
		g.protocols.learn(g.Origin, g.known, resp)
		found.Exclusive = resp.ProtoMajor == 1
	}
	g.phase = finished
	return found
}

// unsent reports whether no send can have had an effect. Silence is no proof, since a
// base transport need not call the hooks. Nor is a dial error alone, since net/http
// may have tried another connection first.
func (g *Guard) unsent(err error) bool {
	switch {
	case g.phase == silent || g.reached:
		return false
	case g.last.turnedAway:
		return true
	case g.last.conn == nil:
		// Behind a wrapper, the hooks may have told of a side request alone.
		return g.Pool != nil || g.isOrigin(g.sought) || isDialError(err) || neterr.Kind(err) == "proxy"
	}
	resendFailed := g.phase == seeking && isDialError(err)
	return resendFailed && g.Pool != nil && g.fateOf(g.last, nil) == unprocessed
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}
