package throttle

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/ratelimit"
)

func TestWhatBeginsAPause(t *testing.T) {
	spent := ratelimit.Quota{Wait: 7 * sec}
	for name, tc := range map[string]struct {
		answer Answer
		want   time.Duration
	}{
		"a refusal that names a wait": {Answer{Result: Limited, Wait: 7 * sec}, 7 * sec},
		"a refusal that names none":   {Answer{Result: Limited}, sec},
		"a wild wait":                 {Answer{Result: Limited, Wait: 99 * time.Hour}, time.Hour},
		"a spent quota":               {Answer{Result: Served, Quota: spent}, 7 * sec},
		"a failure with one":          {Answer{Result: Failed, Quota: spent}, 7 * sec},
		"not one failure":             {Answer{Result: Failed, Wait: 7 * sec}, 0},
		"not an answer from a cache":  {Answer{Result: Unknown, Wait: 7 * sec}, 0},
	} {
		rules{name: func(r *rig) {
			r.call().serve()
			r.call().answer(tc.answer)
			r.Equal(tc.want, r.pausedFor())
		}}.check(t)
	}
	rules{"two failures in a row": func(r *rig) {
		r.call().serve()
		r.call().answer(Answer{Result: Failed})
		r.Zero(r.pausedFor())
		r.call().answer(Answer{Result: Failed, Wait: 7 * sec})
		r.Equal(7*sec, r.pausedFor())
	}}.check(t)
}

func TestProbes(t *testing.T) {
	rules{
		"one call probes at once, and its success frees all": func(r *rig) {
			r.call().refuse(time.Minute)
			calls := r.calls(9)
			calls[1].is("waiting")
			calls[0].is("sent at 0s").serve()
			calls[8].is("sent at 0s")
			r.Zero(r.status())
		},
		"each refused probe puts off the next for longer": func(r *rig) {
			r.pause(100 * sec)
			for _, step := range []struct {
				gap   time.Duration
				state string
			}{{sec, "sent at 1s"}, {4 * sec, "sent at 5s"}, {16 * sec, "sent at 21s"}} {
				c := r.call()
				r.Equal(step.gap, c.notice)
				r.sleep(step.gap)
				c.is(step.state).refuse(100 * sec)
			}
		},
		"refusals that were in flight do not put it off": func(r *rig) {
			for _, c := range r.calls(8) {
				c.refuse(time.Hour)
			}
			r.call().is("sent at 0s")
		},
		"a refusal from before a pause that has ended begins no other": func(r *rig) {
			slow := r.call()
			r.sleep(sec)
			r.call().refuse(time.Minute)
			r.call(within(sec)).serve()
			slow.refuse(time.Minute)
			r.Zero(r.pausedFor())
		},
		"no probe goes in the last second of a wait": func(r *rig) {
			r.pause(1900 * ms)
			c := r.call()
			r.sleep(2 * sec)
			c.is("sent at 1.9s")
		},
		"a call that cannot be repeated waits, and one behind it probes": func(r *rig) {
			r.call().refuse(time.Minute)
			r.calls(probeSearch+5, unrepeatable)[0].is("waiting")
			r.call().is("sent at 0s")
		},
		"a probe is looked for only near the front and at the back": func(r *rig) {
			r.pause(time.Minute)
			r.calls(probeSearch, unrepeatable)
			hidden := r.call()
			r.call(unrepeatable)
			r.sleep(sec)
			hidden.is("waiting")
		},
		"one that is second in line is found": func(r *rig) {
			r.pause(time.Minute)
			r.call(unrepeatable)
			second := r.call()
			r.call(unrepeatable)
			r.sleep(sec)
			second.is("sent at 1s")
		},
		"a server that has a new allowance is still believed": func(r *rig) {
			r.call().spend()
			r.call().serve()
			r.call().spend()
			r.Equal(time.Minute, r.pausedFor())
		},
		"such a call probes if it would fail otherwise": func(r *rig) {
			r.call().refuse(time.Minute)
			r.call(unrepeatable, within(59*sec)).is("sent at 0s")
		},
		"a call that was refused does not probe early": func(r *rig) {
			c := r.call().refuse(time.Minute).acquire()
			r.sleep(time.Minute)
			c.is("sent at 1m0s")
		},
		"a probe keeps the stated rate": func(r *rig) {
			r.config.Rate = 1
			r.call().refuse(time.Minute)
			c := r.call()
			r.sleep(sec)
			c.is("sent at 1s")
		},
		"an early answer that used no quota lifts nothing": func(r *rig) {
			r.call().refuse(time.Minute)
			post := r.call(unrepeatable)
			r.call().answer(Answer{Result: Unknown})
			r.call().answer(Answer{Result: Failed})
			r.call(costing(0)).is("sent at 0s").serve()
			r.sleep(5 * sec)
			post.is("waiting")
		},
		"free calls probe one at a time too": func(r *rig) {
			r.call().refuse(time.Minute)
			calls := r.calls(2, costing(0))
			calls[0].is("sent at 0s").refuse(time.Minute)
			calls[1].is("waiting")
		},
		"after the wait, any answer but a refusal ends the pause": func(r *rig) {
			r.call().refuse(sec)
			calls := r.calls(2, unrepeatable)
			r.sleep(sec)
			calls[0].answer(Answer{Result: Unknown})
			r.sleep(sec)
			calls[1].is("sent at 1.5s")
		},
		"a probe that stays silent has passed": func(r *rig) {
			r.call().refuse(15 * sec)
			next := r.calls(2)[1]
			r.sleep(sec)
			next.is("sent at 500ms")
		},
		"it has longer if refusals are slow": func(r *rig) {
			c := r.call()
			r.sleep(sec)
			c.refuse(15 * sec)
			next := r.calls(2)[1]
			r.sleep(3 * sec)
			next.is("sent at 4s")
		},
		"a probe's answer replaces the wait, even with a shorter one": func(r *rig) {
			r.call().refuse(time.Hour)
			r.call().refuse(5 * sec)
			r.Equal(5*sec, r.pausedFor())
		},
		"a server that serves with nothing remaining is no longer believed": func(r *rig) {
			r.call().spend()
			r.call().spend()
			r.call().spend()
			r.Zero(r.status())
		},
	}.check(t)
}

func TestWhoGivesUpOnAPause(t *testing.T) {
	rules{
		"the queue, as soon as a long one is confirmed": func(r *rig) {
			r.call().refuse(time.Hour)
			calls := r.calls(3)
			calls[0].refuse(time.Hour)
			calls[2].is("too late at 0s")
			r.call().is("too late at 0s")
		},
		"a queued call that can move, when a long one begins and no probe is due": func(r *rig) {
			r.config.Rate = 0.01
			r.table.find(r.key).pause.nextEarly = r.start.Add(time.Hour)
			first := r.call()
			queued := r.call(movable)
			first.refuse(shortWait + 1)
			queued.is("moved at 0s")
		},
		"but a short one must be confirmed first": func(r *rig) {
			r.config.Rate = 0.01
			r.table.find(r.key).pause.nextEarly = r.start.Add(time.Hour)
			first := r.calls(2, costing(0))
			r.call()
			queued := r.call(movable)
			first[0].refuse(shortWait)
			first[1].refuse(shortWait)
			queued.is("waiting")
		},
		"not a call that only those who gave up stood in front of": func(r *rig) {
			r.config.Rate = 1
			r.call().refuse(30 * sec)
			probe := r.call()
			r.calls(2, movable)
			last := r.call(within(4 * sec))
			r.sleep(sec)
			probe.refuse(30 * sec)
			r.sleep(sec)
			last.is("sent at 2s")
		},
		"a call with a deadline, unless a probe comes first": func(r *rig) {
			r.pause(time.Minute)
			r.call(within(999 * ms)).is("too late at 0s")
			c := r.call(within(sec))
			r.sleep(sec)
			c.is("sent at 1s")
		},
		"a call that can move": func(r *rig) {
			r.pause(5 * sec)
			r.call(movable).is("moved at 0s")
		},
		"a call that has stood still for too long": func(r *rig) {
			r.call().refuse(100 * sec)
			calls := r.calls(3, unrepeatable)
			r.sleep(100 * sec)
			calls[0].refuse(100 * sec)
			calls[1].is("sent at 1m40s").refuse(100 * sec)
			r.sleep(sec)
			calls[2].is("sent at 1m41s")
			c := r.call(func(c *call) { c.terms.MaxStandstill = 2 * sec })
			calls[2].refuse(100 * sec)
			r.sleep(3 * sec)
			c.is("too late at 1m43s")
		},
		"not a free call, which goes when the wait is over": func(r *rig) {
			r.call().refuse(5 * sec)
			calls := r.calls(2, costing(0), unrepeatable)
			r.sleep(5 * sec)
			calls[1].is("sent at 5s")
		},
	}.check(t)
}

func TestGuessedWaits(t *testing.T) {
	rules{
		"they double while the server refuses, up to a bound": func(r *rig) {
			r.call().refuse(0)
			for _, want := range []time.Duration{1, 1, 2, 4, 8, 10, 10} {
				r.Equal(want*sec, r.pausedFor())
				r.sleep(want * sec)
				r.call(unrepeatable).refuse(0)
			}
		},
		"they replace a named wait that keeps proving too short": func(r *rig) {
			r.call().refuse(2 * sec)
			for _, want := range []time.Duration{2, 2, 4, 8} {
				r.Equal(want*sec, r.pausedFor())
				r.sleep(want * sec)
				r.call(unrepeatable).refuse(2 * sec)
			}
		},
		"one wait that proves too short is forgiven": func(r *rig) {
			r.call().refuse(100 * ms)
			r.sleep(100 * ms)
			r.call().refuse(100 * ms)
			r.Equal(100*ms, r.pausedFor())
		},
		"a call's last attempt waits for a whole minute's window": func(r *rig) {
			c := r.call().refuse(0)
			for range 2 {
				r.sleep(sec)
				c.acquire().refuse(0)
			}
			unrepeatable(c)
			c.acquire()
			r.sleep(time.Minute)
			c.is("sent at 1m0s")
		},
		"but not at a server that names its waits in milliseconds": func(r *rig) {
			c := r.call().refuse(20 * ms)
			for range 2 {
				r.sleep(20 * ms)
				c.acquire().refuse(20 * ms)
			}
			unrepeatable(c)
			c.acquire()
			r.sleep(sec)
			c.is("sent at 1.04s")
		},
		"calls take turns, and then one goes on probing until its last attempt": func(r *rig) {
			calls := r.calls(2)
			calls[0].refuse(sec).acquire()
			calls[1].refuse(sec).acquire()
			for i, turn := range []int{0, 1, 0, 0, 1} {
				r.sleep(r.pausedFor())
				calls[turn].is(fmt.Sprint("sent at ", time.Since(r.start)))
				calls[turn].terms.Repeatable = i < enough
				calls[turn].refuse(sec).acquire()
			}
		},
	}.check(t)
	assert.Equal(t, 8*sec, new(pause).guess(0.25, epoch), "room for two requests at a slow rate")
}

func TestWhatAPauseTeaches(t *testing.T) {
	rules{
		"a real limit leaves the rate that the server took": func(r *rig) {
			for range 20 {
				r.call().serve()
			}
			r.pause(2 * sec)
			calls := r.calls(3, unrepeatable)
			r.sleep(2 * sec)
			calls[0].serve()
			r.InDelta(10, r.status().Rate, 0.01)
			r.sleep(100 * ms)
			calls[1].is("sent at 2.1s")
			calls[2].is("waiting")
		},
		"a stated rate is kept, and resumes without its burst": func(r *rig) {
			r.config = Config{Rate: 100, Burst: 50}
			r.pause(sec)
			calls := r.calls(3, unrepeatable)
			r.sleep(sec)
			calls[0].serve()
			r.sleep(10 * ms)
			calls[2].is("sent at 1.01s")
		},
		"a pause that nobody waited for leaves nothing": func(r *rig) {
			r.pause(sec)
			r.sleep(30 * sec)
			r.call().serve()
			r.calls(9)[8].is("sent at 30s")
			r.pause(sec)
			r.sleep(2 * time.Minute)
			r.calls(9)[8].is("sent at 2m30s")
		},
		"an outage leaves a ramp": func(r *rig) {
			r.call().answer(Answer{Result: Failed, Wait: sec})
			c := r.call(unrepeatable)
			r.sleep(sec)
			c.serve()
			r.InDelta(firstRate, r.status().Rate, 0)
		},
		"a probe that is served once another request ends leaves a concurrency limit": func(r *rig) {
			calls := r.calls(4)
			r.sleep(10 * ms)
			calls[3].refuse(sec)
			waiting := r.calls(3)
			waiting[0].is("waiting")
			calls[0].serve()
			waiting[0].is("sent at 10ms").serve()
			waiting[1].is("sent at 10ms")
			waiting[2].is("waiting")
			r.Equal(3, r.status().MaxInFlight)
			r.Zero(r.status().Rate)
		},
		"one that is refused then leaves a rate": func(r *rig) {
			calls := r.calls(4)
			r.sleep(10 * ms)
			calls[3].refuse(sec)
			calls[0].serve()
			r.call().refuse(sec)
			r.sleep(sec)
			r.call().serve()
			r.Zero(r.status().MaxInFlight)
			r.Positive(r.status().Rate)
		},
		"another endpoint that is served is no longer held by the first": func(r *rig) {
			r.pause(time.Minute)
			for _, gap := range []time.Duration{sec, 4 * sec} {
				r.sleep(gap)
				r.call().refuse(time.Minute)
			}
			r.call(elsewhere).is("sent at 5s").serve()
			r.pause(time.Minute)
			r.call(unrepeatable).is("waiting")
			r.call(elsewhere, unrepeatable).is("sent at 5s")
		},
		"two refusals at one endpoint are not enough for that": func(r *rig) {
			r.pause(time.Minute)
			r.call(elsewhere).serve()
			r.False(r.table.find(r.key).split.Load())
		},
		"another endpoint that is refused shares the pause": func(r *rig) {
			r.pause(time.Minute)
			r.call(elsewhere).refuse(time.Minute)
			r.call(elsewhere).is("waiting")
		},
		"a limit that is said to be an endpoint's holds only that": func(r *rig) {
			r.True(r.call().answer(Answer{Result: EndpointLimited, Wait: time.Minute}))
			c := r.call(unrepeatable).is("waiting")
			r.call(elsewhere, unrepeatable).is("sent at 0s")
			r.call().serve()
			c.is("sent at 0s")
		},
		"prompt probes that are served show noise, which is then ignored": func(r *rig) {
			r.pause(sec)
			r.sleep(sec)
			r.call().serve()
			for range enough + 1 {
				r.Positive(r.status().Rate)
				r.sleep(sec)
				r.call().refuse(sec)
				r.call().serve()
			}
			r.call().refuse(sec)
			r.Zero(r.status())
		},
		"amid noise, a run of calls that are refused still pauses, and one call's retries do not": func(r *rig) {
			r.table.find(r.key).noise.until = r.start.Add(time.Hour)
			c := r.call()
			for range 2 * maxStrikes {
				c.refuse(sec).acquire()
			}
			for range maxStrikes - 1 {
				r.Zero(r.pausedFor())
				r.call().refuse(sec)
			}
			r.Equal(sec, r.pausedFor())
		},
		"only the first prompt probe that is refused counts against noise": func(r *rig) {
			l := r.table.find(r.key)
			l.learned = learnedRate{base: 0.1, since: r.start}
			l.noise.doubts = 2
			r.pause(time.Minute)
			r.InDelta(1, l.noise.doubts, 0)
			r.call(elsewhere).is("sent at 0s").refuse(time.Minute)
			r.InDelta(1, l.noise.doubts, 0)
		},
		"a retry that no rate has paced is no sign of noise": func(r *rig) {
			c := r.call().refuse(sec)
			r.call().serve()
			c.acquire().refuse(sec)
			r.Zero(r.table.find(r.key).noise.doubts)
		},
		"a rate that falls makes the next probe due, and one that holds does not": func(r *rig) {
			l := r.table.find(r.key)
			for taken, due := range map[float64]bool{85: true, 95: false} {
				l.learned = learnedRate{base: 100, steady: true, since: r.start, began: r.start, taken: taken}
				l.pause = pause{since: r.start.Add(sec), pauseHistory: pauseHistory{nextEarly: r.start.Add(time.Hour)}}
				l.resume(r.start.Add(sec))
				r.Equal(due, l.pause.nextEarly.IsZero())
			}
		},
		"a probe that is served shrinks the gap between probes": func(r *rig) {
			l := r.table.find(r.key)
			l.pause.gap = 32 * sec
			r.call().refuse(time.Minute)
			r.call().serve()
			r.Equal(2*sec, l.pause.gap)
		},
		"retries that are refused though they were paced show noise": func(r *rig) {
			c := r.call().refuse(sec)
			for range enough + 1 {
				r.sleep(sec)
				r.call().serve()
				r.Positive(r.status().Rate)
				r.sleep(sec)
				c.acquire().refuse(sec)
			}
			r.sleep(sec)
			r.call().serve()
			r.Zero(r.status())
		},
	}.check(t)
}

func TestWhatLooksLikeConcurrency(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*limiter)
		want   bool
	}{
		"an early probe, after a refusal beside others": {func(*limiter) {}, true},
		"not if the request was alone":                  {func(l *limiter) { l.pause.lastRefusal.inFlight = 0 }, false},
		"not if a probe was refused":                    {func(l *limiter) { l.pause.refusedProbes = 1 }, false},
		"a wait about as long as a request":             {func(l *limiter) { l.pause.probe.early = false }, true},
		"not a longer one":                              {func(l *limiter) { l.pause.probe.early = false; l.latency-- }, false},
		"not under a rate":                              {func(l *limiter) { l.learned.base = 1 }, false},
		"unless the number in flight repeats":           {func(l *limiter) { l.learned.base = 1; l.refusedBeside = 4 }, true},
	} {
		l := &limiter{latency: sec, concurrency: concurrencyLimit{size: 4}}
		l.pause = pause{since: epoch, until: epoch.Add(2 * sec), probe: probe{early: true}, lastRefusal: lastRefusal{inFlight: 4}}
		tc.change(l)
		assert.Equal(t, tc.want, l.looksLikeConcurrency(), name)
	}
}

func TestWhichProbeIsPrompt(t *testing.T) {
	for name, tc := range map[string]struct {
		rate           float64
		size, inFlight int
		after          time.Duration
		want           bool
	}{
		"within half a request":       {2, 0, 0, 249 * ms, true},
		"not later":                   {2, 0, 0, 250 * ms, false},
		"not if others may make room": {2, 0, 1, ms, false},
		"under a concurrency limit":   {0, 1, 0, ms, true},
		"not if nothing is slowed":    {0, 0, 0, ms, false},
	} {
		l := &limiter{learned: learnedRate{base: tc.rate}, concurrency: concurrencyLimit{size: tc.size}}
		l.pause = pause{since: epoch, until: epoch.Add(sec), lastRefusal: lastRefusal{sent: epoch, inFlight: tc.inFlight}}
		l.startProbe(&waiter{ticket: new(Ticket)}, epoch.Add(tc.after))
		assert.Equal(t, tc.want, l.pause.probe.prompt, name)
	}
}
