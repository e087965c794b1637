package conns

import (
	"maps"
	"net/http"
	"sync"
	"time"
)

// Retiring a connection takes a token.
const (
	// maxTokens lets one call try a new connection for each of its attempts.
	maxTokens = 5
	// tokenEvery is the rate of new connections while they do no better.
	tokenEvery = 2 * time.Second
	// tokensPerSuccess lets a large pool leave a sick replica within a second,
	// while the other replicas work.
	tokensPerSuccess = 0.25
)

const (
	// streakIfSick failures in a row condemn a connection.
	streakIfSick = 2
	// streakIfFlaky replaces that where connections recover by themselves, so that two in a row are chance.
	streakIfFlaky = 4
	// evidenceLasts is how long a recovery or a success goes on speaking for an origin.
	evidenceLasts = 10 * time.Second
	// minSilence is how long a connection must give no success before deadlines count
	// against it. A shorter deadline may pass at any healthy server.
	minSilence = time.Second

	// avoidFor is how long an address that failed is dialed last.
	avoidFor = 30 * time.Second
	// maxEntries bounds each map of a record. Most of so many entries are out of date.
	maxEntries = 512
)

// A record has the connections, endpoints and addresses of one origin that have failed.
type record struct {
	keep bool // never retire a connection

	mu          sync.Mutex
	suspects    map[connID]suspect
	windows     windows
	failing     map[endpoint]time.Time // when each endpoint began to fail, if it has not succeeded since
	addresses   map[string]time.Time   // when each address last failed
	failedAt    time.Time              // the origin's latest failure
	succeededAt time.Time              // the origin's latest success; zero if there was none since the record was made
	recoveredAt time.Time              // the latest success on a connection that was a suspect
	unstuckAt   time.Time              // the latest retirement for a window that may be spent
	unstickGap  time.Duration          // least time from that to the next
	tokens      float64                // as of failedAt
	retired     Retirements
	exit        exit
}

// An endpoint is a method and the hash of a path, without its identifiers.
type endpoint struct {
	method string
	path   uint32
}

// A suspect is a connection whose latest answers were failures.
type suspect struct {
	streak   int       // failures in a row
	since    time.Time // when the first of them began to wait; zero for HTTP/1
	failedAt time.Time // when the last of them ended
	retired  bool
}

// A report is how one attempt fared on its connection.
type report struct {
	health    Health
	conn      connID
	address   string // the peer's; empty if unknown
	endpoint  endpoint
	fresh     bool            // the connection had not been used before
	exclusive bool            // the connection speaks HTTP/1
	since     time.Time       // when the attempt began to wait on it; zero for HTTP/1
	detour    *http.Transport // pool that the connection belongs to; nil for the base transport's
}

func newRecord(origin string, keep bool) *record {
	return &record{
		keep:      keep,
		suspects:  map[connID]suspect{},
		windows:   windows{},
		failing:   map[endpoint]time.Time{},
		addresses: map[string]time.Time{},
		failedAt:  time.Now(),
		tokens:    maxTokens,
		retired:   Retirements{Origin: origin},
	}
}

// failed records a failure, and reports whether that has retired its connection.
func (r *record) failed(f report) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.noteFailure()
	if f.fresh && !f.exclusive { // The record may be newer than the connection.
		r.windows.open(f.conn)
	}
	if r.endpointIsBroken(f.endpoint, now) {
		return false
	}
	gaveUp := f.health == Hung || f.health == Late
	if f.health == Lost || (f.exclusive && gaveUp) { // net/http has closed the connection.
		if f.fresh || gaveUp {
			r.addresses[f.address] = now
		}
		return false
	}
	s := r.suspects[f.conn]
	if s.retired || f.detour != r.exit.detour { // Calls have left the connection already.
		return false
	}

	if s.streak == 0 {
		s.since = f.since
	}
	s.streak++
	s.failedAt = now
	if r.condemns(s, f, now) {
		r.addresses[f.address] = now
		s.retired = r.spendToken(now)
	}
	r.suspects[f.conn] = s
	return s.retired
}

// endpointIsBroken notes a failure of e, and reports whether other endpoints have
// succeeded since e began to fail, and lately.
func (r *record) endpointIsBroken(e endpoint, now time.Time) bool {
	began, ok := r.failing[e]
	if !ok {
		r.failing[e] = now
		return false
	}
	return r.succeededAt.After(began) && now.Sub(r.succeededAt) < evidenceLasts
}

func (r *record) condemns(s suspect, f report, now time.Time) bool {
	switch {
	case f.health == Hung || f.health == Misdirected:
		return true
	case f.health == Late:
		return s.streak >= streakIfSick && now.Sub(s.since) >= minSilence
	case r.flaky(now):
		return s.streak >= streakIfFlaky
	}
	return f.fresh || s.streak >= streakIfSick
}

func (r *record) flaky(now time.Time) bool { return now.Sub(r.recoveredAt) < evidenceLasts }

// spendToken counts a retirement, if one is allowed.
func (r *record) spendToken(now time.Time) bool {
	if r.keep || r.tokens < 1 {
		return false
	}
	r.tokens--
	r.countRetirement(now)
	return true
}

func (r *record) countRetirement(now time.Time) {
	if r.retired.Count == 0 {
		r.retired.Since = now
	}
	r.retired.Count++
	r.retired.Last = now
}

func (r *record) dialFailed(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addresses[address] = r.noteFailure()
}

// noteFailure brings the tokens up to date, makes room in the maps, and returns the time.
func (r *record) noteFailure() time.Time {
	now := time.Now()
	earned := float64(now.Sub(r.failedAt)) / float64(tokenEvery)
	r.tokens = min(r.tokens+earned, maxTokens)
	r.failedAt = now

	// A suspect that has not failed for long is closed or idle. If it is used again,
	// it only has to fail again.
	for age := forgetAfter; len(r.suspects) >= maxEntries; age /= 2 {
		maps.DeleteFunc(r.suspects, func(_ connID, s suspect) bool { return now.Sub(s.failedAt) >= age })
	}
	if len(r.failing) >= maxEntries {
		clear(r.failing)
	}
	if len(r.addresses) >= maxEntries {
		clear(r.addresses)
	}
	return now
}

func (r *record) succeeded(f report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.succeededAt = now
	delete(r.failing, f.endpoint)
	delete(r.addresses, f.address)

	if f.endpoint == r.exit.refuge.failed && f.conn != r.exit.refuge.conn { // The trouble is over, or was that replica's own.
		r.exit.setRefuge(refuge{})
	}

	s, suspected := r.suspects[f.conn]
	if suspected && (f.exclusive || !s.retired) {
		delete(r.suspects, f.conn)
		if f.exclusive || f.since.After(s.failedAt) { // A slow success from before the trouble is no recovery.
			r.recoveredAt = now
		}
	}
	if !r.flaky(now) {
		r.tokens = min(r.tokens+tokensPerSuccess, maxTokens)
	}
}

func (r *record) isRetired(conn connID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.suspects[conn].retired
}

// sending notes that a request, which may carry Close, is about to go to an HTTP/2 connection.
func (r *record) sending(conn connID, fresh, closes bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fresh { // Later requests on it may end before this one does.
		r.windows.open(conn)
	}
	r.exit.sending(conn, r.suspects[conn].retired, closes)
}

// failedAddresses returns the addresses that have lately failed, and when.
func (r *record) failedAddresses() map[string]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.addresses, func(address string, failedAt time.Time) bool {
		return address == "" || time.Since(failedAt) > avoidFor
	})
	return maps.Clone(r.addresses)
}

// neededFor returns how much longer the record must be kept, as things stand.
func (r *record) neededFor() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(forgetAfter-time.Since(r.failedAt), r.exit.neededFor())
}
