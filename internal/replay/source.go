package replay

import (
	"bytes"
	"io"
	"math"
	"os"
	"reflect"
	"strings"
)

// A source yields a body from its start, again and again.
type source interface {
	// intact is false if open is sure to fail.
	intact() bool
	open() (io.ReadCloser, error)
	// close releases the caller's body, unless closing a reader does.
	close() error
}

type getBody func() (io.ReadCloser, error)

func (getBody) intact() bool                   { return true }
func (g getBody) open() (io.ReadCloser, error) { return g() }
func (getBody) close() error                   { return nil }

type recordedSource struct{ *recorder }

func (s recordedSource) intact() bool                 { return s.whole() }
func (s recordedSource) open() (io.ReadCloser, error) { return &cursor{recorder: s.recorder}, nil }

type fileSource struct {
	file  *os.File
	start int64
	info  os.FileInfo
}

// newFileSource returns nil unless body is a regular file. A type that merely
// embeds one may transform what it reads.
func newFileSource(body io.ReadCloser) *fileSource {
	file, ok := body.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &fileSource{file, start, info}
}

func (s *fileSource) intact() bool {
	now, err := s.file.Stat()
	return err == nil && now.Size() == s.info.Size() && now.ModTime().Equal(s.info.ModTime())
}

// section reads to the real end, since some files report no size.
func (s *fileSource) section() io.ReadCloser {
	return io.NopCloser(io.NewSectionReader(s.file, s.start, math.MaxInt64-s.start))
}

func (s *fileSource) open() (io.ReadCloser, error) { return s.section(), nil }
func (s *fileSource) close() error                 { return s.file.Close() }

var nopCloserType = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// takeMemory consumes a body of the kind that http.NewRequest makes for bytes
// in memory, and returns two independent readers of them; else nil. No wrapper
// is needed then, and net/http sends headers and body in one write.
func takeMemory(body io.ReadCloser) (io.ReadCloser, io.Reader) {
	if reflect.TypeOf(body) != nopCloserType {
		return nil, nil
	}
	switch r := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Buffer:
		rest := *bytes.NewReader(r.Next(r.Len()))
		copies := &[2]bytes.Reader{rest, rest}
		return io.NopCloser(&copies[0]), &copies[1]
	case *bytes.Reader:
		copies := &[2]bytes.Reader{*r, *r}
		_, _ = r.Seek(0, io.SeekEnd)
		return io.NopCloser(&copies[0]), &copies[1]
	case *strings.Reader:
		copies := &[2]strings.Reader{*r, *r}
		_, _ = r.Seek(0, io.SeekEnd)
		return io.NopCloser(&copies[0]), &copies[1]
	}
	return nil, nil
}
