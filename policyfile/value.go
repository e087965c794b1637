package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxValues bounds what a file may expand to, through aliases and bases. A
	// file of the largest size that has neither stays below it.
	maxValues = 600_000

	// bytesPerValue makes an alias of a long text count as many short values. No
	// name in a file is longer.
	bytesPerValue = 256

	// maxMergeDepth stops a mapping that merges itself. Real files merge two or
	// three deep.
	maxMergeDepth = 32

	// maxItems is the longest list, with room for every status from 400 to 599.
	maxItems = 255

	// maxShown is the most bytes of the file's text that an error repeats: about a line.
	maxShown = 120
)

// A value is a node of the file, and where it stands.
type value struct {
	node      *yaml.Node // never an alias; nil if the file leaves the value out
	key       string     // key in its mapping; empty for an item of a list
	path      string     // such as hosts.a.test.statuses[1]; empty for the root
	line      int        // line of the key, or of the item
	remaining *int       // how many more values may be read; shared by the whole file
}

func rootValue(node *yaml.Node) value {
	return value{node: node, line: node.Line, remaining: new(maxValues)}
}

// target returns the node that an alias stands for, and any other node itself.
func target(node *yaml.Node) *yaml.Node {
	return cmp.Or(node.Alias, node)
}

func isNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

// spend counts n values against the file's limit.
func (v value) spend(n int) error {
	*v.remaining -= n
	if *v.remaining < 0 {
		return fmt.Errorf("line %d: aliases and bases expand the file to more than %d values", v.line, maxValues)
	}
	return nil
}

// child returns a value below v, and counts it against the file's limit.
func (v value) child(node *yaml.Node, path string, line int) (value, error) {
	child := value{node: target(node), path: path, line: line, remaining: v.remaining}
	return child, child.spend(1 + (len(child.node.Value)+len(path))/bytesPerValue)
}

func (v value) entryPath(key string) string {
	return strings.TrimPrefix(v.path+"."+key, ".")
}

func (v value) itemPath(index int) string {
	return v.path + "[" + strconv.Itoa(index) + "]"
}

// entries returns the values of a mapping: its own, and then those that it merges
// in with "<<". Of two with the same key, the first wins.
//
// The YAML library's Decode also merges, but cannot serve here. It refuses a few
// hundred hosts that share one large policy as "excessive aliasing", takes time in
// the square of a mapping's length, and loses the line of each key.
func (v value) entries() ([]value, error) {
	if isNull(v.node) {
		return nil, nil
	}
	return v.appendEntries(nil, map[string]bool{}, 0)
}

// appendEntries appends v's own entries, and then those of each mapping that it
// merges. It skips the keys in taken, and adds the others to it.
func (v value) appendEntries(entries []value, taken map[string]bool, depth int) ([]value, error) {
	if v.node.Kind != yaml.MappingNode {
		return nil, v.want("a mapping of keys to values")
	}
	if depth > maxMergeDepth {
		return nil, fmt.Errorf("line %d: aliases are merged more than %d deep", v.line, maxMergeDepth)
	}
	if err := v.spend(1); err != nil {
		return nil, err
	}

	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		keyNode := pair[0]
		key := strings.TrimSpace(target(keyNode).Value)
		entry, err := v.child(pair[1], v.entryPath(key), keyNode.Line)
		if err != nil {
			return nil, err
		}
		if first, twice := lines[key]; twice {
			return nil, fmt.Errorf("line %d: %s is given twice, first on line %d; want it once", entry.line, quote(entry.path), first)
		}
		lines[key] = entry.line
		entry.key = key
		switch {
		case keyNode.Tag == "!!merge":
			merged = asList(entry.node)
		case !taken[key]:
			taken[key] = true
			entries = append(entries, entry)
		}
	}

	for _, node := range merged {
		var err error
		v.node = target(node)
		entries, err = v.appendEntries(entries, taken, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func find(entries []value, key string) (value, bool) {
	for _, entry := range entries {
		if entry.key == key {
			return entry, true
		}
	}
	return value{}, false
}

// items returns the values of a list.
func (v value) items() ([]value, error) {
	if isNull(v.node) {
		return nil, v.want("a list, or [] for none")
	}
	nodes := asList(v.node)
	if len(nodes) > maxItems {
		return nil, v.want(fmt.Sprintf("a list of at most %d items", maxItems))
	}
	items := make([]value, len(nodes))
	for i, node := range nodes {
		item, err := v.child(node, v.itemPath(i), node.Line)
		if err != nil {
			return nil, err
		}
		items[i] = item
	}
	return items, nil
}

// asList takes a lone item for a list of one.
func asList(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// text returns a scalar as written, quoted or not, and "" for anything else.
func (v value) text() string {
	if isNull(v.node) || v.node.Kind != yaml.ScalarNode {
		return ""
	}
	return strings.TrimSpace(v.node.Value)
}

// is reports whether v is one of the words, in any letter case.
func (v value) is(words ...string) bool {
	return slices.Contains(words, strings.ToLower(v.text()))
}

// isOff accepts "false" and "no" too, since tools that read YAML 1.1 turn "off" into them.
func (v value) isOff() bool {
	return v.is("off", "0", "none", "false", "no")
}

// want returns the error for a value that is not allowed.
func (v value) want(allowed string) error {
	var got string
	switch {
	case v.text() != "":
		got = quote(v.text())
	case v.node != nil && v.node.Kind == yaml.MappingNode:
		got = "a mapping"
	case v.node != nil && v.node.Kind == yaml.SequenceNode:
		got = "a list"
	default:
		got = "empty"
	}
	return fmt.Errorf("line %d: %s is %s; want %s", v.line, cmp.Or(clip(v.path), "the file"), got, allowed)
}

// unknown returns the error for a key that is not one of those known.
func (v value) unknown(known []string) error {
	return fmt.Errorf("line %d: unknown key %s; want one of %s", v.line, quote(v.path), strings.Join(known, ", "))
}

func quote(s string) string {
	return clip(strconv.Quote(s))
}

// clip makes text from the file fit on one line of an error.
func clip(s string) string {
	if len(s) > maxShown {
		s = s[:maxShown] + "..."
	}
	return printable(s)
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}
