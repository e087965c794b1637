package httpretry

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

func method(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }

func isRead(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// safeRead reports whether the method alone makes any repeat safe.
func (p *policy) safeRead(method string) bool {
	if method == http.MethodGet {
		return p.getOK
	}
	return isRead(method) && slices.Contains(p.Methods, method)
}

// safety says after which outcomes a request may be sent again.
type safety int

const (
	ifNotApplied safety = iota // only when it is known to have had no effect
	ifRefused                  // also after a refusal, but not when the outcome is unknown
	always
)

func (p *policy) safetyOf(req *http.Request, declaredIdempotent bool) safety {
	has := func(name string) bool {
		values := req.Header[name]
		return len(values) > 0 && strings.TrimSpace(values[0]) != ""
	}
	switch m := method(req); {
	case !declaredIdempotent && !slices.Contains(p.Methods, m) && !slices.ContainsFunc(p.IdempotencyHeaders, has):
		return ifNotApplied
	case !isRead(m) && (has("If-Match") || has("If-None-Match") || has("If-Unmodified-Since")):
		return ifRefused // the repeat could get a 412 against its own success
	}
	return always
}

func (s safety) allowsRepeat(last outcome) bool {
	refused := last.status/100 == 4 || last.status == http.StatusServiceUnavailable
	return s == always || last.notApplied || (s == ifRefused && refused)
}

// sideEffect reports whether err is that of another request, made by a layer
// below us, which may have taken effect: an OAuth refresh that has spent its
// token, say. A retry of ours would repeat that one too.
func sideEffect(err error, ours *http.Request) bool {
	failed, ok := errors.AsType[*url.Error](err)
	if !ok || (failed.Op != "Post" && failed.Op != "Patch") {
		return false
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return false
	}
	theirs, err := url.Parse(failed.URL)
	return err != nil || !strings.EqualFold(failed.Op, ours.Method) || theirs.Host != ours.URL.Host || theirs.Path != ours.URL.Path
}
