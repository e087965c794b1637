package route

import (
	"net/url"
	"slices"
	"strings"
)

// target returns a URL with the path that u puts on the wire. Some clients keep the
// path in Opaque, to preserve its escaping.
func target(u *url.URL) *url.URL {
	if u.Opaque == "" {
		return u
	}
	parsed, err := url.ParseRequestURI(u.RequestURI())
	if err != nil {
		return &url.URL{Path: u.Opaque}
	}
	return parsed
}

// appendSegments appends the unescaped segments of u's path. After a trailing slash
// comes an empty one.
func appendSegments(segments []string, u *url.URL) []string {
	path := u.Path
	if u.RawPath != "" {
		path = u.EscapedPath()
	}
	for part := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if u.RawPath != "" {
			part = unescape(part)
		}
		segments = append(segments, part)
	}
	return segments
}

func unescape(part string) string {
	unescaped, err := url.PathUnescape(part)
	if err != nil {
		return part
	}
	return unescaped
}

// isClean reports whether path is absolute, and has no "//", "." or "..".
func isClean(path string) bool {
	return strings.HasPrefix(path, "/") && !strings.Contains(path, "//") && !hasDotSegment(path)
}

// isCleanURL also looks for escaped dots, which a server may resolve as well.
func isCleanURL(u *url.URL) bool {
	if u.RawPath == "" {
		return u.Path == "" || isClean(u.Path)
	}
	return isClean(u.EscapedPath()) && !hasDotSegment(u.Path)
}

func hasDotSegment(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "." || part == ".." {
			return true
		}
	}
	return false
}

// readings returns the ways in which a server may read u's path: as it stands or
// cleaned, and with an escaped slash as data or as a separator.
func readings(u *url.URL) [][]string {
	escaped := appendSegments(nil, u)
	decoded := appendSegments(nil, &url.URL{Path: u.Path})
	if isCleanURL(u) {
		return [][]string{decoded}
	}
	var all [][]string
	for _, segments := range [][]string{escaped, decoded} {
		cleaned := clean(segments)
		withSlash := append(slices.Clone(cleaned), "") // Some servers keep a trailing slash, and some drop it.
		all = append(all, segments, cleaned, withSlash)
	}
	return all
}

// clean drops the empty segments, and resolves "." and "..".
func clean(segments []string) []string {
	var cleaned []string
	for _, part := range segments {
		switch part {
		case "", ".":
		case "..":
			cleaned = cleaned[:max(len(cleaned)-1, 0)]
		default:
			cleaned = append(cleaned, part)
		}
	}
	return cleaned
}
