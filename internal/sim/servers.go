package sim

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// Server answers a request that arrives at now, and is the given attempt of its
// call. It is never called concurrently.
type Server func(now time.Duration, attempt int) Answer

// Answer is a response, and how much longer than a round trip it takes.
type Answer struct {
	Status int
	Header http.Header
	Delay  time.Duration
}

var ok = Answer{Status: http.StatusOK}

// newRandom returns a server's random numbers. They depend on when the server starts, which
// in virtual time is the same for every library, and which [Scenario.Seed] decides.
func newRandom() *rand.Rand { return rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 2)) }

// refuseIf makes a server with no state but its random numbers.
func refuseIf(status int, refuse func(random *rand.Rand, now time.Duration, attempt int) bool) func() Server {
	return func() Server {
		random := newRandom()
		return func(now time.Duration, attempt int) Answer {
			if refuse(random, now, attempt) {
				return Answer{Status: status}
			}
			return ok
		}
	}
}

// Flaky answers a share of all requests with status.
func Flaky(share float64, status int) func() Server {
	return refuseIf(status, func(random *rand.Rand, _ time.Duration, _ int) bool { return random.Float64() < share })
}

// Outage answers 503 between two times.
func Outage(from, until time.Duration) func() Server {
	return outage(from, until, http.StatusServiceUnavailable)
}

func outage(from, until time.Duration, status int) func() Server {
	return refuseIf(status, func(_ *rand.Rand, now time.Duration, _ int) bool { return now >= from && now < until })
}

// FailsFirst answers the first n attempts of each call with 503.
func FailsFirst(n int) func() Server {
	return failsFirst(n, http.StatusServiceUnavailable)
}

func failsFirst(n, status int) func() Server {
	return refuseIf(status, func(_ *rand.Rand, _ time.Duration, attempt int) bool { return attempt <= n })
}

// FailsUpTo answers from none to most of each call's first attempts with status. No number
// is likelier than another.
func FailsUpTo(most, status int) func() Server {
	return refuseIf(status, func(random *rand.Rand, _ time.Duration, attempt int) bool {
		return attempt <= most && random.IntN(most+2-attempt) != 0
	})
}

// Slow takes delay longer over a share of all requests.
func Slow(share float64, delay time.Duration) func() Server {
	return func() Server {
		random := newRandom()
		return func(time.Duration, int) Answer {
			if random.Float64() < share {
				return Answer{Status: http.StatusOK, Delay: delay}
			}
			return ok
		}
	}
}

// Limiter is a token bucket one second deep. It refuses with status and, unless
// that is empty, retryAfter.
func Limiter(rate float64, status int, retryAfter string) func() Server {
	refusal := Answer{Status: status}
	if retryAfter != "" {
		refusal.Header = http.Header{"Retry-After": {retryAfter}}
	}
	return func() Server {
		tokens := rate
		var updated time.Duration
		return func(now time.Duration, _ int) Answer {
			tokens = min(tokens+rate*(now-updated).Seconds(), rate)
			updated = now
			if tokens < 1-1e-9 {
				return refusal
			}
			tokens--
			return ok
		}
	}
}

// A Shedder is a server that refuses what it has no capacity for.
type Shedder struct {
	Capacity float64       // requests that it can serve in a second
	Burst    time.Duration // how much capacity it can save up, or fall behind by
	Cost     float64       // part of a request's work that a refusal takes
	Status   int           // of a refusal; default 503

	// Share is the part of Capacity that it has at each moment. At zero it is down,
	// and a refusal costs nothing. Nil means 1.
	Share func(now time.Duration) float64
}

// Server returns a new server that behaves as s says.
func (s Shedder) Server() Server {
	refusal := Answer{Status: cmp.Or(s.Status, http.StatusServiceUnavailable)}
	saved := s.Capacity * s.Burst.Seconds()
	var updated time.Duration
	return func(now time.Duration, _ int) Answer {
		capacity := s.Capacity
		if s.Share != nil {
			capacity *= s.Share(now)
		}
		if capacity == 0 {
			return refusal
		}
		most := capacity * s.Burst.Seconds()
		saved = min(saved+capacity*(now-updated).Seconds(), max(most, 1))
		updated = now
		if saved < 1 {
			saved = max(saved-s.Cost, -most)
			return refusal
		}
		saved--
		return ok
	}
}

// During returns a function of time that is value between two times, and else 1.
func During(from, until time.Duration, value float64) func(time.Duration) float64 {
	return func(now time.Duration) float64 {
		if now >= from && now < until {
			return value
		}
		return 1
	}
}

// Window allows limit requests in each fixed window, and refuses the rest with
// 429 and Retry-After. With quota, it also sends remaining and reset headers.
// Waits are in whole seconds, rounded up.
func Window(limit int, length time.Duration, quota bool) func() Server {
	return func() Server {
		var used int
		var end time.Duration
		return func(now time.Duration, _ int) Answer {
			if now >= end {
				used = 0
				end = now.Truncate(length) + length
			}
			reset := strconv.Itoa(int(math.Ceil((end - now).Seconds())))
			a := Answer{Status: http.StatusOK, Header: http.Header{}}
			used++
			if used > limit {
				a.Status = http.StatusTooManyRequests
				a.Header.Set("Retry-After", reset)
			}
			if quota {
				a.Header.Set("X-RateLimit-Remaining", strconv.Itoa(max(limit-used, 0)))
				a.Header.Set("X-RateLimit-Reset", reset)
			}
			return a
		}
	}
}

// Queue serves rate requests a second, in order, even those whose callers have
// left. It stands still between two times.
func Queue(rate float64, from, until time.Duration) func() Server {
	return func() Server {
		var free time.Duration
		return func(now time.Duration, _ int) Answer {
			free = max(free, now)
			if free >= from && free < until {
				free = until
			}
			free += time.Duration(float64(time.Second) / rate)
			return Answer{Status: http.StatusOK, Delay: free - now}
		}
	}
}
