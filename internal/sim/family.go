package sim

import (
	"math"
	"math/rand/v2"
	"time"
)

// A Kind is a kind of incident, from which any number can be drawn.
type Kind struct {
	Name  string
	shape func(s *Scenario, d dice)
}

// Draw returns n random incidents of the kind. Unless the kind says otherwise, each
// has 1 to 100 clients, 60 to 200 calls a second in all for 90 s, a round trip of
// 5 to 200 ms and, two times in three, a deadline of 0.2 to 10 s.
func (k Kind) Draw(seed uint64, n int) []Scenario {
	var stream uint64
	for _, c := range k.Name {
		stream = stream*31 + uint64(c)
	}
	d := dice{rand.New(rand.NewPCG(seed, stream))}
	incidents := make([]Scenario, n)
	for i := range incidents {
		s := Scenario{
			Name: k.Name, Seed: d.Uint64(), Clients: d.count(1, 100),
			Rate: d.linear(60, 200), Duration: 90 * second, RoundTrip: seconds(d.log(0.005, 0.2)),
		}
		if d.IntN(3) != 0 {
			s.Deadline = max(seconds(d.log(0.2, 10)), 8*s.RoundTrip)
		}
		k.shape(&s, d)
		incidents[i] = s
	}
	return incidents
}

type dice struct{ *rand.Rand }

func (d dice) linear(lo, hi float64) float64     { return lo + (hi-lo)*d.Float64() }
func (d dice) log(lo, hi float64) float64        { return lo * math.Pow(hi/lo, d.Float64()) }
func (d dice) count(lo, hi float64) int          { return int(math.Round(d.log(lo, hi))) }
func (d dice) span(lo, hi float64) time.Duration { return seconds(d.linear(lo, hi)) }
func (d dice) status() int                       { return 502 + d.IntN(2) }
func (d dice) anyStatus() int                    { return []int{429, 502, 503}[d.IntN(3)] }

// onset is when an incident begins, unless it lasts throughout.
const onset = 10 * second

// timeOut gives s a timeout, and time for that many in each deadline.
func (s *Scenario) timeOut(timeout time.Duration, fitting int) {
	s.Timeout = timeout
	if s.Deadline > 0 {
		s.Deadline = max(s.Deadline, time.Duration(fitting)*timeout)
	}
}

// pool makes s one process whose workers share a batch.
func (s *Scenario) pool(workers, calls int) {
	s.Workers = workers
	s.Calls = calls
	s.Clients = 1
	s.Rate = 0
	s.Deadline = 0
}

// Fleet has the kinds of incident for a busy origin that the budget was tuned on.
var Fleet = []Kind{
	{"Flaky: 2 to 25% fail", func(s *Scenario, d dice) { s.Server = Flaky(d.linear(0.02, 0.25), d.status()) }},
	{"Dead backends: 25 to 50% fail", func(s *Scenario, d dice) { s.Server = Flaky(d.linear(0.25, 0.5), d.status()) }},
	{"Hanging backends", func(s *Scenario, d dice) {
		s.timeOut(5*s.RoundTrip+d.span(0.1, 1), 4)
		s.Server = Slow(d.linear(0.05, 0.34), time.Hour)
	}},
	restart,
	{"Outage", func(s *Scenario, _ dice) { s.Server = Outage(onset/2, ever) }},
	{"One shard down", func(s *Scenario, d dice) {
		s.Shards = 2 + d.IntN(19)
		s.Server = Outage(onset, onset+seconds(d.log(2, 80)))
	}},
	overload,
	stall,
	{"Pool at a limit", func(s *Scenario, d dice) {
		s.pool(d.count(8, 256), 3000)
		limit := d.log(30, 300)
		s.Server = Limiter(limit, 429, "1")
		if d.IntN(2) == 0 {
			s.Server = Shedder{Capacity: limit, Burst: 3 * second / 10, Cost: d.linear(0, 0.1)}.Server
		}
	}},
	{"Pool in an outage", func(s *Scenario, d dice) {
		s.pool(d.count(8, 128), 5000)
		s.Server = Outage(second/20, d.span(3, 30))
	}},
}

// The kinds that a crowd meets too.
var (
	restart = Kind{"Restart", func(s *Scenario, d dice) {
		down := During(onset, onset+d.span(1, 12), 0)
		s.Server = Shedder{Capacity: s.Rate * d.linear(1.2, 3), Burst: second / 5, Cost: d.linear(0, 0.25), Share: down}.Server
	}}
	overload = Kind{"Overload", func(s *Scenario, d dice) {
		s.Server = Shedder{Capacity: s.Rate * d.linear(0.5, 0.95), Burst: d.span(0.2, 1), Cost: d.linear(0, 0.25)}.Server
	}}
	stall = Kind{"Stall", func(s *Scenario, d dice) {
		s.timeOut(s.RoundTrip+d.span(0.5, 2), 3)
		s.Server = Queue(s.Rate*d.linear(1.3, 2), onset, onset+d.span(2, 8))
	}}
)
