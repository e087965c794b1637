package replay

import (
	"net/http"
	"sync/atomic"
)

const (
	// maxMemory bounds the recordings of one transport. It is small beside any
	// service's heap, and enough for 20,000 ordinary error pages.
	maxMemory = 64 << 20
	// maxSending is the part of that which large uploads in flight may have. The rest is
	// left to small uploads and to the calls that wait, which are sure to need theirs.
	maxSending = 48 << 20
	// An upload may use the rest only while it is under smallRecording. So one that is known
	// to be large, which begins with a whole block, never does.
	smallRecording = maxBlock
	// maxCharge is the most that one recording counts for, so that a ReplayBuffer
	// above maxMemory means what it says.
	maxCharge = 32 << 20
)

// Memory counts the recorded uploads of a transport, and the responses that its
// waiting calls hold. The zero value is ready.
type Memory struct {
	used    atomic.Int64
	sending atomic.Int64 // part of used that belongs to uploads in flight
}

// Admits reports whether one more call may wait with resp, which may be nil.
func (m *Memory) Admits(resp *http.Response) bool {
	held := heldRecorder(resp).size()
	if resp != nil && HasBody(resp.Body) && resp.ContentLength <= MaxHeld {
		held = max(held, int(resp.ContentLength), firstSize)
	}
	return held == 0 || m.used.Load()+int64(held) <= maxMemory
}

// Hold charges m for a call that begins to wait. Either argument may be nil.
func (m *Memory) Hold(u *Upload, resp *http.Response) {
	u.recorder().chargeTo(m, false)
	heldRecorder(resp).chargeTo(m, false)
}

// Release undoes Hold, when the wait is over.
func (m *Memory) Release(u *Upload, resp *http.Response) {
	u.recorder().chargeTo(m, true)
	heldRecorder(resp).chargeTo(nil, false)
}

// A charge is what one recording counts for in a Memory.
type charge struct {
	memory  *Memory // nil if the recording is not counted
	bytes   int64
	sending bool // the recording is of an upload in flight
}

// allows reports whether the recording may grow to size.
func (c *charge) allows(size int) bool {
	more := int64(min(size, maxCharge)) - c.bytes
	switch {
	case c.memory == nil || more <= 0:
		return true
	case c.sending && size >= smallRecording && c.memory.sending.Load()+more > maxSending:
		return false
	}
	return c.memory.used.Load()+more <= maxMemory
}

// resize makes the charge that of a recording of this size.
func (c *charge) resize(size int) {
	more := int64(min(size, maxCharge)) - c.bytes
	if c.memory == nil || more == 0 {
		return
	}
	c.bytes += more
	c.memory.used.Add(more)
	if c.sending {
		c.memory.sending.Add(more)
	}
}

func (r *recorder) size() int {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tape.size()
}

// chargeTo moves the recording's charge to m, or ends the charge if m is nil.
func (r *recorder) chargeTo(m *Memory, sending bool) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.charge.resize(0)
	r.charge = charge{memory: m, sending: sending}
	r.charge.resize(r.tape.size())
}
