package sim

// A Score sums up one library over many incidents, in percentage points of calls lost.
//
// Harm is the calls lost beyond making no retries. Regret is the calls lost beyond
// the reference that did best in that incident, so zero is as good as choosing the
// best library afresh each time.
type Score struct {
	WorstHarm   float64
	WorstRegret float64

	incidents          int
	bad                int     // incidents with a regret over ten points
	lost, regret, load float64 // sums over the incidents
}

// Add counts an incident. The first of the references makes no retries.
func (s *Score) Add(got Result, references []Result) {
	lost := got.FailedPercent()
	best := 100.0
	for _, r := range references {
		best = min(best, r.FailedPercent())
	}
	s.WorstHarm = max(s.WorstHarm, lost-references[0].FailedPercent())
	s.WorstRegret = max(s.WorstRegret, lost-best)
	s.incidents++
	if lost-best > 10 {
		s.bad++
	}
	s.lost += lost
	s.regret += lost - best
	s.load += got.Load()
}

// Lost is the mean share of calls lost.
func (s Score) Lost() float64 { return s.lost / float64(s.incidents) }

// Regret is the mean regret.
func (s Score) Regret() float64 { return s.regret / float64(s.incidents) }

// BadPercent is the share of incidents with a regret over ten points.
func (s Score) BadPercent() float64 { return 100 * float64(s.bad) / float64(s.incidents) }

// Load is the mean of the requests for each call.
func (s Score) Load() float64 { return s.load / float64(s.incidents) }
