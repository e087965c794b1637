package policyfile_test

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/preset"
)

func TestTheManualsFileSaysWhatPatientSays(t *testing.T) {
	page, err := os.ReadFile("../docs/configuration.md")
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, example)

	want := preset.Patient(5 * time.Minute)
	assert.Equal(t, want, load(t, string(example[1])).Named["patient"])
}
