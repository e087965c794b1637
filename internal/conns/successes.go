package conns

import (
	"net"
	"sync/atomic"
)

const (
	// slotBits gives more slots than most programs have HTTP/2 connections.
	slotBits = 8
	// countMask is the part of a slot that counts. The rest names the connection.
	countMask = 1<<24 - 1
	// fibonacci is 2^64 divided by the golden ratio. Multiplying by it spreads addresses over the slots.
	fibonacci = 0x9e3779b97f4a7c15
)

// successes counts the successes on each HTTP/2 connection, without a lock. It lets
// even an origin's first failure be compared with the calls beside it. Connections
// that share a slot can hide each other's successes, but cannot invent any.
type successes [1 << slotBits]atomic.Uint64

// slot returns where conn's count is kept, and the name that goes with the count.
func (s *successes) slot(conn net.Conn) (slot *atomic.Uint64, name uint64) {
	hash := uint64(uintptr(valueOf(conn))) * fibonacci
	return &s[hash>>(64-slotBits)], hash &^ countMask
}

func (s *successes) add(conn net.Conn) {
	slot, name := s.slot(conn)
	slot.Store(name | (slot.Load()+1)&countMask)
}

// mark returns a value to give to anySince.
func (s *successes) mark(conn net.Conn) uint64 {
	slot, _ := s.slot(conn)
	return slot.Load()
}

// anySince reports whether a call has succeeded on conn since mark was taken.
func (s *successes) anySince(conn net.Conn, mark uint64) bool {
	slot, name := s.slot(conn)
	now := slot.Load()
	return now != mark && now&^countMask == name
}
