package conns

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"net/url"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/origin"
)

// maxSends bounds what net/http sends within one attempt. It is what its default
// pool can send: once on each of two idle connections, and once on a new one.
const maxSends = 3

func (t *Trace) wroteHeaders() { t.update(func() { t.written = true }) }
func (t *Trace) gotResponse()  { t.update(func() { t.answered = true }) }

// getConn notices a request to another host, such as a dialer's lookup over HTTP.
func (t *Trace) getConn(address string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sought != "" && address != t.sought {
		t.mixed = t.mixed || origin.Name(&url.URL{Host: address}) != origin.Name(&url.URL{Scheme: t.scheme(), Host: t.host})
	}
	t.sought = cmp.Or(t.sought, address, t.host)
}

func (t *Trace) scheme() string {
	if t.secure {
		return "https"
	}
	return "http"
}

// gotConn runs before anything is written to the connection, so it is the last
// moment at which a send can be stopped.
func (t *Trace) gotConn(info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.finished || t.mixed || t.nested > 0 { // An inner transport watches over its own attempts.
		t.got, t.declined = true, false
		return
	}
	t.declined = false
	resending := t.conn != nil && !t.answered
	forbidden := t.closeLastSend(info.Conn)
	r := t.table.find(t.origin)
	retired := r != nil && r.offered(info, t.closes)

	switch {
	case forbidden || t.sends >= maxSends:
		t.refused = !t.resent && t.pool != nil
		t.cancel(neterr.ErrDropped)
		// HTTP/1 writes before it looks at the context. An idle connection carries
		// nobody's streams, whatever it speaks.
		if !t.decline(info.Conn) && forbidden && info.WasIdle && t.protocolOf(info.Conn) == unknown {
			_ = info.Conn.Close()
		}
	case resending && t.sendsOnce && t.body.ClosedUnread() && t.protocolOf(info.Conn) == http2:
		// When an HTTP/2 connection is retired under a request that has not left yet,
		// net/http closes its body, and then sends that same body on the next.
		t.refused, t.spoiled = !t.resent && t.pool != nil, true
		t.cancel(neterr.ErrDropped)
	case t.sends == maxSends-1 && info.WasIdle && info.IdleTime > time.Since(t.dropped) && t.decline(info.Conn):
		// Two idle connections were dead, so the rest may be. The last send waits
		// for one that has worked since, or a new one.
	case retired && t.picky && !t.got && t.body.Replayable() && t.decline(info.Conn): // A layer below may have read it.
	default:
		t.conn, t.got, t.fresh, t.written, t.answered = info.Conn, true, !info.Reused, false, false
		t.sends++
		t.table.noteLatest(t.origin, info.Conn)
		if t.mayBlock && isOurs(t.pool) && t.protocolOf(info.Conn) == http1 {
			liftUserTimeout(plain(info.Conn))
		}
	}
}

// closeLastSend accounts for the send before the one that is about to go to next.
// It reports whether that next one must not be made.
func (t *Trace) closeLastSend(next net.Conn) (forbidden bool) {
	last := t.conn
	if t.conn = nil; last == nil {
		return false
	}
	if t.answered { // A layer below is making another request, say after a 401.
		t.sends = 0
		return false
	}
	if t.dropped.IsZero() {
		t.dropped = time.Now()
	}
	switch p := t.protocolOf(last); {
	case p != http2 && t.replayable:
		t.resent = true
		return t.unsafe
	case p == http1: // Not a byte was written, or a layer below has added a key.
		t.sends--
	case resendsAfterReset && (t.written || t.hooks.WroteHeaders == nil) && identity(next) != identity(last):
		// This follows a PROTOCOL_ERROR, a GOAWAY or a refusal, and nothing says which.
		t.resent = true
		return t.guardsResets()
	}
	return false
}

// decline closes conn unused, if it is this attempt's alone. net/http then finds
// that it has written nothing, and takes another if it can rewind the body.
func (t *Trace) decline(conn net.Conn) bool {
	if t.declined = t.protocolOf(conn) == http1; t.declined {
		_ = plain(conn).Close() // Closing TLS would write to the peer.
	}
	return t.declined
}

func plain(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}
