// Package preset has policies for well-known APIs and for SQL databases. Each
// is a plain [httpretry.Policy], to use as it is or to change:
//
//	stripe := preset.Stripe()
//	stripe.Throttle.Rate = 25
//
// A preset repeats a POST only where the vendor honours idempotency keys, or
// tells its clients to send a refused request again. It has an AttemptTimeout of
// its own, so that it cannot inherit one that is too short for the vendor. It
// imports no SDK or driver.
package preset

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

var (
	noOpinion  = httpretry.Decision{}
	stop       = httpretry.Decision{Verdict: httpretry.Stop}
	retry      = httpretry.Decision{Verdict: httpretry.Retry}
	notApplied = httpretry.Decision{Verdict: httpretry.RetryNotApplied}
	// hopeless is for a 429 that waiting cannot cure, and that says nothing of the rate.
	hopeless = httpretry.Decision{Verdict: httpretry.Stop, Limit: httpretry.LimitCall}
)

// generousTimeout is for vendors whose SDK has no timeout, and whose answers take
// seconds at most.
const generousTimeout = 2 * time.Minute

// maxErrorBody is more than any vendor's error takes.
const maxErrorBody = 8 << 10

// idempotentMethods is spelled out, so that a preset cannot inherit a POST that
// was meant for other hosts.
func idempotentMethods() []string { return []string{"GET", "HEAD", "OPTIONS", "PUT", "DELETE"} }

// onFailure makes a classifier of one that wants only responses from 400 up.
func onFailure(classify func(httpretry.Attempt) httpretry.Decision) func(httpretry.Attempt) httpretry.Decision {
	return func(a httpretry.Attempt) httpretry.Decision {
		if a.Response == nil || a.Response.StatusCode < http.StatusBadRequest {
			return noOpinion
		}
		return classify(a)
	}
}

// advice reads a header by which the server says whether to retry.
func advice(a httpretry.Attempt, header string) httpretry.Decision {
	switch strings.ToLower(a.Response.Header.Get(header)) {
	case "true":
		return retry
	case "false":
		return stop
	}
	return noOpinion
}

// mentions reports whether the error body holds one of these lower-case texts.
func mentions(a httpretry.Attempt, texts ...string) bool {
	body := bytes.ToLower(a.Peek(maxErrorBody))
	for _, text := range texts {
		if bytes.Contains(body, []byte(text)) {
			return true
		}
	}
	return false
}

// quotaOf names a quota by the host, the credentials and whatever else divides it.
func quotaOf(req *http.Request, parts ...string) string {
	var buf [256]byte
	name := buf[:0]
	for _, part := range parts {
		name = append(append(name, part...), 0)
	}
	name = append(append(name, strings.ToLower(req.URL.Host)...), 0)
	name = append(append(name, req.URL.User.String()...), 0)
	return string(append(name, req.Header.Get("Authorization")...))
}
