// Package resend watches what net/http sends within one attempt, through httptrace.
// It proves that a request had no effect, reports one that may have arrived twice, and
// stops a resend that is unsafe or has gone on too long.
//
// net/http sends a request again by itself in these cases:
//
//	HTTP/1   Nothing could be written to a reused connection   harmless
//	HTTP/1   A reused connection died under a GET or a key     may have been applied
//	HTTP/2   A GOAWAY, a refused stream, a closing connection  harmless
//	HTTP/2   A PROTOCOL_ERROR, before Go 1.27                  may have been applied
//
// The hooks do not say which case it was. A [Guard] works that out in [Guard.fateOf].
// The last two cases look alike, and are told apart in one of two ways. An unsafe
// request with a body goes without GetBody, so that net/http returns an error that
// names the case, and [Guard.Again] resends in its place. For a request with no body,
// our own pool counts the resets. Where neither is possible, net/http does as it would
// alone, and the resend is reported.
package resend
