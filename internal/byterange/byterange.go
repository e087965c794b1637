// Package byterange says whether responses are parts of one and the same
// representation, so that a download can be put together from them.
//
// Section numbers are those of RFC 9110.
package byterange

import (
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
	etag     string // ETag as it was sent, even without its quotes; empty if there was none
	modified string // Last-Modified; empty if there was none
	encoding string // Content-Encoding; empty for none
	length   int64  // of the whole, not of a part
}

// A Span is the bytes from Start up to, but not including, End.
type Span struct{ Start, End int64 }

// Begin describes the first response of a download.
func Begin(resp *http.Response) (Representation, Span, error) {
	r, part, ok := describe(resp)
	switch {
	case !r.HasStrongETag() && !r.hasStrongDate(resp.Header.Get("Date")):
		return r, part, ErrNoValidator
	case !ok || resp.Header.Get("Accept-Ranges") == "none":
		return r, part, ErrNoRanges
	}
	return r, part, nil
}

// HasStrongETag reports whether r is known by its ETag. Otherwise it is known by its date.
func (r Representation) HasStrongETag() bool {
	return len(r.etag) > len(`""`) && strings.HasPrefix(r.etag, `"`) && strings.HasSuffix(r.etag, `"`)
}

// hasStrongDate reports whether If-Range may carry the date (13.1.5). Its second must have
// been over when it was sent (8.8.2.2), and the client must have no entity tag. A weak
// ETag is an entity tag, but one without quotes is not (8.8.3).
func (r Representation) hasStrongDate(date string) bool {
	modified, hasModified := ratelimit.ParseDate(r.modified)
	sent, hasSent := ratelimit.ParseDate(date)
	return !strings.HasPrefix(r.etag, "W/") && hasModified && hasSent && sent.Sub(modified) >= time.Second
}

// Ask sets the headers of a request for want.
func (r Representation) Ask(h http.Header, want Span) {
	if r.HasStrongETag() {
		h.Set("If-Range", r.etag)
	} else {
		h.Set("If-Range", r.modified)
	}
	// Some servers do not understand a range with no end.
	h.Set("Range", fmt.Sprintf("bytes=%d-%d", want.Start, want.End-1))
}

// Continues returns the bytes of r that resp holds, where resp answers a request made by
// [Representation.Ask] for want. They begin at want.Start, or at zero if the server has
// ignored the range (14.2).
func (r Representation) Continues(resp *http.Response, want Span) (Span, error) {
	partial := resp.StatusCode == http.StatusPartialContent
	if !partial && resp.StatusCode != http.StatusOK {
		return Span{}, ErrChanged
	}
	other, part, ok := describe(resp)
	if err := r.checkValidators(other, partial); err != nil {
		return Span{}, err
	}
	// A 206 may leave out the encoding (15.3.7). One that has the date has left out nothing,
	// and a date, unlike a strong ETag, is the same for every encoding.
	if partial && other.encoding == "" && (r.HasStrongETag() || other.modified == "") {
		other.encoding = r.encoding
	}
	switch {
	case !ok:
		return Span{}, ErrNoRanges
	case other.length != r.length || other.encoding != r.encoding:
		return Span{}, ErrChanged
	case part.Start != want.Start && part.Start != 0:
		return Span{}, ErrNoRanges
	}
	return part, nil
}

// checkValidators returns an error unless other is the same version as r.
func (r Representation) checkValidators(other Representation, partial bool) error {
	switch {
	case r.etag != "" && other.etag != "" && other.etag != r.etag:
		return ErrChanged
	case r.HasStrongETag():
		if other.etag == "" {
			return ErrNoValidator
		}
		return nil
	case other.modified == r.modified:
		return nil
	case other.modified != "":
		return ErrChanged
	case partial && other.etag == r.etag:
		// A 206 says that If-Range matched. It must repeat the ETag, but should not
		// repeat the date (15.3.7).
		return nil
	}
	return ErrNoValidator
}

// describe says which bytes of what resp holds, and whether that is certain.
func describe(resp *http.Response) (r Representation, part Span, ok bool) {
	r.etag = resp.Header.Get("Etag")
	r.modified = resp.Header.Get("Last-Modified")
	r.encoding = strings.Join(resp.Header.Values("Content-Encoding"), ",")
	switch {
	case resp.Uncompressed: // The caller's offsets are not the server's.
		return r, Span{}, false
	case resp.StatusCode == http.StatusOK:
		r.length = resp.ContentLength
		part.End = resp.ContentLength
	case resp.StatusCode == http.StatusPartialContent:
		part, r.length = parseContentRange(resp.Header.Get("Content-Range"))
	}
	size := part.End - part.Start
	return r, part, size > 0 && part.End <= r.length && (resp.ContentLength < 0 || resp.ContentLength == size)
}

// offsetBits leaves room in an int64 to add one to an offset.
const offsetBits = 62

// parseContentRange reads "bytes first-last/length". It returns zeros for anything else.
func parseContentRange(value string) (part Span, length int64) {
	rest, inBytes := strings.CutPrefix(value, "bytes ")
	firstText, rest, _ := strings.Cut(rest, "-")
	lastText, wholeText, _ := strings.Cut(rest, "/")
	first, firstErr := strconv.ParseUint(firstText, 10, offsetBits)
	last, lastErr := strconv.ParseUint(lastText, 10, offsetBits)
	whole, wholeErr := strconv.ParseUint(wholeText, 10, offsetBits)
	if !inBytes || errors.Join(firstErr, lastErr, wholeErr) != nil {
		return Span{}, 0
	}
	return Span{Start: int64(first), End: int64(last) + 1}, int64(whole)
}
