package budget

import (
	"fmt"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A site is a table with one origin, in virtual time.
type site struct {
	Table
	cfg Config
}

func onSite(t *testing.T, name string, f func(*testing.T, *site)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { f(t, &site{cfg: defaults}) })
	})
}

// call starts a call, and waits for its first answer.
func (s *site) call(host, path string) *Ticket {
	t := s.Ticket("", &s.cfg)
	t.MoveTo(&url.URL{Scheme: "https", Host: host, Path: path})
	t.Sending()
	time.Sleep(20 * ms)
	return &t
}

func (s *site) failing() *Ticket {
	t := s.call("a", "/")
	t.Failed(Refused, "503")
	return t
}

// outage has n calls fail, gap apart. They stay open, and leave no permit.
func (s *site) outage(n int, gap time.Duration) (last *Ticket) {
	for range n {
		time.Sleep(gap - 20*ms)
		last = s.failing()
	}
	last.queue.permits = 0
	return last
}

func firstRetry() Retry {
	return Retry{Number: 1, Left: 4, Now: time.Now(), TimeLeft: time.Hour, TimeLimit: MaxElapsed, Patience: Forever}
}

type sleeper struct{}

func (sleeper) Wait(ready <-chan struct{}, d time.Duration) (came, ok bool) {
	select {
	case <-ready:
		return true, true
	case <-time.After(d):
		return false, true
	}
}

func TestHowLongACallMayQueue(t *testing.T) {
	set := func(r *Retry) { r.Source = Set; r.Wait = sec; r.Later = 30 * sec }
	for name, tc := range map[string]struct {
		down   bool
		change func(*Retry)
		total  time.Duration // backoff and queue; zero if the call is refused
		limit  Limit
	}{
		"MaxWait":                    {false, set, 16 * sec, MaxWait},
		"its patience":               {false, func(r *Retry) { r.Patience = 5 * sec }, 5 * sec, Patience},
		"which a set wait spares":    {false, func(r *Retry) { set(r); r.Patience = 5 * sec }, 6 * sec, Patience},
		"MaxElapsed":                 {false, func(r *Retry) { r.TimeLeft = 5 * sec }, 5 * sec, MaxElapsed},
		"time for an answer":         {false, func(r *Retry) { set(r); r.Deadline = r.Now.Add(5 * sec) }, 4800 * ms, Deadline},
		"no time after a long wait":  {false, func(r *Retry) { set(r); r.TimeLeft = 1099 * ms }, 0, MaxElapsed},
		"just enough":                {false, func(r *Retry) { set(r); r.TimeLeft = 1100 * ms }, 1100 * ms, MaxElapsed},
		"not at all if down":         {true, set, 0, MaxWait},
		"unless the server names it": {true, func(r *Retry) { set(r); r.Source = Named }, 16 * sec, MaxWait},
		"or its limits are set":      {true, func(r *Retry) { set(r); r.LimitsSet = true }, 32060 * ms, MaxWait},
		"up to its patience":         {true, func(r *Retry) { r.LimitsSet = true; r.Patience = 5 * sec }, 5 * sec, Patience},
		"or to the very end":         {true, func(r *Retry) { set(r); r.LimitsSet = true; r.TimeLeft = sec }, sec, MaxElapsed},
	} {
		onSite(t, name, func(t *testing.T, s *site) {
			ticket := s.outage(map[bool]int{false: 6, true: 160}[tc.down], 100*ms)
			ticket.queue.latency.success = 100 * ms
			r := firstRetry()
			tc.change(&r)
			p, limit := ticket.Plan(r)
			if tc.total == 0 {
				assert.Equal(t, tc.limit, limit)
				return
			}
			require.Zero(t, limit)
			assert.Equal(t, tc.total, p.until.Sub(r.Now))
			assert.Equal(t, tc.limit, p.limit)
			assert.Equal(t, 1, s.Snapshot()[0].Waiting)
			ticket.Close()
			assert.Zero(t, s.Snapshot()[0].Waiting)
		})
	}
}

func TestWhoNeedsNoPermit(t *testing.T) {
	lone := func(gap time.Duration) callers { return callers{failing: 1, samples: 9, gap: gap} }
	loop := callers{failing: 1, samples: 9, pool: 1, prompt: 1}
	pool := func(n int) callers { return callers{failing: n, pool: n, prompt: 1} }
	first := callers{failing: 1, pool: 1, prompt: 1}
	now := time.Unix(1e9, 0)
	for name, tc := range map[string]struct {
		controller controller
		retry      Retry
		free       bool
	}{
		"a lone call":                  {controller{callers: lone(2 * sec)}, Retry{}, false},
		"whose limits are set":         {controller{callers: lone(sec)}, Retry{LimitsSet: true}, true},
		"where calls overlap":          {controller{callers: callers{failing: 1, lastOverlap: now.Add(-30 * sec)}}, Retry{LimitsSet: true}, false},
		"a slow caller":                {controller{callers: lone(3 * sec), run: run{length: 16}}, Retry{}, true},
		"in a long outage":             {controller{callers: lone(3 * sec), run: run{length: 17}}, Retry{}, false},
		"a loop":                       {controller{callers: loop, run: run{length: 99, stalled: true}}, Retry{Patience: Forever}, true},
		"in a handler":                 {controller{callers: loop}, Retry{InHandler: true}, false},
		"the first call of a stall":    {controller{callers: first, run: run{stalled: true}}, Retry{Patience: 3 * sec}, false},
		"that has no time to wait":     {controller{callers: first, run: run{stalled: true}}, Retry{Patience: 2 * sec}, true},
		"a small pool at a quota":      {controller{callers: pool(10), last: RateLimited}, Retry{}, true},
		"a large pool":                 {controller{callers: pool(11), last: RateLimited}, Retry{}, false},
		"a small pool that is refused": {controller{callers: pool(10)}, Retry{}, false},
		"other callers at a quota":     {controller{callers: callers{failing: 2}, last: RateLimited}, Retry{}, false},
	} {
		tc.controller.Config = defaults
		tc.retry.Now = now
		ticket := Ticket{cfg: &defaults}
		assert.Equal(t, tc.free, ticket.goesAlone(&queue{controller: tc.controller}, &tc.retry), name)
	}
}

func TestLastChance(t *testing.T) {
	set := Plan{limitsSet: true}
	expired := func(n int) history { return func(r *rig) { r.run.expired = n } }
	for name, tc := range map[string]struct {
		before, since []history // the call's first failure
		plan          Plan
		goes          bool
	}{
		"none by default":                {nil, nil, Plan{}, false},
		"with set limits":                {[]history{fails(1, Refused)}, nil, set, true},
		"not while new calls fail":       {[]history{fails(1, Refused)}, []history{fails(4, Refused)}, set, false},
		"unless one has succeeded since": {[]history{fails(5, Refused)}, []history{works(1), fails(5, Refused)}, set, true},
		"or they have stopped":           {[]history{fails(5, Refused)}, []history{pass(980 * ms)}, set, true},
		"not in overload":                {[]history{fails(1, Refused), judged(harmful)}, nil, set, false},
		"unless it has many attempts":    {[]history{fails(1, Refused), judged(harmful)}, nil, Plan{limitsSet: true, manyAttempts: true}, true},
		"which try a dead origin too":    {[]history{fails(5, Refused), expired(15)}, nil, Plan{limitsSet: true, manyAttempts: true}, true},
		"until many have":                {[]history{fails(5, Refused), expired(16)}, nil, Plan{limitsSet: true, manyAttempts: true}, false},
		"in a pool":                      {[]history{workers(5)}, nil, Plan{}, true},
		"but not in its outage":          {[]history{fails(5, Refused), workers(5)}, nil, Plan{}, false},
	} {
		ticket := Ticket{trouble: &trouble{firstFailure: play(tc.before...).now}}
		r := play(append(tc.before, tc.since...)...)
		q := &queue{controller: r.controller}
		assert.Equal(t, tc.goes, ticket.takeLastChance(q, r.now, &tc.plan), name)
		assert.False(t, ticket.takeLastChance(q, r.now, &tc.plan), name)
	}
}

func TestAdaptiveWait(t *testing.T) {
	now := time.Unix(1e9, 0)
	for name, tc := range map[string]struct {
		retry Retry
		least time.Duration // jitter adds up to a third
	}{
		"the first":            {Retry{Number: 1, Left: 4, Patience: Forever}, 30 * ms},
		"after a rate limit":   {Retry{Number: 2, Left: 4, Patience: Forever, RateLimited: true}, 1800 * ms},
		"a very late one":      {Retry{Number: 99, Left: 4, Patience: Forever}, 22500 * ms},
		"with little patience": {Retry{Number: 3, Left: 2, Patience: 1733 * ms}, 199 * ms},
		"before a deadline":    {Retry{Number: 3, Left: 2, Patience: Forever, Deadline: now.Add(3733 * ms)}, 199 * ms},
		"never under 1 ms":     {Retry{Number: 1, Left: 4, Patience: ms}, ms},
	} {
		tc.retry.Now = now
		tc.retry.TimeLeft = Forever
		wait, fits := tc.retry.adaptiveWait(sec)
		assert.True(t, fits, name)
		assert.GreaterOrEqual(t, wait, tc.least, name)
		assert.LessOrEqual(t, wait, tc.least*135/100, name)
	}
	_, limit := backoff(&Retry{Number: 1, Left: 1, TimeLeft: sec}, 0)
	assert.Equal(t, Patience, limit)
	_, limit = backoff(&Retry{Number: 1, Left: 1, TimeLimit: Deadline}, 0)
	assert.Equal(t, Deadline, limit)
	assert.Equal(t, (28250*ms+7*22500*ms)*4/3+10*sec, (&Retry{Number: 1, Left: 12}).rest(sec)-sec)
}

func TestQueueDrainsInOrderAndAtAPace(t *testing.T) {
	onSite(t, "after an outage", func(t *testing.T, s *site) {
		s.outage(64, 160*ms)
		var tickets []*Ticket
		for range 3 {
			tickets = append(tickets, s.outage(1, 160*ms))
		}
		served := make(chan int, 3)
		for i, ticket := range tickets {
			r := firstRetry()
			if i == 2 {
				r.TimeLeft = sec
			}
			p, _ := ticket.Plan(r)
			go func() {
				assert.Zero(t, ticket.Queue(sleeper{}, p))
				served <- i
			}()
		}
		synctest.Wait()
		q := tickets[0].queue
		q.account.mu.Lock()
		q.permits = 3
		q.run = run{}
		q.experiment = experiment{}
		q.serve(time.Now())
		q.account.mu.Unlock()
		start := time.Now()
		assert.Equal(t, []int{2, 0, 1}, []int{<-served, <-served, <-served})
		assert.InDelta(t, 198*ms, time.Since(start), float64(5*ms))
		assert.Equal(t, 3, s.Snapshot()[0].Held)
	})
	onSite(t, "an idle origin is probed, and the queue has an end", func(t *testing.T, s *site) {
		ticket := s.outage(64, 100*ms)
		p, _ := ticket.Plan(firstRetry())
		require.Zero(t, ticket.Queue(sleeper{}, p))
		assert.False(t, ticket.holds)
		assert.InDelta(t, 1030*ms, ticket.queued, float64(50*ms))

		r := firstRetry()
		r.TimeLeft = 200 * ms
		p, _ = ticket.Plan(r)
		assert.Equal(t, MaxElapsed, ticket.Queue(sleeper{}, p))
	})
}

func TestACallPaysOnlyIfItIsWasted(t *testing.T) {
	for name, free := range map[string]float64{"rescued": 10, "wasted": 8} {
		onSite(t, name, func(t *testing.T, s *site) {
			other := s.failing()
			ticket := s.failing()
			for range 2 {
				p, _ := ticket.Plan(firstRetry())
				require.True(t, p.Granted)
				ticket.Sending()
				ticket.Failed(Refused, "503")
			}
			assert.Equal(t, 1, s.Snapshot()[0].Held)
			if name == "rescued" {
				ticket.Sending()
				ticket.Succeeded()
			}
			ticket.Close()
			assert.InDelta(t, free, other.queue.permits, 1e-9)
			assert.Zero(t, other.queue.held)
			assert.Equal(t, name == "wasted", other.queue.retries.wasteful())
		})
	}
}

func TestWake(t *testing.T) {
	for name, tc := range map[string]struct {
		number, left int
		run          int
		successRate  float64
		answer       attempt
		wakes        bool
	}{
		"a rescue":                         {2, 2, 0, 0.4, attempt{retry: 1}, true},
		"not where most retries fail":      {2, 2, 0, 0.35, attempt{retry: 1}, false},
		"nor a first attempt":              {2, 2, 16, 0.9, attempt{}, false},
		"unless it ends a long outage":     {2, 2, 17, 0, attempt{}, true},
		"a late retry needs a higher rate": {3, 2, 17, 0.78, attempt{retry: 1}, false},
		"and gets it":                      {3, 2, 0, 0.8, attempt{retry: 1}, true},
		"or has attempts to spare":         {3, 3, 0, 0.4, attempt{retry: 1}, true},
	} {
		onSite(t, name, func(t *testing.T, s *site) {
			ticket := s.failing()
			r := firstRetry()
			r.Number = tc.number
			r.Left = tc.left
			p, _ := ticket.Plan(r)
			ticket.queue.run.length = tc.run
			ticket.queue.retries.successRate = tc.successRate
			ticket.queue.answered(time.Now(), tc.answer)
			woke, _ := sleeper{}.Wait(p.Wake, ms)
			assert.Equal(t, tc.wakes, woke)
		})
	}
	onSite(t, "the last wait under set limits makes up for those that ended early", func(t *testing.T, s *site) {
		ticket := s.failing()
		r := firstRetry()
		r.LimitsSet = true
		r.Number = 4
		early, _ := ticket.Plan(r)
		time.Sleep(sec)
		r.Now = time.Now()
		r.Number = 1
		r.Left = 1
		last, _ := ticket.Plan(r)
		assert.Nil(t, last.Wake)
		assert.InDelta(t, early.Wait-sec+35*ms, last.Wait, float64(5*ms))
	})
}

func TestAccounts(t *testing.T) {
	works := func(s *site, n int) (up bool) {
		for range n {
			up = s.call("a", "/").Succeeded()
		}
		return up
	}
	onSite(t, "a healthy origin has none, and costs no allocation", func(t *testing.T, s *site) {
		s.call("other", "/").Failed(Refused, "503")
		u := &url.URL{Scheme: "https", Host: "a"}
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			ticket := s.Ticket("", &s.cfg)
			ticket.MoveTo(u)
			ticket.Sending()
			ticket.Succeeded()
			ticket.Close()
		}))
		assert.EqualValues(t, 1, s.size.Load())
	})
	onSite(t, "one goes down and comes up", func(t *testing.T, s *site) {
		for i := range 8 {
			assert.Equal(t, i == 5, s.call("a", "/").Errored("500"), i)
			time.Sleep(2980 * ms)
		}
		time.Sleep(time.Hour)
		assert.True(t, s.Snapshot()[0].Down)
		assert.True(t, works(s, 1))
		assert.Empty(t, s.Snapshot())
	})
	onSite(t, "four failures are not enough", func(t *testing.T, s *site) {
		for i := range 5 {
			assert.Equal(t, i == 4, s.call("a", "/").Errored("500"), i)
			time.Sleep(10 * sec)
		}
	})
	onSite(t, "successes end it", func(t *testing.T, s *site) {
		s.failing().Close()
		works(s, healthyRun-1)
		assert.EqualValues(t, 1, s.size.Load())
		works(s, 1)
		assert.Zero(t, s.size.Load())
	})
	onSite(t, "and so does silence", func(t *testing.T, s *site) {
		s.failing().Close()
		time.Sleep(forgetAfter)
		assert.Len(t, s.Snapshot(), 1)
		time.Sleep(time.Nanosecond)
		assert.Empty(t, s.Snapshot())
	})
	onSite(t, "a dead path gets its own queue until it works", func(t *testing.T, s *site) {
		for i := range longRun + 1 {
			ticket := s.call("a", "/dead")
			ticket.Failed(Refused, "503")
			assert.Equal(t, i == longRun, ticket.queue != &ticket.queue.account.shared, i)
			ticket.Close()
			works(s, 1)
		}
		s.call("a", "/dead").Succeeded()
		ticket := s.call("a", "/dead")
		ticket.Failed(Refused, "503")
		assert.Empty(t, ticket.queue.account.apart)
	})
	onSite(t, "their number is bounded", func(t *testing.T, s *site) {
		inUse := s.failing()
		for i := range maxAccounts + 1 {
			s.call(fmt.Sprint(i), "/").Errored("500")
		}
		assert.EqualValues(t, maxAccounts, s.size.Load())
		assert.False(t, inUse.queue.account.closed)
	})
	onSite(t, "a hedge spends a permit for good", func(t *testing.T, s *site) {
		s.cfg.Reserve = 1
		ticket := s.call("a", "/")
		assert.True(t, ticket.TrySpend())
		assert.False(t, ticket.TrySpend())
		ticket.Refund()
		assert.True(t, ticket.TrySpend())
	})
}

func TestWaitingCalls(t *testing.T) {
	var table Table
	for range maxWaiting {
		require.True(t, table.StartWaiting())
	}
	assert.False(t, table.StartWaiting())
	table.StopWaiting()
	assert.True(t, table.StartWaiting())

	table.waiting.Store(10)
	table.offset.Store(1 << 31)
	for range 100 {
		assert.InDelta(t, 500*ms, table.Jitter(sec), float64(51*ms))
	}
}

func TestTimeInTheQueueCountsOnce(t *testing.T) {
	for limitsSet, want := range map[bool]time.Duration{false: 10 * sec, true: 26060 * ms} {
		onSite(t, fmt.Sprint("limits set: ", limitsSet), func(t *testing.T, s *site) {
			ticket := s.outage(6, 100*ms)
			ticket.queued = 5 * sec
			r := firstRetry()
			r.Source = Set
			r.Later = 30 * sec
			r.LimitsSet = limitsSet
			p, _ := ticket.Plan(r)
			assert.Equal(t, want, p.MaxQueue)
		})
	}
	onSite(t, "slow answers take at most half of a deadline", func(t *testing.T, s *site) {
		ticket := s.outage(6, 100*ms)
		ticket.queue.latency.success = time.Minute
		r := firstRetry()
		r.Source = Set
		r.Deadline = r.Now.Add(4 * sec)
		p, _ := ticket.Plan(r)
		assert.Equal(t, 2*sec, p.MaxQueue)
	})
}
