package httpretry_test

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestQueriesAndDocsMatchTheMetrics(t *testing.T) {
	transport := with(t, play(file(alphabet, "", 5), answer(503)), httpretry.Policy{Backoff: quick})
	get(transport, testURL)
	get(transport, testURL)
	families, err := registryOf(t, transport).Gather()
	require.NoError(t, err)
	exists := map[string]bool{}
	for _, family := range families {
		exists[family.GetName()] = true
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				exists[label.GetName()+"="+label.GetValue()] = true
			}
		}
	}

	for _, file := range []string{"deploy/dashboard.json", "deploy/alerts.yml", "docs/observability.md"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Equal(t, file == "deploy/dashboard.json", json.Valid(text))
		names := regexp.MustCompile(`httpretry_\w+`).FindAllString(string(text), -1)
		require.NotEmpty(t, names)
		for _, match := range regexp.MustCompile(`(kind|reason)=\\?"(\w+)`).FindAllStringSubmatch(string(text), -1) {
			names = append(names, match[1]+"="+match[2])
		}
		for _, name := range names {
			assert.True(t, exists[name], "%s names %s", file, name)
		}
		if file == "deploy/alerts.yml" {
			continue // Not every metric deserves an alert.
		}
		for _, family := range families {
			assert.Contains(t, names, family.GetName(), "%s leaves out a metric", file)
		}
	}
}
