// Package failover chooses among origins that serve the same API. They are known
// by number: 0 is the primary, and the fallbacks follow in their order.
//
// A retry goes to the origin with the fewest failures in a row. First attempts go to the
// first origin that is not down. That moves writes as well, so it takes more evidence:
//
//   - An origin goes down after several failures with no good answer between them.
//   - A path that fails at another origin too is broken everywhere. Its failures are
//     struck out, unless some origin has served that path meanwhile.
//   - While only one path has failed, and no other origin has served it, the origin is
//     down for that path alone. The next call to the path shows which is at fault,
//     and one good answer from the origin ends the suspicion.
//
// Some first attempts go to an origin that is down, as probes, and a few good answers
// in a row bring it back. A call that could move on after a failure is preferred for that.
package failover
