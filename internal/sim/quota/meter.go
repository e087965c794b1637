package quota

import (
	"slices"
	"time"
)

// A meter counts the units that were used under one limit. Its times count from the
// start of the run.
type meter struct {
	algorithm Algorithm
	limit     int
	window    time.Duration
	phase     time.Duration // how far into a fixed window the run starts

	fullAt time.Duration // when a bucket is full again
	leases []lease       // units in use under the other algorithms, the first to end first
	used   int           // sum of leases
}

type lease struct {
	ends  time.Duration
	units int
}

// refill returns how long a bucket takes to gain so many units.
func (m *meter) refill(units int) time.Duration {
	return m.window * time.Duration(units) / time.Duration(m.limit)
}

func (m *meter) expire(now time.Duration) {
	for len(m.leases) > 0 && m.leases[0].ends <= now {
		m.used -= m.leases[0].units
		m.leases = m.leases[1:]
	}
}

// wait returns how long until so many units fit.
func (m *meter) wait(units int, now time.Duration) time.Duration {
	units = min(units, m.limit)
	if m.algorithm == Bucket {
		return max(m.fullAt+m.refill(units)-m.window-now, 0)
	}
	m.expire(now)
	fitsAt := now
	for i, excess := 0, m.used+units-m.limit; excess > 0; i++ {
		excess -= m.leases[i].units
		fitsAt = m.leases[i].ends
	}
	return fitsAt - now
}

// report returns what quota headers say: the units left, and how long until a bucket
// is full or a window frees some.
func (m *meter) report(now time.Duration) (remaining int, reset time.Duration) {
	if m.algorithm == Bucket {
		reset = max(m.fullAt-now, 0)
		return max(int(float64(m.limit)*(1-reset.Seconds()/m.window.Seconds())), 0), reset
	}
	m.expire(now)
	if len(m.leases) > 0 {
		reset = m.leases[0].ends - now
	}
	return max(m.limit-m.used, 0), reset
}

// use takes units, whether or not they fit, for a request that is served for so long.
func (m *meter) use(units int, service, now time.Duration) {
	var ends time.Duration
	switch m.algorithm {
	case Bucket: // The debt is at most one more bucket.
		m.fullAt = min(max(m.fullAt, now)+m.refill(units), now+2*m.window)
		return
	case Fixed:
		ends = now + m.window - (now+m.phase)%m.window
	case Sliding:
		ends = now + m.window
	case Concurrency:
		ends = now + service
	}
	i := len(m.leases)
	for i > 0 && m.leases[i-1].ends > ends {
		i--
	}
	m.leases = slices.Insert(m.leases, i, lease{ends, units})
	m.used += units
}
