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
// have been seen again, or the key at which the run before stopped. The zero value is ready for a first run.
type keyLedger struct {
	earlier map[keyedWrite]bool   // writes of earlier runs, and whether this run has repeated each
	missing map[string]int        // for each target, how many of those it has not repeated
	hosts   map[keyedWrite]string // where each write may have been applied, in this run or an earlier one
	sent    map[keyedWrite]int    // this run's sends that may have been applied

	latest    map[string]string // for each target, this run's latest key
	stoppedAt map[string]string // the same for the run before
}

func (l *keyLedger) allows(w keyedWrite) bool {
	_, known := l.earlier[w]
	return known || l.missing[w.target] <= 0 || l.resumesAt(w)
}

// resumesAt reports whether w is where the run before stopped. A function that keeps
// its place in a batch repeats that write, and none before it.
func (l *keyLedger) resumesAt(w keyedWrite) bool {
	return w.key != "" && w.key == l.stoppedAt[w.target]
}

func (l *keyLedger) add(w keyedWrite) {
	if w.key == "" {
		return
	}
	if repeated, known := l.earlier[w]; known && !repeated {
		l.earlier[w] = true
		l.missing[w.target]--
	}
	if l.resumesAt(w) {
		delete(l.missing, w.target)
	}
	if l.sent == nil {
		l.sent = map[keyedWrite]int{}
		l.latest = map[string]string{}
	}
	l.latest[w.target] = w.key
	l.sent[w]++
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

// remove takes back one add of w, which is known to have had no effect.
func (l *keyLedger) remove(w keyedWrite) {
	if l.sent[w] > 1 {
		l.sent[w]--
		return
	}
	delete(l.sent, w)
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
		stoppedAt: maps.Clone(l.latest),
	}
	for w := range l.earlier {
		next.earlier[w] = false
	}
	for w := range l.sent {
		next.earlier[w] = false
	}
	for w := range next.earlier {
		next.missing[w.target]++
	}
	return next
}
