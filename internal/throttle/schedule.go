package throttle

import "time"

// timerSlack is how late a call may take its slot without moving the next one.
// Timers are too coarse to keep a rate of thousands a second otherwise.
const timerSlack = 10 * time.Millisecond

// A schedule keeps a stated rate. It is a token bucket in the form of one
// instant, as in the generic cell rate algorithm, which is also what a Store keeps.
type schedule struct {
	rate  float64   // units a second; zero if none is stated
	burst float64   // units that may go at once; at least 1
	free  time.Time // when all that was sent is paid for, so that the bucket is full
}

// configure changes the rate. What is still owed is then paid at the new rate.
func (s *schedule) configure(rate, burst float64, now time.Time) {
	if rate != s.rate {
		owed := max(s.free.Sub(now).Seconds(), 0) * s.rate
		s.rate = rate
		s.free = now.Add(s.span(owed))
	}
	s.burst = max(burst, 1)
}

// span returns how long the rate takes to pay for so many units.
func (s *schedule) span(units float64) time.Duration {
	if s.rate == 0 {
		return 0
	}
	return seconds(units / s.rate)
}

// tolerance returns how long before the schedule is free a request may go. One
// that costs more than the burst goes when the bucket is full, and leaves a debt.
func (s *schedule) tolerance(cost float64) time.Duration { return s.span(max(s.burst-cost, 0)) }

func (s *schedule) slot(cost float64) time.Time { return s.free.Add(-s.tolerance(cost)) }

// take pays for a request that has wanted to go since joined.
func (s *schedule) take(cost float64, joined, now time.Time) {
	s.free = startOf(s.free, joined, now).Add(s.span(cost))
}

// drain leaves room for one unit at now, so that calls do not leave a pause in a burst.
func (s *schedule) drain(now time.Time) { s.free = latest(s.free, now.Add(s.tolerance(1))) }

// startOf returns the time from which a request's share of a rate counts: when
// the last share ended, unless the rate has gone unused since.
func startOf(free, joined, now time.Time) time.Time {
	if free.Before(joined) || now.Sub(free) > timerSlack {
		return latest(free, now)
	}
	return free
}
