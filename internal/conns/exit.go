package conns

import (
	"net/http"
	"time"
)

const (
	// idleTimeout bounds how long a detour keeps an idle connection. It is that of
	// net/http's default pool.
	idleTimeout = 90 * time.Second
	// detourLasts is how long a detour is kept after its last use. By then the
	// connection that it avoids has most likely been closed as idle.
	detourLasts = 2 * time.Minute
	// drainTakes is how long most streams of a detour run on after it is replaced.
	drainTakes = 5 * time.Second
	// closingTakes is far longer than Request.Close needs to take effect. A
	// connection that is still in use after that has missed it.
	closingTakes = time.Second
)

// An exit takes an origin's calls away from retired HTTP/2 connections. The record's
// lock guards it.
type exit struct {
	detour   *http.Transport // pool to use in place of the base transport; nil if there is none
	usedAt   time.Time       // when the detour was last taken
	latest   ID              // connection that net/http chose last; zero if not known
	closeDue bool            // the next attempt is to carry Request.Close
	closedAt time.Time       // when Request.Close was last asked for
}

// leave takes calls away from f's connection, which has just been retired.
func (r *record) leave(f report, scheme string, route Route) {
	detour := newDetour(scheme, route)
	r.mu.Lock()
	defer r.mu.Unlock()
	if detour == nil {
		// If net/http has moved on to another connection, Close would hit that one.
		if r.exit.latest == 0 || r.exit.latest == f.conn {
			r.exit.askToClose()
		}
		return
	}
	if old := r.exit.detour; old != nil {
		time.AfterFunc(drainTakes, old.CloseIdleConnections)
	}
	r.exit.detour = detour
	r.exit.usedAt = time.Now()
}

// newDetour returns a pool like the base transport, or nil if a clone would not behave as that does.
func newDetour(scheme string, route Route) *http.Transport {
	pool := route.Direct
	if pool == nil || pool.MaxConnsPerHost > 0 || (scheme != "https" && !SpeaksH2C(pool)) {
		return nil
	}
	detour := pool.Clone()
	if detour.TLSNextProto != nil { // Another package speaks HTTP/2 for the pool, and its connections would be shared.
		return nil
	}
	if detour.IdleConnTimeout <= 0 || detour.IdleConnTimeout > idleTimeout {
		detour.IdleConnTimeout = idleTimeout
	}
	if route.Resets != nil {
		countResets(detour, route.Resets)
	}
	return detour
}

// SpeaksH2C reports whether pool uses HTTP/2 for http URLs.
func SpeaksH2C(pool *http.Transport) bool {
	return pool.Protocols != nil && pool.Protocols.UnencryptedHTTP2() && !pool.Protocols.HTTP1()
}

func (e *exit) askToClose() {
	e.closeDue = true
	e.closedAt = time.Now()
}

// sending asks for Close again if a retired connection is still being used.
func (e *exit) sending(conn ID, retired, closes bool) {
	e.latest = conn
	if retired && !closes && e.detour == nil && time.Since(e.closedAt) > closingTakes {
		e.askToClose()
	}
}

func (e *exit) neededFor() time.Duration {
	if e.detour == nil {
		return 0
	}
	return detourLasts - time.Since(e.usedAt)
}

// takeDetour returns the pool for an attempt that is starting, or nil.
func (r *record) takeDetour() *http.Transport {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.exit.usedAt = time.Now()
	return r.exit.detour
}

// takeClose reports whether the attempt that is starting is to carry Request.Close.
func (r *record) takeClose() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := r.exit.closeDue
	r.exit.closeDue = false
	return due
}

func (r *record) closeIdle() {
	r.mu.Lock()
	detour := r.exit.detour
	r.mu.Unlock()
	if detour != nil {
		detour.CloseIdleConnections()
	}
}
