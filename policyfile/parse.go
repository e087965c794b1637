package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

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
	root := &yaml.Node{Kind: yaml.MappingNode}
	for decoder, seen := yaml.NewDecoder(bytes.NewReader(jsonAsYAML(data))), false; ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err, data)
		case isNull(doc.Content[0]):
		case seen:
			return nil, fmt.Errorf("line %d: a second document begins; want one", doc.Line)
		default:
			root, seen = doc.Content[0], true
		}
	}
}

var jsonString = regexp.MustCompile(`"([^"\\]|\\.)*"`)

// jsonAsYAML rewrites the strings of a JSON file, since YAML lacks some of JSON's
// escapes, such as a surrogate pair. Every line stays where it was.
func jsonAsYAML(data []byte) []byte {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !json.Valid(text) {
		return data
	}
	return jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s) // It is valid, as the whole file is.
		return []byte(strconv.QuoteToASCII(s))
	})
}

// slips are those for which YAML's own words are no help.
var slips = []struct{ symptom, sign, hint string }{
	{"cannot start any token", "```", "the file has a Markdown fence"},
	{"cannot start any token", "\t", "YAML is indented with spaces, not tabs"},
	{"expected alphabetic", "*.", "a key that starts with * needs quotes"},
	{"Unicode character escape", `\u`, "YAML lacks this escape, and the file is not valid JSON; look for a trailing comma"},
	{"", "\u00a0", "the file has a no-break space where a space may belong"},
	{"", " // ", "a comment starts with #, not //"},
}

func explain(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	for _, slip := range slips {
		if strings.Contains(text, slip.symptom) && bytes.Contains(data, []byte(slip.sign)) {
			text += " (" + slip.hint + ")"
			break
		}
	}
	// The library leaves out the line when it is the first, and when it has none.
	if !strings.HasPrefix(text, "line ") && (strings.Contains(text, "found") || strings.Contains(text, "not find")) {
		text = "line 1: " + text
	}
	return errors.New(text)
}
