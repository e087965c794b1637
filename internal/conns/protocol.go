package conns

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
)

// A protocol matters because an HTTP/1 connection belongs to one request at a
// time, which may close it. Any other may be carrying other callers' streams.
type protocol uint64

const (
	unknown protocol = iota
	http1
	http2

	protocolBits = 3
)

// protocolSlots is more than the origins that most programs call. Origins that
// collide only lose what was known of them until their next response.
const protocolSlots = 256

// protocols remembers what each origin has answered in. One that speaks both counts
// as HTTP/2, which is the safe mistake. A slot has the hash of an origin,
// with the protocol in its lowest bits.
type protocols [protocolSlots]atomic.Uint64

func slot(origin uint64) uint64 { return origin >> 32 % protocolSlots }

func (ps *protocols) of(origin uint64) protocol {
	if entry := ps[slot(origin)].Load(); entry&^protocolBits == origin&^protocolBits {
		return protocol(entry & protocolBits)
	}
	return unknown
}

func (ps *protocols) learn(origin uint64, resp *http.Response) {
	p := http2
	if resp.ProtoMajor == 1 {
		p = http1
	}
	if known := ps.of(origin); known != p && known != http2 {
		ps[slot(origin)].Store(origin&^protocolBits | uint64(p))
	}
}

// noteLatest writes only when the connection changes, which over HTTP/2 is seldom.
func (table *Table) noteLatest(origin uint64, conn net.Conn) {
	if table.protocols.of(origin) == http1 {
		return
	}
	if latest, id := &table.latest[slot(origin)], identity(conn).pointer; latest.Load() != id {
		latest.Store(id)
	}
}

// protocolOf returns what conn speaks. Only TLS says so itself.
func (t *Trace) protocolOf(conn net.Conn) protocol {
	if secure, ok := conn.(*tls.Conn); ok {
		if secure.ConnectionState().NegotiatedProtocol == "h2" {
			return http2
		}
		return http1
	}
	if p := t.table.protocols.of(t.origin); p != unknown || t.pool == nil || t.secure {
		return p
	}
	if allowsH2C(t.pool) {
		return unknown
	}
	return http1
}

func allowsH2C(pool *http.Transport) bool {
	return pool.Protocols != nil && pool.Protocols.UnencryptedHTTP2()
}
