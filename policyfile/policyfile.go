// Package policyfile reads policies from YAML or JSON.
//
//	default:
//	  attemptTimeout: 5s
//	hosts:
//	  api.stripe.com: {base: stripe}
//	  "*.internal": {base: quick, maxAttempts: 2}
//	named:
//	  quick:
//	    backoff: {initial: 50ms, jitter: off}
//
// The fields are those of [httpretry.Policy], in lowerCamelCase. One that is
// left out inherits; 0 and off mean none. "base" starts a policy from a named
// one or from a preset.
package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

// File is the policies of one file, all valid.
type File struct {
	Default httpretry.Policy            // for Config.Policy
	Hosts   map[string]httpretry.Policy // for Config.Hosts
	Named   map[string]httpretry.Policy // for a Retrier, say; each has its key as its Name
}

// Load reads a file of at most 1 MiB. An error gives the line of the first
// fault, and what is allowed there.
func Load(r io.Reader) (*File, error) {
	root, err := parse(r)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	l := loader{checker: httpretry.Wrap(nil), definitions: map[string]value{}, named: map[string]httpretry.Policy{}, resolving: map[string]bool{}, lines: map[string]int{}}
	f, err := l.file(value{node: root, work: new(maxValues)})
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	return f, nil
}

type loader struct {
	checker          *httpretry.Transport // has the rules for what is valid
	definitions      map[string]value     // under "named"
	named            map[string]httpretry.Policy
	resolving        map[string]bool
	inRoute          bool
	defaultHasRoutes bool
	lines            map[string]int // It has the line of each policy, route and fallback, by path.
}

func (l *loader) file(root value) (*File, error) {
	sections := map[string]value{}
	err := root.each(func(key string, v value) error {
		if key != "default" && key != "hosts" && key != "named" {
			return v.unknown("default", "hosts", "named")
		}
		sections[key] = v
		return nil
	})
	if err != nil {
		return nil, err
	}

	var names []string
	err = sections["named"].each(func(name string, v value) error {
		l.definitions[name], names = v, append(names, name)
		return nil
	})
	for i := 0; err == nil && i < len(names); i++ {
		_, err = l.resolve(names[i])
	}
	f := &File{Named: l.named}
	if err == nil {
		f.Default, err = l.policy(sections["default"], "")
	}
	if err == nil {
		l.defaultHasRoutes = len(f.Default.Routes) > 0
		f.Hosts, err = l.hosts(sections["hosts"])
	}
	if err == nil {
		err = l.checkPlacement(f)
	}
	return f, err
}

func (l *loader) hosts(section value) (map[string]httpretry.Policy, error) {
	hosts, keysOnly, places := map[string]httpretry.Policy{}, map[string]httpretry.Policy{}, map[string]value{}
	err := section.each(func(key string, v value) (err error) {
		keysOnly[key], places[strconv.Quote(key)] = httpretry.Policy{}, v
		hosts[key], err = l.policy(v, "")
		return err
	})
	if err != nil {
		return nil, err
	}
	if bad, ok := errors.AsType[fault](l.checker.SetPolicies(httpretry.Policy{}, keysOnly)); ok {
		_, key, allowed := bad.Fault()
		return nil, fmt.Errorf("line %d: a key of hosts is %s; want %s", places[key].line, clip(key), allowed)
	}
	return hosts, nil
}

func (l *loader) resolve(name string) (httpretry.Policy, error) {
	if p, done := l.named[name]; done {
		return p, nil
	}
	l.resolving[name] = true
	defer delete(l.resolving, name)
	p, err := l.policy(l.definitions[name], name)
	l.named[name] = p
	return p, err
}

var presets = map[string]func() httpretry.Policy{
	"stripe": preset.Stripe, "github": preset.GitHub, "openai": preset.OpenAI, "anthropic": preset.Anthropic,
	"slack": preset.Slack, "neon": preset.Neon, "sql": preset.SQL,
}

// base returns a copy of the policy that v names. A named policy hides a preset
// of the same name, except from itself.
func (l *loader) base(v value, self string) (p httpretry.Policy, err error) {
	name := v.text()
	_, defined := l.definitions[name]
	switch fromPreset := presets[strings.ToLower(name)]; {
	case fromPreset != nil && (!defined || name == self):
		return fromPreset(), nil
	case !defined:
		return p, v.want("a policy under named, or one of the presets: " + strings.Join(slices.Sorted(maps.Keys(presets)), ", "))
	case l.resolving[name]:
		return p, v.want("a base that is not circular, but this one leads back to " + clip(strconv.Quote(self)))
	}
	if p, err = l.resolve(name); err != nil {
		return p, err
	}
	p.Name = ""
	return p, v.spend(unshare(&p))
}

// unshare gives p its own copy of all that it points to, and returns how many
// values that is.
func unshare(p *httpretry.Policy) int {
	p.Statuses, p.NotApplied = slices.Clone(p.Statuses), slices.Clone(p.NotApplied)
	p.Methods, p.IdempotencyHeaders = slices.Clone(p.Methods), slices.Clone(p.IdempotencyHeaders)
	p.Fallbacks, p.Routes = slices.Clone(p.Fallbacks), maps.Clone(p.Routes)
	if p.Throttle != nil {
		p.Throttle = new(*p.Throttle)
	}
	n := len(p.Statuses) + len(p.NotApplied) + len(p.Methods) + len(p.IdempotencyHeaders) + len(p.Fallbacks)
	for pattern, route := range p.Routes {
		n += routeValues + unshare(&route)
		p.Routes[pattern] = route
	}
	return n
}

// A fault is how package httpretry reports a bad field.
type fault interface {
	error
	Fault() (field, value, allowed string)
}

// policy reads the policy at v, whose name is empty unless it is a named one.
func (l *loader) policy(v value, name string) (httpretry.Policy, error) {
	return l.policyOver(httpretry.Policy{}, v, name)
}

// policyOver lays the policy at v over p, unless it names a base.
func (l *loader) policyOver(p httpretry.Policy, v value, name string) (_ httpretry.Policy, err error) {
	if v.node != nil && v.text() != "" {
		return p, v.want("a mapping, such as {base: stripe} or {maxAttempts: 3}")
	}
	err = v.each(func(key string, v value) (err error) {
		if key == "base" {
			p, err = l.base(v, name)
		}
		return err
	})
	if err != nil {
		return p, err
	}
	p.Name, v.read = cmp.Or(name, p.Name), map[string]value{}
	if err := policyFields.read(v, &p); err != nil {
		return p, err
	}

	alone := p
	alone.Routes, alone.Fallbacks = nil, nil // What is allowed of these depends on where p stands.
	bad, ok := errors.AsType[fault](l.checker.SetPolicies(alone, nil))
	if !ok {
		return p, l.placed(v, &p)
	}
	field, got, allowed := bad.Fault()
	field, allowed = lowerCamel(strings.TrimPrefix(field, "Policy.")), lowerCamel(allowed)
	if at, ok := v.read[v.path+"."+field]; ok {
		return p, at.want(allowed)
	}
	return p, fmt.Errorf("line %d: %s.%s is %s, from its base; want %s", v.line, clip(v.path), field, got, allowed)
}
