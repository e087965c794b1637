package httpretry

import (
	"context"
	"sync/atomic"
	"time"
)

// A Store lets the processes of a fleet share a [Throttle]. For each key it
// keeps one instant, on its own clock: when that key's schedule is next free.
// Package redisthrottle has one.
//
// Each method is atomic, and returns as soon as ctx is done. If one fails or is
// slow, calls go on under their own process's throttle until the Store is back.
type Store interface {
	// Book returns the wait until key's schedule is free, or zero if it is free
	// now. If that wait is at most within, Book also makes the schedule busy for
	// a further span.
	Book(ctx context.Context, key string, span, within time.Duration) (time.Duration, error)

	// Pause makes sure that the schedule is not free for the next d.
	Pause(ctx context.Context, key string, d time.Duration) error
}

const (
	storeTimeout  = 80 * time.Millisecond
	probeInterval = time.Second
)

// A storeGuard keeps a Store's failures away from calls. Nil means no Store.
type storeGuard struct {
	store Store
	probe atomic.Pointer[time.Time] // when to try again; nil while the Store is up
}

type storeState int

const (
	noStore storeState = iota
	storeUp
	storeDown
)

// state checks now and then on a Store that is down, in the background, so that
// no call waits for that.
func (g *storeGuard) state(x *exchange) storeState {
	if g == nil {
		return noStore
	}
	due := g.probe.Load()
	if due == nil {
		return storeUp
	}
	if time.Now().After(*due) && g.probe.CompareAndSwap(due, new(time.Now().Add(probeInterval))) {
		go g.check(x.detached(), x.lane.key)
	}
	return storeDown
}

// detached returns a call that can emit events after x has ended.
func (x *exchange) detached() *call {
	return &call{engine: x.engine, policy: x.policy, ctx: context.WithoutCancel(x.ctx)}
}

func (g *storeGuard) check(c *call, key string) {
	// The first try may have to connect; the second must be quick. Both write,
	// since a Store may refuse only that.
	for _, timeout := range []time.Duration{probeInterval, storeTimeout} {
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		_, err := g.store.Book(ctx, key, time.Microsecond, maxPause)
		cancel()
		if err != nil {
			return
		}
	}
	if g.probe.Swap(nil) != nil {
		c.emit(Event{Kind: EventStoreUp})
	}
}

func (g *storeGuard) book(x *exchange, span, within time.Duration) (wait time.Duration, ok bool) {
	key := x.lane.key
	return g.ask(x, func(ctx context.Context) (time.Duration, error) { return g.store.Book(ctx, key, span, within) })
}

func (g *storeGuard) pause(x *exchange, d time.Duration) {
	key := x.lane.key
	g.ask(x, func(ctx context.Context) (time.Duration, error) { return 0, g.store.Pause(ctx, key, d) })
}

// ask gives the Store its full time even if the caller cannot wait that long, or
// callers in a hurry would never find out that it is down.
func (g *storeGuard) ask(x *exchange, f func(context.Context) (time.Duration, error)) (wait time.Duration, ok bool) {
	if g.state(x) != storeUp {
		return 0, false
	}
	c, answer := x.detached(), make(chan time.Duration, 1)
	go func() {
		defer close(answer)
		ctx, cancel := context.WithTimeout(c.ctx, storeTimeout)
		defer cancel()
		if wait, err := f(ctx); err == nil {
			answer <- wait
		} else if g.probe.CompareAndSwap(nil, new(time.Now().Add(probeInterval))) {
			c.emit(Event{Kind: EventStoreDown, Err: err, Cause: outcome{err: err}.cause()})
		}
	}()

	var hurry <-chan time.Time
	if deadline, ok := x.ctx.Deadline(); ok {
		hurry = time.After(time.Until(deadline) / 4)
	}
	select {
	case wait, ok = <-answer:
	case <-hurry:
	case <-x.ctx.Done():
	}
	return wait, ok
}
