// Package inspect lets a callback read a request's body without using it up.
//
// It never calls the request's GetBody, which may rewind a reader that the body
// about to be sent is still reading from.
package inspect

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/httpretry/httpretry/internal/replay"
)

// maxKept bounds what is copied of a body that is not in memory. It holds a prompt
// of a quarter of a million tokens.
const maxKept = 1 << 20

var errTooLong = errors.New("httpretry: a throttle may read only 1 MiB of a body that is not in memory")

// A View is a copy of a request whose Body and GetBody are safe to read.
type View struct {
	request  http.Request
	original *http.Request
	inMemory io.Reader // It is nil unless the original's body is in memory.
	body     reader

	kept []byte // This has been taken from the original's body.
	err  error  // That body ended with this.
}

// New returns a view of req, which has a body. If that is a stream without GetBody,
// the view has none, since its bytes may not come until the server answers.
func New(req *http.Request) *View {
	v := &View{request: *req, original: req, inMemory: replay.InMemory(req.Body)}
	v.request.Body = &v.body
	v.request.GetBody = func() (io.ReadCloser, error) { return &reader{view: v}, nil }
	if req.GetBody == nil && v.inMemory == nil {
		v.request.Body, v.request.GetBody = http.NoBody, nil
	}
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
// have taken. A nil View returns req.
func (v *View) Whole(req *http.Request) *http.Request {
	if v == nil || (len(v.kept) == 0 && v.err == nil) {
		return req
	}
	whole := *req
	whole.Body = struct {
		io.Reader
		io.Closer
	}{&reader{view: v, final: true}, req.Body}
	return &whole
}

// A reader reads a view's body from its start.
type reader struct {
	view     *View
	inMemory io.Reader
	offset   int
	final    bool // It is the one that is sent, so it keeps nothing.
}

func (r *reader) Read(p []byte) (n int, err error) {
	v := r.view
	if r.inMemory == nil { // Most callbacks never read.
		r.inMemory = clone(v.inMemory)
	}
	switch {
	case r.inMemory != nil:
		return r.inMemory.Read(p)
	case r.offset < len(v.kept):
		n = copy(p, v.kept[r.offset:])
	case v.err != nil:
		err = v.err
	case r.final:
		n, err = v.original.Body.Read(p)
	case r.offset > maxKept:
		err = errTooLong
	default:
		n, err = v.original.Body.Read(p)
		v.kept, v.err = append(v.kept, p[:n]...), err
	}
	r.offset += n
	return n, err
}

func (*reader) Close() error { return nil }

// clone returns an independent reader of the same bytes, without copying them. It
// returns nil for nil.
func clone(inMemory io.Reader) io.Reader {
	switch r := inMemory.(type) {
	case *bytes.Buffer:
		return bytes.NewReader(r.Bytes())
	case *bytes.Reader:
		return new(*r)
	case *strings.Reader:
		return new(*r)
	}
	return nil
}
