package conns

import (
	"net/http"

	"github.com/httpretry/httpretry/internal/replay"
)

// firstWindow is how many bytes of uploads a new HTTP/2 connection may carry before
// the server grants more (RFC 9113, section 6.9.2).
const firstWindow = 65_535

// windows has the HTTP/2 connections on which no upload has succeeded yet. For each,
// it says how much of the first window refused uploads may have taken.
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

// charge takes in a failed attempt.
func (w windows) charge(f report) {
	if f.exclusive {
		return
	}
	if f.fresh {
		w.open(f.conn)
	}
	if w.isNew(f.conn) && f.health == Failed {
		w[f.conn] += f.uploaded
	}
}

// mayBeSpent reports whether conn may be unable to carry another upload.
func (w windows) mayBeSpent(conn connID) bool { return w[conn] >= firstWindow }

// windowTakenBy returns how much of a first window req may take.
func windowTakenBy(req *http.Request) int64 {
	switch {
	case req.ContentLength > 0:
		return min(req.ContentLength, firstWindow)
	case replay.HasBody(req.Body):
		return firstWindow // The length is not known.
	}
	return 0
}
