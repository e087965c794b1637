package conns

import (
	"maps"
	"net"
	"net/http/httptrace"
	"sync"
	"time"
)

// Retiring a connection takes a token, so that an outage does not become a storm
// of handshakes.
const (
	// maxTokens lets one call try a new connection for each of its attempts.
	maxTokens = 5
	// tokenEvery is the rate of new connections while they do no better.
	tokenEvery = 2 * time.Second
	// tokensPerSuccess lets a large pool leave a sick replica within a second,
	// while the other replicas work.
	tokensPerSuccess = 0.25
)

// A connection is retired after this many failures in a row. Where connections
// often recover by themselves, two in a row are chance.
const (
	streakIfSick  = 2
	streakIfFlaky = 4
)

// Failures follow connections when fewer than this share of them are followed by
// a success on the same connection. The share is averaged over recoveryWindow.
const (
	sickBelow      = 0.1
	flakyAbove     = 0.5
	recoveryWindow = 16
)

const (
	// maxSuspects bounds the connections and addresses remembered for one origin.
	// Most of them have been closed by the time there are so many.
	maxSuspects = 512
	// closingTakes is far longer than Request.Close needs to take effect. A
	// connection that is still in use after that has missed it.
	closingTakes = time.Second
	// avoidFor is how long an address that failed is dialed last.
	avoidFor = 30 * time.Second
)

// A record has the connections and addresses of one origin that have failed.
type record struct {
	mu        sync.Mutex
	suspects  map[connID]suspect
	addresses map[string]time.Time // Each failed at that time.
	tokens    float64
	failedAt  time.Time
	recovery  float64
	closeNext bool // The next attempt is to carry Request.Close.
	alone     bool // No attempt has started since the last that carried it.
	expected  int  // So is the next, if it has this number and so is likely of the same call.
	retired   Retirements
}

type suspect struct {
	streak      int
	since       time.Time
	retired     bool
	multiplexed bool
	closing     bool // A request with Close has been meant for it, at since.
}

func newRecord(origin string) *record {
	return &record{
		suspects: map[connID]suspect{}, addresses: map[string]time.Time{},
		tokens: maxTokens, failedAt: time.Now(), retired: Retirements{Origin: origin},
	}
}

type failure struct {
	health    Health
	conn      net.Conn
	address   string
	fresh     bool // The connection has never had a success.
	exclusive bool // It is HTTP/1.
	latest    bool // It is the one that net/http last chose.
	closes    bool // The attempt carried Close.
	number    int
}

func (r *record) failed(f failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.tokens = min(r.tokens+float64(now.Sub(r.failedAt))/float64(tokenEvery), maxTokens)
	r.failedAt = now
	r.trim(now)

	if f.health == Lost || (f.exclusive && f.health == Hung) { // net/http has closed it.
		if f.fresh || f.health == Hung {
			r.addresses[f.address] = now
		}
		return
	}
	id := identity(f.conn)
	s := r.suspects[id]
	if s.retired {
		// A lone caller's next attempt will dial. If it carries Close too, each of its
		// attempts reaches another replica, and not every second one.
		if f.closes && !f.exclusive && r.alone {
			r.addresses[f.address], r.expected = now, f.number+1
		}
		return
	}
	if s.streak > 0 {
		r.recovery -= r.recovery / recoveryWindow
	}
	s.streak, s.since, s.multiplexed = s.streak+1, now, !f.exclusive
	if r.condemns(s, f) {
		r.addresses[f.address] = now
		// If net/http has moved on to another connection, Close would hit that one.
		if s.retired = r.spend(now); s.retired && s.multiplexed && f.latest {
			s.closing, r.closeNext = true, true
		}
	}
	r.suspects[id] = s
}

func (r *record) condemns(s suspect, f failure) bool {
	switch {
	case f.health >= Hung:
		return true
	case r.recovery > flakyAbove:
		return s.streak >= streakIfFlaky
	}
	return f.fresh || s.streak >= streakIfSick
}

// spend takes a token for a retirement, if there is one.
func (r *record) spend(now time.Time) bool {
	if r.tokens < 1 {
		return false
	}
	r.tokens--
	if r.retired.Count == 0 {
		r.retired.Since = now
	}
	r.retired.Count++
	r.retired.Last = now
	return true
}

// trim keeps the maps small. A suspect that has not failed for long is closed or
// idle, and if it is used again it only has to fail again.
func (r *record) trim(now time.Time) {
	for age := forgetAfter; len(r.suspects) >= maxSuspects; age /= 2 {
		maps.DeleteFunc(r.suspects, func(_ connID, s suspect) bool { return now.Sub(s.since) >= age })
	}
	if len(r.addresses) >= maxSuspects {
		clear(r.addresses)
	}
}

func (r *record) succeeded(conn net.Conn, address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := identity(conn)
	if s, ok := r.suspects[id]; ok && !s.retired {
		delete(r.suspects, id)
		r.recovery += (1 - r.recovery) / recoveryWindow
	}
	delete(r.addresses, address)
	if r.recovery < sickBelow {
		r.tokens = min(r.tokens+tokensPerSuccess, maxTokens)
	}
}

// offered reports whether the attempt should close the connection that it has been
// given, unused. That is how an HTTP/1 connection is retired. HTTP/2 gives no such
// chance, but takes no new streams on a connection once a request with Close has
// used it, and lets the running ones finish. With closes, the attempt is one.
func (r *record) offered(info httptrace.GotConnInfo, closes bool) (decline bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := identity(info.Conn)
	if !info.Reused {
		delete(r.suspects, id)
	}
	s := r.suspects[id]
	unclosed := s.retired && s.multiplexed && (!s.closing || time.Since(s.since) > closingTakes)
	if closes || unclosed {
		r.suspects[id] = suspect{retired: true, multiplexed: true, closing: true, since: time.Now()}
		r.closeNext = r.closeNext || !closes
	}
	return s.retired && !s.multiplexed
}

// takeClose reports whether the attempt that is starting is to carry Close.
func (r *record) takeClose(number int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.alone = r.closeNext || (number == r.expected && r.spend(time.Now()))
	r.closeNext, r.expected = false, 0
	return r.alone
}

// avoided returns the addresses that have lately failed, and when.
func (r *record) avoided() map[string]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.addresses, func(_ string, failed time.Time) bool { return time.Since(failed) > avoidFor })
	return maps.Clone(r.addresses)
}

func (r *record) quietFor() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.failedAt)
}
