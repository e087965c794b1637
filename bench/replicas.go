package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/httpretry/httpretry"
)

// This file measures retries that must go somewhere else. Connections matter here,
// so it runs net/http's real client and server, on a network in memory.

const (
	replicaCount    = 3
	replicaWork     = 20 * time.Millisecond
	replicaDelay    = time.Millisecond // The network takes this long each way.
	replicaDeadline = 2 * time.Second
	replicaTimeout  = 300 * time.Millisecond

	primaryHost, fallbackHost = "example.com", "eu.example.com"
)

var replicaProtocols = []string{"HTTP/1.1", "HTTP/2", "h2c"}

func replicas(t *testing.T) {
	t.Run("Balancer", behindBalancer)
	t.Run("Fallback", toFallback)
	t.Run("Addresses", secondAddress)
}

func behindBalancer(t *testing.T) {
	const s = time.Second
	replicaHeading("Three replicas behind a balancer: round-robin / random")
	// Each connection to the bad replica costs one deadline before it can be left,
	// and a random balancer may choose that replica several times in a row.
	deadlinesAlone := []gauge{lostCalls(unbounded), lostAfter(5*replicaDeadline, 1)}
	for _, tr := range []trial{
		{name: "One answers 503 from the start", gauges: []gauge{lostCalls(0.2)}},
		{name: "One turns to 503", from: 5 * s, gauges: []gauge{lostCalls(0.2)}},
		// A new connection can always lead to the sick replica, so the target is not zero.
		{name: "One turns to 503, POSTs", from: 5 * s, post: true, needsIdle: true, gauges: []gauge{lostAfter(s, 0.2), repeatedCalls}},
		{name: "One hangs, `AttemptTimeout`", from: 5 * s, fault: hangs, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One hangs, the pool's timeout", from: 5 * s, fault: hangs, timeout: poolTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One goes silent, `AttemptTimeout`", from: 5 * s, fault: goesSilent, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One goes silent, the pool's timeout", from: 5 * s, fault: goesSilent, timeout: poolTimeout, gauges: []gauge{lostCalls(1)}},
		{name: "One hangs, deadlines alone", from: 5 * s, fault: hangs, needsIdle: true, gauges: deadlinesAlone},
		{name: "One goes silent, deadlines alone", from: 5 * s, fault: goesSilent, needsIdle: true, gauges: deadlinesAlone},
		{name: "All answer 503", from: 5 * s, everywhere: true, needsIdle: true, stream: true, gauges: []gauge{newConnections, cutStreams}},
		{name: "All are 15% flaky", from: 5 * s, fault: isFlaky, everywhere: true, needsIdle: true, gauges: []gauge{newConnections, lostCalls(unbounded)}},
	} {
		tr.rate, tr.until, tr.duration, tr.runs = 100, tr.from+30*s, tr.from+30*s, 6
		tr.compare(t, roundRobin, atRandom)
	}
	// A random balancer may choose the sick replica for every attempt, so it has no target.
	first := trial{until: time.Minute, runs: 300}
	first.name, first.gauges = "A very first call meets 503, round-robin", []gauge{lostCalls(0)}
	first.compare(t, roundRobin)
	first.name, first.gauges = "A very first call meets 503, random", []gauge{lostCalls(unbounded)}
	first.compare(t, atRandom)
}

func toFallback(t *testing.T) {
	const s = time.Second
	replicaHeading("A primary with one fallback, which the peers cannot be given")
	trial{
		name: "The primary hangs for 30 s", fault: hangs, timeout: attemptTimeout, from: 5 * s, until: 35 * s,
		rate: 300, duration: 55 * s, runs: 3, gauges: []gauge{lostCalls(0.1), slowAfter(s, 0.1), backAfter(15)},
	}.compare(t, byName)
}

// A pooledClient is a library on a pool. Each peer has the one that it uses by default.
type pooledClient struct {
	name string
	pool func() *http.Transport
	peer *library // It is nil for httpretry.

	// A pool that keeps two idle connections dials all the time over HTTP/1.1,
	// whatever lies above it.
	fewIdle bool
}

func pooledClients() []pooledClient {
	standard := http.DefaultTransport.(*http.Transport).Clone
	own := func() *http.Transport {
		return httpretry.NewClient().Transport.(*httpretry.Transport).Unwrap().(*http.Transport)
	}
	roomy := func() *http.Transport {
		pool := standard()
		pool.MaxIdleConnsPerHost = 100
		return pool
	}
	all := []pooledClient{{name: "`NewClient`", pool: own}, {name: "`Wrap`, 100 idle", pool: roomy}, {name: "`Wrap`, 2 idle", pool: standard, fewIdle: true}}
	for i, l := range libraries {
		switch i {
		case atOurs:
		case atRetryablehttp:
			its := func() *http.Transport { return retryablehttp.NewClient().HTTPClient.Transport.(*http.Transport) }
			all = append(all, pooledClient{name: l.name, pool: its, peer: &l})
		default:
			all = append(all, pooledClient{name: l.name, pool: standard, peer: &l})
		}
	}
	return all
}

func replicaHeading(title string) {
	columns := []string{"Scenario", "Protocol", "Target: at most"}
	for _, c := range pooledClients() {
		columns = append(columns, c.name)
	}
	heading(title, columns...)
}

// A replicaFault is what a replica does wrong.
type replicaFault int

const (
	answers503 replicaFault = iota
	isFlaky                 // It answers 15% of requests with 503.
	hangs                   // Its handler never answers.
	goesSilent              // Its connections, new ones too, carry nothing.
)

// A timeoutKind says what ends an attempt that gets no answer.
type timeoutKind int

const (
	deadlineOnly   timeoutKind = iota
	attemptTimeout             // The peers get their pool's timeout instead.
	poolTimeout                // It is ResponseHeaderTimeout.
)

// A balancer chooses the replica for each new connection. The first connection
// always goes to replica 0, so that no run misses the fault by luck.
type balancer int

const (
	roundRobin balancer = iota
	atRandom
	byName // Replica 0 is the primary, and replica 1 is the fallback.
)

// A trial is some traffic, and the fault that it meets.
type trial struct {
	name   string
	gauges []gauge
	runs   int

	needsIdle bool // No client can meet the target on a pool that keeps dialing.

	fault       replicaFault
	everywhere  bool          // Otherwise only replica 0 has the fault.
	from, until time.Duration // The fault lasts so long.

	rate     float64 // So many calls start each second, after a first one at once.
	duration time.Duration
	timeout  timeoutKind
	post     bool
	stream   bool // A download runs from the start until after the last call.

	protocol string
	balancer balancer
}

// compare prints a row for each protocol, with a figure for each balancer.
func (tr trial) compare(t *testing.T, balancers ...balancer) {
	t.Helper()
	for _, tr.protocol = range replicaProtocols {
		tr.printRow(t, func(c pooledClient) (tallies []*tally) {
			for _, tr.balancer = range balancers {
				tallies = append(tallies, tr.simulate(t, c))
			}
			return tallies
		})
	}
}

func (tr trial) printRow(t *testing.T, play func(pooledClient) []*tally) {
	t.Helper()
	var targets, cells []string
	for _, g := range tr.gauges {
		if g.most != unbounded {
			targets = append(targets, fmt.Sprintf(g.format, fmt.Sprint(g.most)))
		}
	}
	met := true
	for _, c := range pooledClients() {
		tallies := play(c)
		var parts []string
		for _, g := range tr.gauges {
			var figures []string
			for _, y := range tallies {
				figure := g.of(y)
				figures = append(figures, strconv.FormatFloat(math.Round(100*figure)/100, 'f', -1, 64))
				met = met && (!y.held || g.most == unbounded || figure <= g.most)
			}
			parts = append(parts, fmt.Sprintf(g.format, strings.Join(figures, " / ")))
		}
		cells = append(cells, strings.Join(parts, ", "))
	}
	row(append([]string{tr.name, tr.protocol, verdict(t, strings.Join(targets, ", "), met)}, cells...)...)
}

// simulate plays every run in virtual time. Each client meets the same traffic.
func (tr trial) simulate(t *testing.T, c pooledClient) *tally {
	t.Helper()
	if c.peer != nil { // The peers get fewer runs, which saves minutes.
		tr.runs /= 3
	}
	excused := tr.needsIdle && c.fewIdle && tr.protocol == "HTTP/1.1"
	y := &tally{trial: tr, held: c.peer == nil && !excused}
	for seed := range uint64(tr.runs) {
		synctest.Test(t, func(*testing.T) {
			n := newNetwork(y, seed)
			defer n.close()
			pool := c.pool()
			pool.DialContext = n.dial
			y.drive(tr.client(c, pool, n.server), tr.scheme()+primaryHost, seed)
		})
	}
	return y
}

func (tr trial) scheme() string {
	if tr.protocol == "HTTP/2" {
		return "https://"
	}
	return "http://"
}

func (tr trial) client(c pooledClient, pool *http.Transport, server *httptest.Server) http.RoundTripper {
	pool.Proxy, pool.Protocols = nil, server.Config.Protocols
	if server.TLS != nil {
		roots := x509.NewCertPool()
		roots.AddCert(server.Certificate())
		pool.TLSClientConfig = &tls.Config{RootCAs: roots, ServerName: primaryHost}
	}
	config := httpretry.Config{Base: pool}
	switch {
	case tr.timeout == attemptTimeout && c.peer == nil:
		config.Policy.AttemptTimeout = replicaTimeout
	case tr.timeout != deadlineOnly:
		pool.ResponseHeaderTimeout = replicaTimeout
	}
	if c.peer != nil {
		return c.peer.client(pool)
	}
	if tr.balancer == byName {
		config.Hosts = map[string]httpretry.Policy{primaryHost: {Fallbacks: []string{tr.scheme() + fallbackHost}}}
	}
	return must(httpretry.New(config))
}

func (tr trial) serve(l net.Listener, h http.HandlerFunc) *httptest.Server {
	server := &httptest.Server{Listener: l, EnableHTTP2: true, Config: &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}}
	switch tr.protocol {
	case "HTTP/2":
		server.StartTLS()
		return server
	case "h2c":
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
	}
	server.Start()
	return server
}

// A tally is what the callers and the replicas saw in all the runs of a trial.
type tally struct {
	trial
	held bool // The targets apply to this client.

	mu                  sync.Mutex
	calls               []callRecord
	dials, repeats, cut int // Only dials during the fault count.
}

type callRecord struct {
	began, took time.Duration
	lost, away  bool // It ended without a 200; the fallback answered it.
}

func (y *tally) update(f func()) {
	y.mu.Lock()
	defer y.mu.Unlock()
	f()
}

// drive makes the calls of one run, at random moments, and waits for them.
func (y *tally) drive(transport http.RoundTripper, url string, seed uint64) {
	var callers sync.WaitGroup
	defer callers.Wait()
	if y.stream {
		resp := must(transport.RoundTrip(must(http.NewRequest(http.MethodGet, url+"/stream", nil))))
		callers.Go(func() {
			defer resp.Body.Close()
			if _, err := io.Copy(io.Discard, resp.Body); err != nil {
				y.update(func() { y.cut++ })
			}
		})
	}
	start, random := time.Now(), rand.New(rand.NewPCG(seed, 0))
	for id, next := 0, time.Duration(0); next <= y.duration; id++ {
		time.Sleep(next - time.Since(start))
		callers.Go(func() { y.call(transport, fmt.Sprint(url, "/", id), start) })
		next += time.Duration(random.ExpFloat64()/max(y.rate, 1)*float64(time.Second)) + 1
	}
}

func (y *tally) call(transport http.RoundTripper, url string, start time.Time) {
	ctx, cancel := context.WithTimeout(context.Background(), replicaDeadline)
	defer cancel()
	method, body := http.MethodGet, io.Reader(nil)
	if y.post {
		method, body = http.MethodPost, strings.NewReader(`{"amount":100}`)
	}
	c := callRecord{began: time.Since(start), lost: true}
	if resp, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, method, url, body))); err == nil {
		c.lost, c.away = resp.StatusCode != http.StatusOK, resp.Request.URL.Host == fallbackHost
		_ = resp.Body.Close()
	}
	c.took = time.Since(start) - c.began
	y.update(func() { y.calls = append(y.calls, c) })
}

// percent is the share that match, of the calls begun from grace into the fault
// until its end.
func (y *tally) percent(grace time.Duration, match func(callRecord) bool) float64 {
	var all, matching float64
	for _, c := range y.calls {
		if c.began >= y.from+grace && c.began <= y.until {
			if all++; match(c) {
				matching++
			}
		}
	}
	return 100 * matching / all
}

// A gauge is one figure of a tally, and the most that our target allows.
type gauge struct {
	format string
	of     func(*tally) float64
	most   float64
}

var (
	newConnections = gauge{"%s dials a second", func(y *tally) float64 { return float64(y.dials) / float64(y.runs) / (y.until - y.from).Seconds() }, 1}
	repeatedCalls  = gauge{"%s repeats", func(y *tally) float64 { return float64(y.repeats) / float64(y.runs) }, 0}
	cutStreams     = gauge{"%s streams cut", func(y *tally) float64 { return float64(y.cut) }, 0}
)

func lostCalls(most float64) gauge {
	return gauge{"%s%% lost", func(y *tally) float64 { return y.percent(0, func(c callRecord) bool { return c.lost }) }, most}
}

func lostAfter(grace time.Duration, most float64) gauge {
	return gauge{fmt.Sprintf("%%s%%%% lost after %.0f s", grace.Seconds()), func(y *tally) float64 {
		return y.percent(grace, func(c callRecord) bool { return c.lost })
	}, most}
}

// slowAfter counts the calls that paid the timeout, as each probe does.
func slowAfter(grace time.Duration, most float64) gauge {
	return gauge{fmt.Sprintf("%%s%%%% slow after %.0f s", grace.Seconds()), func(y *tally) float64 {
		return y.percent(grace, func(c callRecord) bool { return c.took >= replicaTimeout })
	}, most}
}

// backAfter is the longest that any run went on using the fallback needlessly.
func backAfter(most float64) gauge {
	return gauge{"back in %s s", func(y *tally) (seconds float64) {
		for _, c := range y.calls {
			if c.away {
				seconds = max(seconds, (c.began - y.until).Seconds())
			}
		}
		return seconds
	}, most}
}

// A network is the balancer and the replicas of one run. One server plays every
// replica, and tells them apart by a connection's local address.
type network struct {
	*tally
	server   *httptest.Server
	start    time.Time
	accepted chan net.Conn
	open     context.Context
	shut     context.CancelFunc

	// The tally's lock guards these.
	choices, flakes *rand.Rand
	made            int
	seen            map[string]bool
}

func newNetwork(y *tally, seed uint64) *network {
	n := &network{
		tally: y, start: time.Now(), accepted: make(chan net.Conn), seen: map[string]bool{},
		choices: rand.New(rand.NewPCG(seed, 1)), flakes: rand.New(rand.NewPCG(seed, 2)),
	}
	n.open, n.shut = context.WithCancel(context.Background())
	n.server = y.serve(n, n.handle)
	return n
}

func (n *network) close() {
	n.shut()
	n.server.Close()
	time.Sleep(time.Hour) // Every library's timers run out.
}

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.open.Done():
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error   { return nil }
func (n *network) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (n *network) inFault() bool {
	now := time.Since(n.start)
	return now >= n.from && now < n.until
}

func (n *network) has(f replicaFault, replica int) bool {
	return n.fault == f && (n.everywhere || replica == 0) && n.inFault()
}

func (n *network) handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/stream" {
		w.(http.Flusher).Flush()
		time.Sleep(n.duration + replicaDeadline)
		return
	}
	replica, unlucky := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).Port, false
	n.update(func() {
		if n.seen[r.URL.Path] {
			n.repeats++
		}
		n.seen[r.URL.Path], unlucky = true, n.flakes.Float64() < 0.15
	})
	_, _ = io.Copy(io.Discard, r.Body)
	switch {
	case n.has(hangs, replica):
		<-r.Context().Done()
	case n.has(answers503, replica), n.has(isFlaky, replica) && unlucky:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	time.Sleep(replicaWork)
}

type replicaConn struct {
	net.Conn
	replica int
}

func (c replicaConn) LocalAddr() net.Addr { return &net.TCPAddr{Port: c.replica} }

func (n *network) dial(_ context.Context, _, address string) (net.Conn, error) {
	replica := n.choose(address)
	time.Sleep(2 * replicaDelay)
	client, front := net.Pipe()
	back, server := net.Pipe()
	select {
	case n.accepted <- replicaConn{server, replica}:
	case <-n.open.Done():
		return nil, net.ErrClosed
	}
	context.AfterFunc(n.open, func() { _, _ = front.Close(), back.Close() })
	go n.carry(back, front, replica)
	go n.carry(front, back, replica)
	return client, nil
}

func (n *network) choose(address string) (replica int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inFault() {
		n.dials++
	}
	switch n.made++; {
	case strings.HasPrefix(address, fallbackHost):
		return 1
	case n.balancer == byName || n.made == 1:
		return 0
	case n.balancer == atRandom:
		return n.choices.IntN(replicaCount)
	}
	return (n.made - 1) % replicaCount
}

// carry gives a connection what net.Pipe lacks: a buffer and a delay.
func (n *network) carry(to, from net.Conn, replica int) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 256)
	defer close(packets)
	go func() {
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
		_ = to.Close()
	}()
	for buffer := make([]byte, 4096); ; {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !n.has(goesSilent, replica) {
			packets <- packet{slices.Clone(buffer[:size]), time.Now().Add(replicaDelay)}
		}
	}
}

// secondAddress runs on loopback and the real clock, since it needs the real
// dialer. It listens on 127.0.0.2, which Linux has without being asked.
func secondAddress(t *testing.T) {
	standard := net.DefaultResolver
	defer func() { net.DefaultResolver = standard }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerDNS(server)
		return client, nil
	}}

	replicaHeading("A name with two addresses; the target is for `NewClient`")
	for _, tr := range []trial{
		{name: "The first answers 503", gauges: []gauge{lostCalls(0.2)}},
		{name: "The first hangs", fault: hangs, timeout: attemptTimeout, gauges: []gauge{lostCalls(1)}},
	} {
		tr.rate, tr.duration, tr.until = 100, 10*time.Second, time.Minute
		for _, tr.protocol = range replicaProtocols {
			url, server, stop := tr.serveTwoAddresses()
			var all sync.WaitGroup
			tallies := map[string][]*tally{}
			for i, c := range pooledClients() {
				y, pool := &tally{trial: tr, held: i == 0}, c.pool()
				tallies[c.name] = []*tally{y}
				all.Go(func() { y.drive(tr.client(c, pool, server), url, 0) })
			}
			all.Wait()
			stop()
			tr.printRow(t, func(c pooledClient) []*tally { return tallies[c.name] })
		}
	}
}

func (tr trial) serveTwoAddresses() (url string, first *httptest.Server, stop func()) {
	stopped := make(chan struct{})
	first = tr.serve(must(net.Listen("tcp", "127.0.0.1:0")), func(w http.ResponseWriter, r *http.Request) {
		if tr.fault == hangs {
			select {
			case <-r.Context().Done():
			case <-stopped:
			}
		}
		time.Sleep(replicaWork)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	port := fmt.Sprint(":", first.Listener.Addr().(*net.TCPAddr).Port)
	second := tr.serve(must(net.Listen("tcp", "127.0.0.2"+port)), func(http.ResponseWriter, *http.Request) { time.Sleep(replicaWork) })
	return tr.scheme() + "replicas.test." + port, first, func() {
		close(stopped)
		first.Close()
		second.Close()
	}
}

// answerDNS answers one query as over TCP (RFC 1035, 4.1 and 4.2.2). Every name has
// the addresses 127.0.0.1 and 127.0.0.2, in that order.
func answerDNS(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	const header, typeA, answerCountAt = 12, 1, 7
	afterName := header + bytes.IndexByte(query[header:], 0) + 1
	reply := slices.Concat(query[:2], []byte{0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:afterName+4])
	if binary.BigEndian.Uint16(query[afterName:]) == typeA {
		for _, last := range []byte{1, 2} {
			reply = append(reply, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, last)
			reply[answerCountAt]++
		}
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}
