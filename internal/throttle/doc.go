// Package throttle spaces the requests that share a quota, and pauses them when
// the server says so.
//
// A [Table] has a limiter for each quota, which holds its queue and its
// schedule. An attempt uses the limiter only through a [Ticket]. The estimator
// learns a rate that nobody has stated, and a [Guard] shares the schedule with
// other processes.
package throttle
