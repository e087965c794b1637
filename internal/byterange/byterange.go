// Package byterange says whether responses are parts of one and the same
// representation, so that a download can be put together from them.
package byterange

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// The reasons why a download cannot be carried on.
var (
	ErrNoValidator = errors.New("no strong validator")
	ErrNoRanges    = errors.New("no usable range")
	ErrChanged     = errors.New("another representation")
)

// A Representation is what the parts of one download must have in common.
type Representation struct {
	validator string // It is the ETag, or else Last-Modified.
	encoding  string
	length    int64
}

// A Span is the bytes from Start up to, but not including, End.
type Span struct{ Start, End int64 }

// Begin describes the first response of a download.
func Begin(resp *http.Response) (Representation, Span, error) {
	r, part, ok := describe(resp)
	switch {
	case !r.strong(resp.Header):
		return r, part, ErrNoValidator
	case !ok || resp.Header.Get("Accept-Ranges") == "none":
		return r, part, ErrNoRanges
	}
	return r, part, nil
}

// Ask sets the headers of a request for want.
func (r Representation) Ask(h http.Header, want Span) {
	h.Set("If-Range", r.validator)
	// Some servers do not understand a range with no end.
	h.Set("Range", fmt.Sprintf("bytes=%d-%d", want.Start, want.End-1))
}

// Continues returns the bytes that resp holds, if they are the start of want.
func (r Representation) Continues(resp *http.Response, want Span) (Span, error) {
	other, part, ok := describe(resp)
	// A strong ETag already names the encoding, so a part need not (RFC 9110, 15.3.7).
	if other.encoding == "" && resp.Header.Get("Etag") != "" {
		other.encoding = r.encoding
	}
	switch {
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent:
		return part, ErrChanged
	case other.validator == "":
		return part, ErrNoValidator
	case other.validator != r.validator || (ok && other != r):
		return part, ErrChanged
	case !ok || resp.StatusCode == http.StatusOK || part.Start != want.Start || part.End > want.End:
		return part, ErrNoRanges
	}
	return part, nil
}

// contentRange reads "bytes first-last/length".
func contentRange(value string) (part Span, length int64, ok bool) {
	rest, ok := strings.CutPrefix(value, "bytes ")
	first, rest, _ := strings.Cut(rest, "-")
	last, whole, _ := strings.Cut(rest, "/")
	number := func(digits string) int64 {
		n, err := strconv.ParseUint(digits, 10, 62) // There is room to add one.
		ok = ok && err == nil
		return int64(n)
	}
	part, length = Span{number(first), number(last) + 1}, number(whole)
	return part, length, ok
}

// describe says which bytes of what resp holds, and whether that is certain.
func describe(resp *http.Response) (r Representation, part Span, ok bool) {
	h := resp.Header
	r = Representation{validator: cmp.Or(h.Get("Etag"), h.Get("Last-Modified")), encoding: strings.Join(h.Values("Content-Encoding"), ",")}
	switch {
	case resp.Uncompressed: // The caller's offsets are not the server's.
	case resp.StatusCode == http.StatusOK:
		r.length, part.End = resp.ContentLength, resp.ContentLength
	case resp.StatusCode == http.StatusPartialContent:
		if part, r.length, ok = contentRange(h.Get("Content-Range")); !ok {
			return r, part, false
		}
	}
	size := part.End - part.Start
	return r, part, size > 0 && part.End <= r.length && (resp.ContentLength < 0 || resp.ContentLength == size)
}

// strong reports whether the validator changes with every byte (RFC 9110,
// 8.8.2.2 and 13.1.5). A date does only if its second was over when it was sent.
func (r Representation) strong(h http.Header) bool {
	if h.Get("Etag") != "" {
		return len(r.validator) > 2 && strings.HasPrefix(r.validator, `"`) && strings.HasSuffix(r.validator, `"`)
	}
	modified, ok := ratelimit.ParseDate(r.validator)
	sent, dated := ratelimit.ParseDate(h.Get("Date"))
	return ok && dated && sent.Sub(modified) >= time.Second
}
