package wire

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
)

// A Protocol is what a server speaks.
type Protocol string

// The protocols.
const (
	HTTP1 Protocol = "HTTP1" // HTTP/1.1 in the clear
	TLS   Protocol = "TLS"   // HTTP/1.1 over TLS
	HTTP2 Protocol = "HTTP2" // HTTP/2 over TLS
	H2C   Protocol = "H2C"   // HTTP/2 in the clear
)

// Protocols lists them all.
var Protocols = []Protocol{HTTP1, TLS, HTTP2, H2C}

// Secure reports whether p runs over TLS.
func (p Protocol) Secure() bool { return p == TLS || p == HTTP2 }

// Multiplexed reports whether p is a form of HTTP/2.
func (p Protocol) Multiplexed() bool { return p == HTTP2 || p == H2C }

// A Server answers HTTP requests at a [Host].
type Server struct {
	*Host
	URL      string // such as https://api.test
	Protocol Protocol

	start func() (drain func()) // starts a process, which takes all new connections

	drainMu sync.Mutex
	drain   func() // gracefully ends the newest process
}

// Serve starts a net/http server. For TLS, its name must have the form NAME.test.
// Each option may change the [http.Server] before it starts.
func (n *Network) Serve(name string, protocol Protocol, handler http.HandlerFunc, options ...func(*http.Server)) *Server {
	host := n.Host(name)
	return newServer(host, name, protocol, func() func() {
		server := &http.Server{
			Handler:     handler,
			ErrorLog:    log.New(io.Discard, "", 0),
			Protocols:   new(http.Protocols),
			ConnContext: withConn,
		}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetHTTP2(protocol == HTTP2)
		server.Protocols.SetUnencryptedHTTP2(protocol == H2C)
		for _, option := range options {
			option(server)
		}
		queue := &listener{address: &net.TCPAddr{IP: host.ip}, conns: make(chan net.Conn), closed: make(chan struct{})}
		host.Listen(func(conn *Conn) { queue.offer(conn, protocol) })
		n.atClose(func() { _ = queue.Close() })
		go func() { _ = server.Serve(queue) }()
		return func() { _ = server.Shutdown(n.ctx) }
	})
}

func newServer(host *Host, name string, protocol Protocol, start func() func()) *Server {
	s := &Server{Host: host, URL: "http://" + name, Protocol: protocol, start: start}
	if protocol.Secure() {
		s.URL = "https://" + name
	}
	s.drain = start()
	return s
}

// Deploy starts a new process and shuts the old one down gracefully: it finishes
// its requests, closes its idle connections, and sends GOAWAY. Deploy does not wait.
func (s *Server) Deploy() {
	s.drainMu.Lock()
	defer s.drainMu.Unlock()
	old := s.drain
	s.drain = s.start()
	go old()
}

// Attach makes transport dial this server's network, trust its certificate and
// speak its protocol, and returns transport. That must be an unused
// [*http.Transport], or lead to one through methods Unwrap() http.RoundTripper.
func (s *Server) Attach(transport http.RoundTripper) http.RoundTripper {
	pool := poolOf(transport)
	pool.Proxy = nil
	pool.DialContext = s.network.Dial
	pool.TLSClientConfig = ClientTLS()
	pool.ForceAttemptHTTP2 = true
	if s.Protocol == H2C {
		pool.Protocols = new(http.Protocols)
		pool.Protocols.SetUnencryptedHTTP2(true)
	}
	s.network.atClose(pool.CloseIdleConnections)
	return transport
}

// Pool returns a plain net/http transport that is attached to s.
func (s *Server) Pool() *http.Transport {
	pool := new(http.Transport)
	s.Attach(pool)
	return pool
}

func poolOf(transport http.RoundTripper) *http.Transport {
	for {
		switch layer := transport.(type) {
		case *http.Transport:
			if layer == http.DefaultTransport {
				panic("wire: refusing to change http.DefaultTransport")
			}
			return layer
		case interface{ Unwrap() http.RoundTripper }:
			transport = layer.Unwrap()
		default:
			panic("wire: no Unwrap method leads to an *http.Transport")
		}
	}
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// ConnOf returns the server's end of the connection that r came on, below any TLS.
func ConnOf(r *http.Request) *Conn { return r.Context().Value(connKey{}).(*Conn) }

// secure puts the server's side of TLS over conn, if the protocol has it.
func secure(conn *Conn, protocol Protocol) net.Conn {
	switch protocol {
	case TLS:
		return tls.Server(conn, ServerTLS("http/1.1"))
	case HTTP2:
		return tls.Server(conn, ServerTLS("h2", "http/1.1"))
	default:
		return conn
	}
}

// A listener hands a host's connections to one [http.Server].
type listener struct {
	address   net.Addr
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func (l *listener) offer(conn *Conn, protocol Protocol) {
	select {
	case l.conns <- secure(conn, protocol):
	case <-l.closed:
		conn.Reset()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return l.address }
