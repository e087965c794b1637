// Package quota draws random rate-limited APIs, each with its callers, and plays
// HTTP clients against them in virtual time.
//
// A seed fixes the cases and the server's draws. A client's own jitter and the order
// of goroutines still vary from run to run.
package quota

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"time"
)

// An Algorithm is how a server counts requests.
type Algorithm string

// The algorithms.
const (
	Bucket      Algorithm = "bucket"
	Fixed       Algorithm = "fixed window"
	Sliding     Algorithm = "sliding window"
	Concurrency Algorithm = "concurrency"
)

// A Truth is how the waits that a server names relate to the real ones.
type Truth string

// The truths.
const (
	Exact   Truth = "exact"
	Rounded Truth = "rounded" // up to whole seconds
	Short   Truth = "short"   // always a second
	Long    Truth = "long"    // at least a minute
)

// An API is a server with a limit.
type API struct {
	Algorithm Algorithm
	Limit     int           // units in a Window, or requests at once under Concurrency
	Window    time.Duration // zero under Concurrency
	Service   time.Duration // mean time to serve a request, beyond the round trip
	RoundTrip time.Duration // time that a refusal takes

	RetryAfter   bool // refusals name a wait
	QuotaHeaders bool // every response says what remains, and when it is reset
	Truth        Truth

	Counted   bool          // refused requests use the quota too
	Penalty   time.Duration // how long everything is refused after too many refusals; zero for never
	Neighbour bool          // another client asks for half of the quota
	Change    float64       // factor on Limit after a third of the run; zero for none

	Strays     float64 // share of requests that are refused whatever the rate
	Locked     float64 // share of calls whose resource refuses its first one to three requests
	Searches   float64 // share of calls that go to a second endpoint, which has a limit of its own
	MaxOpen    int     // limit on requests at once, beside the limit on rate; zero for none
	MeanTokens int     // mean units that a request uses; zero if each uses one
}

// A Case is an API and its callers.
type Case struct {
	API
	Seed uint64

	Processes int           // clients that the calls are dealt out to
	Calls     int           // size of the batch, or number of arrivals
	Workers   int           // workers that share a batch; zero if calls arrive on their own
	Arrivals  float64       // such calls a second
	Deadline  time.Duration // time that each such call has
	Posts     float64       // share of calls that are POSTs without a key
}

// Rate returns the calls a second that the API allows at first.
func (a API) Rate() float64 {
	if a.Algorithm == Concurrency {
		return float64(a.Limit) / a.Service.Seconds()
	}
	return float64(a.Limit) / a.Window.Seconds() / float64(max(a.MeanTokens, 1))
}

// IsBatch reports whether workers share the calls.
func (c Case) IsBatch() bool { return c.Workers > 0 }

func (c Case) String() string {
	return fmt.Sprintf("%+v, %d processes, %d calls, %d workers, %.2f arrivals a second, deadline %v", c.API, c.Processes, c.Calls, c.Workers, c.Arrivals, c.Deadline)
}

// A Kind is a sort of case, of which any number can be drawn.
type Kind struct {
	Name  string
	shape func(*Case, dice) // changes a plain case; nil for none
}

// Kinds are those that the throttle is tuned on.
var Kinds = []Kind{
	{"One limit", nil},
	{"A distant server", func(c *Case, d dice) { c.RoundTrip = seconds(d.log(0.03, 0.3)) }},
	{"POSTs", func(c *Case, d dice) { c.Posts = pick(d, 0.1, 0.5, 1) }},
	{"Two endpoints", func(c *Case, d dice) { c.Searches = d.log(0.05, 0.5) }},
	{"Stray 429s", func(c *Case, d dice) {
		c.Strays = d.log(0.005, 0.2)
		c.sometimesUnlimited(d)
	}},
	{"429s for one resource", func(c *Case, d dice) {
		c.Locked = d.log(0.005, 0.2)
		c.sometimesUnlimited(d)
	}},
}

// HeldOut are kinds that no rule or constant of the throttle may be tuned on.
var HeldOut = []Kind{
	{"Tokens", func(c *Case, d dice) {
		if c.Algorithm != Concurrency {
			c.MeanTokens = int(d.log(100, 5000))
			c.Limit = max(c.Limit, 2) * c.MeanTokens // The largest request must fit.
		}
	}},
	{"A shallow bucket", func(c *Case, d dice) {
		rate := c.Rate()
		c.Algorithm = Bucket
		c.Limit = int(d.log(1, 20))
		c.Window = seconds(float64(c.Limit) / rate)
	}},
	{"Limits on rate and concurrency", func(c *Case, d dice) {
		c.MaxOpen = int(math.Ceil(c.Rate() * c.Service.Seconds() * d.log(1, 3)))
	}},
}

// sometimesUnlimited puts the limit out of reach in half of the cases, so that
// slowing down gains nothing.
func (c *Case) sometimesUnlimited(d dice) {
	if d.chance(0.5) {
		c.Limit *= 1000
		c.Neighbour = false
		c.Change = 0
	}
}

// Draw returns n random cases of the kind.
func (k Kind) Draw(seed uint64, n int) []Case {
	name := fnv.New64()
	name.Write([]byte(k.Name))
	d := dice{rand.New(rand.NewPCG(seed, name.Sum64()))}

	cases := make([]Case, n)
	for i := range cases {
		cases[i] = drawPlain(d)
		if k.shape != nil {
			k.shape(&cases[i], d)
		}
	}
	return cases
}

// maxCalls keeps a case quick to play.
const maxCalls = 1500

type callers int

const (
	loops callers = iota // one worker in each process
	pool
	arrivals
)

// drawPlain draws a case with one limit. Only the sizes are drawn again if they do not
// fit together, so that the mix of everything else is the one written here.
func drawPlain(d dice) Case {
	c := Case{Seed: d.Uint64(), Processes: 1}
	if d.chance(0.5) {
		c.Processes = 2 + d.IntN(4)
	}
	c.RoundTrip = 4 * time.Millisecond
	c.Algorithm = pick(d, Bucket, Bucket, Fixed, Fixed, Sliding, Concurrency)
	c.RetryAfter = d.chance(0.5)
	c.Truth = pick(d, Exact, Exact, Rounded, Rounded, Rounded, Rounded, Short, Long)
	if d.chance(1.0 / 6) {
		c.Penalty = pick(d, 10*time.Second, time.Minute)
	}
	switch d.IntN(6) {
	case 0:
		c.Neighbour = true
	case 1:
		c.Change = 3
	case 2:
		c.Change = 1.0 / 3
	}
	who := pick(d, pool, pool, pool, arrivals, arrivals)
	if c.Algorithm != Concurrency {
		c.QuotaHeaders = d.chance(1.0 / 3)
		c.Counted = d.chance(0.2)
		who = pick(d, loops, who, who, who, who, who)
	}
	for fits := false; !fits; {
		fits = c.drawSizes(d, who)
	}
	if who == arrivals {
		load := d.log(0.5, 2.5)
		c.Arrivals = load * c.Rate()
		c.Calls = int(load * float64(c.Calls))
	}
	return c
}

// drawSizes reports whether the callers can exceed the limit, in a run that is not too long.
func (c *Case) drawSizes(d dice, who callers) bool {
	rate := d.log(1.0/6, 1000)
	if c.Algorithm == Concurrency {
		c.Limit = int(d.log(1, 100))
		c.Service = seconds(float64(c.Limit) / rate)
	} else {
		c.Window = pick(d, time.Second, time.Second, 10*time.Second, time.Minute)
		c.Limit = int(math.Round(rate * c.Window.Seconds()))
		c.Service = seconds(d.log(0.005, 1))
	}
	if c.Limit == 0 || c.Service < c.RoundTrip || c.Service > 30*time.Second {
		return false
	}
	switch who {
	case loops:
		c.Workers = c.Processes
	case pool:
		c.Workers = max(int(d.log(2, 200)), c.Processes)
	case arrivals:
		c.Deadline = pick(d, time.Second, 5*time.Second, 30*time.Second)
	}

	// A run spans five windows, and half a minute if that is not too many calls.
	c.Calls = max(100, 2*c.Workers, 5*c.Limit, min(int(30*c.Rate()), maxCalls))
	if c.Calls > maxCalls {
		return false
	}
	if who == arrivals {
		return c.Deadline >= 4*c.Service
	}
	return float64(c.Workers)/(c.Service+c.RoundTrip).Seconds() >= 1.5*c.Rate()
}

type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

// log draws evenly on a logarithmic scale.
func (d dice) log(lo, hi float64) float64 { return lo * math.Pow(hi/lo, d.Float64()) }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
