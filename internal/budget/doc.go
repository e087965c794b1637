// Package budget decides when a call may retry, so that retries cure what they
// can and never keep an origin down. Where retries work it should do no worse than a
// plain retry loop, so it acts only on evidence that they do not.
//
// # Permits
//
// A call takes one permit for its first retry, and keeps it to its end. An origin starts
// with Reserve of them, each success earns Ratio of one, and time earns none. A call that
// a retry rescues gives its permit back, however many retries it took. A call that fails
// all the same is wasted, and pays a permit for each retry. A call with no permit queues.
//
// Some origins fail every early attempt, as a test server or a cold cache does. When every
// recent rescue took several retries, earlier failures are no evidence of anything, and
// each such rescue frees a permit for every call that waits.
//
// # Outages
//
// A run of failures is an outage. Calls that have a permit go on, and another may take one
// only while no call has, as a scout. A call wasted in an outage pays double, so a dead origin
// gets a few calls' retries once, and one more scout now and then. The first attempts of new
// calls are the other probes, and any success ends the outage. Once nothing has succeeded for
// longer than a call would wait, new calls fail at once.
//
// A timeout with no quick answer beside it is a stall. No permit is used then, since every
// request that joins a stalled queue delays its recovery.
//
// # Overload
//
// To one client, a few bad replicas look just like overload. So while many attempts are refused,
// every process holds its retries back in the same slots of the wall clock, and compares those
// slots with the rest. The clocks should agree to about 100 ms, as they do under NTP. If attempts
// fail more often beside retries, a failed retry loses its permit and more. So it does if most
// attempts fail anyway, but only once calls are wasted: failures on the way to a rescue prove nothing.
// Where many fail with no sign of harm, a wasted call costs nothing and each rescue cancels any debt.
// A 502 or a failed dial is taken to cost the server nothing, so no retry is held back after one.
//
// A large pool of workers at a limit pays the price of overload, if the server names its waits or
// calls are wasted. That is for its own sake: its calls would otherwise spend their attempts in
// competing with each other.
//
// # Retries that need no permit
//
// A retry that takes the place of a first attempt adds no load. These go without a permit:
//
//   - The retries of a loop, and of a lone call whose limits the user has set.
//   - Those of a slow lone caller, and of a small pool at a rate limit, except in a long outage.
//   - A queued retry, once the origin has been sent nothing for several of the callers' usual
//     gaps. A pool shows itself because its new calls stop while its workers wait. Its gap grows
//     as its retries fail and shrinks as they succeed. In an outage the gap grows with its age.
//   - One last retry of a call whose time in the queue is up, if its limits are set or it is
//     a pool's, unless other calls show that the retry would fail.
//
// # The queue
//
// The call that would give up first is served first. The queue drains a little faster than the
// callers' own rate, since a server that has just restarted is cold, and far slower while answers
// are slow after a stall. Attempts that take far longer than failures do are presumed to succeed,
// and lend their permits, so that slow answers do not starve the queue.
//
// A call whose limits are set may queue for as long as its attempts would have lasted with no budget.
// A worker at a rate limit may queue for twice the default time, since its next call would fare no better.
// Paths that keep failing while others work get a queue and permits of their own.
//
// # The code
//
// The rules belong to the controller, which is given the time and holds no lock. controller.go has
// the permits, and pace.go says when a queued retry goes. callers.go, retries.go, latency.go and
// experiment.go each keep one kind of evidence. schedule.go has the adaptive backoff, and plan.go
// decides how one call waits.
//
// A [Table] has an account for each origin in trouble. An account owns the lock for its queues,
// each of which has a controller. A call uses them only through its [Ticket], which takes no lock
// and allocates nothing at a healthy origin.
package budget
