package httpretry

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"time"
)

// awaitTurn returns when the request may be sent, or once that would be too late.
func (x *exchange) awaitTurn() Reason {
	if x.lane == nil {
		return ""
	}
	return x.turnWithin(x.roomInQueue(x.lane.usualLatency()))
}

func (x *exchange) turnWithin(patience time.Duration) Reason {
	limit := time.Now().Add(patience)
	for {
		turn, reason := x.queue(limit)
		if reason == "" {
			reason = x.sleep(time.Until(turn))
		}
		if reason != "" || !x.lane.withdrawn(turn) {
			x.sent = turn
			return reason
		}
	}
}

// queue waits to reach the head of the lane, and there until a turn is near.
// Only the head takes a turn, so one who leaves the queue wastes none.
func (x *exchange) queue(limit time.Time) (turn time.Time, reason Reason) {
	l, rate := x.lane, x.policy.Throttle.Rate
	if !l.join(rate, limit) {
		return turn, ReasonThrottled
	}
	atHead := false
	defer func() { l.leave(atHead) }()
	select {
	case <-l.head:
		atHead = true
	default:
		if atHead, reason = x.await(l.head, time.Until(limit)); !atHead {
			return turn, cmp.Or(reason, ReasonThrottled)
		}
	}

	for reason == "" {
		turn, toBook, taken := l.take(rate, x.policy.store.state(x), limit)
		switch {
		case taken:
			return turn, ""
		case toBook > 0:
			x.book(toBook)
			reason = x.sleep(0)
		case turn.After(limit):
			return turn, ReasonThrottled
		default:
			_, reason = x.await(l.news, time.Until(turn)-lead)
		}
	}
	return turn, reason
}

// bookingRange is how far ahead turns are booked. A pause that another process
// hears of meanwhile does not hold them.
const bookingRange = 250 * time.Millisecond

// book asks the Store for n turns.
func (x *exchange) book(n int) {
	rate := x.policy.Throttle.Rate
	wait, ok := x.policy.store.book(x, time.Duration(n)*interval(rate), bookingRange)
	if !ok {
		n = 1 // this call goes without
	}
	if rate == 0 && wait > 2*lead { // without a Rate, only a pause makes the Store say wait
		x.lane.pause(wait, time.Now())
	}
	if wait > bookingRange {
		// Come back at a random time, or the nearest process would always win.
		n, wait = 0, wait-rand.N(bookingRange/2)
	}
	x.lane.booked(n, wait)
}

// maxPause keeps one wild header from shutting a quota for good.
const maxPause = time.Hour

// tellLane shares what the server said to this attempt.
func (x *exchange) tellLane(o outcome, h http.Header) {
	q := readQuota(h)
	crowded, again := x.lane.answered(o, q.remaining, x.sent)
	pause := q.wait
	switch {
	case o.rateLimited():
		pause = o.wait
	case o.status == http.StatusTooManyRequests: // though this call is not to be retried
		pause = retryAfter(h)
	case o.transient && again: // one 503 among successes speaks for one backend
		pause = retryAfter(h)
	}
	if crowded && pause == 0 {
		pause = x.policy.Backoff.before(1)
	}
	if pause = min(pause, maxPause); pause > 0 && x.lane.pause(pause, x.sent) {
		x.policy.store.pause(x, pause)
	}
}
