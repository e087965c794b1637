// Package throttle spaces the requests that share a quota, and pauses them when
// the server says so.
//
// A [Table] has a limiter for each quota, and a call uses it only through a
// [Ticket]. Calls wait in the limiter's queue. The one at the head goes when all
// of these parts allow it:
//
//   - the schedule, which keeps a stated rate;
//   - the pause, which a call may test;
//   - the estimator, which learns a rate that nobody has stated;
//   - the buckets, which follow the token quotas that an LLM API reports;
//   - the bookings, which share the schedule with other processes through a [Store].
//
// The parts are plain values, brought up to date when they are used. The
// limiter's lock guards them all.
package throttle
