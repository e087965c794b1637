package conns

import (
	"syscall"
	"time"
)

// tcpUserTimeout is TCP_USER_TIMEOUT, which package syscall lacks on some ports.
const tcpUserTimeout = 0x12

// setUserTimeout bounds how long data may go unacknowledged. Keep-alives cannot,
// since they are sent only when there is no such data. Zero means no bound.
func setUserTimeout(socket syscall.RawConn, d time.Duration) {
	_ = socket.Control(func(fd uintptr) {
		// A kernel that refuses leaves the connection as net/http would have it.
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, int(d.Milliseconds()))
	})
}
