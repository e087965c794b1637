package conns

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/origin"
)

// Health is what an attempt says of the server behind its connection.
type Health int

// The values of Health.
const (
	Unknown     Health = iota // the outcome says nothing of the server
	Good                      // the server gave a final answer that is no 5xx
	Lost                      // the connection broke, or was never made
	Failed                    // the server gave a status that is retried, or reset the stream
	Late                      // the attempt outlasted the caller's deadline
	Hung                      // the attempt outlasted a timeout
	Misdirected               // the server answered 421, so it is the wrong server
)

// Settings are what a [Use] needs to know besides the request.
type Settings struct {
	Origin  uint64          // hash of the request's origin
	Direct  *http.Transport // the base transport; nil unless that is itself a pool
	Resets  *atomic.Uint64  // from [Own.Resets], for a detour to add to; may be nil
	Timeout time.Duration   // the attempt's timeout; not positive if it has none
}

// A Use follows one attempt onto its connection. It is also a layer of the attempt's
// context, where the dialer finds it.
type Use struct {
	context.Context
	table    *Table
	settings Settings
	req      *http.Request   // the attempt's own copy
	detour   *http.Transport // pool that the attempt goes through; nil for the base transport

	mu      sync.Mutex // the dialer and the response body run on other goroutines
	conn    net.Conn   // where the latest send went; nil if there was none
	fresh   bool       // conn had not been used before
	since   time.Time  // when the attempt began to wait on conn; zero for HTTP/1
	mark    uint64     // count of conn's successes at that time
	address string     // last address that the dialer tried
}

type useKey struct{}

// Value finds the Use itself, as well as its parent's values.
func (u *Use) Value(key any) any {
	if key == (useKey{}) {
		return u
	}
	return u.Context.Value(key)
}

// Start readies u for req, which it may change. It returns the pool to use in place
// of the base transport, or nil.
func (u *Use) Start(ctx context.Context, table *Table, req *http.Request, settings Settings) (detour *http.Transport) {
	u.Context = ctx
	u.table = table
	u.settings = settings
	u.req = req
	r := table.find(settings.Origin)
	if r == nil {
		return nil
	}
	u.detour = r.takeDetour(settings.Direct)
	if len(req.Header["Upgrade"]) == 0 && r.takeClose() {
		req.Close = true
	}
	return u.detour
}

// Retired reports whether the HTTP/1 connection that is on offer should be closed unused.
func (u *Use) Retired(info httptrace.GotConnInfo) bool {
	r := u.table.find(u.settings.Origin)
	return r != nil && r.isRetired(idOf(info.Conn))
}

// Sending notes that the request is about to go to a connection. An exclusive
// connection is known to speak HTTP/1.
func (u *Use) Sending(info httptrace.GotConnInfo, exclusive bool) {
	u.mu.Lock()
	u.conn = info.Conn
	u.fresh = !info.Reused
	u.mu.Unlock()
	if exclusive {
		return
	}
	u.Waiting()
	if r := u.table.find(u.settings.Origin); r != nil {
		r.sending(idOf(info.Conn), !info.Reused, u.req.Close)
	}
}

// Waiting notes that the attempt begins to wait for the server. Only a success after
// this excuses the connection if the wait ends badly.
func (u *Use) Waiting() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.since = time.Now()
	u.mark = u.table.successes.mark(u.conn)
}

func (u *Use) dialing(address string) {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.address = address
}

func (u *Use) failedAddresses() map[string]time.Time {
	if u == nil {
		return nil
	}
	r := u.table.find(u.settings.Origin)
	if r == nil {
		return nil
	}
	return r.failedAddresses()
}

// Report takes in how the attempt has fared.
func (u *Use) Report(health Health, exclusive bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case health == Unknown:
	case u.conn == nil:
		u.reportDial(health)
	case health == Good:
		u.reportSuccess(exclusive)
	case exclusive || !u.table.successes.anySince(u.conn, u.mark):
		u.reportFailure(health, exclusive)
	}
}

// ReportAnswer follows Report, if the attempt got a response over HTTP/2. No excuse
// applies here, since a window is spent whoever is to blame.
func (u *Use) ReportAnswer(a Answer) {
	r := u.table.find(u.settings.Origin)
	if r == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conn == nil {
		return
	}
	report := u.report(Unknown, false)
	if r.answered(report, a) {
		r.leave(report, u.req.URL.Scheme, u.settings)
	}
}

func (u *Use) reportDial(health Health) {
	if health == Good || u.address == "" {
		return
	}
	if r := u.table.open(u.settings.Origin, u.req.URL); r != nil {
		r.dialFailed(u.address)
	}
}

func (u *Use) reportSuccess(exclusive bool) {
	if !exclusive {
		u.table.successes.add(u.conn)
	}
	if r := u.table.find(u.settings.Origin); r != nil {
		r.succeeded(u.report(Good, exclusive))
	}
}

func (u *Use) reportFailure(health Health, exclusive bool) {
	if health == Hung && !exclusive && time.Since(u.since) < u.settings.Timeout/2 {
		health = Late // Most of the time went to getting the connection.
	}
	r := u.table.open(u.settings.Origin, u.req.URL)
	if r == nil {
		return
	}
	report := u.report(health, exclusive)
	if r.failed(report) && !exclusive {
		r.leave(report, u.req.URL.Scheme, u.settings)
	}
}

func (u *Use) report(health Health, exclusive bool) report {
	return report{
		health:    health,
		conn:      idOf(u.conn),
		address:   addressOf(u.conn),
		endpoint:  endpoint{u.req.Method, origin.HashPath(u.req.URL)},
		fresh:     u.fresh,
		exclusive: exclusive,
		since:     u.since,
		detour:    u.detour,
	}
}
