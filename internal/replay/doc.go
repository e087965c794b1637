// Package replay lets a body be read more than once: a request's for each
// attempt, and a response's by Classify and then by the caller.
//
// An [Upload] owns the caller's request body and closes it. It gives each attempt
// a [Reader] over one of the sources in source.go, which is where a new kind of
// body goes. The base transport closes the Reader. A body in memory needs no
// Reader, and goes to the base transport bare.
//
// A response body is wrapped in this order, from the inside: the base
// transport's, the one that ends the attempt's context, the recording made by
// [Peek] or [Prefetch], and the one that resumes a download. Each closes the one
// inside it, and the caller closes the outermost.
package replay
