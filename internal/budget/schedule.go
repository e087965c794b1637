package budget

import (
	"math"
	"math/rand/v2"
	"time"
)

// A schedule is the adaptive waits before jitter, which adds up to a third. Later
// retries wait as long as the last. With jitter, that is at most 30 s.
type schedule [6]time.Duration

const ms = time.Millisecond

var (
	// The first of usualWaits is quick enough to hide a stray failure. The first four
	// outlast a restart of 13 s.
	usualWaits = schedule{30 * ms, 250 * ms, 2000 * ms, 11_000 * ms, 15_000 * ms, 22_500 * ms}

	// rateLimitWaits follow a rate limit. Quotas are rarely counted over less than a second.
	rateLimitWaits = schedule{900 * ms, 1800 * ms, 3600 * ms, 7200 * ms, 14_400 * ms, 22_500 * ms}
)

// before returns the wait before retry n, counted from 1.
func (s *schedule) before(n int) time.Duration { return s[min(n, len(s))-1] }

// longest returns the most that count waits take, from the one before retry n.
func (s *schedule) longest(n, count int) time.Duration {
	listed := min(count, len(s))
	total := Times(count-listed, s[len(s)-1])
	for i := range listed {
		total += s.before(n + i)
	}
	return total + total/3
}

// Forever stands for no limit on a time. A few of it can be added without overflow.
const Forever time.Duration = math.MaxInt64 / 8

// Times returns n times d, or Forever if that is less.
func Times(n int, d time.Duration) time.Duration {
	return time.Duration(min(float64(n)*float64(d), float64(Forever)))
}

// A Retry describes the retry that a call wants.
type Retry struct {
	Number int // 1 for the call's first retry
	Left   int // attempts that the call may still make, this one included

	Source Source
	Wait   time.Duration // wait before this retry, unless it is Adaptive
	Later  time.Duration // most that the waits after this one take, unless it is Adaptive

	RateLimited bool // the last attempt met a rate limit
	Exempt      bool // the retry needs no permit
	InHandler   bool // the call is made while serving a request
	LimitsSet   bool // the user has said how often or how long the call tries

	Now       time.Time
	Deadline  time.Time     // the caller's; zero if there is none
	TimeLeft  time.Duration // time within which the retry must start
	TimeLimit Limit         // what sets TimeLeft: MaxElapsed or Deadline
	Patience  time.Duration // time that the adaptive waits and the queue may still take
}

// A Source says who chose a wait.
type Source int

// The sources of a wait.
const (
	Adaptive Source = iota // this package
	Set                    // the policy's Backoff
	Named                  // the server, or Classify
)

func (r *Retry) schedule() *schedule {
	if r.RateLimited {
		return &rateLimitWaits
	}
	return &usualWaits
}

// adaptiveWait returns the longest that r waits, for an origin whose attempts
// take about latency. It reports false if no wait fits.
func (r *Retry) adaptiveWait(latency time.Duration) (time.Duration, bool) {
	wait := r.schedule().before(r.Number)
	wait += rand.N(wait / 3)
	room := min(r.Patience, r.TimeLeft)

	// For a call of limited patience, the schedule shrinks until the next attempts and
	// their longest waits fit. MaxElapsed alone only cuts the last wait short.
	if r.Patience < r.TimeLeft || !r.Deadline.IsZero() {
		ahead := min(r.Left, defaultRetries)
		longest := r.schedule().longest(r.Number, ahead)
		fit := max(min(r.Patience, r.untilDeadline()-Times(ahead, latency)), 0)
		if fit < longest {
			wait = time.Duration(float64(wait) * float64(fit) / float64(longest))
		}
	}
	// The floor keeps a call with many attempts and little time from spinning.
	wait = max(min(wait, room), time.Millisecond)
	return wait, wait <= room
}

func (r *Retry) untilDeadline() time.Duration {
	if r.Deadline.IsZero() {
		return Forever
	}
	return min(r.Deadline.Sub(r.Now), Forever)
}

// rest returns how long the call would go on after this retry is sent, with no budget,
// until it sent its last attempt. Each attempt takes about latency.
func (r *Retry) rest(latency time.Duration) time.Duration {
	waits := r.Later
	if r.Source == Adaptive {
		waits = r.schedule().longest(r.Number+1, r.Left-1)
	}
	return waits + Times(r.Left-1, latency)
}
