// Package conns manages connections: it has our own pool, and it takes calls away
// from a connection that leads to a sick server.
//
// Behind a TCP balancer a kept-alive connection always leads to the same replica, so
// a retry on it meets the same fault. A [Use] follows one attempt onto its connection
// and reports how it fared. The [Table] keeps a record for each origin that has lately
// failed, and the record decides which connections to retire.
//
// # Evidence
//
// A new connection costs a handshake, which a call with a tight deadline cannot
// afford. So a failure counts against its connection only if nothing better explains it:
//
//   - Another call succeeded on the connection meanwhile. The request was slow or bad.
//   - Its endpoint has gone on failing while other endpoints succeed. That endpoint
//     is broken, and would be on any replica.
//   - A deadline passed soon after the attempt got the connection. The time was too short.
//
// How many failures in a row condemn a connection depends on their kind, and on
// whether connections to that origin have lately recovered by themselves. Each
// retirement takes a token, so that an outage does not become a storm of handshakes.
//
// # Means
//
// An HTTP/1 connection belongs to one request at a time. The next attempt that is
// offered a retired one closes it unused.
//
// An HTTP/2 connection may carry other callers' streams, and net/http cannot be told
// to pass it over. So the origin's attempts take a detour through a clone of the pool,
// and the pool itself is left alone. Behind a wrapper the pool cannot be replaced.
// One attempt then carries Request.Close, which has the effect of a server's GOAWAY.
//
// # A new connection can be worse
//
// HAProxy 2.6 grants no window for the bytes of an upload that it has already refused.
// A connection that has once carried an upload has a window too large for that to
// matter. A new one has 64 KiB, and after so many refused bytes every upload on it
// hangs, even when the backend is back, while other calls succeed. So calls do not stay
// on such a connection. Unless it is retired, they go back to the last connection that
// had worked, where plain net/http would have kept them. If that is gone, the next
// success retires the new one.
package conns
