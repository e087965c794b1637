package policyfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/httpretry/httpretry"
)

// A fault is how package httpretry reports a bad field. The field is a path in
// Go, such as Hosts["a.test"].Statuses[1]. For a bad key of a map, the path is
// the map's and ends in " key", and the value is the key in quotes.
type fault interface {
	error
	Fault() (field, value, allowed string)
}

// validate has package httpretry check the policies, so that its rules are not
// repeated here.
func (l *loader) validate() error {
	transport := httpretry.Wrap(nil)
	for _, name := range l.resolved {
		// A named policy may be meant for any host.
		err := transport.SetPolicies(httpretry.Policy{}, map[string]httpretry.Policy{"host": l.file.Named[name]})
		if err != nil {
			return locate(err, `Hosts["host"]`, l.definitions[name])
		}
	}
	if err := transport.SetPolicies(l.file.Default, nil); err != nil {
		return locate(err, "Policy", l.sections["default"])
	}
	if err := transport.SetPolicies(l.file.Default, l.file.Hosts); err != nil {
		return locate(err, "Hosts", l.sections["hosts"])
	}
	return nil
}

// locate rewrites a fault with a line, and in the file's own terms. The fault's
// path begins with prefix, which is v in the file.
func locate(err error, prefix string, v value) error {
	bad, ok := errors.AsType[fault](err)
	if !ok {
		return err
	}
	field, got, allowed := bad.Fault()
	field = strings.TrimPrefix(field, prefix)
	allowed = printable(goNameInText.ReplaceAllStringFunc(allowed, lowerOutsideQuotes))

	if mapField, isKey := strings.CutSuffix(field, " key"); isKey {
		mapping := v.follow(mapField)
		entry := mapping.follow("[" + got + "]")
		return fmt.Errorf("line %d: a key of %s is %s; want %s", entry.line, clip(mapping.path), clip(got), allowed)
	}
	v = v.follow(field)
	switch {
	case strings.HasPrefix(got, `"`): // not as written, since the fault leaves out a URL's password
		got = clip(got)
	case v.node == nil:
		got += ", from its base"
	case v.text() != "": // as written, since Go has -1 for off
		got = quote(v.text())
	}
	return fmt.Errorf("line %d: %s is %s; want %s", v.line, clip(v.path), got, allowed)
}

// goStep matches one step of a path in Go: .Statuses, [1] or ["a.test"].
var goStep = regexp.MustCompile(`\.(\w+)|\[(\d+)\]|\[("(?:[^"\\]|\\.)*")\]`)

// follow returns the value at a path in Go below the policy or mapping at v. A
// value that came from a base has no node, and has the line of its policy.
func (v value) follow(goPath string) value {
	policyLine := v.line
	v.remaining = new(maxValues) // reading the file may have used up the first allowance
	for _, step := range goStep.FindAllStringSubmatch(goPath, -1) {
		switch {
		case step[1] != "":
			v = v.entry(lowerFirst(step[1]))
		case step[2] != "":
			index, _ := strconv.Atoi(step[2])
			v = v.item(index)
		default:
			key, _ := strconv.Unquote(step[3])
			v = v.entry(key)
			policyLine = v.line
		}
	}
	if v.node == nil {
		v.line = policyLine
	}
	return v
}

// entry returns the value of a key, or one without a node if v has no such key.
func (v value) entry(key string) value {
	entries, _ := v.entries() // an error here means no entries
	if entry, ok := find(entries, key); ok {
		return entry
	}
	return value{path: v.entryPath(key), line: v.line}
}

// item returns an item of a list, or one without a node if v has no such item.
func (v value) item(index int) value {
	items, _ := v.items() // an error here means no items
	if index < len(items) {
		return items[index]
	}
	return value{path: v.itemPath(index), line: v.line}
}

// goNameInText matches the names that a fault's text spells as Go does. It also
// matches text in quotes, which is the user's and must stay as it is.
var goNameInText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b(?:Off|Unlimited|Backoff\.Initial|Hosts|Rate)\b`)

func lowerOutsideQuotes(match string) string {
	if strings.HasPrefix(match, `"`) {
		return match
	}
	return strings.ToLower(match)
}

// lowerFirst turns the name of a field in Go into its key in a file.
func lowerFirst(name string) string {
	return strings.ToLower(name[:1]) + name[1:]
}
