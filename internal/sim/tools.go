package sim

import "time"

// tool returns one run of a command-line tool: ten workers share 300 calls. One failed
// call fails the run.
func tool(name string, server func() Server) Scenario {
	return Scenario{Name: name, Workers: 10, Calls: 300, RoundTrip: 150 * time.Millisecond, Server: server}
}

// Tools has runs that a default policy should finish.
var Tools = []Scenario{
	tool("5% get 503", Flaky(0.05, 503)),
	tool("20% get 503", Flaky(0.2, 503)),
	tool("20% get 429", Flaky(0.2, 429)),
	tool("A restart of 10 s", Outage(second, 11*second)),
	tool("60 a minute, with a true Retry-After", Window(60, time.Minute, false)),
}

// HardTools has runs that take more patience than a default policy has.
var HardTools = []Scenario{
	tool("45% get 503", Flaky(0.45, 503)),
	tool("90 s of maintenance", Outage(second, 91*second)),
	tool("4 min of maintenance", Outage(second, 241*second)),
	cold("A fifth are cold for 20 s: 503", 503),
	cold("A fifth are cold for 20 s: 429", 429),
	tool("1 a second, with no hint", Limiter(1, 429, "")),
	tool("60 a minute, with a true Retry-After", Window(60, time.Minute, false)),
}

func cold(name string, status int) Scenario {
	s := tool(name, outage(0, 20*second, status))
	s.Shards = 5
	s.ByAge = true
	return s
}
