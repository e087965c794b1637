package httpretry

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An entity is what the parts of one download must have in common.
type entity struct {
	validator string // the ETag, or else Last-Modified
	encoding  string
	length    int64
}

// A span is the bytes from start up to, but not including, end.
type span struct{ start, end int64 }

var contentRange = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d{1,18})$`)

// describe says which bytes of which entity resp holds, if that is certain.
func describe(resp *http.Response) (e entity, part span, ok bool) {
	h := resp.Header
	if resp.Uncompressed { // the caller's offsets are not the server's
		return e, part, false
	}
	e = entity{validator: cmp.Or(h.Get("Etag"), h.Get("Last-Modified")), encoding: strings.Join(h.Values("Content-Encoding"), ",")}
	switch resp.StatusCode {
	case http.StatusOK:
		e.length, part.end = resp.ContentLength, resp.ContentLength
	case http.StatusPartialContent:
		m := contentRange.FindStringSubmatch(h.Get("Content-Range"))
		if m == nil {
			return e, part, false
		}
		number := func(i int) int64 {
			n, _ := strconv.ParseInt(m[i], 10, 64)
			return n
		}
		part, e.length = span{number(1), number(2) + 1}, number(3)
	}
	size := part.end - part.start
	return e, part, size > 0 && part.end <= e.length && (resp.ContentLength < 0 || resp.ContentLength == size)
}

// strong reports whether the validator changes with every byte (RFC 9110,
// 8.8.2.2 and 13.1.5). A date does only if its second was over when it was sent.
func (e entity) strong(h http.Header) bool {
	if h.Get("Etag") != "" {
		return len(e.validator) > 2 && strings.HasPrefix(e.validator, `"`) && strings.HasSuffix(e.validator, `"`)
	}
	modified, ok := parseDate(e.validator)
	sent, dated := parseDate(h.Get("Date"))
	return ok && dated && sent.Sub(modified) >= time.Second
}
