// Package throttle spaces the requests that share a quota, and pauses them when
// the server says so.
//
// # One queue
//
// A [Table] has a limiter for each quota, and a call uses it only through a [Ticket].
// A call that nothing holds back takes the limiter's lock twice, and allocates nothing here.
// Any other waits in the limiter's queue. After every event, be it an arrival, an answer
// or the timer, dispatch decides who goes next and when. Waiting calls decide nothing,
// so no wake-up can be forgotten. Each part gives dispatch a time before which nothing may go:
//
//   - the schedule keeps a stated rate;
//   - the pause holds every call but one, the probe;
//   - the learned rate follows a limit that nobody has stated;
//   - the concurrency limit follows a limit on the requests in flight;
//   - the buckets follow the token quotas that an LLM API reports;
//   - the bookings share the schedule and the pauses with other processes, through a [Store].
//
// The parts are plain values, brought up to date when they are used. The limiter's lock
// guards them all. A call is turned away early only when the forecast is sure, because a
// pool of workers whose calls fail at once burns through its batch.
//
// # Pauses and probes
//
// A refusal begins a pause, which lasts until a probe passes. Only an answer that used
// the quota counts: a cache hit or a 500 may never have met the server's limiter. A probe
// also passes if it stays unanswered for far longer than a refusal takes. If the server
// names no wait, or one that proves too short, the wait grows with the time that it
// has been refusing. After a few probes, one call goes on probing while it has attempts
// to spare, since a resource that is cold may refuse only its first few requests.
//
// A named wait may be far too long, or concern one resource. So the next call that can
// afford a refusal is sent early. Each early probe that is refused puts off the next, from
// one pause to another, so a server that tells the truth is seldom probed. Refusals of
// requests that were already in flight tell nothing new, and do not count.
//
// # What a pause teaches
//
// The way that a pause ends shows what kind of limit began it:
//
//   - Another endpoint was served while the first was refused. Each endpoint gets a limiter
//     of its own.
//   - Refusals go on however far the calls are slowed. They are noise, and are ignored for
//     a while unless they come in a run.
//   - Others were in flight, and the first probe was served once one had ended. The concurrency limit
//     keeps to that number. A rate would waste most of such a limit, since requests differ in length.
//   - The first probe was served at once, and no limit is known. The refusal was a stray.
//   - Otherwise, the rate becomes what the server took since the last pause.
//
// # A fleet
//
// A Store keeps one instant for each key, which stands for both the schedule and a pause:
// a wait that no bookings can explain is a pause. A process books for the calls in its
// queue, in the background and a little ahead, so a slow Store delays calls without lowering
// the rate. A Store that fails is left alone until a check in the background succeeds.
//
// # Tuning
//
// The rules and constants are judged on the random APIs of package quota, under
// internal/sim, and those of the buckets on package llmtest. A new rule must earn its place there.
package throttle
