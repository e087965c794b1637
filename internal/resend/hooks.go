package resend

import (
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/origin"
)

// maxStrikes bounds the sends of a request that kills its connections, or to a server
// that turns every new connection away. net/http has no such bound. Its default pool
// sends as many: one on each of two idle connections, and one on a new connection.
const maxStrikes = 3

// A send is the request's use of one connection.
type send struct {
	conn       net.Conn // nil if there has been no send
	protocol   protocol
	fresh      bool   // the connection had not been used before
	sought     string // address that the connection was asked for with
	resets     uint64 // the pool's count of resets when the send began
	written    bool   // the headers have left; kept only if tracksWrites
	answered   bool   // a response has begun
	turnedAway bool   // net/http's error said that the server did not process it
}

// A fate is what became of a send that another follows.
type fate int

const (
	answered    fate = iota // the send got its response, and a layer below makes another request
	unprocessed             // the server did not act on it
	unwritten               // HTTP/1 wrote nothing, unless a layer below has added a key
	uncertain               // a GOAWAY, a refusal or a reset, and nothing says which
	dropped                 // the server may have acted on it
)

// fateOf judges s, now that the request is to go to next. next is nil if no connection was made.
func (g *Guard) fateOf(s send, next net.Conn) fate {
	reset := g.Resets != nil && g.Resets.Load() != s.resets
	switch {
	case s.turnedAway:
		return unprocessed
	case s.answered || (!reset && (g.shared || g.concernsAnotherHost(s))):
		return answered
	case s.protocol == http1 && g.replayable:
		return dropped
	case s.protocol == http1:
		return unwritten
	case conns.Same(next, s.conn): // No stream follows a PROTOCOL_ERROR on its connection.
		return unprocessed
	case s.protocol == unknown && g.replayable && g.Unsafe: // It may have been HTTP/1.
		return dropped
	case s.protocol == unknown && g.replayable:
		return uncertain
	case !conns.ResendsAfterReset || (g.tracksWrites && !s.written):
		return unprocessed
	case g.Resets == nil:
		return uncertain
	case reset: // The count is the whole pool's, but the reset may be ours.
		return dropped
	}
	return unprocessed
}

// concernsAnotherHost reports whether s, or the send that follows it, is another request
// under the same context, such as a token fetch. With a proxy, an address says nothing.
func (g *Guard) concernsAnotherHost(s send) bool {
	if g.Pool == nil || s.sought == "" { // HTTP/2 skips GetConn on a connection that another request has dialed.
		return false
	}
	if s.sought == g.sought || (g.isOrigin(s.sought) && g.isOrigin(g.sought)) {
		return false
	}
	if strings.ContainsFunc(g.url.Host, func(r rune) bool { return r >= utf8.RuneSelf }) { // net/http asks for it in punycode.
		return false
	}
	if g.Pool.Proxy == nil {
		return true
	}
	proxy, err := g.Pool.Proxy(&http.Request{URL: g.url, Header: http.Header{}})
	return proxy == nil && err == nil
}

func (g *Guard) wroteHeaders() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last.written = true
}

func (g *Guard) gotResponse() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last.answered = true
}

// getConn also notices a dialer's own request, such as a lookup over HTTP. That asks
// for another host while our connection is being dialed. A proxy's address alone is no
// sign of it, since HTTP/1 asks for the proxy where HTTP/2 asks for the origin.
func (g *Guard) getConn(address string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.phase == stopped || g.phase == finished {
		return
	}
	if g.phase == seeking && g.nested == 0 && address != g.sought && !g.isOrigin(address) {
		g.shared = true
	}
	g.phase = seeking
	g.sought = address
	if g.strikes > 0 {
		g.askedAt = time.Now()
	}
}

func (g *Guard) isOrigin(address string) bool {
	return origin.Hash(&url.URL{Scheme: g.url.Scheme, Host: address}) == g.Origin
}

// gotConn runs before anything is written to the connection, so it is the last
// moment at which a send can be stopped.
func (g *Guard) gotConn(info httptrace.GotConnInfo) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.phase == finished:
		return
	case g.nested > 0: // An inner transport watches over its own attempts.
		g.phase = sending
		g.reached = true
		return
	}
	p := g.protocolOf(info.Conn)
	forbidden := g.endLastSend(info.Conn)
	switch {
	case g.phase == stopped || forbidden || g.strikes >= maxStrikes:
		g.phase = stopped
		g.Cancel(neterr.ErrDropped)
		if p == http1 || (p == unknown && forbidden) { // HTTP/1 writes before it looks at the context.
			closeUnused(info.Conn)
		}
	case p == http1 && g.shouldDecline(info):
		g.phase = declined
		closeUnused(info.Conn)
	default:
		g.beginSend(info, p)
	}
}

// endLastSend accounts for the send, if any, before the one that is about to go to
// next. It reports whether that next one must not be made.
func (g *Guard) endLastSend(next net.Conn) (forbidden bool) {
	last := g.last
	if last.conn == nil {
		return false
	}
	g.last = send{}
	if !conns.Same(next, last.conn) {
		g.refusals = 0
	}
	f := g.fateOf(last, next)
	proved := last.turnedAway || (f == unprocessed && g.Pool != nil)
	g.reached = g.reached || !proved
	g.doubt = g.doubt || f == uncertain || f == dropped

	switch {
	case f == unwritten || g.Pool == nil: // Behind a wrapper, the sends may be several requests at once.
	case f == dropped || (last.fresh && f != answered):
		if g.strikes == 0 {
			g.struckAt = time.Now()
		}
		g.strikes++
	default: // A connection that has served others is busy or closing, which is routine.
		g.strikes = 0
	}
	// With a body and a known pool, an uncertain resend means that GetBody got past us.
	return g.Unsafe && (f == dropped || (f == uncertain && g.hasBody && g.Pool != nil))
}

// shouldDecline reports whether to close an HTTP/1 connection unused. net/http then
// finds that it has written nothing, and takes another.
func (g *Guard) shouldDecline(info httptrace.GotConnInfo) bool {
	if g.strikes == maxStrikes-1 {
		// Two idle connections were dead, so the rest may be. The last send waits for
		// one that has worked since, or for a new one. IdleTime was measured just after askedAt.
		return info.WasIdle && info.IdleTime > g.askedAt.Sub(g.struckAt)
	}
	return !g.reached && g.Body.Unread() && g.Conns.Retired(info)
}

func (g *Guard) beginSend(info httptrace.GotConnInfo, p protocol) {
	g.phase = sending
	g.resent = g.doubt
	g.last = send{conn: info.Conn, protocol: p, fresh: !info.Reused, sought: g.sought}
	if g.Resets != nil {
		g.last.resets = g.Resets.Load()
	}
	// When an HTTP/2 connection closes under a request that has not left yet, net/http
	// closes the body, and then sends that same body on the next connection.
	g.Body.Revive()
	if !g.shared {
		g.Conns.Sending(info, p == http1)
	}
}

func closeUnused(conn net.Conn) {
	_ = conns.Socket(conn).Close() // Closing TLS would write to the peer.
}
