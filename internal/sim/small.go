package sim

import (
	"math/rand/v2"
	"net/http"
	"time"
)

// smallCalls is how many calls a small client makes, unless it makes them all at once.
const smallCalls = 400

// small returns a kind of incident that one process with modest traffic meets. Its calls
// start at random, or come from a loop, from a few workers or all at once. A round trip
// takes 10 to 400 ms and, one time in three, calls have a deadline of 2 to 60 s.
func small(name string, shape func(*Scenario, dice)) Kind {
	return Kind{name, func(s *Scenario, d dice) {
		*s = Scenario{Name: s.Name, Seed: s.Seed, RoundTrip: seconds(d.log(0.01, 0.4))}
		switch d.IntN(4) {
		case 0:
			s.Rate = d.log(0.05, 30)
			s.Duration = seconds(smallCalls / s.Rate)
		case 1:
			s.pool(1, smallCalls)
			s.Rest = seconds(d.log(0.1, 60))
		case 2:
			s.pool(d.count(2, 20), smallCalls)
			s.Rest = seconds(d.log(0.003, 2))
		default:
			calls := d.count(30, smallCalls)
			s.pool(calls, calls)
		}
		if d.IntN(3) == 0 {
			s.Deadline = max(seconds(d.log(2, 60)), 10*s.RoundTrip)
		}
		shape(s, d)
	}}
}

// Small has the kinds of incident for one process that the budget was tuned on.
var Small = []Kind{
	small("Flaky: 10 to 50% fail", func(s *Scenario, d dice) { s.Server = Flaky(d.linear(0.1, 0.5), d.status()) }),
	small("Stray 429s: 5 to 40%", func(s *Scenario, d dice) {
		s.Server = Flaky(d.linear(0.05, 0.4), http.StatusTooManyRequests)
	}),
	small("Every call fails 1 to 3 times", func(s *Scenario, d dice) { s.Server = failsFirst(1+d.IntN(3), d.anyStatus()) }),
	small("Each call fails up to 3 times", func(s *Scenario, d dice) { s.Server = FailsUpTo(3, d.anyStatus()) }),
	small("Cold resources", func(s *Scenario, d dice) {
		s.Shards = 1 + d.IntN(3)
		s.ByAge = true
		s.Server = outage(0, seconds(d.log(0.1, 8)), d.status())
	}),
	small("Blips of 1 to 12 s", func(s *Scenario, d dice) {
		length := d.span(1, 12)
		period := time.Duration(d.linear(4, 10) * float64(length))
		s.Server = refuseIf(d.status(), func(_ *rand.Rand, now time.Duration, _ int) bool { return now%period < length })
	}),
	small("Requests that hang", func(s *Scenario, d dice) {
		s.timeOut(5*s.RoundTrip+d.span(0.5, 3), 4)
		s.Server = Slow(d.linear(0.05, 0.34), time.Hour)
	}),
}

// SmallHeldOut is to [Small] what [HeldOut] is to [Fleet].
var SmallHeldOut = []Kind{
	small("Bad spells", func(s *Scenario, d dice) {
		length := seconds(d.log(2, 60))
		share := d.linear(0.4, 0.8)
		s.Server = refuseIf(d.status(), func(random *rand.Rand, now time.Duration, _ int) bool {
			return now%(3*length) < length && random.Float64() < share
		})
	}),
	small("Failures of every sort", func(s *Scenario, d dice) { s.Server = assorted(d.linear(0.1, 0.45)) }),
	small("Failures that come in runs", func(s *Scenario, d dice) {
		s.Server = streaky(d.linear(0.05, 0.25), d.linear(0.5, 0.8), d.anyStatus())
	}),
}

// streaky fails a request with the chance begin after a success, and persist after a failure.
func streaky(begin, persist float64, status int) func() Server {
	return func() Server {
		random := newRandom()
		chance := begin
		return func(time.Duration, int) Answer {
			if random.Float64() < chance {
				chance = persist
				return Answer{Status: status}
			}
			chance = begin
			return ok
		}
	}
}

// assorted fails a share of all requests, each in one of the ways that a gateway does.
func assorted(share float64) func() Server {
	failures := []Answer{
		{Status: http.StatusBadGateway},
		{Status: http.StatusServiceUnavailable},
		{Status: http.StatusGatewayTimeout, Delay: 2 * second},
		{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}},
	}
	return func() Server {
		random := newRandom()
		return func(time.Duration, int) Answer {
			if random.Float64() < share {
				return failures[random.IntN(len(failures))]
			}
			return ok
		}
	}
}

// Crowd has a fleet's traffic come from hundreds of processes, each of which is small.
var Crowd = []Kind{crowd(overload), crowd(restart), crowd(stall)}

func crowd(k Kind) Kind {
	return Kind{k.Name, func(s *Scenario, d dice) {
		k.shape(s, d)
		s.Clients = int(d.linear(150, 600))
	}}
}
