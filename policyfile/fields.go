package policyfile

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/httpretry/httpretry"
)

// fields say how to read each key of a mapping into a policy.
type fields map[string]func(value, *policy) error

type policy = httpretry.Policy

var policyFields = fields{
	"base":               func(value, *policy) error { return nil }, // It is read before the rest.
	"name":               func(v value, p *policy) error { return word(v, &p.Name) },
	"maxAttempts":        func(v value, p *policy) error { return whole(v, &p.MaxAttempts) },
	"backoff":            backoffFields.read,
	"maxElapsed":         func(v value, p *policy) error { return duration(v, &p.MaxElapsed) },
	"attemptTimeout":     func(v value, p *policy) error { return duration(v, &p.AttemptTimeout) },
	"statuses":           func(v value, p *policy) error { return list(v, &p.Statuses, status) },
	"methods":            func(v value, p *policy) error { return list(v, &p.Methods, word) },
	"idempotencyHeaders": func(v value, p *policy) error { return list(v, &p.IdempotencyHeaders, word) },
	"notApplied":         func(v value, p *policy) error { return list(v, &p.NotApplied, status) },
	"replayBuffer":       func(v value, p *policy) error { return size(v, &p.ReplayBuffer) },
	"budget":             readBudget,
	"throttle":           readThrottle,
	"hedgeAfter":         func(v value, p *policy) error { return duration(v, &p.HedgeAfter) },
	"readAhead":          func(v value, p *policy) error { return size(v, &p.ReadAhead) },
	"stallTimeout":       func(v value, p *policy) error { return duration(v, &p.StallTimeout) },
	"fallbacks":          func(v value, p *policy) error { return list(v, &p.Fallbacks, word) },
	"routes":             func(value, *policy) error { return nil }, // They are read after the rest.
	"maxResumes":         func(v value, p *policy) error { return whole(v, &p.MaxResumes) },
}

var backoffFields = fields{
	"initial":    func(v value, p *policy) error { return duration(v, &p.Backoff.Initial) },
	"max":        func(v value, p *policy) error { return duration(v, &p.Backoff.Max) },
	"multiplier": func(v value, p *policy) error { return number(v, &p.Backoff.Multiplier, "1 or more") },
	"jitter":     func(v value, p *policy) error { return number(v, &p.Backoff.Jitter, fraction) },
}

var budgetFields = fields{
	"ratio":   func(v value, p *policy) error { return number(v, &p.Budget.Ratio, fraction) },
	"reserve": func(v value, p *policy) error { return whole(v, &p.Budget.Reserve) },
	"maxWait": func(v value, p *policy) error { return duration(v, &p.Budget.MaxWait) },
}

var throttleFields = fields{
	"rate": func(v value, p *policy) error {
		return number(v, &p.Throttle.Rate, "a number of requests a second, such as 0.5, or off")
	},
	"burst":   func(v value, p *policy) error { return whole(v, &p.Throttle.Burst) },
	"maxWait": func(v value, p *policy) error { return duration(v, &p.Throttle.MaxWait) },
}

func (f fields) read(v value, p *policy) error {
	if v.node != nil && v.text() != "" {
		return v.want("a mapping with any of " + strings.Join(slices.Sorted(maps.Keys(f)), ", "))
	}
	return v.each(func(key string, v value) error {
		if f[key] == nil {
			return v.unknown(slices.Sorted(maps.Keys(f))...)
		}
		return f[key](v, p)
	})
}

func readBudget(v value, p *policy) error {
	if v.off() {
		p.Budget.Ratio = httpretry.Off
		return nil
	}
	return budgetFields.read(v, p)
}

func readThrottle(v value, p *policy) error {
	if p.Throttle == nil || p.Throttle.Rate == httpretry.Off {
		p.Throttle = new(httpretry.Throttle)
	}
	switch {
	case v.off():
		p.Throttle = &httpretry.Throttle{Rate: httpretry.Off}
	case v.node.Kind == yaml.MappingNode:
		return throttleFields.read(v, p)
	case !v.is("on", "true", "yes"):
		return v.want("on, off, or a mapping such as {rate: 10}")
	}
	return nil
}

// scalar reads a number of some kind into dst, with zero and off as Off.
func scalar[T ~int | ~int64 | float64](v value, dst *T, allowed string, parse func(string) (T, bool)) error {
	n, ok := parse(v.text())
	switch {
	case v.off() || ok && n == 0:
		*dst = httpretry.Off
	case ok && n > 0:
		*dst = n
	default:
		return v.want(allowed)
	}
	return nil
}

const fraction = "a fraction between 0 and 1, such as 0.5, or off"

func number(v value, dst *float64, allowed string) error {
	return scalar(v, dst, allowed, func(s string) (float64, bool) {
		n, err := strconv.ParseFloat(s, 64)
		return n, err == nil
	})
}

func whole(v value, dst *int) error {
	return scalar(v, dst, "a positive whole number", func(s string) (int, bool) {
		n, err := strconv.ParseFloat(s, 64)
		return int(n), err == nil && n == math.Trunc(n) && math.Abs(n) <= math.MaxInt32
	})
}

func status(v value, dst *int) error {
	if whole(v, dst) != nil {
		return v.want("a status from 400 to 599, in a list such as [500, 502]")
	}
	return nil
}

func duration(v value, dst *time.Duration) error {
	return scalar(v, dst, "a positive duration with a unit, such as 250ms, 1.5s or 2m", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil
	})
}

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(|KiB|MiB|GiB)$`)

func size(v value, dst *int64) error {
	return scalar(v, dst, "a number of bytes, or of KiB, MiB or GiB", func(s string) (int64, bool) {
		m := sizeSyntax.FindStringSubmatch(s)
		if m == nil {
			return 0, false
		}
		n, _ := strconv.ParseFloat(m[1], 64)
		n *= map[string]float64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}[m[2]]
		return int64(n), n < 1<<53 && (m[2] != "" || n == math.Trunc(n))
	})
}

func word(v value, dst *string) error {
	if *dst = v.text(); *dst == "" || len(*dst) > 255 {
		return v.want("a name of at most 255 bytes")
	}
	return nil
}

// list takes a lone item for a list of one.
func list[T int | string](v value, dst *[]T, read func(value, *T) error) error {
	if *dst = []T{}; v.off() {
		return nil
	}
	if isNull(v.node) {
		return v.want("a list, or [] for none")
	}
	nodes := v.node.Content
	if v.node.Kind != yaml.SequenceNode {
		nodes = []*yaml.Node{v.node}
	}
	if len(nodes) > 255 {
		return v.want("a list of at most 255 items")
	}
	*dst = make([]T, len(nodes))
	for i, node := range nodes {
		item, err := v.child(v.path+"["+strconv.Itoa(i)+"]", node.Line, node)
		if err == nil {
			err = read(item, &(*dst)[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var goName = regexp.MustCompile(`(^|\.)[A-Z]|\b(Off|Backoff)\b`)

// lowerCamel turns Go's names, in a field's path or a message, into the file's.
func lowerCamel(s string) string { return goName.ReplaceAllStringFunc(s, strings.ToLower) }
