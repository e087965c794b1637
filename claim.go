package httpretry

import (
	"container/list"
	"time"
)

// A claim is one call's standing with the budget. While the call is in line,
// the ledger's lock guards it.
type claim struct {
	account *account      // nil until the call first wants a retry
	place   *list.Element // in account.line
	granted chan struct{}
	waited  time.Duration // in line, in all
	used    time.Time     // when the permit last paid for a retry, if it has
	seated  bool
	holds   bool // a permit
	failed  bool // an attempt has
}

// lockAccount returns the call's account, up to date, with the ledger locked.
func (c *call) lockAccount() *account {
	c.ledger.mu.Lock()
	if c.claim.account == nil {
		c.claim.account = c.ledger.open(c.url, c.policy.Budget)
	} else {
		c.claim.account.advance(time.Now())
	}
	return c.claim.account
}

func (c *call) unlockAccount() {
	c.ledger.tidy(c.claim.account)
	c.ledger.mu.Unlock()
}

// joinBudget reports whether a retry after last has a chance of a permit.
func (c *call) joinBudget(last outcome) bool {
	// One tenant's rate limit must not drain the budget that all of them share.
	if c.policy.Budget.Ratio == Off || (c.policy.throttled && last.rateLimited()) {
		return true
	}
	a := c.lockAccount()
	defer c.unlockAccount()
	if !c.claim.failed {
		c.claim.failed = true
		a.strain.first(false)
	}
	if c.claim.holds && (a.strain.costly(last, c.claim.used, a.updated) || a.down()) {
		a.forfeit(&c.claim)
	}
	return c.claim.holds || a.seat(&c.claim)
}

// awaitPermit takes a permit for the retry that is now due, in line if need be.
func (c *call) awaitPermit() Reason {
	if !c.claim.seated {
		return ""
	}
	patience, inLine := c.enterLine()
	if !inLine {
		return ""
	}
	before := c.waited
	_, reason := c.await(c.claim.granted, patience)
	c.claim.waited += c.waited - before

	c.lockAccount().unseat(&c.claim)
	c.unlockAccount()
	if reason == "" && !c.claim.holds {
		return ReasonBudget
	}
	return reason
}

// enterLine takes a permit if one is free, and else says how long to wait in line.
func (c *call) enterLine() (patience time.Duration, inLine bool) {
	a := c.lockAccount()
	defer c.unlockAccount()
	if a.hasFree() {
		a.grant(&c.claim)
		return 0, false
	}
	c.claim.granted = make(chan struct{}, 1)
	patience = c.policy.Budget.MaxWait - c.claim.waited
	// At the back, a call that is short of time would get its permit too late to
	// use it well, and lose it.
	if room := c.roomInQueue(a.strain.latency); room < patience {
		c.claim.place = a.line.PushFront(&c.claim)
		return room, true
	}
	c.claim.place = a.line.PushBack(&c.claim)
	return patience, true
}

// spendPermit uses up a permit for good, if one is free.
func (c *call) spendPermit() bool {
	if c.policy.Budget.Ratio == Off {
		return true
	}
	a := c.lockAccount()
	defer c.unlockAccount()
	if !a.hasFree() {
		return false
	}
	a.free--
	return true
}

func (c *call) refundPermit() {
	if c.policy.Budget.Ratio != Off {
		c.lockAccount().deposit(1)
		c.unlockAccount()
	}
}

// settle closes the claim of a call that has ended.
func (c *call) settle(healthy bool) {
	if c.claim.account == nil {
		if healthy {
			c.ledger.credit(c.url)
		}
		return
	}
	a := c.lockAccount()
	defer c.unlockAccount()
	a.unseat(&c.claim)
	if c.claim.holds {
		a.redeem(&c.claim, healthy)
	}
	if healthy {
		a.reward(!c.claim.failed)
	}
	a.calls--
}
