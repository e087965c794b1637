package conns

import (
	"net/http"
	"slices"
	"time"
)

const (
	// idleTimeout bounds how long a detour keeps an idle connection. It is that of
	// net/http's default pool.
	idleTimeout = 90 * time.Second
	// detourLasts is how long a detour is kept after its last use. By then the
	// connection that it avoids has most likely been closed as idle.
	detourLasts = 2 * time.Minute
	// maxReplaced is how many replaced detours are remembered, to close their idle
	// connections. Those of an older one close after idleTimeout.
	maxReplaced = 16
	// closingTakes is far longer than Request.Close needs to take effect. A
	// connection that is still in use after that has missed it.
	closingTakes = time.Second
)

// An exit takes an origin's calls away from retired HTTP/2 connections. The record's
// lock guards it.
type exit struct {
	detour   *http.Transport   // pool to use in place of the base transport; nil if there is none
	base     *http.Transport   // pool that the detour is a clone of
	replaced []*http.Transport // earlier detours, whose streams may still be running
	refuge   refuge            // where calls go back to if a new connection is worse; its pool is not in replaced
	usedAt   time.Time         // when the detour was last taken
	latest   connID            // connection that net/http chose last; zero if not known
	closeDue bool              // the next attempt is to carry Request.Close
	closedAt time.Time         // when Request.Close was last asked for
}

// A refuge is the last connection that was not new when it was retired for a status.
// The zero value means that there is none.
type refuge struct {
	conn   connID
	pool   *http.Transport // nil for the base transport's
	failed endpoint        // where the failure that retired it was
}

// leave takes calls away from f's connection, which has just been retired.
func (r *record) leave(f report, scheme string, settings Settings) {
	detour := newDetour(scheme, settings)
	r.mu.Lock()
	r.exit.base = settings.Direct
	switch {
	case r.windows.isNew(f.conn):
	case f.health == Failed:
		r.exit.setRefuge(refuge{conn: f.conn, pool: f.detour, failed: f.endpoint})
	default: // A connection that hangs is worse than any other.
		r.exit.setRefuge(refuge{})
	}
	r.exit.leave(f.conn, detour)
	replaced := r.exit.replaced
	r.mu.Unlock()
	closeIdle(replaced)
}

// leave takes calls away from conn: through detour, or with Request.Close if that is nil.
func (e *exit) leave(conn connID, detour *http.Transport) {
	if detour == nil {
		// If net/http has moved on to another connection, Close would hit that one.
		if e.latest == (connID{}) || e.latest == conn {
			e.askToClose()
		}
		return
	}
	e.replace(detour)
	e.usedAt = time.Now()
}

func (e *exit) replace(detour *http.Transport) {
	if e.detour != nil && e.detour != e.refuge.pool {
		e.discard(e.detour)
	}
	e.detour = detour
}

// takeRefuge sends calls back to the refuge, if there is one to go back to.
func (r *record) takeRefuge() {
	to := r.exit.refuge
	if to.conn == (connID{}) || to.pool == r.exit.detour {
		return
	}
	delete(r.suspects, to.conn)
	r.exit.replace(to.pool)
	r.exit.refuge = refuge{} // By its next retirement, the pool may have another connection.
}

func (e *exit) setRefuge(to refuge) {
	if old := e.refuge.pool; old != nil && old != e.detour {
		e.discard(old)
	}
	e.refuge = to
}

// discard has the idle connections of a detour closed at each later retirement.
func (e *exit) discard(detour *http.Transport) {
	kept := e.replaced[:min(len(e.replaced), maxReplaced-1)]
	e.replaced = append([]*http.Transport{detour}, kept...)
}

// newDetour returns a pool like the base transport, or nil if a clone would not behave as that does.
func newDetour(scheme string, settings Settings) *http.Transport {
	pool := settings.Direct
	if pool == nil || pool.MaxConnsPerHost > 0 || (scheme != "https" && !SpeaksH2C(pool)) {
		return nil
	}
	detour := pool.Clone()
	if detour.TLSNextProto != nil { // Another package speaks HTTP/2 for the pool, and its connections would be shared.
		return nil
	}
	// A pool that turned HTTP/2 on by itself has made a TLS config which offers it. The
	// clone takes that config for the user's, and would offer HTTP/2 without speaking it.
	if detour.TLSClientConfig != nil && slices.Contains(detour.TLSClientConfig.NextProtos, "h2") {
		detour.ForceAttemptHTTP2 = true
	}
	if detour.IdleConnTimeout <= 0 || detour.IdleConnTimeout > idleTimeout {
		detour.IdleConnTimeout = idleTimeout
	}
	if settings.Resets != nil {
		countResets(detour, settings.Resets)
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
func (e *exit) sending(conn connID, retired, closes bool) {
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
func (r *record) takeDetour(base *http.Transport) *http.Transport {
	r.mu.Lock()
	defer r.mu.Unlock()
	if base != r.exit.base { // A test has replaced http.DefaultTransport.
		r.exit.setRefuge(refuge{})
		r.exit.replace(nil)
	}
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
	pools := append([]*http.Transport{r.exit.detour, r.exit.refuge.pool}, r.exit.replaced...)
	r.mu.Unlock()
	closeIdle(pools)
}

func closeIdle(pools []*http.Transport) {
	for _, pool := range pools {
		if pool != nil {
			pool.CloseIdleConnections()
		}
	}
}
