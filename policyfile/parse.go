package policyfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxSize is the largest file, with room for some 30,000 hosts.
const maxSize = 1 << 20

// parse returns the file's one document, with its aliases not yet expanded.
func parse(r io.Reader) (*yaml.Node, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxSize:
		return nil, errors.New("the file is over the limit of 1 MiB")
	case len(data) == 0: // as a reload sees it half-way through a save
		return nil, errors.New("the file is empty; want policies, or {} for the defaults")
	}

	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(jsonAsYAML(data)))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode}), nil
		case err != nil:
			return nil, explain(err, data)
		case isNull(document.Content[0]): // a stray "---"
			continue
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins; want one", document.Line)
		}
		root = document.Content[0]
	}
}

var jsonString = regexp.MustCompile(`"([^"\\]|\\.)*"`)

// jsonAsYAML rewrites the strings of a JSON file, since the YAML library refuses two
// escapes that common JSON writers use: \/ and a surrogate pair. Every line stays
// where it was.
func jsonAsYAML(data []byte) []byte {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !json.Valid(text) {
		return data
	}
	return jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s) // cannot fail, since the whole file is valid
		return []byte(strconv.QuoteToASCII(s))
	})
}

// typos are common mistakes for which the YAML library's message is no help.
var typos = []struct {
	symptom string // part of the library's message; empty matches any
	sign    string // text that the file must contain
	hint    string
}{
	{"cannot start any token", "```", "the file has a Markdown fence"},
	{"cannot start any token", "\t", "YAML is indented with spaces, not tabs"},
	{"expected alphabetic", "*.", "a key that starts with * needs quotes"},
	{"Unicode character escape", `\u`, "YAML lacks this escape, and the file is not valid JSON; look for a trailing comma"},
	{"", "\u00a0", "the file has a no-break space where a space may belong"},
	{"", "// ", "a comment starts with #, not //"},
}

// explain adds a likely cause to a syntax error.
func explain(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	for _, typo := range typos {
		if strings.Contains(text, typo.symptom) && bytes.Contains(data, []byte(typo.sign)) {
			text += " (" + typo.hint + ")"
			break
		}
	}
	// The library leaves out the line when it is the first, and when it has none.
	if !strings.HasPrefix(text, "line ") && (strings.Contains(text, "found") || strings.Contains(text, "not find")) {
		text = "line 1: " + text
	}
	return errors.New(text)
}
