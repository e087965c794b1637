// Package route finds which of a set of patterns a request matches.
//
// The syntax and the precedence are those of [http.ServeMux], and a test compares the
// two. A ServeMux cannot do the work: under GODEBUG=httpmuxgo121=1 it accepts a pattern
// with a method or a wildcard, and then never matches it.
//
// A path with "//", "." or ".." is unclean. Servers differ on what it means, so it
// matches no pattern for certain, and [Matcher.Match] names all that it may match.
package route

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// A Matcher has a set of patterns. It is safe for concurrent use.
type Matcher struct {
	root     node
	patterns []*pattern
}

// A node has the patterns that begin with the same segments.
type node struct {
	children map[segment]*node
	exact    []*pattern // patterns that end here, the most specific first
	subtrees []*pattern // patterns that match everything below, the most specific first
}

// New returns a Matcher for patterns, and an error for each that it left out.
func New(patterns []string) (*Matcher, map[string]error) {
	m := new(Matcher)
	errs := map[string]error{}
	for _, text := range patterns {
		if err := m.add(text); err != nil {
			errs[text] = err
		}
	}
	return m, errs
}

func (m *Matcher) add(text string) error {
	p, err := parse(text)
	if err != nil {
		return err
	}
	for _, other := range m.patterns {
		if err := p.conflict(other); err != nil {
			return err
		}
	}
	m.patterns = append(m.patterns, p)

	n := &m.root
	for _, s := range p.segments {
		n = n.child(s)
	}
	if p.subtree {
		n.subtrees = insert(n.subtrees, p)
	} else {
		n.exact = insert(n.exact, p)
	}
	return nil
}

// child returns the node for s, which it adds if need be.
func (n *node) child(s segment) *node {
	if n.children == nil {
		n.children = map[segment]*node{}
	}
	if n.children[s] == nil {
		n.children[s] = new(node)
	}
	return n.children[s]
}

// insert puts p before the first pattern that is more general.
func insert(patterns []*pattern, p *pattern) []*pattern {
	for i, other := range patterns {
		if other.covers(p) {
			return slices.Insert(patterns, i, p)
		}
	}
	return append(patterns, p)
}

// Match returns the most specific pattern that req matches for certain, or "". It
// also returns the patterns that req matches only as some servers read its path.
func (m *Matcher) Match(req *http.Request) (certain string, possible []string) {
	method := cmp.Or(req.Method, http.MethodGet)
	u := target(req.URL)
	clean := isCleanURL(u)

	var best *pattern
	if clean {
		var segments [16]string // Both arrays stay on the stack.
		var matches [8]*pattern
		if found := m.root.appendMatches(matches[:0], method, appendSegments(segments[:0], u)); len(found) > 0 {
			best = found[0]
			certain = best.text
		}
	}
	if clean && !strings.Contains(u.RawPath, "%2F") && !strings.Contains(u.RawPath, "%2f") {
		return certain, nil
	}
	for _, segments := range readings(u) {
		for _, p := range m.root.appendMatches(nil, method, segments) {
			overruled := best != nil && p.covers(best)
			if !overruled && !slices.Contains(possible, p.text) {
				possible = append(possible, p.text)
			}
		}
	}
	return certain, possible
}

// appendMatches appends the patterns at or below n that match the remaining segments
// of a path. Since no two patterns conflict, the most specific comes first.
func (n *node) appendMatches(found []*pattern, method string, segments []string) []*pattern {
	if n == nil {
		return found
	}
	candidates := n.exact
	if len(segments) > 0 {
		found = n.children[segment{literal: segments[0]}].appendMatches(found, method, segments[1:])
		if segments[0] != "" {
			found = n.children[segment{wild: true}].appendMatches(found, method, segments[1:])
		}
		candidates = n.subtrees
	}
	for _, p := range candidates {
		if p.coversMethod(method) {
			found = append(found, p)
		}
	}
	return found
}
