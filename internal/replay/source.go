package replay

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"strings"
)

// A source yields a body from its start, again and again. Besides those here, a
// recorder is one.
type source interface {
	// intact is false if open is sure to fail.
	intact() bool
	// open is not called while a Read of its last result is under way, except on a
	// recorder, whose next cursor waits for that Read.
	open() (io.ReadCloser, error)
	// close releases the caller's body, unless closing a reader does.
	close() error
}

type getBody func() (io.ReadCloser, error)

func (getBody) intact() bool                   { return true }
func (g getBody) open() (io.ReadCloser, error) { return g() }
func (getBody) close() error                   { return nil }

// A seekingSource is a body that can go back to where it began. The first attempt
// reads the body itself, which is left at its end as net/http would leave it.
type seekingSource struct {
	body   *closeOnce
	reader io.ReadSeeker
	start  int64
	opened bool

	// sections is set for the standard library's types, which later attempts read
	// at an offset. A type that merely embeds one may transform what it reads.
	sections io.ReaderAt
	file     *fileState
}

// newSeekingSource returns nil unless body can seek.
func newSeekingSource(body io.ReadCloser) source {
	reader, ok := unwrap(body).(io.ReadSeeker)
	if !ok {
		return nil
	}
	s := &seekingSource{body: &closeOnce{Closer: body}, reader: reader}
	switch r := reader.(type) {
	case *os.File:
		if s.sections, s.file = r, newFileState(r); s.file == nil {
			return nil // A pipe or a device gives other bytes each time.
		}
	case *io.SectionReader, *bytes.Reader, *strings.Reader:
		s.sections = r.(io.ReaderAt)
	}
	var err error
	if s.start, err = reader.Seek(0, io.SeekCurrent); err != nil || (s.sections == nil && !seeksForReal(reader, s.start)) {
		return nil
	}
	return s
}

// seeksForReal tells a wrapper that has a Seek method whether or not it can seek.
// It must refuse an offset that is impossible, and take the one that it is at.
func seeksForReal(s io.Seeker, at int64) bool {
	_, impossible := s.Seek(-1, io.SeekStart)
	now, err := s.Seek(at, io.SeekStart)
	return impossible != nil && err == nil && now == at
}

func (s *seekingSource) intact() bool {
	return !s.body.closed.Load() && (s.file == nil || s.file.unchanged())
}

func (s *seekingSource) open() (io.ReadCloser, error) {
	switch first := !s.opened; {
	case first:
		s.opened = true
	case s.sections != nil: // It reads to the real end, since some files report no size.
		return io.NopCloser(io.NewSectionReader(s.sections, s.start, math.MaxInt64-s.start)), nil
	default:
		if at, err := s.reader.Seek(s.start, io.SeekStart); err != nil || at != s.start {
			return nil, errors.Join(err, errors.New("it did not seek to its start"))
		}
	}
	return io.NopCloser(s.reader), nil
}

func (s *seekingSource) close() error { return s.body.Close() }
