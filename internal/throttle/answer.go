package throttle

import (
	"time"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

// A Result is what an attempt's outcome means for the quota.
type Result int

// The results.
const (
	Unknown         Result = iota // the outcome says nothing of the quota, as with a cache hit or no response
	Served                        // the server counted the request, whatever it made of it
	Limited                       // the server refused it, because of the quota
	EndpointLimited               // the server refused it, because of a limit on its [Endpoint] alone
	Failed                        // the server had a failure
)

// An Answer is what the throttle needs to know of a response.
type Answer struct {
	Result  Result
	Wait    time.Duration      // wait that a refusal or failure named; zero for none
	Quota   ratelimit.Quota    // what the quota headers say
	Buckets *ratelimit.Buckets // nil unless the response describes some
}

// answered gives back the slot of t's attempt, and learns from its answer.
func (l *limiter) answered(t *Ticket, a *Answer, now time.Time) {
	l.advance(now)
	p := &l.pause
	wasPaused, refusedProbes := p.active(), p.refusedProbes
	isProbe := p.probing() && t.attempt == p.probe.attempt
	if t.attempt != 0 {
		l.concurrency.inFlight--
		t.attempt = 0
	}
	bucketsChanged, explained := l.buckets.answered(t, a, now)

	switch a.Result {
	case Served:
		l.served(t, a, isProbe, now)
	case Limited:
		l.limited(t, a, isProbe, explained, now)
	case Failed:
		l.failed(t, a, isProbe, now)
	}
	if isProbe && p.probing() { // The answer was no evidence, so the wait stands, and no more than that.
		if p.probe.early {
			p.probe = probe{}
		} else {
			l.resume(now)
		}
	}

	// A review walks the whole queue, so a short pause must be confirmed first.
	beganLong := !wasPaused && p.until.Sub(now) > shortWait
	if bucketsChanged || beganLong || p.refusedProbes > refusedProbes {
		l.review(now)
	}
}

func (l *limiter) served(t *Ticket, a *Answer, isProbe bool, now time.Time) {
	p := &l.pause
	l.healthy = true
	l.proven = true
	l.latency = average(l.latency, now.Sub(t.sent))
	l.noise.served()
	if isProbe {
		if p.cause == spentQuota && p.probe.early && a.Quota.Wait > 0 {
			l.lenient = true
		}
		l.resume(now)
	}
	if a.Buckets != nil { // They say more than the counts do.
		return
	}
	l.learned.served(a.Quota.Remaining, l.concurrency.inFlight, now)
	if a.Quota.Wait > 0 && !l.lenient && !p.active() && !t.sent.Before(p.lastBegan) {
		p.extend(t, spentQuota, a.Quota.Wait, now)
	}
}

func (l *limiter) failed(t *Ticket, a *Answer, isProbe bool, now time.Time) {
	// A single 503 may come from one bad replica, so it takes two failures in a row
	// to pause every call.
	wait := a.Quota.Wait
	if !l.healthy {
		wait = a.Wait
	}
	l.healthy = false
	if wait > 0 {
		l.pauseQuota(t, outage, wait, isProbe, now)
	}
}

func (l *limiter) limited(t *Ticket, a *Answer, isProbe, explained bool, now time.Time) {
	p := &l.pause
	l.healthy = false
	l.lenient = false
	t.refusals++
	stale := !p.active() && t.sent.Before(p.lastBegan) // The last pause has dealt with its wave.
	if !stale {
		l.learned.refused(l.weight(t.load))
	}
	if explained {
		if a.Wait > 0 {
			l.pauseQuota(t, lowBucket, a.Wait, isProbe, now)
		}
		return
	}
	if l.noise.explains(t.refusals > 1, now) && !p.active() {
		return
	}
	l.concurrency.refused(t.sent, l.latency, now)
	if stale {
		return
	}
	if t.refusals > 1 && !p.active() && l.learned.base > 0 && l.concurrency.inFlight == 0 {
		l.noise.pacedRetryRefused()
	}

	wait := a.Wait
	guessed := wait == 0 || (isProbe && !p.probe.early && p.refusedProbes > 0)
	if guessed && (isProbe || !p.active()) {
		wait = max(wait, p.guess(l.learned.base, now))
	}
	l.pauseQuota(t, refusal, wait, isProbe, now)
	p.guessed = guessed
	p.fineGrained = a.Wait > 0 && a.Wait < shortestWindow
	p.cause = refusal
}

// pauseQuota pauses the quota, because t was turned down.
func (l *limiter) pauseQuota(t *Ticket, why cause, wait time.Duration, isProbe bool, now time.Time) {
	p := &l.pause
	if isProbe {
		if p.probe.prompt && p.refusedProbes == 0 {
			l.noise.promptProbeRefused()
		}
		p.probeRefused(now)
	}
	p.extend(t, why, wait, now)
	p.lastRefusal = lastRefusal{sent: t.sent, took: now.Sub(t.sent), inFlight: l.concurrency.inFlight}
}
