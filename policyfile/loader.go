package policyfile

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

var presets = map[string]func() httpretry.Policy{
	"anthropic": preset.Anthropic,
	"github":    preset.GitHub,
	"neon":      preset.Neon,
	"openai":    preset.OpenAI,
	"slack":     preset.Slack,
	"sql":       preset.SQL,
	"stripe":    preset.Stripe,
}

// routeCost is about how many plain values cost as much to validate as one route.
const routeCost = 5

// A loader builds the policies of one file from their bases, fields and routes.
type loader struct {
	file        *File
	sections    map[string]value // "default", "hosts" and "named", where the file has them
	definitions map[string]value // entries of "named", by name
	resolving   map[string]bool  // names whose policy is being read, to catch a circular base
	resolved    []string         // names whose policy has been read, each after its base
}

// A place is where a policy stands in the file.
type place struct {
	name           string // key under "named"; empty anywhere else
	isRoute        bool
	inheritsRoutes bool // a host, in a file whose default has routes
}

func newLoader(root value) (*loader, error) {
	sections, err := root.entries()
	if err != nil {
		return nil, err
	}
	l := &loader{
		file:        &File{Hosts: map[string]httpretry.Policy{}, Named: map[string]httpretry.Policy{}},
		sections:    map[string]value{},
		definitions: map[string]value{},
		resolving:   map[string]bool{},
	}
	known := []string{"default", "hosts", "named"}
	for _, section := range sections {
		if !slices.Contains(known, section.key) {
			return nil, section.unknown(known)
		}
		l.sections[section.key] = section
	}
	return l, nil
}

func (l *loader) readFile() error {
	err := l.readNamed()
	if err != nil {
		return err
	}
	l.file.Default, err = l.readPolicy(l.sections["default"], httpretry.Policy{}, place{})
	if err != nil {
		return err
	}
	return l.readHosts()
}

func (l *loader) readNamed() error {
	definitions, err := l.sections["named"].entries()
	if err != nil {
		return err
	}
	// A base may be defined below the policy that uses it.
	for _, definition := range definitions {
		l.definitions[definition.key] = definition
	}
	for _, definition := range definitions {
		if err := l.resolve(definition.key); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) readHosts() error {
	hosts, err := l.sections["hosts"].entries()
	if err != nil {
		return err
	}
	at := place{inheritsRoutes: len(l.file.Default.Routes) > 0}
	for _, host := range hosts {
		l.file.Hosts[host.key], err = l.readPolicy(host, httpretry.Policy{}, at)
		if err != nil {
			return err
		}
	}
	return nil
}

// resolve reads a named policy into the file, unless it is there already.
func (l *loader) resolve(name string) error {
	if _, done := l.file.Named[name]; done {
		return nil
	}
	l.resolving[name] = true
	defer delete(l.resolving, name)
	p, err := l.readPolicy(l.definitions[name], httpretry.Policy{}, place{name: name})
	if err != nil {
		return err
	}
	l.file.Named[name] = p
	l.resolved = append(l.resolved, name)
	return nil
}

// readPolicy lays the policy at v over its base, or over p if it names none.
func (l *loader) readPolicy(v value, p httpretry.Policy, at place) (httpretry.Policy, error) {
	if v.text() != "" {
		return p, v.want("a mapping, such as {base: stripe} or {maxAttempts: 3}")
	}
	entries, err := v.entries()
	if err != nil {
		return p, err
	}
	if base, ok := find(entries, "base"); ok {
		p, err = l.readBase(base, at.name)
		if err != nil {
			return p, err
		}
	}
	p.Name = cmp.Or(at.name, p.Name)
	if err := policyFields.readEntries(entries, &p); err != nil {
		return p, err
	}
	if routes, ok := find(entries, "routes"); ok {
		err = l.readRoutes(routes, &p, at)
	}
	return p, err
}

// readBase returns a copy of the policy that v names. A named policy hides a
// preset of the same name, except from itself.
func (l *loader) readBase(v value, self string) (httpretry.Policy, error) {
	name := v.text()
	_, defined := l.definitions[name]
	newPreset := presets[strings.ToLower(name)]
	switch {
	case newPreset != nil && (!defined || name == self):
		return newPreset(), nil
	case !defined:
		return httpretry.Policy{}, v.want("a policy under named, or one of the presets: " + strings.Join(slices.Sorted(maps.Keys(presets)), ", "))
	case l.resolving[name]:
		return httpretry.Policy{}, v.want("a base that is not circular, but this one leads back to " + quote(self))
	}
	if err := l.resolve(name); err != nil {
		return httpretry.Policy{}, err
	}
	p := clone(l.file.Named[name])
	p.Name = ""
	return p, v.spend(copyCost(p))
}

// readRoutes lays the routes at v over those that p has from its base.
func (l *loader) readRoutes(v value, p *httpretry.Policy, at place) error {
	switch {
	case at.isRoute:
		return v.want("none, since routes do not nest")
	case v.isOff() && at.inheritsRoutes:
		return v.want("a mapping, since a host cannot turn off the routes of default")
	case v.isOff():
		p.Routes = nil
		return nil
	}
	routes, err := v.entries()
	if err != nil {
		return err
	}
	if p.Routes == nil {
		p.Routes = map[string]httpretry.Policy{}
	}
	for _, route := range routes {
		p.Routes[route.key], err = l.readPolicy(route, p.Routes[route.key], place{isRoute: true})
		if err != nil {
			return err
		}
	}
	return v.spend(routeCost * len(routes))
}

// clone returns a copy of p that shares no list, map or throttle with it.
func clone(p httpretry.Policy) httpretry.Policy {
	p.Statuses = slices.Clone(p.Statuses)
	p.NotApplied = slices.Clone(p.NotApplied)
	p.Methods = slices.Clone(p.Methods)
	p.IdempotencyHeaders = slices.Clone(p.IdempotencyHeaders)
	p.Fallbacks = slices.Clone(p.Fallbacks)
	if p.Throttle != nil {
		p.Throttle = new(*p.Throttle)
	}
	p.Routes = maps.Clone(p.Routes)
	for pattern, route := range p.Routes {
		p.Routes[pattern] = clone(route)
	}
	return p
}

// copyCost returns how many values a copy of p adds to the file.
func copyCost(p httpretry.Policy) int {
	cost := len(p.Statuses) + len(p.NotApplied) + len(p.Methods) + len(p.IdempotencyHeaders) + len(p.Fallbacks)
	for _, route := range p.Routes {
		cost += routeCost + copyCost(route)
	}
	return cost
}
