// Package budget decides how many retries an origin may be sent, and queues the
// calls beyond that.
//
// A [Table] has an account for each origin in trouble, and owns the lock for all
// of them. A call uses it only through a [Ticket]. The rules are in account.go
// and overload.go.
package budget
