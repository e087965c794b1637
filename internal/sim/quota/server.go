package quota

import (
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// A Penalty begins after penaltyRefusals within penaltyWindow.
const (
	penaltyRefusals = 20
	penaltyWindow   = 10 * time.Second
)

// lockWait is what a refusal names if no limit caused it.
const lockWait = time.Second

// A job is what one call asks of the server.
type job struct {
	post   bool
	search bool // it goes to the second endpoint
	units  int
	locks  int // requests that its resource has yet to refuse
}

// jobs returns the case's calls.
func (c Case) jobs() []job {
	d := dice{rand.New(rand.NewPCG(c.Seed, 1))}
	jobs := make([]job, c.Calls)
	for i := range jobs {
		jobs[i] = job{post: d.chance(c.Posts), search: d.chance(c.Searches), units: 1 + d.IntN(max(2*c.MeanTokens-1, 1))}
		if d.chance(c.Locked) {
			jobs[i].locks = 1 + d.IntN(3)
		}
	}
	return jobs
}

// A server decides what becomes of each request. It has no clock and no lock of its
// own, and its times count from the start of the run.
type server struct {
	API
	dice          dice
	neighbourDice dice

	items, search meter // the limits of the two endpoints
	open          meter // the limit of MaxOpen

	changeAt    time.Duration // when Change applies; zero once it has
	neighbourAt time.Duration // when the neighbour's next request arrives
	strikes     []time.Duration
	penaltyEnds time.Duration

	requests, refusals int
}

// A verdict is the server's answer to a request.
type verdict struct {
	refused bool
	service time.Duration
	header  http.Header
}

func newServer(c Case) *server {
	s := &server{API: c.API}
	s.dice = dice{rand.New(rand.NewPCG(c.Seed, 2))}
	s.neighbourDice = dice{rand.New(rand.NewPCG(c.Seed, 3))}
	s.items = meter{algorithm: c.Algorithm, limit: c.Limit, window: c.Window, phase: seconds(s.dice.Float64() * c.Window.Seconds())}
	s.search = s.items
	s.search.limit = max(int(float64(c.Limit)*c.Searches/2), 1) // It is the tighter of the two.
	s.open = meter{algorithm: Concurrency, limit: c.MaxOpen}
	if c.Change != 0 {
		length := float64(c.Calls) / c.Rate()
		if !c.IsBatch() {
			length = float64(c.Calls) / c.Arrivals
		}
		s.changeAt = seconds(length / 3)
	}
	return s
}

// catchUp applies what has happened to the limit, apart from our own requests.
func (s *server) catchUp(now time.Duration) {
	if s.changeAt > 0 && now >= s.changeAt {
		s.items.limit = max(int(float64(s.Limit)*s.Change), 1)
		s.changeAt = 0
	}
	units := max(s.MeanTokens, 1)
	for s.Neighbour && s.neighbourAt <= now {
		if s.items.wait(units, s.neighbourAt) == 0 {
			s.items.use(units, s.Service, s.neighbourAt)
		}
		s.neighbourAt += seconds(s.neighbourDice.ExpFloat64() * 2 / s.Rate())
	}
}

func (s *server) meterOf(j *job) *meter {
	if j.search {
		return &s.search
	}
	return &s.items
}

// wait returns how long until the limits have room for j.
func (s *server) wait(j *job, now time.Duration) time.Duration {
	s.catchUp(now)
	return max(s.meterOf(j).wait(j.units, now), s.open.wait(1, now), s.penaltyEnds-now)
}

// decide serves or refuses a request for j.
func (s *server) decide(j *job, now time.Duration) verdict {
	s.requests++
	switch {
	case s.wait(j, now) > 0:
		s.punish(j, now)
		return s.refuse(j, s.wait(j, now), now)
	case j.locks > 0:
		j.locks--
		return s.refuse(j, lockWait, now)
	case s.dice.chance(s.Strays):
		return s.refuse(j, lockWait, now)
	}
	return s.serve(j, now)
}

func (s *server) serve(j *job, now time.Duration) verdict {
	service := seconds(s.Service.Seconds() * (0.5 + s.dice.Float64()))
	s.meterOf(j).use(j.units, service, now)
	if s.MaxOpen > 0 {
		s.open.use(1, service, now)
	}
	return verdict{service: service, header: s.quotaHeaders(j, now)}
}

func (s *server) refuse(j *job, wait, now time.Duration) verdict {
	s.refusals++
	h := s.quotaHeaders(j, now)
	if s.RetryAfter {
		named := s.named(wait)
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil(named))))
		if s.Truth == Exact {
			h.Set("Retry-After-Ms", strconv.Itoa(int(math.Round(named*1000))))
		}
	}
	return verdict{refused: true, header: h}
}

// punish charges for a request that was over the limit.
func (s *server) punish(j *job, now time.Duration) {
	if now < s.penaltyEnds {
		return
	}
	if s.Counted {
		s.meterOf(j).use(j.units, 0, now)
	}
	if s.Penalty == 0 {
		return
	}
	s.strikes = append(s.strikes, now)
	for s.strikes[0] < now-penaltyWindow {
		s.strikes = s.strikes[1:]
	}
	if len(s.strikes) >= penaltyRefusals {
		s.strikes = nil
		s.penaltyEnds = now + s.Penalty
	}
}

func (s *server) quotaHeaders(j *job, now time.Duration) http.Header {
	h := http.Header{}
	if !s.QuotaHeaders {
		return h
	}
	m := s.meterOf(j)
	remaining, reset := m.report(now)
	reset = max(reset, m.wait(1, now))
	if now < s.penaltyEnds {
		remaining = 0
		reset = max(reset, s.penaltyEnds-now)
	}
	suffix := ""
	if s.MeanTokens > 0 {
		suffix = "-Tokens"
	}
	h["X-Ratelimit-Limit"+suffix] = []string{strconv.Itoa(m.limit)}
	h["X-Ratelimit-Remaining"+suffix] = []string{strconv.Itoa(remaining)}
	h["X-Ratelimit-Reset"+suffix] = []string{strconv.FormatFloat(s.named(reset), 'f', -1, 64)}
	return h
}

// named returns the seconds that the server names for a wait of d.
func (s *server) named(d time.Duration) float64 {
	switch s.Truth {
	case Exact:
		return math.Ceil(d.Seconds()*1000) / 1000
	case Short:
		return 1
	case Long:
		return max(math.Ceil(d.Seconds()), 60)
	}
	return math.Ceil(d.Seconds())
}
