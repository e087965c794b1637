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
	// Book returns how long it is until the schedule is free: zero if it is
	// now. Unless that is more than within, it also takes span from then on.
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
		go g.check(call{engine: x.engine, policy: x.policy, ctx: context.WithoutCancel(x.ctx)}, x.lane.key)
	}
	return storeDown
}

func (g *storeGuard) check(c call, key string) {
	// The first try may have to connect; the second must be quick.
	for _, timeout := range []time.Duration{probeInterval, storeTimeout} {
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		_, err := g.store.Book(ctx, key, 0, 0)
		if cancel(); err != nil {
			return
		}
	}
	if g.probe.Swap(nil) != nil {
		c.emit(Event{Kind: EventStoreUp})
	}
}

func (g *storeGuard) book(x *exchange, span, within time.Duration) (wait time.Duration, ok bool) {
	ok = g.use(x.ctx, x, func(ctx context.Context) (err error) {
		wait, err = g.store.Book(ctx, x.lane.key, span, within)
		return err
	})
	return wait, ok
}

func (g *storeGuard) pause(x *exchange, d time.Duration) {
	// The others need to know even if this caller has gone.
	g.use(context.WithoutCancel(x.ctx), x, func(ctx context.Context) error { return g.store.Pause(ctx, x.lane.key, d) })
}

func (g *storeGuard) use(ctx context.Context, x *exchange, f func(context.Context) error) bool {
	if g.state(x) != storeUp {
		return false
	}
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := f(bounded)
	if err != nil && x.abandoned() == "" && g.probe.CompareAndSwap(nil, new(time.Now().Add(probeInterval))) {
		x.emit(Event{Kind: EventStoreDown, Err: err, Cause: outcome{err: err}.cause()})
	}
	return err == nil
}
