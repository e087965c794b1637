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
	// leastBatch is how much of the schedule one round trip books for the calls that
	// are waiting. It books two round trips more, so a slow Store leaves no gaps.
	leastBatch = 2 * timerSlack
	// recheckAfter is the longest that the Store's word is taken without asking again.
	recheckAfter = time.Second

	// A wait this much longer than bookings can explain is a pause. What other
	// processes book is unknown if costs vary, but few quotas span over a minute.
	pauseSlack          = time.Second
	pauseSlackWithCosts = time.Minute
)

// bookings is this process's part of the schedule that a Store keeps. The head of
// the queue asks for it, in the background and one round trip at a time. A nil
// *bookings belongs to a limiter that has no Store.
type bookings struct {
	grants    []grant   // They are for a stated rate, in order.
	clearedAt time.Time // With no stated rate, the Store last said then that there is no pause.

	askedAt   time.Time     // It is zero unless a question is under way.
	patience  time.Duration // The most hurried call waits this long for the answer. Zero is unset.
	roundTrip time.Duration
	busyUntil time.Time // Others have booked the schedule until then.
	askAt     time.Time // There is no use in asking sooner.

	// A Store cannot take a pause back. While it holds one that a test has
	// disproved, the processes that know so share the rate under a second key.
	bypassUntil time.Time
}

// A grant is so many units of the schedule, from start on.
type grant struct {
	start time.Time
	units float64
}

// forget drops what was booked and heard, when it no longer applies.
func (b *bookings) forget() {
	if b != nil {
		*b = bookings{askedAt: b.askedAt, roundTrip: b.roundTrip, bypassUntil: b.bypassUntil, grants: b.grants[:0]}
	}
}

func (b *bookings) bypass(until time.Time) {
	if b != nil {
		b.bypassUntil = latest(b.bypassUntil, until)
	}
}

func (b *bookings) busy() time.Time {
	if b == nil {
		return time.Time{}
	}
	return b.busyUntil
}

// hurry reports whether a call with this context shortens the wait for the Store.
func (b *bookings) hurry(ctx context.Context, now time.Time) bool {
	d := max(timeForStore(ctx, now), 1)
	if b.patience != 0 && b.patience <= d {
		return false
	}
	b.patience = d
	return true
}

// granted drops the grants that have gone stale. It returns the units of the
// others, and when they end.
func (b *bookings) granted(s *schedule, now time.Time) (units float64, end time.Time) {
	for len(b.grants) > 0 && now.Sub(b.grants[0].start) > s.span(b.grants[0].units)+bookingRange {
		b.grants = b.grants[1:]
	}
	for _, g := range b.grants {
		units, end = units+g.units, g.start.Add(s.span(g.units))
	}
	return units, end
}

// rounding is the part of a cost that may be lost to floating-point arithmetic.
const rounding = 1e-9

func (b *bookings) take(cost float64, s *schedule) {
	for least := cost * rounding; cost > least && len(b.grants) > 0; {
		g := &b.grants[0]
		part := min(cost, g.units)
		cost, g.units, g.start = cost-part, g.units-part, g.start.Add(s.span(part))
		if g.units <= least {
			b.grants = b.grants[1:]
		}
	}
}

// bookedSlot is given the slot that the head would have without a Store. It returns
// the soonest that the head can go with it, and when to look again. The head may
// go if that is now.
func (l *limiter) bookedSlot(x Caller, w *waiter, own, now time.Time) (slot, wakeAt time.Time) {
	b, s, cost := l.bookings, &l.stated, w.ticket.load.cost
	if cost == 0 || !w.ticket.usesStore(x) {
		b.forget()
		return own, own
	}
	askAt := latest(own.Add(-b.roundTrip-timerSlack), b.askAt)
	mayAsk := b.askedAt.IsZero() && !askAt.After(now)

	if s.rate == 0 {
		age := now.Sub(b.clearedAt)
		cleared := age <= bookingRange && !b.clearedAt.Before(w.joined)
		if mayAsk && (!cleared || (age > bookingRange/2 && l.queue.len() > 1)) {
			l.book(x, w.ticket, 0, now)
		}
		if cleared {
			return own, own
		}
	} else {
		units, end := b.granted(s, now)
		batch := leastBatch + 2*b.roundTrip
		missing, unbooked := cost-units, l.queue.total().cost-units
		covered := missing <= cost*rounding
		if mayAsk && (!covered || (unbooked > cost*rounding && end.Sub(now) < batch+s.tolerance(1))) {
			if want := min(unbooked, max(missing, s.burst, math.Floor(s.rate*batch.Seconds()))); want > 0 {
				l.book(x, w.ticket, want, now)
			}
		}
		if covered {
			slot = latest(own, b.grants[0].start.Add(-s.tolerance(cost)))
			return slot, slot
		}
	}

	slot = latest(own, b.busyUntil.Add(-s.tolerance(cost)))
	if b.askedAt.IsZero() {
		return slot, askAt
	}
	// The call goes without the answer rather than fail for it.
	patience := b.patience
	if patience == 0 {
		patience = timeForStore(x.Context(), w.joined)
	}
	return slot, latest(slot, earliest(b.askedAt.Add(patience), w.deadline))
}

// book asks the Store for so many units. With none, it only asks if there is a pause.
func (l *limiter) book(x Caller, t *Ticket, units float64, now time.Time) {
	b, asked, c, key := l.bookings, l.stated, t.newStoreCall(x), l.key
	if now.Before(b.bypassUntil) {
		key = key.Within("bypass")
	}
	within := bookingRange + asked.tolerance(t.load.cost)
	longest := leastBatch // With no rate, only a pause makes the Store say wait.
	if asked.rate > 0 {
		longest = bookingRange + asked.span(2*asked.burst) + pauseSlack
		if t.config.VariesInCost {
			longest += pauseSlackWithCosts + asked.span(max(t.load.cost, l.meanCost))
		}
	}
	b.askedAt = now

	go func() {
		var wait time.Duration
		ok := c.do(func(ctx context.Context) (err error) {
			wait, err = c.store.Book(ctx, key.String(), asked.span(units), within)
			return err
		})
		l.mu.Lock()
		defer l.mu.Unlock()
		answered := time.Now()
		b.askedAt, b.roundTrip = time.Time{}, average(b.roundTrip, answered.Sub(now))
		l.queue.wakeHead()
		switch wait = max(wait, 0); {
		case !ok || asked.rate != l.stated.rate || l.queue.len() == 0:
		case wait > longest:
			l.hear(wait-asked.tolerance(1), now, answered)
		case asked.rate == 0:
			b.clearedAt = answered
		case wait <= within:
			b.grants = append(b.grants, grant{answered.Add(wait), units})
		default:
			// Come back at a random time, or the nearest process would always win.
			b.busyUntil = answered.Add(wait)
			b.askAt = answered.Add(min(wait-within+bookingRange-rand.N(bookingRange/2), recheckAfter))
			l.queue.head().reviewed, l.queue.head().ahead = true, load{}
		}
	}()
}

// hear takes in a pause from the Store, which was asked at asked.
func (l *limiter) hear(d time.Duration, asked, now time.Time) {
	if l.advance(now); l.pause.open() {
		return
	}
	l.pause.hold(d, heard, max(l.latency, now.Sub(asked)), now)
	l.bookings.forget()
	l.review(now)
}
