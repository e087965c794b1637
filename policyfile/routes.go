package policyfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/httpretry/httpretry"
)

// routeValues is about how many plain values cost as much to check as one route.
const routeValues = 5

// placed reads the routes of the policy at v into p. It notes where they and the
// fallbacks stand, for checkPlacement.
func (l *loader) placed(v value, p *httpretry.Policy) error {
	l.lines[v.path] = v.line
	for i := range p.Fallbacks {
		if at, ok := v.read[fmt.Sprintf("%s.fallbacks[%d]", v.path, i)]; ok {
			l.lines[at.path] = at.line
		}
	}
	routes, ok := v.read[v.path+".routes"]
	switch {
	case !ok:
		return nil
	case l.inRoute:
		return routes.want("none, since routes do not nest")
	case routes.off() && l.defaultHasRoutes && strings.HasPrefix(v.path, "hosts."):
		return routes.want("a mapping, since a host cannot turn off the routes of default")
	case routes.off():
		p.Routes = nil
		return nil
	case p.Routes == nil:
		p.Routes = map[string]httpretry.Policy{}
	}
	l.inRoute = true
	defer func() { l.inRoute = false }()
	return routes.each(func(pattern string, v value) (err error) {
		if p.Routes[pattern], err = l.policyOver(p.Routes[pattern], v, ""); err != nil {
			return err
		}
		return v.spend(routeValues)
	})
}

// checkPlacement checks the routes and the fallbacks, now that all are known.
func (l *loader) checkPlacement(f *File) error {
	for _, name := range slices.Sorted(maps.Keys(f.Named)) {
		// A named policy may be meant for any host.
		if p := f.Named[name]; len(p.Routes) > 0 || len(p.Fallbacks) > 0 {
			if err := l.checker.SetPolicies(httpretry.Policy{}, map[string]httpretry.Policy{"host": p}); err != nil {
				return l.locate(err, "hosts.host", "named."+name)
			}
		}
	}
	return l.locate(l.checker.SetPolicies(f.Default, f.Hosts), "policy", "default")
}

// pathStep matches one step of a field's path in Go, such as Hosts or ["a.test"].
var pathStep = regexp.MustCompile(`\["(?:[^"\\]|\\.)*"\]|[A-Z]\w*`)

// locate turns a fault into an error with a line, and in the file's own terms. A
// path that begins with from begins with to in the file.
func (l *loader) locate(err error, from, to string) error {
	bad, ok := errors.AsType[fault](err)
	if !ok {
		return err
	}
	field, got, allowed := bad.Fault()
	path := pathStep.ReplaceAllStringFunc(field, func(step string) string {
		if key, err := strconv.Unquote(strings.Trim(step, "[]")); err == nil {
			return "." + key
		}
		return lowerCamel(step)
	})
	if rest, ok := strings.CutPrefix(path, from); ok {
		path = to + rest
	}
	place := path
	if routes, ok := strings.CutSuffix(path, " key"); ok {
		pattern, _ := strconv.Unquote(got)
		path, place = "a key of "+routes, routes+"."+pattern
	}
	// What came from a base has no place of its own, so the nearest one stands in.
	for l.lines[place] == 0 && strings.Contains(place, ".") {
		place = place[:strings.LastIndexByte(place, '.')]
	}
	return fmt.Errorf("line %d: %s is %s; want %s", l.lines[place], clip(path), clip(got), printable(allowed))
}
