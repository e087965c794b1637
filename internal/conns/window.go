package conns

import (
	"net/http"
	"time"
)

const (
	// firstWindow is how many bytes of uploads a new HTTP/2 connection may carry before
	// the server grants more (RFC 9113, section 6.9.2).
	firstWindow = 65_535
	// Retirements for a spent window take no token, since an outage leaves none. One is
	// enough for an outage, but a broken endpoint never ends. So the time between them
	// starts at firstUnstickGap, and doubles until an upload is accepted.
	firstUnstickGap = 10 * time.Second
)

// An Answer is what a response over HTTP/2 shows of its connection's window.
type Answer struct {
	Status   int // above 299, the server may have dropped the upload
	Health   Health
	Uploaded int64 // bytes of the request's body that may have been sent
}

// windows has the new HTTP/2 connections, on which no upload has been accepted yet.
type windows map[connID]window

// A window is what refused uploads have done to a new connection.
type window struct {
	spent  int64 // bytes of those uploads
	failed bool  // one met a failure, and not just a final answer such as a redirect
}

// open notes that conn is new.
func (w windows) open(conn connID) {
	if len(w) >= maxEntries {
		clear(w)
	}
	if !w.isNew(conn) {
		w[conn] = window{}
	}
}

func (w windows) isNew(conn connID) bool {
	_, ok := w[conn]
	return ok
}

// answered takes in a, and reports whether that has retired the connection of f.
func (r *record) answered(f report, a Answer) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.windows.isNew(f.conn):
	case a.Status >= http.StatusMultipleChoices:
		w := r.windows[f.conn]
		w.spent += a.Uploaded
		w.failed = w.failed || (a.Uploaded > 0 && a.Health != Good)
		r.windows[f.conn] = w
		if r.isStuck(f) {
			r.takeRefuge()
		}
	case a.Uploaded > 0:
		delete(r.windows, f.conn)
		r.unstickGap = min(r.unstickGap, firstUnstickGap)
	case r.isStuck(f) && r.windows[f.conn].failed: // A healthy server must not cost a handshake.
		return r.unstick(f.conn)
	}
	return false
}

// isStuck reports whether calls still go to f's connection, though it may carry no more uploads.
func (r *record) isStuck(f report) bool {
	return r.windows[f.conn].spent >= firstWindow && !r.suspects[f.conn].retired && f.detour == r.exit.detour
}

// unstick retires conn, unless it has lately retired another.
func (r *record) unstick(conn connID) bool {
	now := time.Now()
	if r.keep || now.Sub(r.unstuckAt) < r.unstickGap {
		return false
	}
	r.unstuckAt = now
	r.unstickGap = max(2*r.unstickGap, firstUnstickGap)
	r.suspects[conn] = suspect{failedAt: now, retired: true}
	r.countRetirement(now)
	return true
}
