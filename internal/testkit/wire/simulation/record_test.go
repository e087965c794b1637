package simulation_test

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// A record is what happened to one call in one trial.
type record struct {
	*call
	upload *upload
	report httpretry.Report

	roundTrips atomic.Int32 // of the library; more than one after a redirect
	endings    atomic.Int32 // events that ended one of those

	// The caller writes these, and the oracles read them once it has ended.
	ended    bool
	runs     int           // requests made; more than one only under Do
	took     time.Duration // until the response or the error
	status   int           // zero after an error
	err      error
	readErr  error
	complete bool // the response's body was read to a clean end

	mu       sync.Mutex
	arrivals []*arrival
	version  int // of the resource that the call asks for
}

// arrive enters r in the ledger, with the next of the call's faults.
func (r *record) arrive(req *http.Request) *arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := &arrival{
		fault:   fault{kind: behaves},
		host:    req.Host,
		conn:    wire.ConnOf(req),
		at:      time.Now(),
		key:     req.Header.Get("Idempotency-Key"),
		resumes: req.Header.Get("Range") != "",
	}
	if len(r.arrivals) < len(r.faults) {
		a.fault = r.faults[len(r.arrivals)]
	}
	if a.fault.kind == republishes {
		r.version++
	}
	r.arrivals = append(r.arrivals, a)
	return a
}

func (r *record) apply(a *arrival) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a.applied = true
}

func (r *record) currentVersion() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version
}

// ledger returns the arrivals in order, without those that resume a download.
func (r *record) ledger() []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ledger []arrival
	for _, a := range r.arrivals {
		ledger = append(ledger, *a)
	}
	return slices.DeleteFunc(ledger, func(a arrival) bool { return a.resumes })
}

// succeeded reports whether the caller got all that it wanted.
func (r *record) succeeded() bool { return r.status == http.StatusOK && r.readErr == nil }
