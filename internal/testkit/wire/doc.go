// Package wire runs real net/http clients and servers on a network in memory,
// so that a test inside [testing/synctest] can break connections and wait for
// hours at no cost.
//
//	synctest.Test(t, func(t *testing.T) {
//		network := wire.New(t)
//		server := network.Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
//			wire.ConnOf(r).Reset()
//		})
//		client := &http.Client{Transport: server.Attach(httpretry.Wrap(&http.Transport{}))}
//		_, err := client.Get(server.URL)
//		...
//	})
//
// The virtual clock stands still while any goroutine waits for a mutex, and
// net/http's HTTP/2 client writes under one. So a write never blocks unless
// [Link.Buffer] is set, which suits HTTP/1 alone. HTTP/2 has its own flow
// control, which holds up an upload just as well.
package wire
