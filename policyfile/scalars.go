package policyfile

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/httpretry/httpretry"
)

const (
	// maxNameLength keeps a name fit for a label or a header, and leaves room for
	// any origin in real use.
	maxNameLength = 255

	// maxExact is where a float64 stops holding every whole number.
	maxExact = 1 << 53

	positiveDuration = "a positive duration with a unit, such as 250ms, 1.5s or 2m"
)

// readPositive reads a number of some kind into dst. Zero becomes Off, since a
// zero in a Policy would inherit.
func readPositive[T ~int | ~int64 | float64](v value, dst *T, parse func(string) (T, bool), allowed string) error {
	n, ok := parse(v.text())
	switch {
	case v.isOff(), ok && n == 0:
		*dst = httpretry.Off
	case ok && n > 0:
		*dst = n
	default:
		return v.want(allowed)
	}
	return nil
}

func readNumber(v value, dst *float64, allowed string) error {
	return readPositive(v, dst, parseNumber, allowed)
}

func readCount(v value, dst *int) error {
	return readPositive(v, dst, parseCount, "a positive whole number")
}

func readStatus(v value, dst *int) error {
	return readPositive(v, dst, parseCount, "a status from 400 to 599, in a list such as [500, 502]")
}

func readDuration(v value, dst *time.Duration) error {
	return readPositive(v, dst, parseDuration, positiveDuration)
}

func readSize(v value, dst *int64) error {
	return readPositive(v, dst, parseSize, "a number of bytes, or of KiB, MiB or GiB")
}

func readName(v value, dst *string) error {
	name := v.text()
	if name == "" || len(name) > maxNameLength {
		return v.want(fmt.Sprintf("a name of at most %d bytes", maxNameLength))
	}
	*dst = name
	return nil
}

// readList reads off as an empty list, which in a Policy means none.
func readList[T int | string](v value, dst *[]T, readItem func(value, *T) error) error {
	if v.isOff() {
		*dst = []T{}
		return nil
	}
	items, err := v.items()
	if err != nil {
		return err
	}
	*dst = make([]T, len(items))
	for i, item := range items {
		if err := readItem(item, &(*dst)[i]); err != nil {
			return err
		}
	}
	return nil
}

func parseNumber(s string) (float64, bool) {
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil
}

// parseCount accepts 3.0 and 1e3, which is how some JSON writers spell a whole number.
func parseCount(s string) (int, bool) {
	n, ok := parseNumber(s)
	if !ok || n != math.Trunc(n) || math.Abs(n) > math.MaxInt32 {
		return 0, false
	}
	return int(n), true
}

func parseDuration(s string) (time.Duration, bool) {
	d, err := time.ParseDuration(s)
	return d, err == nil
}

var (
	sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(|KiB|MiB|GiB)$`)
	unitBytes  = map[string]float64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
)

func parseSize(s string) (int64, bool) {
	match := sizeSyntax.FindStringSubmatch(s)
	if match == nil {
		return 0, false
	}
	n, ok := parseNumber(match[1])
	unit := match[2]
	if !ok || unit == "" && n != math.Trunc(n) {
		return 0, false
	}
	size := n * unitBytes[unit]
	return int64(size), size < maxExact
}
