// Package replay lets a body be read more than once: a request's for each
// attempt, and a response's by Classify and then by the caller.
//
// An [Upload] owns the caller's request body and closes it. It gives each attempt a
// [Body]. Every stream that leaves, those that net/http takes from GetBody too, goes
// through a reader of that Body. A reader is checked against what was read before,
// and has let go of its source before the source is opened again. For a new kind of
// body, add a source to source.go and choose it in [NewUpload].
//
// A response body is wrapped in this order, from the inside: the base
// transport's, the one that ends the attempt, the one that times stalls, the
// recording made by [Peek], [Prefetch] or [ReadAhead], and the one that resumes a
// download or reports a break. Each closes the one inside it, and the caller closes
// the outermost.
package replay
