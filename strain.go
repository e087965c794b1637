package httpretry

import (
	"net/http"
	"time"
)

// A strain notices when retries are themselves what makes an origin fail, though
// each of them, taken alone, looks useful.
type strain struct {
	timeout time.Duration // how long the last retry that timed out took

	calls, firstTime, served int     // in this window
	unaided                  float64 // the share of first attempts that succeeds when we do not push
	shedding                 bool
}

const (
	strainWindow = 200 // calls
	// leastTimeout is the least wait that speaks of a queue, not of a quick refusal.
	leastTimeout = 250 * time.Millisecond
)

// costly reports whether a retry that failed after took burdened the server.
func (s *strain) costly(last outcome, took time.Duration) bool {
	timedOut := isTimeout(last.err)
	if took >= leastTimeout && (timedOut || last.status == http.StatusGatewayTimeout) {
		s.timeout, timedOut = took, true
	}
	return timedOut || last.rateLimited() || s.shedding
}

// slow reports whether a retry that succeeded came near to timing out, a sign
// that the server's queue is filling up.
func (s *strain) slow(took time.Duration) bool { return s.timeout > 0 && took > s.timeout/2 }

// first counts the outcome of a call's first attempt.
//
// At a flaky server, first attempts fare the same however many retries there
// are. At one that sheds load, each retry that gets in keeps a first attempt out:
// their share falls, while the number served does not.
func (s *strain) first(ok bool) {
	if ok {
		s.firstTime++
	}
	if s.calls++; s.calls < strainWindow {
		return
	}
	share, served := float64(s.firstTime)/strainWindow, float64(s.served)/strainWindow
	switch {
	case s.unaided == 0 || served < s.unaided-0.1: // the server has changed, not we
		s.unaided = share
	case share > s.unaided:
		s.unaided += (share - s.unaided) / 4
	}
	s.shedding = 1-share > 1.5*(1-s.unaided)+0.05
	s.calls, s.firstTime, s.served = 0, 0, 0
}
