package throttle

import (
	"context"
	"math"
	"math/rand/v2"
	"time"
)

const (
	// bookingRange is how far ahead slots are booked. A pause that another process
	// hears of meanwhile does not hold them.
	bookingRange = 250 * time.Millisecond

	// rounding is the part of a cost that may be lost to floating-point arithmetic.
	rounding = 1e-9

	// storeKeys is how many keys a quota may have in the Store. With wrong pauses under
	// all of them, the Store itself is wrong.
	storeKeys = enough
)

// bookings is this process's part of the schedule that a Store keeps. It is asked for
// on behalf of the head of the queue, in the background and one round trip at a time.
// A nil *bookings belongs to a limiter that has no Store.
type bookings struct {
	grants    []grant   // slots that are booked under a stated rate, in order
	clearedAt time.Time // with no stated rate, when the Store last said that there is no pause
	busyUntil time.Time // end of what other processes have booked
	askAt     time.Time // time before which there is no use in asking

	askedAt   time.Time     // when the question under way was asked; zero if none is
	maxWait   time.Duration // how long the most hurried call waits for an answer; zero if none waits
	roundTrip time.Duration // mean time that the Store takes
	pauses    int           // answers in a row that were pauses

	// A Store cannot take a pause back. While a key holds one that a probe has disproved,
	// the processes that know so meet under the next key. wrongUntil has, for each key in
	// turn, when its wrong pause ends.
	wrongUntil [storeKeys]time.Time
}

// A grant is so many units of the schedule, from start on.
type grant struct {
	start time.Time
	units float64
}

// forget drops what was booked and heard, when it no longer applies.
func (b *bookings) forget() {
	if b == nil {
		return
	}
	b.grants = b.grants[:0]
	b.clearedAt = time.Time{}
	b.busyUntil = time.Time{}
	b.askAt = time.Time{}
}

// idle must be called when the last call has left the queue.
func (b *bookings) idle() {
	if b != nil {
		b.forget()
		b.maxWait = 0
	}
}

// keyInUse returns the place in wrongUntil of the first key that holds no wrong pause,
// or storeKeys if all do.
func (b *bookings) keyInUse(now time.Time) int {
	for i, until := range b.wrongUntil {
		if !now.Before(until) {
			return i
		}
	}
	return storeKeys
}

// keys returns the quota's keys in the Store, up to the one in use.
func (b *bookings) keys(key Key, now time.Time) []Key {
	keys := []Key{key}
	for range min(b.keyInUse(now), storeKeys-1) {
		key = key.Within("bypass")
		keys = append(keys, key)
	}
	return keys
}

// bypass notes that the key in use holds a wrong pause.
func (b *bookings) bypass(until, now time.Time) {
	if i := b.keyInUse(now); i < storeKeys {
		b.wrongUntil[i] = until
	}
}

// slot returns the soonest that other processes' bookings let a request go.
func (b *bookings) slot(s *schedule, cost float64) time.Time {
	if b == nil || len(b.grants) > 0 {
		return time.Time{}
	}
	return b.busyUntil.Add(-s.tolerance(cost))
}

// hurry makes sure that the queue does not wait for the Store longer than w can.
func (b *bookings) hurry(w *waiter) {
	if w.store != nil && (b.maxWait == 0 || w.store.maxWait < b.maxWait) {
		b.maxWait = w.store.maxWait
	}
}

// granted drops the grants that have gone stale. It returns the units of the
// others, and when they end.
func (b *bookings) granted(s *schedule, now time.Time) (units float64, end time.Time) {
	for len(b.grants) > 0 && now.Sub(b.grants[0].start) > s.span(b.grants[0].units)+bookingRange {
		b.grants = b.grants[1:]
	}
	for _, g := range b.grants {
		units += g.units
		end = g.start.Add(s.span(g.units))
	}
	return units, end
}

func (b *bookings) take(cost float64, s *schedule) {
	if b == nil {
		return
	}
	for least := cost * rounding; cost > least && len(b.grants) > 0; {
		g := &b.grants[0]
		part := min(cost, g.units)
		cost -= part
		g.units -= part
		g.start = g.start.Add(s.span(part))
		if g.units <= least {
			b.grants = b.grants[1:]
		}
	}
}

// batch returns how much of the schedule one round trip books, for a Store that takes
// this long. That is enough for a slow Store or a late timer to leave no gaps.
func batch(roundTrip time.Duration) time.Duration { return 2 * (timerSlack + roundTrip) }

// bookedSlot is given the slot that the head would have without a Store. It returns the
// slot with it, or a later time at which to look again. It asks the Store when it must.
func (l *limiter) bookedSlot(w *waiter, own, now time.Time) time.Time {
	b := l.bookings
	if w.store.health.down() || b.keyInUse(now) == storeKeys {
		b.forget()
		return own
	}
	slot, covered, units, wanted := l.coverage(w, now)
	askAt := latest(own.Add(-b.roundTrip-timerSlack), b.askAt)
	if wanted && b.askedAt.IsZero() && !askAt.After(now) {
		l.book(w, units, now)
	}
	if covered {
		return latest(own, slot)
	}

	// The call goes without the Store's word if that is slow to come, or if so many slots
	// have passed that a schedule which is still busy must be wrong.
	cost := w.ticket.load.cost
	starvedAt := latest(w.joined, l.learned.last).Add(max(usualWindow, l.stated.span(LongQueue*max(cost, l.stated.burst))))
	if b.askedAt.IsZero() {
		return earliest(askAt, latest(own, starvedAt))
	}
	maxWaitEnds := latest(b.slot(&l.stated, cost), earliest(b.askedAt.Add(b.maxWait), w.Deadline))
	return latest(own, earliest(maxWaitEnds, starvedAt))
}

// coverage reports whether the Store has cleared w to go, and for when. It also reports
// whether to ask the Store now, and for how many units.
func (l *limiter) coverage(w *waiter, now time.Time) (slot time.Time, covered bool, units float64, wanted bool) {
	b := l.bookings
	s := &l.stated
	cost := w.ticket.load.cost
	if s.rate == 0 {
		age := now.Sub(b.clearedAt)
		covered = age <= bookingRange && !b.clearedAt.Before(w.joined)
		return now, covered, 0, !covered || (age > bookingRange/2 && l.queue.len > 1)
	}
	booked, end := b.granted(s, now)
	missing := cost - booked
	unbooked := l.queue.total().cost - booked
	units = min(unbooked, max(missing, s.burst, math.Floor(s.rate*batch(b.roundTrip).Seconds())))
	if missing > cost*rounding {
		return time.Time{}, false, max(units, missing), true
	}
	runsOut := end.Sub(now) < batch(b.roundTrip)+s.tolerance(1)
	return b.grants[0].start.Add(-s.tolerance(cost)), true, units, runsOut && unbooked > cost*rounding
}

// book asks the Store for so many units. With none, it only asks if there is a pause.
func (l *limiter) book(w *waiter, units float64, now time.Time) {
	b := l.bookings
	asked := l.stated // This is a copy, since the rate may change before the Store answers.
	call := w.store
	keys := b.keys(l.key, now)
	key := keys[len(keys)-1].String()
	within := bookingRange + asked.tolerance(w.ticket.load.cost)
	longest := l.longestBooked(w.ticket)
	b.askedAt = now

	go func() {
		var wait time.Duration
		ok := call.do(func(ctx context.Context) (err error) {
			wait, err = call.store.Book(ctx, key, asked.span(units), within)
			return err
		})
		wait = max(wait, 0)

		l.mu.Lock()
		defer l.mu.Unlock()
		answered := l.now()
		defer l.update(answered)
		b.askedAt = time.Time{}
		b.roundTrip = average(b.roundTrip, answered.Sub(now))
		switch {
		case !ok || asked.rate != l.stated.rate || l.queue.len == 0:
		case wait > longest:
			l.hear(wait-asked.tolerance(1), answered)
		case asked.rate == 0:
			b.pauses = 0
			b.clearedAt = answered
		case wait <= within:
			b.pauses = 0
			b.grants = append(b.grants, grant{answered.Add(wait), units})
		default:
			// Come back at a random time, or the nearest process would always win. The
			// answer must be here before the slot is, or the schedule would go unused.
			early := b.roundTrip + rand.N(bookingRange/2)
			b.busyUntil = answered.Add(wait)
			b.askAt = answered.Add(min(wait-within+bookingRange-early, storeRecheck))
		}
	}()
}

// longestBooked returns the longest wait that other processes' bookings can explain.
// A longer one is a pause.
func (l *limiter) longestBooked(t *Ticket) time.Duration {
	s := &l.stated
	if s.rate == 0 {
		return batch(0)
	}
	longest := bookingRange + batch(storeTimeout) + s.span(2*s.burst)
	if t.config.VariesInCost { // What others book is unknown, but few quotas span over a minute.
		longest += usualWindow + s.span(max(t.load.cost, l.meanCost))
	}
	return longest
}

// hear takes in a pause from the Store.
func (l *limiter) hear(d time.Duration, now time.Time) {
	l.advance(now)
	p, b := &l.pause, l.bookings
	if p.active() {
		return
	}
	b.forget()
	b.pauses++
	p.begin(heard, Endpoint{}, now)
	p.until = now.Add(min(d, maxPause))
	p.suspect = b.pauses >= enough
	p.shared = true
	p.lastRefusal.took = l.latency
	l.review(now)
}
