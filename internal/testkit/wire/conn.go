package wire

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Forever outlasts any test.
const Forever = 100 * 365 * 24 * time.Hour

// A Link says how a connection carries bytes, in each direction. The zero value
// carries any number at once.
type Link struct {
	Latency   time.Duration // one way
	Bandwidth int           // bytes a second; zero means no limit
	Buffer    int           // unread bytes at which Write blocks; zero means never
}

// segmentSize is the most that arrives at once on a link with a bandwidth, so
// that a large write shows steady progress.
const segmentSize = 4 << 10

// A segment is bytes on their way, or the end of the stream.
type segment struct {
	data    []byte
	end     error // io.EOF or syscall.ECONNRESET; nil for data
	arrival time.Time
}

// A socketPair is the state that the two ends of a connection share.
type socketPair struct {
	link Link

	mu          sync.Mutex // guards both ends
	frozenUntil time.Time  // nothing arrives before this
}

// A Conn is one end of a connection. It fails with the errors of a TCP socket.
type Conn struct {
	*socketPair
	peer    *Conn
	address *net.TCPAddr
	onClose func() // nil if nobody counts this end

	changed       sync.Cond // wakes this end's Read and Write
	inbox         []segment
	unread        int       // bytes in inbox
	busyUntil     time.Time // when the link will have sent all that this end wrote
	brokenAt      time.Time // when this end's writes begin to fail; zero if they do not
	readDeadline  time.Time
	writeDeadline time.Time
	closed        bool
}

func connect(link Link, from, to *net.TCPAddr) (client, server *Conn) {
	pair := &socketPair{link: link}
	client = &Conn{socketPair: pair, address: from}
	server = &Conn{socketPair: pair, address: to, peer: client}
	client.peer = server
	client.changed.L = &pair.mu
	server.changed.L = &pair.mu
	return client, server
}

// Read returns bytes that have arrived. As on Linux, those that came before a
// reset can still be read.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case passed(c.readDeadline):
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case len(c.inbox) == 0:
			c.wait(c.readDeadline)
		case !passed(c.thawed(c.inbox[0].arrival)):
			c.wait(earlier(c.readDeadline, c.thawed(c.inbox[0].arrival)))
		default:
			return c.take(p)
		}
	}
}

// take reads from the first segment, which has arrived.
func (c *Conn) take(p []byte) (int, error) {
	first := &c.inbox[0]
	if first.end == io.EOF { //nolint:errorlint // It is never wrapped.
		return 0, io.EOF
	}
	if first.end != nil {
		return 0, c.opError("read", os.NewSyscallError("read", first.end))
	}
	n := copy(p, first.data)
	first.data = first.data[n:]
	if len(first.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	c.unread -= n
	if c.link.Buffer > 0 {
		c.peer.changed.Broadcast()
	}
	return n, nil
}

// Write sends p. A write to a peer that has closed succeeds, and is answered by
// a reset that fails later writes.
func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	written := 0
	for {
		switch {
		case c.closed:
			return written, c.opError("write", net.ErrClosed)
		case passed(c.writeDeadline):
			return written, c.opError("write", os.ErrDeadlineExceeded)
		case passed(c.thawed(c.brokenAt)):
			return written, c.opError("write", os.NewSyscallError("write", syscall.EPIPE))
		case written == len(p):
			return written, nil
		case c.link.Buffer > 0 && c.peer.unread >= c.link.Buffer:
			c.wait(earlier(c.writeDeadline, c.thawed(c.brokenAt)))
		default:
			written += c.send(p[written:])
			if written == len(p) {
				return written, nil
			}
		}
	}
}

// send puts a segment's worth of p on the link, and returns how much that is.
func (c *Conn) send(p []byte) int {
	size := len(p)
	if c.link.Buffer > 0 {
		size = min(size, c.link.Buffer-c.peer.unread)
	}
	c.busyUntil = later(c.busyUntil, time.Now())
	if c.link.Bandwidth > 0 {
		size = min(size, segmentSize)
		c.busyUntil = c.busyUntil.Add(time.Duration(size) * time.Second / time.Duration(c.link.Bandwidth))
	}
	c.peer.unread += size
	if c.peer.closed {
		c.brokenAt = earlier(c.brokenAt, time.Now().Add(2*c.link.Latency))
		return size
	}
	c.peer.inbox = append(c.peer.inbox, segment{data: slices.Clone(p[:size]), arrival: c.busyUntil.Add(c.link.Latency)})
	c.peer.changed.Broadcast()
	return size
}

// Close ends the connection after all that was written.
func (c *Conn) Close() error { return c.end(io.EOF) }

// Reset ends the connection with a TCP reset.
func (c *Conn) Reset() { _ = c.end(syscall.ECONNRESET) }

func (c *Conn) end(how error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	c.closed = true
	arrival := later(c.busyUntil, time.Now()).Add(c.link.Latency)
	if how != io.EOF || c.unread > 0 { //nolint:errorlint // It is never wrapped.
		c.peer.brokenAt = earlier(c.peer.brokenAt, arrival)
	}
	c.inbox = nil
	c.peer.inbox = append(c.peer.inbox, segment{end: how, arrival: arrival})
	c.wakeBoth()
	if c.onClose != nil {
		c.onClose()
	}
	return nil
}

// Freeze lets nothing arrive at either end for d, not even a close. Nothing is
// lost, since TCP would send it again.
func (c *Conn) Freeze(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frozenUntil = time.Now().Add(d)
	c.wakeBoth()
}

// LocalAddr returns a [*net.TCPAddr].
func (c *Conn) LocalAddr() net.Addr { return c.address }

// RemoteAddr returns a [*net.TCPAddr].
func (c *Conn) RemoteAddr() net.Addr { return c.peer.address }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline also applies to a Read that is waiting.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.readDeadline, t) }

// SetWriteDeadline also applies to a Write that is waiting.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeDeadline, t) }

func (c *Conn) setDeadline(deadline *time.Time, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	*deadline = t
	c.changed.Broadcast()
	return nil
}

func (c *Conn) wakeBoth() {
	c.changed.Broadcast()
	c.peer.changed.Broadcast()
}

// wait returns when something has changed, or at the given time unless it is zero.
func (c *Conn) wait(until time.Time) {
	if !until.IsZero() {
		timer := time.AfterFunc(time.Until(until), func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.changed.Broadcast()
		})
		defer timer.Stop()
	}
	c.changed.Wait()
}

// thawed puts t off until the end of a freeze. Zero stays zero.
func (c *Conn) thawed(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return later(t, c.frozenUntil)
}

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.address, Addr: c.peer.address, Err: err}
}

// passed reports whether t has come. Zero means never.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// earlier returns the first of two times. Zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
