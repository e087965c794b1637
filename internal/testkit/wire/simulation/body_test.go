package simulation_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type bodyKind string

const (
	noBody        bodyKind = ""
	inMemory      bodyKind = "bytes in memory"
	file          bodyKind = "a file"
	section       bodyKind = "a SectionReader"
	reopened      bodyKind = "a stream that GetBody opens anew"
	seeker        bodyKind = "a seeker"
	rewound       bodyKind = "a seeker that GetBody rewinds"
	buffered      bodyKind = "a seeker with bytes in a buffer"
	falseSeeker   bodyKind = "a stream whose Seek does nothing"
	oneShot       bodyKind = "a stream"
	empty         bodyKind = "a stream of no bytes"
	forwarded     bodyKind = "a stream whose Close waits for its Read, as a server's request body does"
	tooLong       bodyKind = "a stream that is longer than its stated length"
	piped         bodyKind = "a pipe"
	withTrailer   bodyKind = "a stream that sets a trailer at its end"
	failing       bodyKind = "a stream that fails halfway"
	changedMemory bodyKind = "bytes in memory for which GetBody gives others"
	changedStream bodyKind = "a stream for which GetBody gives other bytes"
)

const checksumTrailer = "X-Checksum"

var errBodyFailed = errors.New("the body's source has failed")

// A body describes what a call uploads.
type body struct {
	kind     bodyKind
	content  []byte
	hasSize  bool          // the request states its length
	pieces   int           // how many reads a stream takes, at least
	pause    time.Duration // the mean time that such a read takes
	pauseKey uint64        // seeds the time of each read
}

func drawBody(d dice, kind bodyKind, pauses []time.Duration) body {
	size := d.size()
	offset := d.IntN(len(noise) - size)
	if kind == file {
		offset = len(noise) - size
	}
	b := body{kind: kind, content: noise[offset : offset+size], hasSize: d.oneIn(2), pieces: pick(d, 1, 3, 6), pauseKey: d.Uint64()}
	switch kind {
	case inMemory, changedMemory, tooLong:
		b.hasSize = true
	case empty:
		b.content = nil
		b.pause = d.around(pauses...)
	case withTrailer:
		b.hasSize = false
		b.pause = d.around(pauses...)
	case file, section, changedStream:
	default:
		b.pause = d.around(pauses...)
	}
	return b
}

// longestPause bounds the time of one read.
func (b body) longestPause() time.Duration { return 6 * b.pause }

// faulty reports whether no transport can send b.
func (b body) faulty() bool { return b.kind == failing || b.kind == tooLong }

// rereadable reports whether the manual promises that b can always be sent again.
func (b body) rereadable() bool {
	return b.kind == noBody || b.kind == inMemory || b.kind == file || b.kind == section || (b.kind == reopened && b.pause == 0)
}

func (b body) String() string {
	return fmt.Sprintf("%s (%d bytes, length stated: %t, %d reads of about %v)", b.kind, len(b.content), b.hasSize, b.pieces, b.pause)
}

// An upload is a body in use. It notes how the library treats it.
type upload struct {
	body
	file     *os.File     // nil for other kinds
	first    *source      // what the caller's own Body reads; nil if that is no source
	overlaps atomic.Int32 // reads and seeks that began during a Read of the same source

	mu      sync.Mutex
	closers []*closer // the caller's Body first, then each that GetBody gave
}

// attach gives req its body.
func (u *upload) attach(req *http.Request, noiseFile string) error {
	if u.hasSize {
		req.ContentLength = int64(len(u.content))
	}
	changed := func() []byte { return append([]byte{^u.content[0]}, u.content[1:]...) }
	switch u.kind {
	case noBody:
	case inMemory:
		req.Body = io.NopCloser(bytes.NewReader(u.content))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(u.content)), nil }
		req.Header.Set(signableHeader, "yes")
	case changedMemory:
		req.Body = io.NopCloser(bytes.NewReader(u.content))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(changed())), nil }
	case file:
		return u.attachFile(req, noiseFile)
	case section:
		req.Body = io.NopCloser(io.NewSectionReader(bytes.NewReader(u.content), 0, int64(len(u.content))))
	case reopened:
		req.Body = u.stream(u.content)
		req.GetBody = func() (io.ReadCloser, error) { return u.stream(u.content), nil }
		req.Header.Set(signableHeader, "yes")
	case changedStream:
		u.first = u.newSource(u.content)
		req.Body = readCloser{u.first, u.newCloser(nil)}
		req.GetBody = func() (io.ReadCloser, error) { return u.stream(changed()), nil }
	case seeker:
		s := u.newSource(u.content)
		req.Body = readSeekCloser{s, s, u.newCloser(s)}
	case rewound:
		s := u.newSource(u.content)
		req.Body = readSeekCloser{s, s, u.newCloser(nil)}
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := s.Seek(0, io.SeekStart)
			return readSeekCloser{s, s, u.newCloser(nil)}, err
		}
	case buffered:
		s := bytes.NewReader(u.content)
		reader := bufio.NewReaderSize(s, 16)
		_, _ = reader.Peek(1) // as code that sniffs a content type does
		req.Body = readSeekCloser{reader, bufferedSeeker{reader, s}, u.newCloser(nil)}
	case falseSeeker:
		s := u.newSource(u.content)
		req.Body = readSeekCloser{s, idleSeeker{}, u.newCloser(s)}
	case oneShot, empty:
		req.Body = u.stream(u.content)
	case tooLong:
		req.Body = u.stream(append(slices.Clone(u.content), 0))
	case forwarded:
		s := u.newSource(u.content)
		locked := lockedSource{s, make(chan struct{}, 1)}
		req.Body = readCloser{locked, u.newCloser(locked)}
	case piped:
		reader, writer := io.Pipe()
		req.Body = readCloser{reader, u.newCloser(reader)}
		go func() {
			_, _ = io.CopyBuffer(writer, u.newSource(u.content), make([]byte, min(len(u.content), 32<<10)))
			_ = writer.Close()
		}()
	case withTrailer:
		trailer := http.Header{checksumTrailer: nil}
		s := u.newSource(u.content)
		s.atEnd = sync.OnceFunc(func() { trailer.Set(checksumTrailer, "set") })
		req.Body = readCloser{s, u.newCloser(s)}
		req.Trailer = trailer
	case failing:
		s := u.newSource(u.content[:len(u.content)/2])
		s.err = errBodyFailed
		req.Body = readCloser{s, u.newCloser(s)}
	}
	return nil
}

func (u *upload) attachFile(req *http.Request, name string) error {
	var err error
	u.file, err = os.Open(name)
	if err != nil {
		return err
	}
	req.Body = u.file
	_, err = u.file.Seek(-int64(len(u.content)), io.SeekEnd)
	return err
}

func (u *upload) stream(content []byte) io.ReadCloser {
	s := u.newSource(content)
	return readCloser{s, u.newCloser(s)}
}

// closes returns how often each body was closed, the caller's own first.
func (u *upload) closes() []int {
	if u.file != nil {
		if u.file.Close() == nil {
			return []int{0}
		}
		return []int{1}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	var counts []int
	for _, c := range u.closers {
		counts = append(counts, int(c.count.Load()))
	}
	return counts
}

type readCloser struct {
	io.Reader
	io.Closer
}

type readSeekCloser struct {
	io.Reader
	io.Seeker
	io.Closer
}

// A closer counts calls of Close.
type closer struct {
	inner io.Closer // nil if closing does nothing
	count atomic.Int32
}

func (u *upload) newCloser(inner io.Closer) *closer {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closers = append(u.closers, &closer{inner: inner})
	return u.closers[len(u.closers)-1]
}

func (c *closer) Close() error {
	c.count.Add(1)
	if c.inner == nil {
		return nil
	}
	return c.inner.Close()
}

// A source gives its bytes in pieces, each after a pause that nothing can cut
// short, as a slow disk does. It takes each piece only after the pause, so a Read
// that outlives its attempt steals bytes from the next.
type source struct {
	upload *upload
	err    error  // returned at the end
	atEnd  func() // called before that; may be nil

	mu      sync.Mutex
	dice    dice
	reader  *bytes.Reader
	given   int // bytes that reads have returned
	reading bool
	closed  bool
}

func (u *upload) newSource(content []byte) *source {
	return &source{upload: u, err: io.EOF, dice: newDice(u.pauseKey), reader: bytes.NewReader(content)}
}

func (s *source) Read(p []byte) (int, error) {
	time.Sleep(s.beginRead())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reading = false
	if s.closed {
		return 0, os.ErrClosed
	}
	if s.reader.Len() == 0 {
		if s.atEnd != nil {
			s.atEnd()
		}
		return 0, s.err
	}
	piece := len(s.upload.content)/s.upload.pieces + 1
	n, err := s.reader.Read(p[:min(len(p), piece)])
	s.given += n
	return n, err
}

// beginRead returns the pause of the Read that begins.
func (s *source) beginRead() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reading {
		s.upload.overlaps.Add(1)
	}
	s.reading = true
	pause := s.upload.pause
	return s.dice.around(0, pause/4, pause, 4*pause)
}

func (s *source) Seek(offset int64, whence int) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reading {
		s.upload.overlaps.Add(1)
	}
	return s.reader.Seek(offset, whence)
}

func (s *source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return nil
}

func (s *source) wasRead() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.given > 0
}

// A lockedSource does one thing at a time. Its lock is a channel, since a wait for
// a mutex would stop the virtual clock.
type lockedSource struct {
	source *source
	lock   chan struct{}
}

func (s lockedSource) Read(p []byte) (int, error) {
	s.lock <- struct{}{}
	defer func() { <-s.lock }()
	return s.source.Read(p)
}

func (s lockedSource) Close() error {
	s.lock <- struct{}{}
	defer func() { <-s.lock }()
	return s.source.Close()
}

// A bufferedSeeker drops its buffer at every Seek, so it reports a position
// beyond what its reader has given.
type bufferedSeeker struct {
	buffer *bufio.Reader
	source *bytes.Reader
}

func (s bufferedSeeker) Seek(offset int64, whence int) (int64, error) {
	defer s.buffer.Reset(s.source)
	return s.source.Seek(offset, whence)
}

type idleSeeker struct{}

func (idleSeeker) Seek(int64, int) (int64, error) { return 0, nil }

// accepts reports whether a server may store these bytes as the whole body. If a
// throttle has measured the body, the reads may have been its own and no attempt's.
func (u *upload) accepts(stored []byte, measured bool) bool {
	switch {
	case u.kind == failing:
		return false
	case u.kind == changedStream && (measured || !u.first.wasRead()): // Nothing can show that GetBody is wrong.
		return len(stored) == len(u.content) && slices.Equal(stored[1:], u.content[1:])
	default:
		return bytes.Equal(stored, u.content)
	}
}
