package sim

import "time"

const (
	second = time.Second
	ever   = 1000 * time.Hour
)

// The scenarios that the budget is judged by.
var (
	FlakyHost      = Scenario{Name: "Flaky: 15% get 503", Rate: 200, Duration: 60 * second, Server: Flaky(0.15, 503)}
	HalfDead       = Scenario{Name: "Half the backends dead", Rate: 200, Duration: 60 * second, Server: Flaky(0.5, 502)}
	Herd           = Scenario{Name: "200 at once: 503, 503, 200", Workers: 200, Calls: 200, Server: FailsFirst(2)}
	Restart        = Scenario{Name: "Restart: 5 s of 503", Rate: 200, Duration: 30 * second, Server: Outage(10*second, 15*second)}
	LongOutage     = Scenario{Name: "Outage: 120 s of 503", Rate: 200, Duration: 120 * second, Server: Outage(0, ever)}
	QuietOutage    = Scenario{Name: "Outage, one call a second", Rate: 1, Duration: 600 * second, Server: Outage(0, ever)}
	PoolOutage     = Scenario{Name: "64 workers, 20 s outage", Workers: 64, Calls: 5000, RoundTrip: second / 5, Server: Outage(second, 21*second)}
	Overload       = Scenario{Name: "Overload: takes 100 of 200", Rate: 200, Duration: 60 * second, Server: Limiter(100, 503, "")}
	SlightOverload = Scenario{Name: "Slight overload: takes 180", Rate: 200, Duration: 60 * second, Server: Limiter(180, 503, "")}
	Stall          = Scenario{Name: "Stall: a queue stops for 5 s", Rate: 200, Duration: 120 * second, Timeout: second, Server: Queue(300, 10*second, 15*second)}
	Burst          = Scenario{Name: "Burst: 1,000 at 100 a second", Workers: 1000, Calls: 1000, Server: Limiter(100, 429, "1")}
	Pool           = Scenario{Name: "Pool: 3,000 at 100 a second", Workers: 64, Calls: 3000, Server: Limiter(100, 429, "1")}
	Nested         = Scenario{Name: "Three layers, always 503", Workers: 1, Calls: 1, Layers: 3, Server: Outage(0, ever)}
)

// The scenarios of one process with modest traffic.
var (
	StrayLimits = Scenario{Name: "One call a second, a third get 429", Rate: 1, Duration: 2000 * second, Server: Flaky(1./3, 429)}
	FailsTwice  = Scenario{Name: "One call a second, each fails twice", Rate: 1, Duration: 400 * second, Server: FailsFirst(2)}
	FailsOnce   = Scenario{Name: "50 calls a second, each fails once", Rate: 50, Duration: 30 * second, Server: FailsFirst(1)}
	Poller      = Scenario{Name: "A poller with 5 s deadlines, half get 503", Workers: 1, Calls: 2000, Rest: 10 * second, Deadline: 5 * second, Server: Flaky(0.5, 503)}
	SmallBurst  = Scenario{Name: "420 at once, at 60 a second", Workers: 420, Calls: 420, Server: Limiter(60, 429, "1")}
)

// The scenarios of fleets and of calls with little time.
var (
	FlakyHurried    = Scenario{Name: "15% get 503, 250 ms deadlines", Rate: 200, Duration: 60 * second, Deadline: second / 4, Server: Flaky(0.15, 503)}
	HalfDeadHurried = Scenario{Name: "Half get 502, 250 ms deadlines", Rate: 200, Duration: 60 * second, Deadline: second / 4, Server: Flaky(0.5, 502)}
	HalfRefused     = Scenario{Name: "Half get 503, 2 s deadlines", Rate: 200, Duration: 60 * second, Deadline: 2 * second, Server: Flaky(0.5, 503)}
	SlowCaller      = Scenario{Name: "A third get 503, a call in 3 s, 5 s deadlines", Rate: 1. / 3, Duration: 3 * time.Hour, Deadline: 5 * second, Server: Flaky(1./3, 503)}
	FleetHalf       = Scenario{Name: "Half get 503, 30 clients", Clients: 30, Rate: 200, Duration: 60 * second, Server: Flaky(0.5, 503)}
	FleetRestart    = Scenario{Name: "12 s restart, 100 clients", Clients: 100, Rate: 200, Duration: 40 * second, Server: Outage(10*second, 22*second)}
	FleetTight      = Scenario{Name: "5 s restart with 30% to spare, 100 clients", Clients: 100, Rate: 200, Duration: 120 * second, Server: tight.Server}
	CostlyOverload  = Scenario{Name: "Overload: takes 180, a refusal costs a quarter", Rate: 200, Duration: 120 * second, Server: costly.Server}
	FleetOverload   = Scenario{Name: "The same overload, 100 clients", Clients: 100, Rate: 200, Duration: 120 * second, Server: costly.Server}
	FleetStall      = Scenario{Name: "5 s stall, 100 clients", Clients: 100, Rate: 200, Duration: 120 * second, Timeout: second, Server: Stall.Server}
	HugeFleetStall  = Scenario{Name: "5 s stall, 1,000 clients", Clients: 1000, Rate: 200, Duration: 120 * second, Timeout: second, Server: Stall.Server}
	FleetOutage     = Scenario{Name: "Outage, 100 clients", Clients: 100, Rate: 200, Duration: 120 * second, Server: Outage(0, ever)}

	HurriedHandler = Scenario{Name: "A handler with 1 s calls a dead backend", Rate: 50, Duration: 20 * second, InHandler: true, Deadline: second, Server: Outage(0, ever)}
	Proxy          = Scenario{Name: "A proxy's backend is dead", Rate: 10, Duration: 30 * second, InHandler: true, Server: Outage(0, ever)}
	Sequential     = Scenario{Name: "One call after another at a dead host", Workers: 1, Calls: 100, Server: Outage(0, ever)}
	PoolDeadlines  = Scenario{Name: "64 workers with 30 s deadlines, 25 s outage", Workers: 64, Calls: 5000, RoundTrip: second / 5, Deadline: 30 * second, Server: Outage(second, 26*second)}
	BusyBlip       = Scenario{Name: "5,000 calls a second, 1 s outage", Rate: 5000, Duration: 5 * second, Server: Outage(second, 2*second)}

	tight  = Shedder{Capacity: 260, Burst: second / 5, Cost: 0.25, Share: During(10*second, 15*second, 0)}
	costly = Shedder{Capacity: 180, Burst: second / 5, Cost: 0.25}
)

// The scenarios that hedging is judged by.
var (
	SlowTail = Scenario{Name: "3% take 2 s", Rate: 200, Duration: 60 * second, Server: Slow(0.03, 1980*time.Millisecond)}
	AllSlow  = Scenario{Name: "All take 2 s", Rate: 200, Duration: 60 * second, Server: Slow(1, 1980*time.Millisecond)}
)
