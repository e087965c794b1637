package conns

import (
	"crypto/tls"
	"net"
	"unsafe"
)

// An ID tells connections apart without keeping a closed one in memory. A later
// connection may get the ID of one that is gone.
type ID uintptr

// IDOf returns the address of the value in conn. Comparing the interfaces would panic
// on some connection types, and calling their methods on others.
func IDOf(conn net.Conn) ID {
	type iface struct{ methods, value unsafe.Pointer }
	return ID((*iface)(unsafe.Pointer(&conn)).value)
}

// Socket returns the connection beneath any TLS.
func Socket(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}

// addressOf returns the peer's address, or "" for a connection that our dialer cannot have made.
func addressOf(conn net.Conn) string {
	tcp, ok := Socket(conn).(*net.TCPConn)
	if !ok || tcp.RemoteAddr() == nil {
		return ""
	}
	return tcp.RemoteAddr().String()
}
