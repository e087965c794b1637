// Package inspect lets a callback read a request's body without using it up.
//
// It never calls the request's GetBody, which may rewind a reader that the body
// about to be sent is still reading from. It shares the bytes of a body that it
// can see to be in memory, and copies what the callbacks read of any other.
package inspect

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/httpretry/httpretry/internal/replay"
)

const (
	// maxWhole is the longest stated length at which a body may be copied whole. An
	// SDK that wraps its bodies hides that they are in memory, and may write the
	// model after a prompt's photos. The limit allows for a dozen photos.
	maxWhole = 64 << 20
	// maxStart is about how much may be copied of a longer body, or of one of unknown
	// length. It holds a quarter of a million tokens of text.
	maxStart = 1 << 20
)

var errTooLong = errors.New("httpretry: a throttle may read only 1 MiB of a body whose length is unknown or over 64 MiB")

// A View is a copy of a request whose Body and GetBody are safe to read.
type View struct {
	request  http.Request  // what the callbacks get
	body     reader        // request's Body
	source   io.ReadCloser // the original request's body
	inMemory io.Reader     // the reader inside source; nil unless source is in memory
	limit    int           // how much of source may be copied

	copied []byte // what has been read from source
	err    error  // what source ended with; nil until it has
}

// New returns a view of req, which has a body. If that is a stream without GetBody,
// the view has none, since its bytes may not come until the server answers.
func New(req *http.Request) *View {
	v := &View{request: *req, source: req.Body, inMemory: replay.InMemory(req.Body), limit: maxStart}
	if req.GetBody == nil && v.inMemory == nil {
		v.request.Body = http.NoBody
		return v
	}
	if maxStart < req.ContentLength && req.ContentLength <= maxWhole {
		v.limit = int(req.ContentLength)
	}
	v.request.Body = &v.body
	v.request.GetBody = func() (io.ReadCloser, error) { return &reader{view: v}, nil }
	return v
}

// Or returns the request to give to a callback, with its body at the start. A nil
// View returns req.
func (v *View) Or(req *http.Request) *http.Request {
	if v == nil {
		return req
	}
	v.body = reader{view: v}
	return &v.request
}

// Whole returns req with the body to send, which starts with what the callbacks
// have read. That body lets go of the copy once it has been sent. A nil View
// returns req.
func (v *View) Whole(req *http.Request) *http.Request {
	if v == nil || (len(v.copied) == 0 && v.err == nil) {
		return req
	}
	var rest io.Reader = v.source
	if v.err != nil {
		rest = endedReader{v.err}
	}
	whole := *req
	whole.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(v.copied), rest), v.source}
	return &whole
}

// readSource reads from the original body into p, and keeps a copy.
func (v *View) readSource(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	if len(v.copied) > v.limit {
		return 0, errTooLong
	}
	if len(v.copied) > maxStart && cap(v.copied) < v.limit { // The callback wants it all, so make room once.
		v.copied = append(make([]byte, 0, v.limit), v.copied...)
	}
	n, err := v.source.Read(p)
	v.copied = append(v.copied, p[:n]...)
	v.err = err
	return n, err
}

// A reader reads a view's body from its start.
type reader struct {
	view     *View
	inMemory io.Reader // clone of the view's; made at the first Read, since most callbacks never read
	offset   int       // position in the view's copy
}

func (r *reader) Read(p []byte) (n int, err error) {
	v := r.view
	if v.inMemory != nil {
		if r.inMemory == nil {
			r.inMemory = clone(v.inMemory)
		}
		return r.inMemory.Read(p)
	}
	if r.offset < len(v.copied) {
		n = copy(p, v.copied[r.offset:])
	} else {
		n, err = v.readSource(p)
	}
	r.offset += n
	return n, err
}

func (*reader) Close() error { return nil }

// An endedReader repeats the error that a body ended with, which the body itself may not.
type endedReader struct{ err error }

func (r endedReader) Read([]byte) (int, error) { return 0, r.err }

// clone returns an independent reader of the bytes of one that [replay.InMemory]
// found, without copying them.
func clone(inMemory io.Reader) io.Reader {
	switch r := inMemory.(type) {
	case *bytes.Buffer:
		return bytes.NewReader(r.Bytes())
	case *bytes.Reader:
		return new(*r)
	case *strings.Reader:
		return new(*r)
	}
	return http.NoBody
}
