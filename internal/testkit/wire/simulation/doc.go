// Package simulation tests the library's promises on random scenarios, through
// its exported API alone. It has only tests.
//
// A seed draws a protocol, a stack of transports, a policy, a few calls with
// their bodies and deadlines, and the faults that each call meets. The scenario
// runs with real net/http on the network of package wire, in virtual time. Then
// the oracles compare what the callers saw with the server's ledger (oracle_test.go)
// and with plainer clients (floor_test.go). They hold the library to what its
// manual promises, never to its tuning.
//
//	go test ./internal/testkit/wire/simulation -run Seeds -sim.seeds 10000
//	go test ./internal/testkit/wire/simulation -run Seeds -sim.first 4711 -sim.seeds 1 -count 100
//
// A seed fixes the scenario, but not the scheduler or the library's jitter, so a
// failure may take several runs to show again.
//
// TestHealthyWorkloads runs larger loads at servers with no fault, once with the
// library and once with plain net/http, and compares calls lost and connections.
package simulation
