package resend

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/httpretry/httpretry/internal/conns"
)

// A protocol matters because an HTTP/1 connection belongs to one request at a
// time, which may close it. Any other may be carrying other callers' streams.
type protocol int

const (
	unknown protocol = iota
	http1
	http2
)

// maxOrigins is several times the idle connections that a pool keeps. An origin that is
// forgotten loses only what was known of it until its next response.
const maxOrigins = 8192

// Protocols remembers what each origin has answered in. An origin that speaks both
// counts as HTTP/2, which is the safe mistake. The zero value is ready.
type Protocols struct {
	byOrigin sync.Map // hash of an origin to its protocol
	size     atomic.Int64
}

func (ps *Protocols) of(origin uint64) protocol {
	found, _ := ps.byOrigin.Load(origin)
	p, _ := found.(protocol)
	return p
}

// learn records that an origin, which was known to speak some protocol, has answered with resp.
func (ps *Protocols) learn(origin uint64, known protocol, resp *http.Response) {
	p := http2
	if resp.ProtoMajor == 1 {
		p = http1
	}
	if p == known || ps.of(origin) == http2 {
		return
	}
	if ps.size.Add(1) > maxOrigins {
		ps.byOrigin.Clear()
		ps.size.Store(0)
	}
	ps.byOrigin.Store(origin, p)
}

// protocolOf returns what conn speaks. Only TLS says so itself.
func (g *Guard) protocolOf(conn net.Conn) protocol {
	if secure, ok := conn.(*tls.Conn); ok {
		if secure.ConnectionState().NegotiatedProtocol == "h2" {
			return http2
		}
		return http1
	}
	switch {
	case g.known != unknown || g.Pool == nil || g.secure:
		return g.known
	case conns.SpeaksH2C(g.Pool):
		return http2
	}
	return http1
}

// mayUseHTTP2 is false if the attempt is expected to go over HTTP/1.
func (g *Guard) mayUseHTTP2() bool {
	if g.known != unknown {
		return g.known == http2
	}
	return g.Pool == nil || g.secure || conns.SpeaksH2C(g.Pool)
}
