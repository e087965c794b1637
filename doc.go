// Package httpretry is an [http.RoundTripper] that retries what is safe to
// retry, and never so much that it keeps a struggling server down.
//
//	client := httpretry.NewClient()
//
// Or, to add retries to a client that you have:
//
//	yours.Transport = httpretry.Wrap(yours.Transport)
//
// It makes four promises.
//
// Never twice by accident: a request that may have taken effect is repeated
// only when that is safe, and always with the same bytes.
//
// Drop-in: the caller gets what the base transport gave for the last attempt,
// the same response, whole, or the same error.
//
// Retries that work are free, and a limit that you set is not cut short by one
// that you did not.
//
// Retries that do not work are held back: a busy origin that is down sees little
// more than its usual load. See [Budget].
//
// [New] takes a [Policy] for each host and route, and [WithCall] adjusts a single call.
// [Do] retries any other operation in the same way. [ReportOf] says why a call was not
// retried, and so does any program that is run with HTTPRETRY_DEBUG=1.
package httpretry
