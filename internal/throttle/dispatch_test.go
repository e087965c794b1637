package throttle

import (
	"context"
	"encoding/binary"
	"math"
	"testing"
	"time"
)

func TestQueue(t *testing.T) {
	rules{
		"nothing waits without a limit": func(r *rig) {
			r.calls(50)[49].is("sent at 0s")
			r.Zero(r.status())
		},
		"calls keep their order and the stated rate": func(r *rig) {
			r.config.Rate = 2
			calls := r.calls(3)
			r.Equal(Status{Origin: "api.test:443", Policy: "default", Since: r.start, Rate: 2, Waiting: 2}, r.status())
			r.sleep(sec)
			calls[1].is("sent at 500ms")
			calls[2].is("sent at 1s")
		},
		"a burst goes at once": func(r *rig) {
			r.config = Config{Rate: 1, Burst: 3}
			calls := r.calls(4)
			r.sleep(sec)
			calls[2].is("sent at 0s")
			calls[3].is("sent at 1s")
		},
		"a large request leaves a debt, and a free one does not wait": func(r *rig) {
			r.config.Rate = 1
			r.call(costing(5)).is("sent at 0s")
			next := r.call()
			r.call(costing(0)).is("sent at 0s")
			r.sleep(5 * sec)
			next.is("sent at 5s")
		},
		"a retry goes before first attempts": func(r *rig) {
			r.config.Rate = 1
			calls := r.calls(2)
			calls[0].answer(Answer{Result: Failed})
			calls[0].acquire()
			r.sleep(2 * sec)
			calls[0].is("sent at 1s")
			calls[1].is("sent at 2s")
		},
		"a slot beyond the deadline is refused at once, and one at it is not": func(r *rig) {
			r.config.Rate = 1
			calls := r.calls(4, within(2*sec))
			calls[3].is("too late at 0s")
			r.sleep(2 * sec)
			calls[2].is("sent at 2s")
		},
		"a call that gives up leaves its slot to the next": func(r *rig) {
			r.config.Rate = 1
			ctx, cancel := context.WithCancel(r.ctx)
			r.call()
			quitter := r.call(func(c *call) { c.ctx = ctx })
			next := r.call()
			cancel()
			r.sleep(sec)
			quitter.is("too late at 0s")
			next.is("sent at 1s")
		},
		"only a wait of a second or more is announced": func(r *rig) {
			r.config.Rate = 2
			calls := r.calls(4)
			r.Equal([]time.Duration{0, sec, 1500 * ms}, []time.Duration{calls[1].notice, calls[2].notice, calls[3].notice})
		},
		"the wait behind a pause is announced with it": func(r *rig) {
			r.config.Rate = 1
			r.call().refuse(30 * sec)
			calls := r.calls(2, unrepeatable)
			r.Equal([]time.Duration{30 * sec, 32 * sec}, []time.Duration{calls[0].notice, calls[1].notice})
		},
		"a long queue at a steady rate turns away calls that cannot make it": func(r *rig) {
			r.table.find(r.key).learned = learnedRate{base: 10, steady: true, since: r.start}
			r.InDelta(25.5, r.calls(LongQueue)[LongQueue-1].notice.Seconds()*math.Exp(-dip), 0.01)
			r.call(within(20 * sec)).is("waiting")
			r.call(within(20 * sec)).is("too late at 0s")
			r.call(within(21 * sec)).is("waiting")
		},
		"a full queue turns calls away": func(r *rig) {
			r.config.Rate = 1
			r.calls(2)
			r.table.find(r.key).queue.loads[normal].requests = maxQueue
			r.call().is("too late at 0s")
		},
		"a hedge takes only a slot that is free": func(r *rig) {
			r.config.Rate = 1
			c := r.newCall()
			r.False(c.ticket.MayWait(0))
			r.True(c.ticket.TryAcquire(c))
			r.False(c.ticket.TryAcquire(c))
			r.True(c.ticket.MayWait(999 * ms))
			r.False(c.ticket.MayWait(sec))
		},
		"a slot is given back once, by whichever ticket has it": func(r *rig) {
			c := r.call()
			fork := c.ticket.Fork()
			c.ticket.Release()
			r.Equal(1, r.table.find(r.key).concurrency.inFlight)
			fork.Release()
			fork.Release()
			r.Zero(r.table.find(r.key).concurrency.inFlight)
		},
		"a call that moves draws on the other quota": func(r *rig) {
			r.config.Rate = 1
			c := r.call()
			c.ticket.MoveTo(Key{1})
			c.acquire().is("sent at 0s")
			r.Zero(r.table.find(r.key).concurrency.inFlight)
		},
	}.check(t)
}

func TestSettings(t *testing.T) {
	rules{
		"a new rate reaches the calls that wait": func(r *rig) {
			r.config.Rate = 0.1
			next := r.calls(2)[1]
			r.sleep(5 * sec)
			r.config = Config{Rate: 1, Version: 1}
			r.table.Wake()
			r.sleep(sec)
			next.is("sent at 5.5s")
		},
		"a call whose throttle is turned off goes": func(r *rig) {
			r.config.Rate = 0.1
			next := r.calls(2)[1]
			next.exempt = true
			r.table.Wake()
			r.sleep(0)
			next.is("sent at 0s").serve()
			r.Equal(1, r.table.find(r.key).concurrency.inFlight)
		},
		"the lowest rate of a key holds, across a reload too": func(r *rig) {
			r.config.Rate = 1
			r.calls(2)
			r.config.Version = 1
			for _, rate := range []float64{0, 5} {
				c := r.newCall()
				c.ticket.config.Rate = rate
				c.acquire()
				r.InDelta(1, r.status().Rate, 0)
			}
		},
		"an older call does not bring back its rate": func(r *rig) {
			r.config.Rate = 1
			old := r.newCall()
			r.config = Config{Rate: 5, Version: 1}
			r.call()
			old.acquire()
			r.InDelta(5, r.status().Rate, 0)
		},
	}.check(t)
}

func TestTable(t *testing.T) {
	keyOf := func(i int) (k Key) {
		binary.BigEndian.PutUint64(k[:], uint64(i+1))
		return k
	}
	rules{
		"a sweep drops idle keys, and keeps one that is paused or in flight": func(r *rig) {
			r.pause(time.Hour)
			r.key = Key{15: 1}
			r.call()
			for i := range 2*sweepEvery + 10 {
				r.table.find(keyOf(i))
			}
			r.Less(len(r.table.limiters), sweepEvery+100)
			r.Contains(r.table.limiters, r.key)
			r.True(r.table.Paused(Key{}))
		},
		"only a few keys that were never served retry outside the budget": func(r *rig) {
			for i := range unprovenBurst + 1 {
				r.key = keyOf(i)
				r.Equal(i < unprovenBurst, r.call().answer(Answer{Result: Limited}))
			}
			r.key = Key{}
			r.False(r.call().answer(Answer{Result: Served}))
			r.True(r.call().answer(Answer{Result: Limited}))
		},
	}.check(t)
}

func TestStatedRateIsNotAnEndpointsOwn(t *testing.T) {
	rules{
		"after a reload": func(r *rig) {
			r.config = Config{Rate: 100}
			r.call().answer(Answer{Result: EndpointLimited, Wait: time.Minute})
			c := r.call(unrepeatable).is("waiting")
			l := r.table.find(c.ticket.inner.key)
			l.reload(r.start)
			r.Zero(l.stated.rate)
		},
	}.check(t)
}
