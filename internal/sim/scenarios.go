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

// The scenarios that hedging is judged by.
var (
	SlowTail = Scenario{Name: "3% take 2 s", Rate: 200, Duration: 60 * second, Server: Slow(0.03, 1980*time.Millisecond)}
	AllSlow  = Scenario{Name: "All take 2 s", Rate: 200, Duration: 60 * second, Server: Slow(1, 1980*time.Millisecond)}
)
