package replay

import (
	"io"
	"net/http"
	"slices"
	"time"
)

// ReaderGrace is how long a Read may take to end, once its reader has been closed.
// A disk or a network file system needs far less.
const ReaderGrace = time.Second

// A Watcher follows an attempt's upload. Its methods run on any goroutine.
type Watcher interface {
	// BeforeRead returns how many of n bytes the Read that begins may take.
	BeforeRead(n int) int
	// AfterRead is told that the Read took n bytes, and whether they were the last.
	AfterRead(n int, last bool)
	// AfterClose is told that a reader was closed.
	AfterClose()
}

// A Body is one attempt's use of an [Upload]. It has one reader, and another each time
// that net/http or a layer below calls GetBody. A nil Body has none.
type Body struct {
	upload  *Upload
	memory  *snapshot // the bytes that it sends; nil for a stream
	watcher Watcher
	trailer http.Header // the attempt's own, filled in when the body ends

	readers  []*reader
	aborted  bool
	returned bool // the base transport has returned, so it waits for no Read
}

// add returns a reader of src.
func (b *Body) add(src io.ReadCloser) *reader {
	r := &reader{body: b, src: src}
	b.upload.mu.Lock()
	b.readers = append(b.readers, r)
	aborted := b.aborted
	b.upload.mu.Unlock()
	if aborted {
		r.abort()
	}
	return r
}

// open is the attempt's GetBody.
func (b *Body) open() (io.ReadCloser, error) {
	b.upload.mu.Lock()
	aborted := b.aborted
	b.upload.mu.Unlock()
	var src io.ReadCloser
	var err error
	switch {
	case aborted: // The source may belong to the next attempt by now.
		err = errNoReplay
	case b.memory != nil:
		src, err = b.memory.open()
	default:
		src, err = b.upload.openAfter(b)
	}
	if err != nil {
		return nil, err
	}
	return b.add(src), nil
}

// anyReader reports whether f holds for some reader.
func (b *Body) anyReader(f func(*reader) bool) bool {
	if b == nil {
		return false
	}
	b.upload.mu.Lock()
	defer b.upload.mu.Unlock()
	return slices.ContainsFunc(b.readers, f)
}

// Sending reports whether the base transport may still read the body.
func (b *Body) Sending() bool {
	return b.anyReader(func(r *reader) bool {
		// When HTTP/2 has to dial, net/http may call GetBody, and neither read nor close
		// the body that it had. A layer that signs often reads its copy and leaves it open.
		dropped := !r.begun && r != b.readers[len(b.readers)-1]
		left := r.ended && (len(b.readers) > 1 || r.revived)
		return r.state == open && !dropped && !left
	})
}

// Unread reports whether the body could be sent without being opened again.
func (b *Body) Unread() bool {
	return !b.anyReader(func(r *reader) bool { return r.begun && b.memory == nil })
}

// BytesRead returns how much of the body its latest reader has given out.
func (b *Body) BytesRead() int64 {
	b.upload.mu.Lock()
	defer b.upload.mu.Unlock()
	return b.readers[len(b.readers)-1].digest.n
}

// Revive undoes a Close that came before any Read, unless another reader has followed.
func (b *Body) Revive() {
	if b == nil {
		return
	}
	b.upload.mu.Lock()
	defer b.upload.mu.Unlock()
	last := b.readers[len(b.readers)-1]
	if last.state == parked && !b.aborted {
		last.state = open
		last.revived = true
	}
}

// takeUnread returns a stream that the base transport has closed unread, or nil. Sending
// it on spares the call from depending on a GetBody that net/http would not have called.
// It closes any other such stream.
func (b *Body) takeUnread() (unread io.ReadCloser) {
	// Another reader may have moved a stream that they share.
	moved := b.anyReader(func(r *reader) bool { return r.begun })
	for _, src := range b.takeParked() {
		if unread == nil && !moved {
			unread = src
		} else {
			_ = src.Close()
		}
	}
	return unread
}

func (b *Body) takeParked() (sources []io.ReadCloser) {
	if b == nil {
		return nil
	}
	b.upload.mu.Lock()
	defer b.upload.mu.Unlock()
	for _, r := range b.readers {
		if r.state == parked {
			r.state = closed
			sources = append(sources, r.src)
		}
	}
	return sources
}

// awaitClosedReaders reports whether the readers that are closed have let go of their source in time.
func (b *Body) awaitClosedReaders(limit time.Duration) bool {
	if b == nil {
		return true
	}
	u := b.upload
	u.mu.Lock()
	defer u.mu.Unlock()
	return waitUntil(&u.changed, limit, func() bool {
		return !slices.ContainsFunc(b.readers, func(r *reader) bool { return r.state == closed && r.working > 0 })
	})
}

// Returned notes that the base transport has returned. A slow Read is then left to
// end, since closing the caller's body would cost the call its retries.
func (b *Body) Returned() {
	if b == nil {
		return
	}
	b.upload.mu.Lock()
	defer b.upload.mu.Unlock()
	b.returned = true
}

// Abort ends the attempt's reading, without waiting for it. It closes the caller's
// body only if no further attempt can need it.
func (b *Body) Abort() {
	if b == nil {
		return
	}
	b.upload.mu.Lock()
	b.aborted = true
	b.upload.mu.Unlock()
	b.closeReaders()
}

func (b *Body) closeReaders() {
	b.upload.mu.Lock()
	readers := b.readers
	b.upload.mu.Unlock()
	for _, r := range readers {
		r.abort()
	}
}

// Cancel ends the reading for good, since the caller has given up.
func (b *Body) Cancel() {
	b.Abort()
	b.upload.closeSource()
}
