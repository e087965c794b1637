package replay

import (
	"net/http"
	"sync/atomic"
)

// maxMemory bounds the bodies that the waiting calls of one transport hold. It is
// small beside any service's heap, and enough for 20,000 ordinary error pages.
const maxMemory = 64 << 20

// Memory counts the held responses and recorded uploads of waiting calls. The
// zero value is ready.
type Memory struct{ used atomic.Int64 }

func (m *Memory) fits(n int) bool { return n == 0 || m.used.Load()+int64(n) <= maxMemory }

// Admits reports whether one more call may wait, with this upload and response.
// Either may be nil.
func (m *Memory) Admits(u *Upload, resp *http.Response) bool {
	held := heldRecorder(resp).size()
	if resp != nil && HasBody(resp.Body) && resp.ContentLength <= MaxHeld {
		held = max(held, int(resp.ContentLength), firstSize)
	}
	return m.fits(u.recorder().size() + held)
}

// Hold charges m for what is recorded of u and resp, during a wait.
func (m *Memory) Hold(u *Upload, resp *http.Response) {
	u.recorder().chargeTo(m)
	heldRecorder(resp).chargeTo(m)
}

// Release takes back what was charged for u and resp, when their wait is over.
func (m *Memory) Release(u *Upload, resp *http.Response) {
	u.recorder().chargeTo(nil)
	heldRecorder(resp).chargeTo(nil)
}

func (r *recorder) size() int {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return cap(r.buf)
}

func (r *recorder) chargeTo(m *Memory) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refund()
	r.memory = m
	r.bill()
}

// bill brings the charge up to the size of buf. The caller holds mu.
func (r *recorder) bill() {
	if r.memory != nil {
		r.memory.used.Add(int64(cap(r.buf) - r.charged))
		r.charged = cap(r.buf)
	}
}

// refund ends the charge. The caller holds mu.
func (r *recorder) refund() {
	if r.memory != nil {
		r.memory.used.Add(int64(-r.charged))
		r.memory, r.charged = nil, 0
	}
}
