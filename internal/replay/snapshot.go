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

// inMemory reports whether body is of a kind that http.NewRequest makes for bytes
// in memory.
func inMemory(body io.ReadCloser) bool {
	switch unwrap(body).(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader:
		return true
	}
	return false
}

// A snapshot is a body in memory. It shares the caller's bytes, but not the
// caller's reader. It is sent in the standard library's own types, for which
// net/http puts headers and body in one write.
type snapshot struct {
	data, sentData bytes.Reader
	text, sentText strings.Reader
}

// take consumes body, if that is in memory.
func (s *snapshot) take(body io.ReadCloser) bool {
	switch r := unwrap(body).(type) {
	case *bytes.Buffer:
		s.data.Reset(r.Next(r.Len()))
	case *bytes.Reader:
		s.data = *r
		_, _ = r.Seek(0, io.SeekEnd)
	case *strings.Reader:
		s.text = *r
		_, _ = r.Seek(0, io.SeekEnd)
	default:
		return false
	}
	return true
}

// body returns the attempt's reader. It is called once.
func (s *snapshot) body() io.ReadCloser {
	if s.text.Len() > 0 {
		s.sentText = s.text
		return io.NopCloser(&s.sentText)
	}
	s.sentData = s.data
	return io.NopCloser(&s.sentData)
}

// reader returns a new reader of the bytes.
func (s *snapshot) reader() io.Reader {
	if s.text.Len() > 0 {
		return new(s.text)
	}
	return new(s.data)
}

func (s *snapshot) again() (io.ReadCloser, error) { return io.NopCloser(s.reader()), nil }
