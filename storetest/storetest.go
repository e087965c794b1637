// Package storetest checks an implementation of [httpretry.Store].
//
//	func TestMyStore(t *testing.T) {
//		if err := storetest.TestStore(t.Context(), connect(t), connect(t)); err != nil {
//			t.Fatal(err)
//		}
//	}
package storetest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/httpretry/httpretry"
)

// TestStore checks that a and b keep the contract of [httpretry.Store], and share their
// schedules. They stand for two processes, and may be the same value. The error names
// each rule that is broken.
//
// It writes to about ten random keys, which stay busy for under an hour. It takes a few
// hundred round trips, and makes no demand on their speed.
func TestStore(ctx context.Context, a, b httpretry.Store) error {
	var errs []error
	for _, rule := range rules {
		c := &checker{ctx: ctx, stores: [2]httpretry.Store{a, b}, key: newKey(), began: time.Now()}
		rule.check(c)
		if c.err != nil {
			errs = append(errs, fmt.Errorf("storetest: %s: %w", rule.name, c.err))
		}
	}
	return errors.Join(errs...)
}

const (
	// unit is so long that the time a check takes cannot be mistaken for it.
	unit = time.Minute
	// always is a value for within that no schedule here exceeds.
	always = time.Hour
	// rounding is how coarse a Store's clock may be.
	rounding = time.Millisecond
)

var rules = []struct {
	name  string
	check func(*checker)
}{
	{"a new key is free", func(c *checker) {
		c.expect(0)
	}},
	{"bookings add up", func(c *checker) {
		c.book(unit, 0, 0)
		c.book(2*unit, always, unit)
		c.expect(3 * unit)
	}},
	{"a wait beyond within books nothing", func(c *checker) {
		c.book(2*unit, always, 0)
		c.book(unit, unit, 2*unit)
		c.expect(2 * unit)
	}},
	{"keys are separate", func(c *checker) {
		c.book(unit, always, 0)
		c.pause(2 * unit)
		c.key = newKey()
		c.expect(0)
	}},
	{"a pause makes the schedule busy for that long from now", func(c *checker) {
		c.book(unit, always, 0)
		c.pause(3 * unit)
		c.expect(3 * unit)
	}},
	{"a pause never shortens the schedule", func(c *checker) {
		c.pause(3 * unit)
		c.pause(unit)
		c.expect(3 * unit)
	}},
	{"time frees the schedule, and earns no credit", checkTime},
	{"short spans are not rounded to whole milliseconds", checkShortSpans},
	{"bookings are atomic", checkAtomic},
	{"a method returns an error if its context is done", checkContext},
}

func checkTime(c *checker) {
	const brief = 20 * time.Millisecond
	c.book(brief, always, 0)
	time.Sleep(5 * brief)
	c.began = time.Now()
	c.book(unit, 0, 0)
	c.expect(unit)
}

func checkShortSpans(c *checker) {
	// The time that passes is known from two waits that are read back to back, within
	// their round trips. On a slow network this check therefore finds nothing.
	const count, span = 100, 100 * time.Microsecond
	c.book(unit, always, 0)
	c.began = time.Now()
	before := c.wait(0, 0)
	started := time.Now()
	for range count {
		c.wait(span, always)
	}
	least := time.Since(started)
	added := c.wait(0, 0) - before
	if added+least > count*span+rounding || added+time.Since(c.began) < count*span-rounding {
		c.fail(fmt.Errorf("%d bookings of %v added about %v", count, span, added+least))
	}
}

func checkAtomic(c *checker) {
	const callers = 32
	waits := make([]time.Duration, callers)
	errs := make([]error, callers)
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() { waits[i], errs[i] = c.stores[i%2].Book(c.ctx, c.key, unit, always) })
	}
	all.Wait()
	c.fail(errors.Join(errs...))
	slices.Sort(waits)
	for i, wait := range waits {
		c.compare(wait, time.Duration(i)*unit)
	}
}

func checkContext(c *checker) {
	ctx, cancel := context.WithCancel(c.ctx)
	cancel()
	if _, err := c.next().Book(ctx, c.key, unit, always); err == nil {
		c.fail(errors.New("got no error from Book"))
	}
	if err := c.next().Pause(ctx, c.key, unit); err == nil {
		c.fail(errors.New("got no error from Pause"))
	}
}

// A checker runs one rule, and keeps its first failure.
type checker struct {
	ctx    context.Context
	stores [2]httpretry.Store
	calls  int
	key    string
	began  time.Time // a wait may be short by the time since then
	err    error
}

// newKey returns a key of the form that a throttle uses.
func newKey() string {
	var key [16]byte
	rand.Read(key[:])
	return hex.EncodeToString(key[:])
}

func (c *checker) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// next returns the two stores in turn.
func (c *checker) next() httpretry.Store {
	c.calls++
	return c.stores[c.calls%2]
}

func (c *checker) wait(span, within time.Duration) time.Duration {
	wait, err := c.next().Book(c.ctx, c.key, span, within)
	c.fail(err)
	return wait
}

func (c *checker) book(span, within, want time.Duration) { c.compare(c.wait(span, within), want) }
func (c *checker) expect(want time.Duration)             { c.book(0, 0, want) }
func (c *checker) pause(d time.Duration)                 { c.fail(c.next().Pause(c.ctx, c.key, d)) }

func (c *checker) compare(got, want time.Duration) {
	if got > want+rounding || got < max(want-time.Since(c.began)-rounding, 0) {
		c.fail(fmt.Errorf("got a wait of %v from Book, want %v", got, want))
	}
}
