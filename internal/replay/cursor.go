package replay

import "net/http"

// A cursor reads a recording from its start. Only one may be open at a time.
type cursor struct {
	recorder *recorder
	at       position
	closed   bool
}

func (c *cursor) Read(p []byte) (int, error) {
	if n, done, err := c.readRecording(p); done {
		return n, err
	}
	return c.recorder.src.Read(p)
}

// readRecording is not done if the rest must come straight from the source.
func (c *cursor) readRecording(p []byte) (n int, done bool, err error) {
	r := c.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, true, http.ErrBodyReadAfterClose
		case len(p) == 0:
			return 0, true, nil
		case c.at.offset < r.tape.length:
			n = r.tape.read(p, &c.at)
			r.caughtUp = c.at.offset == r.tape.length
			return n, true, nil
		case r.err != nil:
			return 0, true, r.err
		case r.recording:
		case r.released || r.overrun || r.starved || r.limit == 0 || r.tape.length > r.limit:
			r.drop()
			return 0, false, nil
		default:
			r.recording = true
			go r.recordOneRead(len(p))
		}
		r.changed.Wait()
	}
}

// Close ends a Read that is waiting. It leaves the source open only if the next
// cursor could need it.
func (c *cursor) Close() error {
	r := c.recorder
	r.mu.Lock()
	c.closed = true
	needed := !r.overrun && r.err == nil
	r.changed.Broadcast()
	r.mu.Unlock()
	if needed {
		return nil
	}
	return r.closeSource()
}
