//go:build !linux

package conns

import (
	"syscall"
	"time"
)

// setUserTimeout does nothing here. These systems give up on unacknowledged data
// much sooner than Linux does.
func setUserTimeout(syscall.RawConn, time.Duration) {}
