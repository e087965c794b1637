// Package preset has policies for well-known APIs and for SQL databases. Each
// is a plain [httpretry.Policy], to use as it is or to change:
//
//	stripe := preset.Stripe()
//	stripe.Throttle.Rate = 25
//
// A preset repeats a POST only if it is a read, if the vendor honours idempotency
// keys, or if the vendor tells its clients to send a refused request again. Each
// vendor's preset has an AttemptTimeout of its own, so that it cannot inherit one
// that is too short. The package imports no SDK or driver.
package preset

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

// The decisions that the presets' classifiers return.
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

// maxErrorBody is more than any vendor's error takes, even Stripe's, which holds
// the payment that failed.
const maxErrorBody = 64 << 10

// idempotentMethods is spelled out, so that a preset cannot inherit a POST that
// was meant for other hosts.
func idempotentMethods() []string { return []string{"GET", "HEAD", "OPTIONS", "PUT", "DELETE"} }

// A classifier is a Policy.Classify.
type classifier = func(httpretry.Attempt) httpretry.Decision

// safeIf adds to classify that the requests which safe accepts may be repeated,
// whatever their method.
func safeIf(safe func(*http.Request) bool, classify classifier) classifier {
	return func(a httpretry.Attempt) httpretry.Decision {
		d := classify(a)
		d.Idempotent = a.Request != nil && safe(a.Request)
		return d
	}
}

// onFailure asks classify only about responses from 400 up.
func onFailure(classify classifier) classifier {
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

// notJSON reports whether the error body has something in it, and that is not whole JSON.
func notJSON(a httpretry.Attempt) bool {
	body := a.Peek(maxErrorBody)
	return len(body) > 0 && len(body) < maxErrorBody && !json.Valid(body)
}

// brokenJSON reports whether an error body that should be JSON was cut or has stalled.
func brokenJSON(a httpretry.Attempt) bool {
	if !strings.HasPrefix(a.Response.Header.Get("Content-Type"), "application/json") {
		return false
	}
	promised := a.Response.ContentLength != 0 && a.Request.Method != http.MethodHead
	return notJSON(a) || (promised && len(a.Peek(1)) == 0)
}

// quotaOf names a quota by the host, the credentials and whatever else divides it.
func quotaOf(req *http.Request, parts ...string) string {
	var buf [256]byte // Most names fit, which saves an allocation.
	name := buf[:0]
	add := func(part string) {
		name = append(name, part...)
		name = append(name, 0)
	}
	for _, part := range parts {
		add(part)
	}
	add(strings.ToLower(req.URL.Host))
	add(req.URL.User.String())
	name = append(name, req.Header.Get("Authorization")...)
	return string(name)
}
