// Package conns follows attempts onto their connections, through httptrace.
//
// A [Trace] watches one attempt. It proves that a request never left, and stops
// net/http from resending it when that is unsafe or has gone on too long. A
// [Table] is shared by the attempts of one transport. It retires connections that
// keep failing, and tells [NewPool]'s dialer which addresses to try last.
package conns
