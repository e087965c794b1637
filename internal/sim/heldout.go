package sim

import (
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// HeldOut has kinds of incident that played no part in choosing the budget's rules
// or constants. Whoever tunes on one should move it to [Fleet].
var HeldOut = []Kind{
	{"A failure rate that drifts", func(s *Scenario, d dice) {
		peak := d.linear(0.3, 0.6)
		period := d.linear(30, 180)
		s.Server = refuseIf(503, func(random *rand.Rand, now time.Duration, _ int) bool {
			return random.Float64() < peak*(1-math.Cos(2*math.Pi*now.Seconds()/period))/2
		})
	}},
	{"A server that flaps", func(s *Scenario, d dice) {
		period := seconds(d.log(1, 20))
		down := time.Duration(d.linear(0.1, 0.4) * float64(period))
		share := func(now time.Duration) float64 { return During(period-down, period, 0)(now % period) }
		s.Server = Shedder{Capacity: s.Rate * d.linear(1.5, 3), Burst: second / 5, Cost: d.linear(0, 0.25), Share: share}.Server
	}},
	{"Unequal clients in an overload", func(s *Scenario, d dice) {
		s.Clients = d.count(10, 200)
		s.Unequal = true
		s.Server = Shedder{Capacity: s.Rate * d.linear(0.5, 0.95), Burst: d.span(0.2, 1), Cost: d.linear(0, 0.25)}.Server
	}},
	{"A surge of calls", func(s *Scenario, d dice) {
		s.Surge = During(onset, onset+d.span(3, 30), d.linear(2, 4))
		s.Server = Shedder{Capacity: s.Rate * d.linear(1.2, 1.8), Burst: d.span(0.2, 1), Cost: d.linear(0, 0.25)}.Server
	}},
	{"A server that restarts cold", func(s *Scenario, d dice) {
		back := onset + d.span(1, 8)
		warming := d.span(5, 30)
		share := func(now time.Duration) float64 {
			if now < back {
				return During(onset, back, 0)(now)
			}
			return min(0.2+0.8*float64(now-back)/float64(warming), 1)
		}
		s.Server = Shedder{Capacity: s.Rate * d.linear(1.3, 2), Burst: second / 2, Cost: d.linear(0, 0.25), Share: share}.Server
	}},
	{"A slow database behind a bounded queue", func(s *Scenario, d dice) {
		s.timeOut(s.RoundTrip+d.span(0.5, 2), 3)
		s.Server = boundedQueue(s.Rate*d.linear(1.3, 2), d.span(0.2, 3), During(onset, onset+d.span(5, 40), d.linear(0.2, 0.6)))
	}},
	{"A rate limit that a fleet shares", func(s *Scenario, d dice) {
		s.Server = Limiter(s.Rate*d.linear(0.5, 1.05), 429, []string{"", "1"}[d.IntN(2)])
	}},
	{"Pools in many processes, and a flaky server", func(s *Scenario, d dice) {
		clients := d.count(2, 20)
		s.pool(clients*d.count(1, 16), 5000)
		s.Clients = clients
		s.Server = Flaky(d.linear(0.1, 0.5), d.status())
	}},
}

// boundedQueue serves a share of rate in order, and refuses with 503 a request that
// would wait longer than longest.
func boundedQueue(rate float64, longest time.Duration, share func(time.Duration) float64) func() Server {
	return func() Server {
		var free time.Duration
		return func(now time.Duration, _ int) Answer {
			free = max(free, now)
			if free-now > longest {
				return Answer{Status: http.StatusServiceUnavailable}
			}
			free += seconds(1 / (rate * share(free)))
			return Answer{Status: http.StatusOK, Delay: free - now}
		}
	}
}
