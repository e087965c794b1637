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
// Drop-in: the caller gets what the base transport gave for the last attempt,
// the same response, whole, or the same error.
//
// Never twice by accident: a request that may have taken effect is repeated
// only when that is safe, and always with the same bytes.
//
// Never the cause of an outage: a dead host sees about one request per call,
// however many processes call it, and backoff leaves a caller half of its
// deadline. See [Budget].
//
// Nearly free when nothing fails: by default, a GET that succeeds takes no shared
// lock and starts no goroutine. It pays only for a trace of its connection.
//
// [New] takes a [Policy] for each host and route, and [WithCall] adjusts a single call.
// [Do] retries any other operation in the same way.
package httpretry
