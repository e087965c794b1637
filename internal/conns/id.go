package conns

import (
	"crypto/tls"
	"net"
	"reflect"
	"unsafe"
	"weak"
)

// A connID tells connections apart without keeping a closed one in memory.
type connID struct {
	pointer weak.Pointer[byte] // unlike an address, it is never given to a later connection
	address uintptr            // for a connection that is no pointer, and so may not be on the heap
}

func idOf(conn net.Conn) connID {
	if reflect.TypeOf(conn).Kind() != reflect.Pointer {
		return connID{address: uintptr(valueOf(conn))}
	}
	return connID{pointer: weak.Make((*byte)(valueOf(conn)))}
}

// Same reports whether a and b are one connection.
func Same(a, b net.Conn) bool { return valueOf(a) == valueOf(b) }

// valueOf returns the address of the value in conn. Comparing the interfaces would panic
// on some connection types, and calling their methods on others.
func valueOf(conn net.Conn) unsafe.Pointer {
	type iface struct{ methods, value unsafe.Pointer }
	return (*iface)(unsafe.Pointer(&conn)).value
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
