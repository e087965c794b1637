package httpretry

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/httpretry/httpretry/internal/neterr"
)

func method(req *http.Request) string {
	if req.Method == "" {
		return http.MethodGet
	}
	return req.Method
}

func isRead(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// safety says after which outcomes a request may be sent again.
type safety int

const (
	ifNotApplied safety = iota // only when it is known to have had no effect
	ifRefused                  // also after a refusal, but not when the outcome is unknown
	always
)

func (p *policy) safetyOf(req *http.Request, declaredIdempotent bool) safety {
	m := method(req)
	repeatable := declaredIdempotent || slices.Contains(p.Methods, m) || p.idempotencyKey(req) != "" || markedIdempotent(req.Header)
	switch {
	case !repeatable:
		return ifNotApplied
	case !isRead(m) && isConditional(req.Header):
		return ifRefused // The repeat could get a 412 against its own success.
	}
	return always
}

// idempotencyKey returns req's key, or "" if it has none.
func (p *policy) idempotencyKey(req *http.Request) string {
	for _, name := range p.IdempotencyHeaders {
		if key := headerValue(req.Header, name); key != "" {
			return key
		}
	}
	return ""
}

// markedIdempotent looks for a key with no value at all, which is net/http's way to say so.
func markedIdempotent(h http.Header) bool {
	marked := func(name string) bool {
		values, ok := h[name]
		return ok && len(values) == 0
	}
	return marked("Idempotency-Key") || marked("X-Idempotency-Key")
}

func isConditional(h http.Header) bool {
	return headerValue(h, "If-Match") != "" || headerValue(h, "If-None-Match") != "" || headerValue(h, "If-Unmodified-Since") != ""
}

// headerValue returns the first value of a header, whose name is canonical, without spaces around it.
func headerValue(h http.Header, name string) string {
	values := h[name]
	if len(values) == 0 {
		return ""
	}
	return strings.TrimSpace(values[0])
}

func (s safety) allowsRepeat(last outcome) bool {
	return s == always || last.notApplied || (s == ifRefused && last.refused())
}

// refused reports whether the server turned the request down. After any other
// failure, nobody knows whether it was applied. That includes a 503, which
// http.TimeoutHandler and Envoy send while the handler runs on.
func (o outcome) refused() bool { return o.status/100 == 4 }

// sideEffect reports whether err is that of another request, made by a layer
// below us, which may have taken effect: an OAuth refresh that has spent its
// token, say. A retry of ours would repeat that one too.
func sideEffect(err error, ours *http.Request) bool {
	failed, ok := errors.AsType[*url.Error](err)
	if !ok || (failed.Op != "Post" && failed.Op != "Patch") {
		return false
	}
	if neterr.IsDial(err) {
		return false
	}
	theirs, err := url.Parse(failed.URL)
	return err != nil || !strings.EqualFold(failed.Op, ours.Method) || theirs.Host != ours.URL.Host || theirs.Path != ours.URL.Path
}
