package throttle

import "time"

const (
	// Nearly every limit is counted over a window between shortestWindow and usualWindow,
	// and those of LLM APIs over usualWindow.
	shortestWindow = time.Second
	usualWindow    = time.Minute

	// shortWait is the most that a guess may hold calls up without a request to check it.
	// Requests this far apart cost a server nothing, and a batch loses little by the wait.
	shortWait = 10 * time.Second

	// enough is how often something must happen before it is not put down to chance.
	enough = 3

	// longestSpan keeps the arithmetic on times from overflowing, whatever a rate or
	// a cost may be. It is in seconds, and about three years.
	longestSpan = 1e8
)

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
