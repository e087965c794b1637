package throttle

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/origin"
)

// A fakeStore keeps a schedule, unless it is told to fail or to lie.
type fakeStore struct {
	mu     sync.Mutex
	delay  time.Duration
	err    error
	always time.Duration // wait that it names whatever is booked; zero for the truth
	free   map[string]time.Time
	spans  []time.Duration // of each booking that was asked for
}

func (s *fakeStore) Book(ctx context.Context, key string, span, within time.Duration) (time.Duration, error) {
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spans = append(s.spans, span)
	if s.err != nil || s.always != 0 {
		return s.always, s.err
	}
	wait := max(time.Until(s.free[key]), 0)
	if wait <= within {
		s.free[key] = time.Now().Add(wait + span)
	}
	return wait, nil
}

func (s *fakeStore) Pause(_ context.Context, key string, d time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free[key] = latest(s.free[key], time.Now().Add(d))
	return s.err
}

// share gives the rig a Store that takes a millisecond, and whose schedule is busy for so long.
func (r *rig) share(rate float64, busy time.Duration) *fakeStore {
	s := &fakeStore{delay: ms, free: map[string]time.Time{r.key.String(): time.Now().Add(busy)}}
	r.config = Config{Rate: rate, Store: &OwnedStore{Store: s, Owner: "owner"}}
	return s
}

// send returns a call once a quick Store has cleared it.
func (r *rig) send(options ...option) *call {
	c := r.call(options...)
	r.sleep(ms)
	return c
}

func TestBookings(t *testing.T) {
	rules{
		"a call waits for the slot that it has booked": func(r *rig) {
			s := r.share(10, 200*ms)
			c := r.call()
			r.sleep(sec)
			c.is("sent at 200ms")
			r.Equal([]time.Duration{100 * ms}, s.spans)
		},
		"a busy schedule is asked again when it is nearly free": func(r *rig) {
			s := r.share(1, 900*ms)
			c := r.call()
			r.sleep(sec)
			c.is("sent at 900ms")
			r.Len(s.spans, 2)
		},
		"a slow Store is asked early enough to answer in time": func(r *rig) {
			s := r.share(1, 0)
			s.delay = 70 * ms
			for range 20 { // The time of the second question is random.
				s.free[r.key.String()] = time.Now().Add(900 * ms)
				free := time.Since(r.start) + 900*ms
				c := r.call()
				r.sleep(2 * sec)
				c.is("sent at " + free.String())
			}
		},
		"a call that cannot wait for that is turned away": func(r *rig) {
			r.share(1, 900*ms)
			r.send(within(800 * ms)).is("too late at 1ms")
		},
		"calls share round trips, and no more is booked than they use": func(r *rig) {
			s := r.share(1000, 0)
			last := r.calls(100)[99]
			r.sleep(sec)
			last.is("sent at 100ms")
			r.Equal([]time.Duration{ms, 22 * ms, 22 * ms, 22 * ms, 22 * ms, 11 * ms}, s.spans)
		},
		"a burst goes before the schedule is free": func(r *rig) {
			r.share(1, 2*sec)
			r.config.Burst = 3
			r.send().is("sent at 1ms")
		},
		"with no rate, one answer clears all who wait": func(r *rig) {
			s := r.share(0, 0)
			last := r.calls(9)[8]
			r.sleep(sec)
			last.is("sent at 1ms")
			r.Equal([]time.Duration{0}, s.spans)
		},
		"a wait that costs can explain is no pause": func(r *rig) {
			r.share(100, 50*sec)
			r.config.VariesInCost = true
			r.send().is("waiting")
			r.Zero(r.pausedFor())
		},
		"a schedule that is busy for ever holds no call for ever": func(r *rig) {
			r.share(100, 0).always = 400 * ms
			c := r.call()
			r.sleep(time.Minute)
			c.is("sent at 1m0s")
		},
	}.check(t)
}

func TestSharedPauses(t *testing.T) {
	rules{
		"a pause is shared, with room for the burst": func(r *rig) {
			s := r.share(1, 0)
			r.config.Burst = 3
			r.send().refuse(5 * sec)
			r.Equal(7*sec, time.Until(s.free[r.key.String()]))
		},
		"a guess is shared only once it is confirmed": func(r *rig) {
			s := r.share(0, 0)
			r.send().refuse(0)
			r.Zero(time.Until(s.free[r.key.String()]))
			r.call().refuse(0)
			r.Equal(sec, time.Until(s.free[r.key.String()]))
		},
		"a short one that is heard of is waited out": func(r *rig) {
			r.share(100, 5*sec)
			c := r.send()
			r.Equal(5*sec-ms, r.pausedFor())
			r.sleep(6 * sec)
			c.is("sent at 5.001s")
		},
		"a long one is probed, and later pauses go past it": func(r *rig) {
			s := r.share(0, time.Hour)
			r.send().is("sent at 1ms").serve()
			r.send().is("sent at 2ms").refuse(5 * sec)
			r.Equal(5*sec, time.Until(s.free[r.key.Within("bypass").String()]))
		},
		"a Store that names only pauses is left out": func(r *rig) {
			r.share(0, 0).always = 5 * sec
			c := r.call(unrepeatable)
			r.sleep(10*sec + 3*ms)
			c.is("sent at 10.003s").serve()
			for range storeKeys - 1 {
				r.sleep(sec)
				r.send(unrepeatable).serve()
			}
			r.sleep(sec)
			r.call(unrepeatable).is("sent at 13.005s")
		},
	}.check(t)
}

func TestStoreThatFails(t *testing.T) {
	rules{
		"one that stalls delays one call, and is taken back": func(r *rig) {
			s := r.share(0, 0)
			s.delay = time.Hour
			c := r.call()
			r.sleep(storeTimeout)
			c.is("sent at 80ms")
			r.call().is("sent at 80ms")
			outage, down := r.table.Outage("owner")
			r.True(down)
			r.Equal(time.Now(), outage.Since)

			s.delay = ms
			r.sleep(storeRecheck + ms)
			r.send()
			r.sleep(ms)
			_, down = r.table.Outage("owner")
			r.False(down)
			r.Equal([]error{context.DeadlineExceeded, nil}, r.reports)
		},
		"one that still fails stays down, and the rate holds": func(r *rig) {
			r.share(0.5, 0).err = errors.New("read only")
			r.send().is("sent at 1ms")
			r.sleep(1500 * ms)
			c := r.call()
			r.sleep(sec)
			c.is("sent at 2s")
			r.Len(r.reports, 1)
		},
		"a call in a hurry gives it a quarter of its time": func(r *rig) {
			r.share(0, 0).delay = time.Hour
			ctx, cancel := context.WithTimeout(r.ctx, 40*ms)
			defer cancel()
			patient := r.call()
			hurried := r.call(func(c *call) { c.ctx = ctx })
			r.sleep(10 * ms)
			patient.is("sent at 10ms")
			hurried.is("sent at 10ms")
		},
	}.check(t)
}

// Processes of different releases meet under these keys.
func TestSharedKeysNeverChange(t *testing.T) {
	req, err := http.NewRequest(http.MethodGet, "http://SECRET@api.test", nil)
	require.NoError(t, err)
	req.Header.Set("Authorization", "SECRET")
	key := KeyOf(DefaultName(new(origin.Buffer), req), true)
	assert.Equal(t, "a324a2bd16bf198da7c64a33eb5f6441", key.String())
	assert.Equal(t, "d9783002aa6d5727416b2a8b8ba24e06", key.Within("bypass").String())
}

// A cut download may be answered long after its slot was given back.
func TestPauseAtALimiterThatNoCallHasUsed(t *testing.T) {
	rules{
		"is shared": func(r *rig) {
			s := &fakeStore{free: map[string]time.Time{}}
			r.config = Config{Store: &OwnedStore{Store: s, Owner: "owner"}}
			r.newCall().refuse(time.Minute)
			r.Equal(r.start.Add(time.Minute), s.free[r.key.String()])
		},
	}.check(t)
}
