package byterange

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	tag      = `ETag: "v1"`
	unquoted = "ETag: v1"
	modified = "Last-Modified: Fri, 01 Jan 1999 00:00:00 GMT"
	touched  = "Last-Modified: Fri, 01 Jan 1999 00:00:09 GMT"
	sent     = "Date: Fri, 01 Jan 1999 00:00:01 GMT"
	gzipped  = "Content-Encoding: gzip"
)

func response(status int, length int64, headers ...string) *http.Response {
	resp := &http.Response{StatusCode: status, ContentLength: length, Header: http.Header{}}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Set(name, value)
	}
	return resp
}

// whole is a 200 with ten bytes.
func whole(headers ...string) *http.Response { return response(200, 10, headers...) }

// rest is a 206 with the last six of them, unless the headers name another range.
func rest(headers ...string) *http.Response {
	return response(206, -1, append([]string{"Content-Range: bytes 4-9/10"}, headers...)...)
}

func TestBegin(t *testing.T) {
	unpacked := whole(tag)
	unpacked.Uncompressed = true
	for _, tc := range []struct {
		rule    string
		resp    *http.Response
		ifRange string // the header whose value it takes
		err     error
	}{
		{"a strong ETag comes before the date", whole(tag, modified, sent), tag, nil},
		{"a date whose second was over", whole(modified, sent), modified, nil},
		{"an unquoted ETag leaves the date usable", whole(unquoted, modified, sent), modified, nil},
		{"so does an empty one", whole(`ETag: ""`, modified, sent), modified, nil},
		{"a range may begin a download", rest(tag), tag, nil},
		{"an unquoted ETag alone", whole(unquoted), "", ErrNoValidator},
		{"a weak ETag rules out the date", whole(`ETag: W/"v1"`, modified, sent), "", ErrNoValidator},
		{"a date in the current second", whole(modified, "Date: Fri, 01 Jan 1999 00:00:00 GMT"), "", ErrNoValidator},
		{"a date with no Date to judge it by", whole(modified), "", ErrNoValidator},
		{"a server that refuses ranges", whole(tag, "Accept-Ranges: none"), "", ErrNoRanges},
		{"an unknown length", response(200, -1, tag), "", ErrNoRanges},
		{"a body that was decompressed", unpacked, "", ErrNoRanges},
	} {
		r, _, err := Begin(tc.resp)
		if assert.Equal(t, tc.err, err, tc.rule) && err == nil {
			h := http.Header{}
			r.Ask(h, Span{4, 10})
			_, value, _ := strings.Cut(tc.ifRange, ": ")
			assert.Equal(t, http.Header{"If-Range": {value}, "Range": {"bytes=4-9"}}, h, tc.rule)
		}
	}
}

func TestContinues(t *testing.T) {
	byTag, byDate, byBoth := whole(tag, modified), whole(modified, sent), whole(unquoted, modified, sent)
	want := Span{4, 10}
	for _, tc := range []struct {
		rule        string
		first, next *http.Response
		part        Span
		err         error
	}{
		{"the same ETag", byTag, rest(tag), want, nil},
		{"the ETag outranks the date", byTag, rest(tag, touched), want, nil},
		{"another ETag", byTag, rest(`ETag: "v2"`, modified), Span{}, ErrChanged},
		{"a part must repeat a strong ETag", byTag, rest(modified), Span{}, ErrNoValidator},

		{"the same date", byDate, rest(modified), want, nil},
		{"another date", byDate, rest(touched), Span{}, ErrChanged},
		{"a 206 may leave out the date", byDate, rest(), want, nil},
		{"but not with an ETag that is new", byDate, rest(tag), Span{}, ErrNoValidator},
		{"a 200 may not", byDate, whole(), Span{}, ErrNoValidator},

		{"the same unquoted ETag", byBoth, rest(unquoted), want, nil},
		{"another unquoted ETag, with the same date", byBoth, rest("ETag: v2", modified), Span{}, ErrChanged},
		{"another date, with the same unquoted ETag", byBoth, rest(unquoted, touched), Span{}, ErrChanged},
		{"neither of the two", byBoth, rest(), Span{}, ErrNoValidator},

		{"a strong ETag names the encoding", whole(tag, gzipped), rest(tag, modified), want, nil},
		{"a 206 may leave out date and encoding", whole(modified, sent, gzipped), rest(), want, nil},
		{"a date does not name the encoding", whole(modified, sent, gzipped), rest(modified), Span{}, ErrChanged},
		{"a 200 must name its encoding", whole(tag, gzipped), whole(tag), Span{}, ErrChanged},
		{"another encoding", byTag, rest(tag, gzipped), Span{}, ErrChanged},

		{"the range is ignored", byTag, whole(tag), Span{0, 10}, nil},
		{"or only its start is", byTag, rest(tag, "Content-Range: bytes 0-9/10"), Span{0, 10}, nil},
		{"a shorter part", byTag, rest(tag, "Content-Range: bytes 4-5/10"), Span{4, 6}, nil},
		{"another length", byTag, rest(tag, "Content-Range: bytes 4-9/11"), Span{}, ErrChanged},
		{"another start", byTag, rest(tag, "Content-Range: bytes 3-9/10"), Span{}, ErrNoRanges},
		{"an end past the length", byTag, rest(tag, "Content-Range: bytes 4-10/10"), Span{}, ErrNoRanges},
		{"an unknown length", byTag, rest(tag, "Content-Range: bytes 4-9/*"), Span{}, ErrNoRanges},
		{"another unit", byTag, rest(tag, "Content-Range: 4-9/10"), Span{}, ErrNoRanges},
		{"a body of another size", byTag, response(206, 5, tag, "Content-Range: bytes 4-9/10"), Span{}, ErrNoRanges},
		{"any other status", byTag, response(416, 10, tag), Span{}, ErrChanged},
	} {
		r, _, err := Begin(tc.first)
		require.NoError(t, err, tc.rule)
		part, err := r.Continues(tc.next, want)
		assert.Equal(t, tc.err, err, tc.rule)
		assert.Equal(t, tc.part, part, tc.rule)
	}
}
