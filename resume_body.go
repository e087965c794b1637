package httpretry

import (
	"context"
	"hash/crc32"
	"io"
	"net/http"
	"sync"

	"github.com/httpretry/httpretry/internal/byterange"
	"github.com/httpretry/httpretry/internal/neterr"
)

// A download is a response body that carries on from another response, a part, when it
// breaks. resume.go gets those parts.
type download struct {
	transport  *Transport
	ctx        context.Context // of every resume
	cancel     context.CancelFunc
	maxResumes int            // from the first link's policy, since a later link's may have none
	link       link           // where the latest bytes came from
	redirects  redirectChain  // requests that led to the first link; nil if there was no redirect
	response   *http.Response // the caller's, which gets the trailers

	whole    byterange.Representation
	start    int64          // offset of the caller's first byte
	unread   byterange.Span // what the caller has yet to read
	checksum uint32         // CRC of what the caller has read

	part     *http.Response // the response being read
	partSpan byterange.Span // the bytes that it holds
	cut      error          // what ended the part too soon; nil while it can be read
	err      error          // what every further Read returns; nil until the download has ended
	why      Reason         // why the download was not resumed

	mu     sync.Mutex    // guards body and closed, since Close may come from any goroutine
	body   io.ReadCloser // the part's
	closed bool
}

// A link is a request for the download's bytes, and how to send it.
type link struct {
	req    *http.Request
	policy *policy
	origin int // index of the origin that answered; another is likely to have another ETag
}

// reasonNotResumed translates the errors of package byterange.
var reasonNotResumed = map[error]Reason{
	byterange.ErrNoValidator: ReasonNoValidator,
	byterange.ErrNoRanges:    ReasonNoRanges,
	byterange.ErrChanged:     ReasonChanged,
}

// makeResumable wraps the body of resp, if parts of it could be told from parts of
// any other. The result will say why the download was not resumed.
func (rt *roundTrip) makeResumable(resp *http.Response) (why *Reason) {
	if rt.method != http.MethodGet || rt.safety != always || rt.upload != nil {
		return nil
	}
	whole, span, err := byterange.Begin(resp)
	if err != nil {
		return new(reasonNotResumed[err])
	}
	ctx, cancel := context.WithCancel(rt.ctx)
	d := &download{
		transport:  rt.transport,
		ctx:        ctx,
		cancel:     cancel,
		maxResumes: rt.policy.MaxResumes,
		link:       link{req: rt.req.Clone(ctx), policy: rt.policy, origin: rt.place.origin},
		redirects:  rt.redirectChain(ctx),
		response:   resp,
		whole:      whole,
		start:      span.Start,
		unread:     span,
		part:       resp,
		partSpan:   span,
		body:       resp.Body,
	}
	resp.Body = d
	return &d.why
}

func (d *download) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, d.err
	}
	if d.cut == nil && d.err == nil {
		n = d.readPart(p)
	}
	if d.cut != nil && d.err == nil && n == 0 {
		n = d.resume(p)
	}
	if d.err != nil {
		d.cancel()
	}
	return n, d.err
}

// readPart reads on in the current part, and notes how it ended if it did.
func (d *download) readPart(p []byte) int {
	overshoots := d.partSpan.End > d.unread.End // The server has ignored the end of the range.
	if overshoots {
		p = p[:min(int64(len(p)), d.unread.End-d.unread.Start)]
	}
	n, err := d.body.Read(p)
	if int64(n) > d.partSpan.End-d.unread.Start {
		d.err = io.ErrUnexpectedEOF // The part is not what it said it was.
		return 0
	}
	d.checksum = crc32.Update(d.checksum, crc32.IEEETable, p[:n])
	d.unread.Start += int64(n)

	complete := d.unread.Start == d.unread.End
	switch {
	case complete && overshoots:
		d.err = io.EOF
	case err == nil:
	case complete:
		d.finish(err)
	case err == io.EOF:
		d.cut = io.ErrUnexpectedEOF
	default:
		d.cut = err
	}
	return n
}

// finish handles the error, or EOF, that follows the last byte.
func (d *download) finish(err error) {
	switch {
	case err == io.EOF: //nolint:errorlint // Only a bare EOF is a clean end.
		d.keepTrailers()
		d.err = io.EOF
	case neterr.Kind(err) == "":
		d.err = err // A layer below may have found a checksum wrong.
	case len(d.response.Trailer) > 0:
		d.cut = err // The trailers that were announced are still to come.
	default:
		d.err = io.EOF
	}
}

// keepTrailers gives the caller the trailers of the last part.
func (d *download) keepTrailers() {
	if d.part == d.response {
		return
	}
	sameBytes := d.partSpan.Start == d.start
	for name, values := range d.part.Trailer {
		if !sameBytes && (name == "Content-Digest" || name == "Content-Md5") {
			continue // These cover one message, so they would fail a sound download.
		}
		if d.response.Trailer == nil {
			d.response.Trailer = http.Header{}
		}
		d.response.Trailer[name] = values
	}
}

// replaceBody closes the current part's body. After Close it closes next instead.
func (d *download) replaceBody(next io.ReadCloser) {
	stale := next
	d.mu.Lock()
	if !d.closed {
		stale = d.body
		d.body = next
	}
	d.mu.Unlock()
	_ = stale.Close()
}

// Close ends a resume that is under way.
func (d *download) Close() error {
	d.cancel()
	d.mu.Lock()
	body := d.body
	again := d.closed
	d.closed = true
	d.mu.Unlock()
	if again {
		return nil
	}
	return body.Close()
}
