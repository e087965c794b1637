package policyfile

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/httpretry/httpretry"
)

const fraction = "a fraction between 0 and 1, such as 0.5, or off"

// fields say how to read each key of a mapping into a policy.
type fields map[string]func(value, *policy) error

type policy = httpretry.Policy

var policyFields = fields{
	"base":               readByLoader,
	"routes":             readByLoader,
	"name":               func(v value, p *policy) error { return readName(v, &p.Name) },
	"maxAttempts":        readMaxAttempts,
	"backoff":            backoffFields.read,
	"maxElapsed":         readMaxElapsed,
	"attemptTimeout":     func(v value, p *policy) error { return readDuration(v, &p.AttemptTimeout) },
	"statuses":           func(v value, p *policy) error { return readList(v, &p.Statuses, readStatus) },
	"methods":            func(v value, p *policy) error { return readList(v, &p.Methods, readName) },
	"idempotencyHeaders": func(v value, p *policy) error { return readList(v, &p.IdempotencyHeaders, readName) },
	"notApplied":         func(v value, p *policy) error { return readList(v, &p.NotApplied, readStatus) },
	"replayBuffer":       func(v value, p *policy) error { return readSize(v, &p.ReplayBuffer) },
	"budget":             readBudget,
	"throttle":           readThrottle,
	"hedgeAfter":         func(v value, p *policy) error { return readDuration(v, &p.HedgeAfter) },
	"readAhead":          func(v value, p *policy) error { return readSize(v, &p.ReadAhead) },
	"stallTimeout":       func(v value, p *policy) error { return readDuration(v, &p.StallTimeout) },
	"fallbacks":          func(v value, p *policy) error { return readList(v, &p.Fallbacks, readName) },
	"maxResumes":         func(v value, p *policy) error { return readCount(v, &p.MaxResumes) },
}

var backoffFields = fields{
	"initial":    func(v value, p *policy) error { return readDuration(v, &p.Backoff.Initial) },
	"max":        func(v value, p *policy) error { return readDuration(v, &p.Backoff.Max) },
	"multiplier": func(v value, p *policy) error { return readNumber(v, &p.Backoff.Multiplier, "1 or more") },
	"jitter":     func(v value, p *policy) error { return readNumber(v, &p.Backoff.Jitter, fraction) },
}

var budgetFields = fields{
	"ratio":   func(v value, p *policy) error { return readNumber(v, &p.Budget.Ratio, fraction) },
	"reserve": func(v value, p *policy) error { return readCount(v, &p.Budget.Reserve) },
	"maxWait": func(v value, p *policy) error { return readDuration(v, &p.Budget.MaxWait) },
}

var throttleFields = fields{
	"rate": func(v value, p *policy) error {
		return readNumber(v, &p.Throttle.Rate, "a number of requests a second, such as 0.5, or off")
	},
	"burst":   func(v value, p *policy) error { return readCount(v, &p.Throttle.Burst) },
	"maxWait": func(v value, p *policy) error { return readDuration(v, &p.Throttle.MaxWait) },
}

func (f fields) keys() []string {
	return slices.Sorted(maps.Keys(f))
}

// read reads the mapping at v into p.
func (f fields) read(v value, p *policy) error {
	if v.text() != "" {
		return v.want("a mapping with any of " + strings.Join(f.keys(), ", "))
	}
	entries, err := v.entries()
	if err != nil {
		return err
	}
	return f.readEntries(entries, p)
}

func (f fields) readEntries(entries []value, p *policy) error {
	for _, entry := range entries {
		read, known := f[entry.key]
		if !known {
			return entry.unknown(f.keys())
		}
		if err := read(entry, p); err != nil {
			return err
		}
	}
	return nil
}

// readByLoader skips a key whose meaning depends on the rest of the file.
func readByLoader(value, *policy) error { return nil }

func readMaxAttempts(v value, p *policy) error {
	if v.is("unlimited") {
		p.MaxAttempts = httpretry.Unlimited
		return nil
	}
	n, ok := parseCount(v.text())
	switch {
	case v.isOff():
		return v.want("1 or more (1 never retries), or unlimited")
	case !ok || n < 1:
		return v.want("a positive whole number, or unlimited")
	}
	p.MaxAttempts = n
	return nil
}

// readMaxElapsed refuses zero, which some would write for no time and others for
// no limit.
func readMaxElapsed(v value, p *policy) error {
	d, ok := parseDuration(v.text())
	switch {
	case ok && d > 0:
		p.MaxElapsed = d
	case !ok && v.isOff():
		p.MaxElapsed = httpretry.Off
	default:
		return v.want(positiveDuration + ", or off for no limit")
	}
	return nil
}

func readBudget(v value, p *policy) error {
	if v.isOff() {
		p.Budget.Ratio = httpretry.Off
		return nil
	}
	return budgetFields.read(v, p)
}

func readThrottle(v value, p *policy) error {
	if v.isOff() {
		p.Throttle = &httpretry.Throttle{Rate: httpretry.Off}
		return nil
	}
	if p.Throttle == nil || p.Throttle.Rate == httpretry.Off {
		p.Throttle = new(httpretry.Throttle)
	}
	switch {
	case v.is("on", "true", "yes"):
		return nil
	case v.node.Kind == yaml.MappingNode:
		return throttleFields.read(v, p)
	default:
		return v.want("on, off, or a mapping such as {rate: 10}")
	}
}
