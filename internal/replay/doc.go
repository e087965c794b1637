// Package replay lets a body be read more than once: a request's for each
// attempt, and a response's by Classify and then by the caller.
//
// An [Upload] owns the caller's request body and closes it. It gives each attempt
// a [Reader], which the base transport closes. A body in memory needs no Reader.
// For a new kind of body, add a source to source.go and choose it in [NewUpload].
//
// A response body is wrapped in this order, from the inside: the base
// transport's, the one that ends the attempt's context, the recording made by
// [Peek], [Prefetch] or [ReadAhead], and the one that resumes a download or
// reports a break. Each closes the one inside it, and the caller closes the
// outermost.
package replay
