package route

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
)

// A pattern is a parsed "[METHOD ]/path".
type pattern struct {
	text     string
	method   string    // empty for any method
	segments []segment // without the last one of a subtree
	subtree  bool      // matches one or more further segments, which may be empty
}

// A segment is the part of a pattern between two slashes.
type segment struct {
	literal string // unescaped; empty for "{$}", which is what follows a trailing slash
	wild    bool   // matches any segment that is not empty
}

func parse(text string) (*pattern, error) {
	fields := strings.Fields(text)
	if len(fields) == 0 || len(fields) > 2 || text != strings.TrimSpace(text) || fields[len(fields)-1][0] != '/' {
		return nil, errors.New("it must be a path, or a method and a path")
	}
	p := &pattern{text: text}
	if len(fields) == 2 {
		p.method = fields[0]
	}
	if strings.ContainsFunc(p.method, notInMethod) {
		return nil, errors.New("the method must be a word in capitals")
	}
	path := fields[len(fields)-1]
	if strings.ContainsAny(path, "?#") || !isClean(path) {
		return nil, errors.New("the path must be clean, and have no query")
	}
	return p, p.parsePath(path)
}

// notInMethod reports whether r is in lower case, or cannot be in a token of RFC 9110.
func notInMethod(r rune) bool {
	return (r < 'A' || r > 'Z') && !strings.ContainsRune("0123456789!#$%&'*+-.^_`|~", r)
}

func (p *pattern) parsePath(path string) error {
	parts := strings.Split(path[1:], "/")
	seen := map[string]bool{}
	for i, part := range parts {
		last := i == len(parts)-1
		switch {
		case part == "":
			p.subtree = true
		case !strings.Contains(part, "{"):
			p.segments = append(p.segments, segment{literal: unescape(part)})
		case part[0] != '{' || part[len(part)-1] != '}':
			return fmt.Errorf("the wildcard in %q must be a whole segment", part)
		case !last && (part == "{$}" || strings.HasSuffix(part, "...}")):
			return fmt.Errorf("%q must be at the end", part)
		case part == "{$}":
			p.segments = append(p.segments, segment{})
		default:
			name, subtree := strings.CutSuffix(part[1:len(part)-1], "...")
			if seen[name] || !isIdentifier(name) {
				return fmt.Errorf("the wildcard %q needs a name of its own, of letters, digits and underscores", part)
			}
			seen[name] = true
			p.subtree = subtree
			if !subtree {
				p.segments = append(p.segments, segment{wild: true})
			}
		}
	}
	return nil
}

func isIdentifier(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return name != ""
}

// conflict returns an error if some request matches both patterns, and neither is the
// more specific.
func (p *pattern) conflict(q *pattern) error {
	if !p.overlaps(q) || p.covers(q) != q.covers(p) {
		return nil
	}
	if p.covers(q) {
		return fmt.Errorf("pattern %q conflicts with pattern %q, which matches the same requests", p.text, q.text)
	}
	return fmt.Errorf("pattern %q conflicts with pattern %q: some requests match both, and neither is more specific", p.text, q.text)
}

// overlaps reports whether some request matches both patterns.
func (p *pattern) overlaps(q *pattern) bool {
	for i := range min(len(p.segments), len(q.segments)) {
		if !p.segments[i].covers(q.segments[i]) && !q.segments[i].covers(p.segments[i]) {
			return false
		}
	}
	return (p.coversLength(q) || q.coversLength(p)) && (p.coversMethod(q.method) || q.coversMethod(p.method))
}

// covers reports whether p matches every request that q does.
func (p *pattern) covers(q *pattern) bool {
	if !p.coversMethod(q.method) || !p.coversLength(q) {
		return false
	}
	for i, s := range p.segments {
		if !s.covers(q.segments[i]) {
			return false
		}
	}
	return true
}

func (p *pattern) coversMethod(method string) bool {
	return p.method == "" || p.method == method || (p.method == http.MethodGet && method == http.MethodHead)
}

// coversLength reports whether p accepts every number of segments that q does.
func (p *pattern) coversLength(q *pattern) bool {
	if len(p.segments) == len(q.segments) {
		return p.subtree == q.subtree
	}
	return p.subtree && len(p.segments) < len(q.segments)
}

func (s segment) covers(other segment) bool {
	return s == other || (s.wild && other.literal != "")
}
