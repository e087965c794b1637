package throttle

import "time"

// longestSpan keeps the arithmetic on times from overflowing, whatever a rate or
// a cost may be. It is about three years.
const longestSpan = 1e8

func seconds(s float64) time.Duration {
	return time.Duration(min(max(s, -longestSpan), longestSpan) * float64(time.Second))
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// average moves mean an eighth of the way to sample, as TCP does with its round
// trip time. A mean of zero has had no sample yet.
func average[T time.Duration | float64](mean, sample T) T {
	if mean == 0 {
		return sample
	}
	return mean + (sample-mean)/8
}
