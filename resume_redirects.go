package httpretry

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/httpretry/httpretry/internal/attempt"
	"github.com/httpretry/httpretry/internal/byterange"
	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/replay"
)

// A download often comes from a signed link, to which http.Client was redirected. The
// link may expire before the download breaks. The client has returned by then, so this
// file follows the redirects again by itself.

// A redirectChain has copies of the requests that led to a download, in their order. The
// last one is the download's own.
type redirectChain []*http.Request

// maxRedirects is as in http.Client.
const maxRedirects = 10

// anonymousHeaders are all that goes to an origin which the chain has not been to. Any
// other header may be a credential.
var anonymousHeaders = []string{"Accept", "Accept-Encoding", "Accept-Language", "User-Agent"}

// redirectChain returns the requests that led to rt, back to the earliest from which all
// are safe to repeat. It returns nil if there are none.
func (rt *roundTrip) redirectChain(ctx context.Context) redirectChain {
	var chain redirectChain
	for req := rt.req; req.Response != nil && len(chain) < maxRedirects; {
		req = req.Response.Request
		if req == nil || req.URL == nil || !rt.transport.isRepeatableGet(req) {
			break
		}
		chain = append(chain, req.Clone(ctx))
	}
	if chain == nil {
		return nil
	}
	slices.Reverse(chain)
	return append(chain, rt.req.Clone(ctx))
}

// isRepeatableGet reports whether req is a GET without a body, which its policy lets us repeat.
func (t *Transport) isRepeatableGet(req *http.Request) bool {
	if method(req) != http.MethodGet || replay.HasBody(req.Body) {
		return false
	}
	p := t.engine.current().match(req)
	return p.MaxAttempts > 1 && p.safetyOf(req, false) == always
}

// followRedirects asks the chain's first URL for the rest of the download. It returns the
// link that the redirects end at, its response and the range that was asked of it. The
// response is nil if they end in a failure.
func (d *download) followRedirects() (link, *http.Response, byterange.Span) {
	req := d.redirects[0].Clone(d.ctx)
	for hop := 1; req != nil && hop <= maxRedirects+1; hop++ {
		asked := d.ask(req)
		rt := d.newResumeCall(req, d.transport.engine.current().match(req))
		resp, err := rt.respond(func() outcome {
			o := rt.start()
			rt.attempts++ // The attempt that was cut counts as the first.
			return o
		})
		if err != nil || resp == nil {
			break
		}
		if resp.StatusCode < http.StatusMultipleChoices {
			return link{req: req, policy: rt.policy, origin: rt.place.origin}, resp, asked
		}
		attempt.Result{Response: resp}.Discard()
		req = d.redirects.next(hop, req, resp)
	}
	return link{}, nil, byterange.Span{}
}

// next returns the request that follows resp, as number hop of a new chain. It returns nil
// if resp is no redirect, or one that must not be followed.
func (c redirectChain) next(hop int, from *http.Request, resp *http.Response) *http.Request {
	location := resp.Header.Get("Location")
	if resp.StatusCode >= http.StatusBadRequest || location == "" {
		return nil
	}
	to, err := from.URL.Parse(location)
	if err != nil {
		return nil
	}
	if earlier := c.earlierRequest(hop, to); earlier != nil {
		req := earlier.Clone(from.Context())
		req.URL = to
		return req
	}
	if to.Scheme != "https" && to.Scheme != from.URL.Scheme {
		return nil
	}
	req := &http.Request{Method: http.MethodGet, URL: to, Header: http.Header{}, Cancel: from.Cancel} //nolint:staticcheck // Client.Timeout still sets it.
	for _, name := range anonymousHeaders {
		if values, ok := c[len(c)-1].Header[name]; ok {
			req.Header[name] = slices.Clone(values)
		}
	}
	return req.WithContext(from.Context())
}

// earlierRequest returns the request whose headers may go to u: the one at the same hop, or
// else the last to u's origin. It returns nil if the chain has not been to that origin.
func (c redirectChain) earlierRequest(hop int, u *url.URL) *http.Request {
	var found *http.Request
	for i, req := range c {
		if req.URL.Scheme != u.Scheme || origin.Name(req.URL) != origin.Name(u) {
			continue
		}
		if i == hop {
			return req
		}
		found = req
	}
	return found
}

// signatureParameters change when a link is signed again. One that is missed only costs
// reading the file again, so a name that could also choose the file, such as token, is left out.
var signatureParameters = []string{
	"x-amz-signature", "x-amz-date", "x-amz-expires", "x-amz-credential", "x-amz-security-token", // S3
	"x-goog-signature", "x-goog-date", "x-goog-expires", "x-goog-credential", // Google Cloud
	"signature", "expires", // CloudFront, and the older signatures of the two above
	"sig", "st", "se", "skt", "ske", // Azure
}

// unsignedQuery returns u's query without its signatureParameters.
func unsignedQuery(u *url.URL) string {
	kept := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(strings.ToLower(parameter), "=")
		return slices.Contains(signatureParameters, name)
	})
	return strings.Join(kept, "&")
}
