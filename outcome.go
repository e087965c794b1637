package httpretry

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
)

// An outcome is what one attempt means. It is worked out once, and the budget, the
// throttle, retirement and failover all read it.
type outcome struct {
	status     int // zero without a response
	err        error
	blame      blame
	transient  bool          // another attempt may do better
	vetoed     bool          // Classify or Permanent said to stop
	notApplied bool          // the request is known to have had no effect
	idempotent bool          // Classify said that a repeat is safe
	healthy    bool          // the origin gave an answer that is neither transient nor a 5xx
	wait       time.Duration // wait that the server or Classify asked for; zero if neither did
	exact      bool          // Classify said to follow wait as it is, even if it is zero
	limit      Limit         // whom a rate limit concerns, if Classify said so
	skipped    Reason        // why there was no attempt at all; empty if there was one
}

// blame says what a failed attempt counts against.
type blame int

const (
	blameNobody  blame = iota // the attempt succeeded
	blameRequest              // this request is at fault, which says nothing of its connection or origin
	blameQuota                // a rate limit
	blameServer               // the server may be sick
)

// classify decides what a means. The built-in rules decide where Classify has no opinion.
func (p *policy) classify(a Attempt, rules func(*policy, Attempt) Verdict) outcome {
	var d Decision
	if p.Classify != nil {
		d = p.Classify(a)
	}
	if _, ok := errors.AsType[permanentError](a.Err); ok {
		d.Verdict = Stop
	}
	vetoed := d.Verdict == Stop
	if d.Verdict == 0 {
		d.Verdict = rules(p, a)
	}
	o := outcome{
		err:        a.Err,
		transient:  d.Verdict == Retry || d.Verdict == RetryNotApplied,
		vetoed:     vetoed,
		notApplied: d.Verdict == RetryNotApplied,
		idempotent: d.Idempotent,
		wait:       max(d.Wait, 0),
		exact:      d.Exact,
		limit:      d.Limit,
	}
	if a.Response != nil {
		o.status = a.Response.StatusCode
		o.notApplied = o.notApplied || slices.Contains(p.NotApplied, o.status)
		o.healthy = !o.transient && o.status < http.StatusInternalServerError
		if o.transient && !o.exact {
			o.wait = max(o.wait, retryAfter(a.Response.Header))
		}
	}
	o.blame = o.whoIsToBlame()
	return o
}

func (o outcome) whoIsToBlame() blame {
	switch {
	case o.rateLimited():
		return blameQuota
	case !o.failed() && !o.transient:
		return blameNobody
	case o.err != nil:
		if o.transient || neterr.Kind(o.err) != "" || neterr.Lasting(o.err) != "" {
			return blameServer
		}
		return blameRequest
	}
	switch o.status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, http.StatusMisdirectedRequest:
		return blameServer
	case http.StatusNotFound, http.StatusConflict: // These concern one resource, even when they are retried.
		return blameRequest
	}
	if o.transient {
		return blameServer
	}
	return blameRequest
}

func httpRules(p *policy, a Attempt) Verdict {
	if a.Response == nil {
		if neterr.Kind(a.Err) == "" {
			return Stop
		}
		return Retry
	}
	if !p.listsStatus(a.Response.StatusCode) || forbidsRetry(a.Response.Header) {
		return Stop
	}
	return Retry
}

func (p *policy) listsStatus(status int) bool {
	return slices.Contains(p.Statuses, status) || slices.Contains(p.NotApplied, status)
}

func forbidsRetry(h http.Header) bool {
	return strings.EqualFold(h.Get("X-Should-Retry"), "false") || strings.EqualFold(h.Get("Stripe-Should-Retry"), "false")
}

// retryConflicts is for a 409 that a keyed write has met in its own first request.
// The Idempotency-Key draft says to send it again unchanged.
func retryConflicts(_ *policy, a Attempt) Verdict {
	if forbidsRetry(a.Response.Header) {
		return Stop
	}
	return Retry
}

func retryAnyError(_ *policy, a Attempt) Verdict {
	if a.Err == nil {
		return Stop
	}
	return Retry
}

func (o outcome) failed() bool {
	return o.err != nil || o.status >= http.StatusBadRequest
}

// limitsOthers reports whether Classify said that o is a limit on more than this call.
func (o outcome) limitsOthers() bool { return o.limit == LimitShared || o.limit == LimitEndpoint }

// rateLimited includes the likes of GitHub's 403, which come with a wait.
func (o outcome) rateLimited() bool {
	return o.transient && (o.limitsOthers() || o.status == http.StatusTooManyRequests || (o.status == http.StatusForbidden && o.wait > 0))
}

var statusNames = func() (names [600]string) {
	for status := range names {
		names[status] = strconv.Itoa(status)
	}
	return names
}()

// cause names a failure in words that are fit for a label or a log, where the
// text of an error, which may quote a URL, is not.
func (o outcome) cause() string {
	if o.status >= 100 && o.status <= 599 {
		return statusNames[o.status]
	}
	if fault := neterr.Kind(o.err); fault != "" {
		return fault
	}
	if errors.Is(o.err, ErrThrottled) {
		return "throttled"
	}
	return cmp.Or(neterr.Lasting(o.err), causeOther)
}

const causeOther, causePermanent = "other", "permanent"

// finalCause is cause for a call that stops for reason. That can say more than an
// error does, which may be anything after the caller has given up.
func (o outcome) finalCause(reason Reason) string {
	_, marked := errors.AsType[permanentError](o.err)
	switch cause := o.cause(); {
	case o.status == 0 && reason == ReasonCanceled:
		return "canceled"
	case marked && !errors.Is(o.err, errMismatch): // We marked errMismatch as permanent, and the user did not.
		return causePermanent
	case cause != causeOther:
		return cause
	case reason == ReasonDeadline && !o.transient:
		return "timeout"
	case o.healthy:
		return causePermanent
	}
	return causeOther
}
