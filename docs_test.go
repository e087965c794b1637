package httpretry_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		names, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, names, pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

func TestCodeToCopyIsCodeThatIsCompiled(t *testing.T) {
	var compiled strings.Builder
	for _, text := range readAll(t, "examples/*/*.go", "integration/*.go", "integration/clients/*.go") {
		compiled.WriteString(text)
	}
	for page, text := range readAll(t, "README.md", "docs/guide.md", "docs/migrating.md", "docs/sdks.md") {
		blocks := regexp.MustCompile("(?s)```go\n((?:func|package|type) .*?)```").FindAllStringSubmatch(text, -1)
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			for part := range strings.SplitSeq(block[1], "\n\n") {
				found := strings.Contains(compiled.String(), strings.TrimSpace(part)) // assert.Contains would print every source file.
				assert.True(t, found, "%s:\n%s", page, part)
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for page, text := range readAll(t, "*.md", "docs/*.md") {
		text = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || link[2] == "" {
				continue
			}
			var anchors []string
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(readAll(t, target)[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", page, link[0])
		}
	}
}
