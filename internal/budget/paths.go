package budget

import (
	"math"
	"net/url"

	"github.com/httpretry/httpretry/internal/origin"
)

// pathGroups is how many groups an origin's paths are hashed into. It keeps an
// account small, and a dead path rarely shares a group with a busy one.
const pathGroups = 128

func pathGroup(u *url.URL) uint8 {
	if u == nil {
		return 0
	}
	return uint8(origin.HashPath(u) % pathGroups)
}

// paths finds the groups of paths that keep failing while others work.
type paths struct {
	failures [pathGroups]uint8 // failures in a row of each group

	// counted has the groups that have failed since the origin's last success. They
	// count once, so that an outage of the whole origin marks no path.
	counted [pathGroups / 64]uint64
}

func (p *paths) succeeded(group uint8) {
	p.failures[group] = 0
	clear(p.counted[:])
}

func (p *paths) failed(group uint8) {
	word := &p.counted[group/64]
	bit := uint64(1) << (group % 64)
	if *word&bit == 0 {
		*word |= bit
		p.failures[group] = min(p.failures[group], math.MaxUint8-1) + 1
	}
}

// dead reports whether a group has failed more often in a row than chance explains.
func (p *paths) dead(group uint8) bool { return p.failures[group] >= longRun }
