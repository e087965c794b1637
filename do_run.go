package httpretry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/origin"
)

// A run is one run of the function given to [Do]. The requests that the function makes
// tell it what another run would repeat. They tell every enclosing run too.
type run struct {
	ctx   scope // what the function gets
	outer *run  // run of an enclosing Do; nil if there is none

	mu        sync.Mutex
	unsafe    int       // requests that may have had an effect, and must not be repeated
	applied   bool      // a write, safe or not, may have been applied
	notBefore time.Time // a server asked for no request until then
	keys      keyLedger
	newKey    bool // a write was not sent, because it had a new key
}

// newRun begins the run that follows previous, which is nil for the first.
func newRun(ctx context.Context, outer *scope, attempt int, previous *run) *run {
	r := &run{outer: outer.enclosingRun()}
	r.ctx.init(ctx, outer, attempt)
	r.ctx.run = r
	if previous != nil {
		previous.mu.Lock()
		defer previous.mu.Unlock()
		r.keys = previous.keys.next()
	}
	return r
}

// update calls f for r and for every run around it, under that run's lock.
func (r *run) update(f func(*run)) {
	for ; r != nil; r = r.outer {
		r.mu.Lock()
		f(r)
		r.mu.Unlock()
	}
}

func (r *run) repeatable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unsafe == 0
}

func (r *run) wrote() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applied
}

func (r *run) changedKey() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.newKey
}

// namedWait returns what is left of the longest wait that a server named.
func (r *run) namedWait() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(time.Until(r.notBefore), 0)
}

var errNewKey = Permanent(errors.New("httpretry: request not sent: an earlier run of Do may have applied it under another idempotency key"))

// joinRun tells any enclosing Do that the request begins, since Do must know of it even
// while it is under way. It reports whether the request may be sent.
func (rt *roundTrip) joinRun() bool {
	inside := rt.scope.enclosingRun()
	if inside == nil || !rt.writes() {
		return true
	}
	write := rt.keyedWrite()
	allowed := true
	var host string
	inside.update(func(r *run) {
		allowed = allowed && r.keys.allows(write)
		host = cmp.Or(host, r.keys.hosts[write])
	})
	if host != "" {
		rt.stayAt(host)
	}
	inside.update(func(r *run) {
		if allowed {
			r.keys.add(write)
		} else {
			r.newKey = true
		}
		if rt.safety != always {
			r.unsafe++
		}
	})
	return allowed
}

// leaveRun tells any enclosing Do how the request ended.
func (rt *roundTrip) leaveRun(last outcome) {
	inside := rt.scope.enclosingRun()
	if inside == nil {
		return
	}
	// A 307 or 308 says to send the request elsewhere, so it was not applied here.
	redirected := last.status == http.StatusTemporaryRedirect || last.status == http.StatusPermanentRedirect
	applied := rt.notes.maybeApplied || (rt.notes.lastUnknown && !redirected)
	turnedDown := last.healthy && (last.refused() || redirected) && !rt.notes.maybeApplied
	accepted := last.healthy && !last.refused() // A refused repeat says nothing of the sends before it.
	harmless := last.skipped != "" || turnedDown || !rt.unsafeAfter(last)
	added := rt.writes() && last.skipped != ReasonUnsafe // joinRun has put it in the ledgers.
	wait := last.wait
	if last.failed() && !last.transient && rt.last.Response != nil {
		wait = retryAfter(rt.last.Response.Header)
	}
	notBefore := time.Now().Add(wait)

	inside.update(func(r *run) {
		if rt.safety != always {
			r.unsafe-- // This undoes joinRun.
		}
		if !harmless {
			r.unsafe++
		}
		if applied {
			r.keys.place(rt.keyedWrite(), rt.notes.host)
		} else if added {
			r.keys.remove(rt.keyedWrite())
		}
		if added && (accepted || !r.keys.mayBeApplied(rt.keyedWrite())) {
			r.keys.answer(rt.keyedWrite())
		}
		r.applied = r.applied || applied
		if notBefore.After(r.notBefore) {
			r.notBefore = notBefore
		}
	})
}

// keyedWrite leaves out the query and the body, which may hold a time or a signature
// that differs from run to run.
func (rt *roundTrip) keyedWrite() keyedWrite {
	req := rt.req
	return keyedWrite{target: rt.method + " " + origin.Name(req.URL) + req.URL.Path, key: rt.policy.idempotencyKey(req)}
}
