package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds what a file may expand to, through aliases and bases. A file
// of the largest size that has neither stays below it.
const maxValues = 600_000

// A value is a node of the file, and where it stands. The zero value is a
// mapping that is not there.
type value struct {
	node *yaml.Node
	path string
	line int
	work *int             // how many more values may be read
	read map[string]value // if not nil, collects the values below, by path
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (v value) spend(n int) error {
	if *v.work -= n; *v.work < 0 {
		return fmt.Errorf("line %d: aliases and bases expand the file to more than %d values", v.line, maxValues)
	}
	return nil
}

func (v value) child(path string, line int, node *yaml.Node) (value, error) {
	c := value{node: cmp.Or(node.Alias, node), path: path, line: line, work: v.work, read: v.read}
	if _, overridden := v.read[path]; v.read != nil && !overridden {
		v.read[path] = c
	}
	// An alias of a long text is as much work as many short values.
	return c, c.spend(1 + (len(c.node.Value)+len(path))/256)
}

// each calls f for each key of a mapping, and for those that it merges in.
func (v value) each(f func(key string, v value) error) error {
	if v.node == nil || isNull(v.node) {
		return nil
	}
	return v.merge(v.node, map[string]bool{}, 0, f)
}

// maxMergeDepth stops a mapping that merges itself.
const maxMergeDepth = 32

func (v value) merge(mapping *yaml.Node, taken map[string]bool, depth int, f func(string, value) error) error {
	if mapping.Kind != yaml.MappingNode {
		v.node, v.line = mapping, cmp.Or(v.line, mapping.Line)
		return v.want("a mapping of keys to values")
	}
	if depth > maxMergeDepth {
		return fmt.Errorf("line %d: aliases are merged more than %d deep", v.line, maxMergeDepth)
	}
	if err := v.spend(1); err != nil {
		return err
	}
	lines := make(map[string]int, len(mapping.Content)/2)
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, line := strings.TrimSpace(cmp.Or(pair[0].Alias, pair[0]).Value), pair[0].Line
		c, err := v.child(strings.TrimPrefix(v.path+"."+key, "."), line, pair[1])
		switch {
		case err != nil:
		case lines[key] > 0:
			err = fmt.Errorf("line %d: %s is given twice, first on line %d; want it once", line, clip(strconv.Quote(c.path)), lines[key])
		case pair[0].Tag == "!!merge" && c.node.Kind == yaml.SequenceNode:
			merged = c.node.Content
		case pair[0].Tag == "!!merge":
			merged = []*yaml.Node{c.node}
		case !taken[key]:
			taken[key] = true
			err = f(key, c)
		}
		if lines[key] = line; err != nil {
			return err
		}
	}
	for _, node := range merged {
		if err := v.merge(cmp.Or(node.Alias, node), taken, depth+1, f); err != nil {
			return err
		}
	}
	return nil
}

// text returns a scalar as written, quoted or not; else "".
func (v value) text() string {
	if v.node.Kind != yaml.ScalarNode || isNull(v.node) {
		return ""
	}
	return strings.TrimSpace(v.node.Value)
}

func (v value) is(words ...string) bool { return slices.Contains(words, strings.ToLower(v.text())) }

// off includes what tools that read YAML 1.1 turn "off" into.
func (v value) off() bool { return v.is("off", "0", "none", "false", "no") }

func (v value) want(allowed string) error {
	got := clip(strconv.Quote(v.text()))
	switch {
	case v.node.Kind == yaml.MappingNode:
		got = "a mapping"
	case v.node.Kind == yaml.SequenceNode:
		got = "a list"
	case v.text() == "":
		got = "empty"
	}
	return fmt.Errorf("line %d: %s is %s; want %s", v.line, cmp.Or(clip(v.path), "the file"), got, allowed)
}

func (v value) unknown(keys ...string) error {
	return fmt.Errorf("line %d: unknown key %s; want one of %s", v.line, clip(strconv.Quote(v.path)), strings.Join(keys, ", "))
}

// clip makes text from the file fit on one line of an error.
func clip(s string) string {
	if len(s) > 120 {
		s = s[:120] + "..."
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
