package conns

import "time"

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
	Refused  bool  // the status is a 5xx or is retried, so the server may have dropped the upload
	Uploaded int64 // bytes of the request's body that may have been sent
}

// windows has the new HTTP/2 connections, on which no upload has been accepted yet.
// For each, it has the bytes of the uploads that were refused.
type windows map[connID]int64

// open notes that conn is new.
func (w windows) open(conn connID) {
	if len(w) >= maxEntries {
		clear(w)
	}
	if !w.isNew(conn) {
		w[conn] = 0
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
	case a.Refused:
		r.windows[f.conn] += a.Uploaded
		if r.isStuck(f) {
			r.takeRefuge()
		}
	case a.Uploaded > 0:
		delete(r.windows, f.conn)
		r.unstickGap = min(r.unstickGap, firstUnstickGap)
	case r.isStuck(f):
		return r.unstick(f.conn)
	}
	return false
}

// isStuck reports whether calls still go to f's connection, though it may carry no more uploads.
func (r *record) isStuck(f report) bool {
	return r.windows[f.conn] >= firstWindow && !r.suspects[f.conn].retired && f.detour == r.exit.detour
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
