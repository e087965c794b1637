package statuspage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// maxText fits a host name and a port.
	maxText = 260
	// maxLabels is how many causes or reasons the HTML shows in one list. The rest are
	// too rare to explain an incident.
	maxLabels = 6
)

func clip(s string) string {
	if len(s) > maxText {
		return strings.ToValidUTF8(s[:maxText], "") + "…"
	}
	return s
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func isEmpty(s string) bool { return s == "" }

// join puts commas between the parts that are not empty.
func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, isEmpty), ", ")
}

// count returns the likes of "1 call" and "2 calls".
func count(n int, noun string) string {
	return fmt.Sprint(n, " ", noun, when(n != 1, "s"))
}

// tally returns the likes of "503 ×12, timeout ×3", the largest first. No line can
// break between a label and its count.
func tally[K ~string](counts map[K]int64) string {
	labels := slices.SortedFunc(maps.Keys(counts), func(a, b K) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	var parts []string
	for _, label := range labels[:min(len(labels), maxLabels)] {
		parts = append(parts, fmt.Sprintf("%s\u00a0×%d", label, counts[label]))
	}
	return join(append(parts, when(len(labels) > maxLabels, "…"))...)
}

// between returns the time from one instant to a later one, in whole seconds.
func between(from, to time.Time) time.Duration { return max(to.Sub(from), 0).Round(time.Second) }

// rate keeps three digits or so, since a learned rate is only an estimate.
func rate(perSecond float64) string {
	if perSecond >= 100 {
		return fmt.Sprintf("%.0f", perSecond)
	}
	return fmt.Sprintf("%.3g", perSecond)
}

// A moment is a time in the past, as the HTML shows it.
type moment struct {
	Clock string // time of day; empty if the time is not known
	Ago   time.Duration
}

// Moment adds the date to a time that was not today.
func (v view) Moment(t time.Time) moment {
	layout := time.TimeOnly
	if t.Format(time.DateOnly) != v.Time.Format(time.DateOnly) {
		layout = time.DateTime
	}
	return moment{when(!t.IsZero(), t.Format(layout)), between(t, v.Time)}
}
