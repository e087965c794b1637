// Package inspect lets a callback read a request's body without using it up.
//
// Reading through GetBody is not enough for that: some SDKs set one that rewinds
// and returns the very reader that is about to be sent.
package inspect

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
)

// A View is a copy of a request whose Body and GetBody are safe to read.
type View struct {
	request  http.Request
	original *http.Request
	body     lazyBody
	opened   []io.ReadCloser // The original's GetBody returned these.
}

// New returns a view of req, which has a body. If that body can be read only once,
// the view has none.
func New(req *http.Request) *View {
	v := &View{request: *req, original: req}
	v.request.Body, v.request.GetBody, v.body.view = &v.body, v.open, v
	if req.GetBody == nil && memory(req.Body) == nil {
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
	v.body.reader = nil
	return &v.request
}

func (v *View) open() (io.ReadCloser, error) {
	if inMemory := memory(v.original.Body); inMemory != nil {
		return io.NopCloser(clone(inMemory)), nil
	}
	body, err := v.original.GetBody()
	if err != nil || body == nil {
		return nil, errors.Join(errNoBody, err)
	}
	v.opened = append(v.opened, body)
	return io.NopCloser(body), nil // Closing it could close the original.
}

var errNoBody = errors.New("httpretry: GetBody failed, so the request body cannot be read for the throttle")

// Restore puts the original's body back at its start, in case GetBody shares its
// reader. After an error that body must not be sent.
func (v *View) Restore() error {
	if v == nil || len(v.opened) == 0 {
		return nil
	}
	_, err := v.open()
	return err
}

// Close closes what GetBody has opened. That may close the original's body, so it
// is for the end of the call. A nil View has nothing to close.
func (v *View) Close() {
	if v == nil {
		return
	}
	for _, body := range v.opened {
		if !reflect.ValueOf(body).Comparable() || body != v.original.Body {
			_ = body.Close()
		}
	}
}

// A lazyBody opens the body when it is first read, since most callbacks never do.
type lazyBody struct {
	view   *View
	reader io.Reader
}

func (b *lazyBody) Read(p []byte) (n int, err error) {
	if b.reader == nil {
		if b.reader, err = b.view.open(); err != nil {
			b.reader = nil
			return 0, err
		}
	}
	return b.reader.Read(p)
}

func (*lazyBody) Close() error { return nil }

var nopCloserType = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// memory returns the reader inside a body of the kind that http.NewRequest makes
// for bytes in memory, or else nil.
func memory(body io.ReadCloser) io.Reader {
	if reflect.TypeOf(body) != nopCloserType {
		return nil
	}
	switch r := reflect.ValueOf(body).Field(0).Interface().(io.Reader); r.(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader:
		return r
	}
	return nil
}

// clone returns an independent reader of the same bytes, without copying them.
func clone(inMemory io.Reader) io.Reader {
	switch r := inMemory.(type) {
	case *bytes.Buffer:
		return bytes.NewReader(r.Bytes())
	case *bytes.Reader:
		return new(*r)
	}
	return new(*inMemory.(*strings.Reader))
}
