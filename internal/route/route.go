// Package route finds which of a set of patterns a request matches. The syntax and
// the precedence are those of [http.ServeMux], which does the work.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// A Matcher has a set of patterns. It must not be added to once it is in use.
type Matcher struct {
	all      http.ServeMux
	subtrees http.ServeMux // It has only the patterns that match a whole subtree.
}

// A found is a handler only so that a ServeMux can return it.
type found struct{ pattern string }

func (*found) ServeHTTP(http.ResponseWriter, *http.Request) {}

// New returns a Matcher for patterns, and an error for each that it left out.
func New(patterns []string) (*Matcher, map[string]error) {
	m, errs := new(Matcher), map[string]error{}
	for _, pattern := range patterns {
		if err := m.add(pattern); err != nil {
			errs[pattern] = err
		}
	}
	// This spares the mux a search for methods to name in a 405. It fails only if
	// one of the patterns already matches everything.
	_ = register(&m.all, "/", new(found))
	return m, errs
}

func (m *Matcher) add(pattern string) error {
	fields := strings.Fields(pattern)
	switch {
	case len(fields) == 0 || len(fields) > 2 || !strings.HasPrefix(fields[len(fields)-1], "/") || pattern != strings.TrimSpace(pattern):
		return errors.New("it must be a path, or a method and a path")
	case len(fields) == 2 && fields[0] != strings.ToUpper(fields[0]):
		return errors.New("the method must be in capitals")
	case strings.ContainsAny(pattern, "?#") || !clean(fields[len(fields)-1]):
		return errors.New("the path must be clean, and have no query")
	}
	f := &found{pattern}
	if err := register(&m.all, pattern, f); err != nil {
		return err
	}
	if strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "...}") {
		return register(&m.subtrees, pattern, f)
	}
	return nil
}

// explain keeps the first line of a ServeMux's panic, less the places where it says
// that patterns were registered, which are all here.
func explain(text string) error {
	text, _, _ = strings.Cut(text, ":\n")
	for {
		before, place, found := strings.Cut(text, " (registered at ")
		if !found {
			return errors.New(text)
		}
		_, after, _ := strings.Cut(place, ")")
		text = before + after
	}
}

// register turns ServeMux's panic into an error.
func register(mux *http.ServeMux, pattern string, f *found) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = explain(fmt.Sprint(p))
		}
	}()
	mux.Handle(pattern, f)
	return nil
}

// Match returns the most specific pattern that matches req, or "".
func (m *Matcher) Match(req *http.Request) string {
	u := req.URL
	if u.Opaque != "" { // Some clients put the path there, to keep its escaping.
		var err error
		if u, err = url.ParseRequestURI(u.RequestURI()); err != nil {
			return ""
		}
		req = withPath(req, u.Path, u.RawPath)
	}
	if u.RawPath != "" && hasDotSegment(u.Path) {
		return ""
	}
	if req.Method == "" || u.Path == "" { // The mux knows nothing of a client's defaults.
		req = withPath(req, u.Path, u.RawPath)
	}
	h, _ := m.all.Handler(req)
	f, ok := h.(*found)
	if escaped := ""; !ok {
		// The mux would redirect. If that is only to add a slash, the path as it
		// stands can still lie in a subtree.
		if escaped = req.URL.EscapedPath(); !clean(escaped) {
			return ""
		}
		escaped, _ = path.Split(escaped)
		parent, _ := url.PathUnescape(escaped)
		h, _ = m.subtrees.Handler(withPath(req, parent, escaped))
		if f, ok = h.(*found); !ok {
			return ""
		}
	}
	return f.pattern
}

func withPath(req *http.Request, path, escaped string) *http.Request {
	other := &http.Request{Method: req.Method, URL: &url.URL{Path: path, RawPath: escaped}}
	if other.Method == "" {
		other.Method = http.MethodGet
	}
	if path == "" {
		other.URL.Path = "/"
	}
	return other
}

func clean(p string) bool {
	return strings.HasPrefix(p, "/") && !strings.Contains(p, "//") && !hasDotSegment(p)
}

// hasDotSegment finds "." and "..", which a server may resolve even if escaped.
func hasDotSegment(p string) bool {
	for segment := range strings.SplitSeq(p, "/") {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}
