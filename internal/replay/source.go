package replay

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"sync/atomic"
)

// A source yields a body from its start, again and again. Besides those here, a
// recorder is one.
type source interface {
	// intact is false if open is sure to fail.
	intact() bool
	// open is not called while a reader of its last result is still at work.
	open() (io.ReadCloser, error)
	// close releases the caller's body, unless closing a reader does.
	close() error
}

// A getBodySource is the caller's Request.GetBody.
type getBodySource func() (io.ReadCloser, error)

func (getBodySource) intact() bool                   { return true }
func (g getBodySource) open() (io.ReadCloser, error) { return g() }
func (getBodySource) close() error                   { return nil }

// A callersBody passes on only the first Close.
type callersBody struct {
	body   io.Closer
	closed atomic.Bool
}

func (c *callersBody) close() error {
	if c.closed.Swap(true) {
		return nil
	}
	return c.body.Close()
}

// A sectionSource is one of the standard library's types, which can be read again at an
// offset. The first attempt reads the body itself, and so leaves it at its end as
// net/http would. A type that merely embeds one of these may transform what it reads.
type sectionSource struct {
	callersBody
	reader io.ReaderAt
	start  int64
	file   *os.File    // nil unless the body is a file
	info   os.FileInfo // the file as it was before the first attempt

	reopened atomic.Bool
}

// newSectionSource returns nil unless r, which is inside body, is of such a type.
func newSectionSource(body io.Closer, r io.Reader) *sectionSource {
	s := new(sectionSource)
	switch r := r.(type) {
	case *os.File:
		info, err := r.Stat()
		if err != nil || !info.Mode().IsRegular() { // A pipe or a device gives other bytes each time.
			return nil
		}
		s.file = r
		s.info = info
	case *io.SectionReader, *bytes.Reader, *strings.Reader:
	default:
		return nil
	}
	start, err := r.(io.Seeker).Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	s.body = body
	s.reader = r.(io.ReaderAt)
	s.start = start
	return s
}

func (s *sectionSource) intact() bool { return !s.closed.Load() && !s.fileChanged() }

func (s *sectionSource) fileChanged() bool {
	if s.file == nil {
		return false
	}
	now, err := s.file.Stat()
	return err != nil || now.Size() != s.info.Size() || !now.ModTime().Equal(s.info.ModTime())
}

// open reads to the real end, since some files report no size.
func (s *sectionSource) open() (io.ReadCloser, error) {
	s.reopened.Store(true)
	return io.NopCloser(io.NewSectionReader(s.reader, s.start, math.MaxInt64-s.start)), nil
}

// A seekingSource is a body of any other type that has a Seek method. That method may
// do nothing, or drop bytes that the body has buffered. So the body is recorded like
// any stream, and Seek is called only when the recording cannot serve a retry.
type seekingSource struct {
	callersBody
	recorder recorder
	seeker   io.ReadSeeker
	read     atomic.Int64 // bytes taken from seeker since it was at its start
	ended    atomic.Bool  // seeker has been read to its end, so no Read is under way
}

func newSeekingSource(body io.Closer, seeker io.ReadSeeker, limit, length int64) *seekingSource {
	s := &seekingSource{seeker: seeker}
	s.body = body
	s.recorder.load(s, limit, length)
	return s
}

func (s *seekingSource) Read(p []byte) (int, error) {
	n, err := s.seeker.Read(p)
	s.read.Add(int64(n))
	s.ended.Store(err != nil)
	return n, err
}

// Close is for the recorder, which has done with the body. Unless a retry depends on
// Seek, the body is closed now, so that an error of its Close can still fail the attempt.
func (s *seekingSource) Close() error {
	if s.recorder.intact() || s.cannotSeek() {
		return s.callersBody.close()
	}
	return nil
}

// cannotSeek reports whether the body has ended, and is a pipe or the like.
func (s *seekingSource) cannotSeek() bool {
	if !s.ended.Load() || s.closed.Load() {
		return false
	}
	_, err := s.seeker.Seek(0, io.SeekCurrent)
	return err != nil
}

func (s *seekingSource) intact() bool { return s.recorder.intact() || !s.closed.Load() }

var errSeek = errors.New("it did not seek to its start")

func (s *seekingSource) open() (io.ReadCloser, error) {
	if s.recorder.intact() {
		return s.recorder.open()
	}
	at, err := s.seeker.Seek(0, io.SeekCurrent)
	start := at - s.read.Load()
	if err != nil || start < 0 {
		return nil, errors.Join(err, errSeek)
	}
	at, err = s.seeker.Seek(start, io.SeekStart)
	if err != nil || at != start {
		return nil, errors.Join(err, errSeek)
	}
	s.read.Store(0)
	s.ended.Store(false)
	return io.NopCloser(s), nil
}

func (s *seekingSource) close() error {
	_ = s.recorder.close()
	return s.callersBody.close()
}
