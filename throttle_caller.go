package httpretry

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/throttle"
)

// These methods make a quotaGate a [throttle.Caller].

func (q *quotaGate) Terms(queued int, latency time.Duration) throttle.Terms {
	now := time.Now()
	maxWait, maxPause := q.queueLimits(queued, now)
	if deadline, ok := q.ctx.Deadline(); ok {
		// The request needs time to be answered, or a long queue would send each call just too late.
		left := deadline.Sub(now)
		maxWait = min(maxWait, left-min(max(2*latency, min(left/10, maxMargin)), left/2))
	}
	terms := throttle.Terms{Deadline: now.Add(maxWait), MaxPause: maxPause, MaxStandstill: maxPause, Repeatable: q.survivesRefusal()}
	if q.policy.set.maxElapsed == 0 && q.outlastsDefaults() { // The default bounds each wait, and not their sum.
		terms.MaxStandstill = forever
	}
	terms.Movable = q.mayMove()
	return terms
}

// queueLimits returns how long the call may wait behind so many others, and the longest
// pause that it sits out. A limit that is unset never cuts short one that is set.
func (q *quotaGate) queueLimits(queued int, now time.Time) (maxWait, maxPause time.Duration) {
	settings := q.policy.Throttle
	elapsedIsSet := q.policy.set.maxElapsed != 0
	maxPause = q.policy.maxElapsed()
	maxWait = min(settings.MaxWait, forever)
	switch {
	case maxWait > 0 && elapsedIsSet:
		return maxWait, maxPause
	case maxWait > 0:
		return maxWait, maxWait
	case elapsedIsSet:
		return q.timeLeft(now), maxPause
	case settings.Rate > 0, q.outlastsDefaults():
		return forever, maxPause
	case queued < throttle.LongQueue && !q.inHandler(now):
		return forever, maxPause
	}
	return q.timeLeft(now), maxPause
}

func (q *quotaGate) survivesRefusal() bool {
	refusal := outcome{status: http.StatusTooManyRequests}
	refusal.notApplied = slices.Contains(q.policy.NotApplied, refusal.status)
	retried := refusal.notApplied || slices.Contains(q.policy.Statuses, refusal.status)
	return retried && q.attempts+1 < q.maxAttempts && q.safety.allowsRepeat(refusal) && q.upload.Replayable()
}

func (q *quotaGate) Wait(ready <-chan struct{}, d time.Duration) bool {
	_, ok := q.waitUncounted(ready, d)
	return ok
}

func (q *quotaGate) Exempt() bool {
	current := q.engine.current()
	return current.others.version != q.policy.version && !current.match(q.req).throttled
}

func (q *quotaGate) Source() throttle.Source {
	// The source outlives the call, so it keeps only what chooses a policy, and no credential.
	e, u := q.engine, q.req.URL
	stub := &http.Request{Method: q.method, URL: &url.URL{Scheme: u.Scheme, Host: u.Host}}
	if q.policy.ownQuota {
		stub.URL.Path = u.Path
		stub.URL.RawPath = u.RawPath
		return func() throttle.Config { return e.current().match(stub).quotaConfig() }
	}
	return func() throttle.Config { return e.current().matchHost(stub.URL).quotaConfig() }
}

func (q *quotaGate) Throttled(d time.Duration) { q.waiting("throttle", d) }

func (q *quotaGate) Origin() string { return origin.Name(q.url) }

func (q *quotaGate) Policy() string { return q.policy.Name }

func (q *quotaGate) Context() context.Context { return q.ctx }

func (q *quotaGate) StoreReporter() func(error) {
	e, p := q.engine, q.policy
	ctx := context.WithoutCancel(q.ctx)
	return func(err error) {
		if err == nil {
			e.announce(ctx, p, Event{Kind: EventStoreUp})
			return
		}
		e.announce(ctx, p, Event{Kind: EventStoreDown, Err: err, Cause: outcome{err: err}.cause()})
	}
}
