package simulation_test

import (
	"slices"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

// A theme is what a scenario draws from. The faults that matter most need four or
// five things to meet, which they seldom do in a draw from everything. So most
// scenarios keep to one delicate part of the library.
type theme struct {
	name      string
	protocols []wire.Protocol
	methods   []string
	bodies    []bodyKind
	pauses    []time.Duration // of a body's reads
	faults    []faultKind
	stages    []stage
	crowd     bool                // many calls overlap, so that connections are retired under them
	adjust    func(dice, *policy) // nil to leave the policy as drawn
}

var (
	anyProtocol = []wire.Protocol{wire.HTTP1, wire.HTTP1, wire.TLS, wire.HTTP2, wire.HTTP2, wire.H2C}
	mostlyHTTP2 = []wire.Protocol{wire.HTTP1, wire.TLS, wire.HTTP2, wire.HTTP2, wire.HTTP2, wire.H2C, wire.H2C}
	anyStage    = []stage{unread, halfRead, applied, applied}
	anyBody     = []bodyKind{
		noBody, noBody, noBody, noBody, inMemory, inMemory, inMemory, file, section, reopened, seeker, rewound, buffered, falseSeeker,
		oneShot, empty, piped, forwarded, withTrailer, failing, tooLong, changedMemory, changedStream,
	}

	// streamFaults need the scripted server.
	streamFaults = []faultKind{refuses, turnsAway, protocolError}
)

var everything = theme{
	name:      "everything",
	protocols: anyProtocol,
	methods:   []string{"GET", "GET", "GET", "GET", "HEAD", "QUERY", "DELETE", "PUT", "PUT", "PUT", "POST", "POST", "POST", "POST", "PATCH"},
	bodies:    anyBody,
	pauses:    []time.Duration{0, 0, ms, 30 * ms, 30 * ms, 400 * ms},
	faults: slices.Concat(slices.Repeat([]faultKind{answers}, 6), slices.Repeat(streamFaults, 3), []faultKind{
		redirects, resets, resets, hangsUp, aborts, stalls, stalls, freezes, readsSlowly, deploys, goesAway,
		cutsBody, cutsBody, stallsBody, republishes, ignoresRange,
	}),
	stages: anyStage,
}

// themes lists more than once those that are drawn more often.
var themes = []theme{everything, everything, everything, slowUploads, slowUploads, lostAnswers, lostAnswers, crowd, brokenDownloads}

var crowd = theme{
	name:      "a crowd at a sick server",
	protocols: mostlyHTTP2,
	methods:   []string{"GET", "PUT", "POST", "POST"},
	bodies:    []bodyKind{noBody, inMemory, reopened, rewound, oneShot, piped},
	pauses:    []time.Duration{0, ms, 30 * ms},
	faults:    slices.Concat(streamFaults, []faultKind{answers, answers, answers, answers, answers, aborts, resets, stalls, deploys}),
	stages:    anyStage,
	crowd:     true,
}

var slowUploads = theme{
	name:      "slow uploads that are turned down early",
	protocols: mostlyHTTP2,
	methods:   []string{"PUT"},
	bodies:    []bodyKind{reopened, seeker, rewound, rewound, rewound, oneShot, piped, forwarded, withTrailer},
	pauses:    []time.Duration{30 * ms, 150 * ms, 400 * ms},
	faults:    slices.Concat(streamFaults, []faultKind{answers, answers, answers, answers, resets, aborts}),
	stages:    []stage{unread, unread, halfRead},
	adjust: func(d dice, p *policy) {
		if !d.oneIn(3) { // The retry then begins while the last attempt is still in a Read.
			p.Backoff = httpretry.Backoff{Initial: ms}
		}
	},
}

var lostAnswers = theme{
	name:      "writes whose answer is lost",
	protocols: mostlyHTTP2,
	methods:   []string{"POST", "POST", "POST", "PATCH", "DELETE"},
	bodies:    []bodyKind{noBody, noBody, inMemory, reopened, oneShot},
	pauses:    []time.Duration{0, 0, ms},
	faults:    slices.Concat(streamFaults, []faultKind{protocolError, answers, answers, resets, hangsUp, aborts, stalls, freezes, deploys}),
	stages:    []stage{unread, applied, applied, applied},
}

var brokenDownloads = theme{
	name:      "downloads that break",
	protocols: anyProtocol,
	methods:   []string{"GET"},
	bodies:    []bodyKind{noBody},
	faults:    []faultKind{cutsBody, cutsBody, cutsBody, stallsBody, republishes, ignoresRange, answers, stalls, resets, redirects, refuses},
	stages:    anyStage,
	adjust: func(d dice, p *policy) {
		p.MaxResumes = pick(d, 0, 1, 3, 3)
		p.ReadAhead = pick[int64](d, 0, 0, 1, 1000, 1<<20)
		p.StallTimeout = d.around(0, 0, time.Second)
		p.HedgeAfter = d.around(0, 0, 10*ms)
	},
}

// narrow returns the theme with only a few of its bodies and faults, of those that
// the server can bring about.
func (t theme) narrow(d dice, scripted bool) theme {
	possible := slices.DeleteFunc(slices.Clone(t.faults), func(kind faultKind) bool {
		return !scripted && slices.Contains(streamFaults, kind)
	})
	t.faults = few(d, 5, possible)
	t.bodies = few(d, 3, t.bodies)
	return t
}
