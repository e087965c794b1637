package httpretry

import "maps"

// A keyedWrite is a write as a keyLedger knows it.
type keyedWrite struct {
	target string // method, origin and path
	key    string // idempotency key; empty if it has none
}

// A keyLedger keeps one run of [Do] from sending, under a new key, a write that an
// earlier run may have applied.
//
// One function may make several writes to one target, and a run may get further than
// the run before it. So a new key is allowed once all the earlier keys for its target
// have been seen again, or the key at which a batch stopped. The zero value is ready
// for a first run.
type keyLedger struct {
	earlier map[keyedWrite]bool   // writes of earlier runs, and whether this run has repeated each
	missing map[string]int        // for each target, how many of those it has not repeated
	hosts   map[keyedWrite]string // where each write may have been applied, in this run or an earlier one
	sent    map[keyedWrite]int    // this run's writes, and how many sends of each may have been applied

	progress  map[string]batch // for each target, how far all the runs have come
	stoppedAt map[string]batch // progress as it was when this run began
}

// A batch is the writes to one target, in the order in which they began. Repeats of
// one that may have been applied do not count.
type batch struct {
	key      string // the newest key
	answered bool   // that write has had a final answer
	unsure   bool   // some write began while the one before it had no final answer
}

// allows reports whether w may be sent. A key that was refused counts as new, since
// the function may have made the same write under another key after the refusal.
func (l *keyLedger) allows(w keyedWrite) bool {
	_, known := l.earlier[w]
	return known || l.missing[w.target] == 0 || l.resumesAt(w) || l.hasResumed(w.target)
}

// resumesAt reports whether w is where a batch stopped. A function that keeps its place
// repeats that write, and none before it. It can know its place only if each of those
// had its answer in turn.
func (l *keyLedger) resumesAt(w keyedWrite) bool {
	stop := l.stoppedAt[w.target]
	return w.key != "" && w.key == stop.key && !stop.unsure
}

// hasResumed reports whether this run has repeated the write at which a batch stopped.
func (l *keyLedger) hasResumed(target string) bool {
	stop := keyedWrite{target, l.stoppedAt[target].key}
	_, sent := l.sent[stop]
	repeated, known := l.earlier[stop]
	return l.resumesAt(stop) && sent && (repeated || !known)
}

func (l *keyLedger) add(w keyedWrite) {
	if w.key == "" {
		return
	}
	if !l.mayBeApplied(w) {
		l.advance(w)
	}
	if repeated, known := l.earlier[w]; known && !repeated {
		l.earlier[w] = true
		l.missing[w.target]--
	}
	if l.sent == nil {
		l.sent = map[keyedWrite]int{}
	}
	l.sent[w]++
}

// advance makes w, which has had no effect so far, the newest write of its batch.
func (l *keyLedger) advance(w keyedWrite) {
	if l.progress == nil {
		l.progress = map[string]batch{}
	}
	last, begun := l.progress[w.target]
	l.progress[w.target] = batch{key: w.key, unsure: last.unsure || (begun && !last.answered)}
}

// answer notes that w has had a final answer.
func (l *keyLedger) answer(w keyedWrite) {
	if b, ok := l.progress[w.target]; ok && b.key == w.key {
		b.answered = true
		l.progress[w.target] = b
	}
}

// place notes where w may have been applied. Another origin may not know its key.
func (l *keyLedger) place(w keyedWrite, host string) {
	if w.key == "" {
		return
	}
	if l.hosts == nil {
		l.hosts = map[keyedWrite]string{}
	}
	l.hosts[w] = host
}

// remove takes back one add of w, which is known to have had no effect. If that was
// the run's only repeat of w, the function has learned nothing of the earlier sends.
func (l *keyLedger) remove(w keyedWrite) {
	if l.sent[w] == 0 {
		return
	}
	l.sent[w]--
	if l.sent[w] == 0 && l.earlier[w] {
		l.earlier[w] = false
		l.missing[w.target]++
	}
}

// mayBeApplied reports whether any send of w, in any run, may have had an effect.
func (l *keyLedger) mayBeApplied(w keyedWrite) bool {
	_, known := l.earlier[w]
	return known || l.sent[w] > 0
}

// next returns the ledger of the run that follows.
func (l *keyLedger) next() keyLedger {
	if len(l.earlier)+len(l.sent) == 0 {
		return keyLedger{}
	}
	next := keyLedger{
		earlier:   map[keyedWrite]bool{},
		missing:   map[string]int{},
		hosts:     maps.Clone(l.hosts),
		progress:  maps.Clone(l.progress),
		stoppedAt: maps.Clone(l.progress),
	}
	for w := range l.earlier {
		next.earlier[w] = false
	}
	for w, sends := range l.sent {
		if sends > 0 {
			next.earlier[w] = false
		}
	}
	for w := range next.earlier {
		next.missing[w.target]++
	}
	return next
}
