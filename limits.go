package httpretry

import (
	"cmp"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/budget"
)

// userLimits are the limits that a policy and those above it have set. A field is
// zero where the default applies, since an unset limit yields to one that is set.
type userLimits struct {
	maxAttempts int
	maxElapsed  time.Duration
	maxWait     time.Duration // Budget.MaxWait
	backoff     Backoff
	longBackoff bool // the default attempts under backoff outlast the default Budget.MaxWait
}

func (l userLimits) with(own Policy) userLimits {
	l.maxAttempts = cmp.Or(own.MaxAttempts, l.maxAttempts)
	l.maxElapsed = cmp.Or(own.MaxElapsed, l.maxElapsed)
	l.maxWait = cmp.Or(own.Budget.MaxWait, l.maxWait)
	l.backoff = own.Backoff.inherit(l.backoff)
	l.longBackoff = l.backoff.settled().longest(1, defaults.MaxAttempts-1) > defaults.Budget.MaxWait
	return l
}

// limitsSet reports whether the user has said how often or how long the call tries.
func (c *call) limitsSet() bool {
	if c.resuming || (c.scope != nil && c.scope.call.MaxAttempts != 0) {
		return true
	}
	return c.policy.set.maxAttempts != 0 || c.outlastsDefaults()
}

// outlastsDefaults reports whether the user has asked for more than the default limits give.
func (c *call) outlastsDefaults() bool {
	return c.maxAttempts > defaults.MaxAttempts || c.policy.set.maxElapsed != 0 || c.policy.set.longBackoff
}

// forever stands for no limit on a time, and is safe to compute with.
const forever = budget.Forever

// maxElapsed returns MaxElapsed as a duration that is safe to compute with.
func (p *policy) maxElapsed() time.Duration {
	if p.MaxElapsed == Off {
		return forever
	}
	return min(p.MaxElapsed, forever)
}

// A retryDeadline is the last moment at which an attempt may start, and why.
type retryDeadline struct {
	at     time.Time
	reason Reason // empty until the moment is known
}

// timeLeft returns how long the call may still wait. Its first use starts the clock
// of MaxElapsed.
func (c *call) timeLeft(now time.Time) time.Duration {
	if c.retryBy.reason == "" {
		c.retryBy = c.retryWithin(now, c.policy.maxElapsed())
	}
	return c.retryBy.at.Sub(now)
}

// deadlineForRetry returns when the retry after last must start. An unset MaxElapsed
// yields to the limits that are set.
func (c *call) deadlineForRetry(last outcome, now time.Time) retryDeadline {
	p := c.policy
	pauseCovered := p.coversPause(last)
	yields := pauseCovered || c.limitsSet() || p.set.maxWait > defaults.Budget.MaxWait
	if p.set.maxElapsed != 0 || !yields {
		c.timeLeft(now) // This sets retryBy, if it is not yet set.
		return c.retryBy
	}
	c.retryBy = retryDeadline{} // A wait in the throttle counts afresh.
	switch {
	case last.wait <= defaults.MaxElapsed:
		return c.retryWithin(now, forever)
	case !pauseCovered:
		return c.retryWithin(now, defaults.MaxElapsed)
	case last.wait > p.Throttle.MaxWait:
		by := c.retryWithin(now, p.Throttle.MaxWait)
		if by.reason == ReasonElapsed { // The limit to raise is the throttle's.
			by.reason = ReasonThrottled
		}
		return by
	}
	return c.retryWithin(now, forever)
}

// coversPause reports whether last may pause a quota, for a time that Throttle.MaxWait says to sit out.
func (p *policy) coversPause(last outcome) bool {
	unavailable := last.status != 0 && last.blame == blameServer && last.wait > 0
	if !p.throttled || (!last.rateLimited() && !unavailable) {
		return false
	}
	maxWait := p.Throttle.MaxWait
	return maxWait > defaults.MaxElapsed || (last.wait > 0 && last.wait <= maxWait)
}

// maxMargin bounds how long before its deadline a call stops waiting, so that
// the caller still has time to read the last response.
const maxMargin = 100 * time.Millisecond

// retryWithin returns the moment that is d from now, or the caller's deadline less a
// margin if that comes first.
func (c *call) retryWithin(now time.Time, d time.Duration) retryDeadline {
	if deadline, ok := c.ctx.Deadline(); ok {
		if c.margin == 0 {
			c.margin = min(deadline.Sub(now)/10, maxMargin)
		}
		if at := deadline.Add(-c.margin); at.Sub(now) < d {
			return retryDeadline{at, ReasonDeadline}
		}
	}
	return retryDeadline{now.Add(d), ReasonElapsed}
}

// A patience bounds the waits that we choose: the adaptive backoff and the queue.
type patience struct {
	left      time.Duration
	reason    Reason // where the bound comes from; empty until that is known
	inHandler bool
}

const (
	// handlerPatience is the patience of a call made while serving a request. Its caller
	// has a client of its own waiting, and holds a connection and a goroutine meanwhile.
	handlerPatience = 2 * time.Second

	// maxHandlerTime is the longest deadline that a request being served is likely to
	// have. Proxies commonly give up after a minute.
	maxHandlerTime = time.Minute

	// callersShare is the most that our waits leave the caller for its other work.
	callersShare = time.Second
)

// patienceLeft returns what is left of the call's patience. Its first use sets it.
func (c *call) patienceLeft(now time.Time) time.Duration {
	p := &c.patience
	if p.reason == "" {
		*p = patience{left: forever, reason: ReasonBudget, inHandler: c.inHandler(now)}
		if p.inHandler && !c.outlastsDefaults() {
			p.left = min(max(handlerPatience, c.policy.set.maxWait), forever)
		}
	}
	if deadline, ok := c.ctx.Deadline(); ok {
		left := deadline.Sub(now)
		left -= min(left/2, callersShare)
		if left < p.left {
			p.left = left
			p.reason = ReasonDeadline
		}
	}
	return p.left
}

// inHandler reports whether a client of this program is waiting for the call. A job
// that a handler has left behind keeps the values of its context, but not its end.
func (c *call) inHandler(now time.Time) bool {
	if c.ctx.Value(http.ServerContextKey) == nil || c.ctx.Done() == nil {
		return false
	}
	deadline, ok := c.ctx.Deadline()
	return !ok || deadline.Sub(now) <= maxHandlerTime
}
