package replay

import (
	"bytes"
	"io"
	"reflect"
	"strings"
)

// io.NopCloser has one type for readers with a WriteTo method, and one for others.
var (
	nopCloser         = reflect.TypeOf(io.NopCloser(nil))
	nopCloserWriterTo = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))
)

// unwrap returns the reader inside an io.NopCloser, as net/http does, or else body.
func unwrap(body io.ReadCloser) io.Reader {
	if t := reflect.TypeOf(body); t != nopCloserWriterTo && t != nopCloser {
		return body
	}
	r, _ := reflect.ValueOf(body).Field(0).Interface().(io.Reader)
	return r
}

// InMemory returns the reader inside a body of a kind that http.NewRequest makes for
// bytes in memory, or else nil.
func InMemory(body io.ReadCloser) io.Reader {
	switch r := unwrap(body); r.(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader:
		return r
	}
	return nil
}

// A snapshot is a body in memory. It shares the caller's bytes, but not the
// caller's reader. It is sent in the standard library's own types, for which
// net/http puts headers and body in one write.
type snapshot struct {
	data   bytes.Reader
	text   strings.Reader
	sent   memoryReader // points to data or to text
	length int64
}

type memoryReader interface {
	io.Reader
	io.ReaderAt
	Size() int64
	Len() int
}

// take consumes body, if that is in memory.
func (s *snapshot) take(body io.ReadCloser) bool {
	switch r := unwrap(body).(type) {
	case *bytes.Buffer:
		s.data.Reset(r.Next(r.Len()))
		s.sent = &s.data
	case *bytes.Reader:
		s.data = *r
		s.sent = &s.data
		_, _ = r.Seek(0, io.SeekEnd)
	case *strings.Reader:
		s.text = *r
		s.sent = &s.text
		_, _ = r.Seek(0, io.SeekEnd)
	default:
		return false
	}
	s.length = int64(s.sent.Len())
	return true
}

// reader returns a new reader of the bytes, which leaves the attempt's alone.
func (s *snapshot) reader() *io.SectionReader {
	return io.NewSectionReader(s.sent, s.sent.Size()-s.length, s.length)
}

func (s *snapshot) open() (io.ReadCloser, error) { return io.NopCloser(s.reader()), nil }
