package prompt_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/prompt"
)

func post(t *testing.T, body string) *http.Request {
	t.Helper()
	req, err := http.NewRequest(http.MethodPost, "http://api.test", strings.NewReader(body))
	require.NoError(t, err)
	return req
}

func TestRead(t *testing.T) {
	words, base64 := strings.Repeat("abc ", 10_000), strings.Repeat("QUJD", 100_000)
	for body, want := range map[string]prompt.Summary{
		` { "model" : "m", "max_tokens": 300, "n": 2}`:                          {Model: "m", MaxOutput: 600},
		`{"input":"` + words + `","max_output_tokens":7,"model":"m"}`:           {Model: "m", Input: 10_000, MaxOutput: 7},
		`{"tools":[{"model":"inner","max_tokens":9}],"user":"model","model":1}`: {},
		`{"image_url":"data:image/png;base64,` + base64 + `"}`:                  {Input: 1500},
		`{"source":{"data":"` + base64 + `"}}`:                                  {Input: 1500},
		`{"source":{"data":"` + words + `"}}`:                                   {Input: 10_000},
		`{"input":"` + base64 + `"}`:                                            {Input: 100_000},
		`{"input":"never closed`:                                                {},
		`--boundary {"model":"m"}`:                                              {},
		``:                                                                      {},
	} {
		got, name := prompt.Read(post(t, body)), body[:min(len(body), 40)]
		assert.InDelta(t, want.Input, got.Input, 20, name)
		got.Input = want.Input
		assert.Equal(t, want, got, name)
	}
}

func TestPromptThatCannotBeReadToItsEndStillCounts(t *testing.T) {
	photo := `"image_url":"data:image/png;base64,` + strings.Repeat("QUJD", 10_000)
	for start, model := range map[string]string{`{` + photo: prompt.UnknownModel, `{"model":"m",` + photo: "m"} {
		req := &http.Request{GetBody: func() (io.ReadCloser, error) {
			return io.NopCloser(io.MultiReader(strings.NewReader(start), iotest.ErrReader(errors.New("too long")))), nil
		}}
		assert.Equal(t, model, prompt.Model(req))
		assert.InDelta(t, 1500, prompt.Read(req).Input, 20)
	}
}

// The padding moves the text across the end of the scanner's buffer.
func FuzzModelAfterAnyText(f *testing.F) {
	for padding := range uint16(12) {
		f.Add(`\\"\","model":"wrong\`, 16<<10-20+padding)
	}
	f.Add(strings.Repeat(`\`, 20_001), uint16(1))
	f.Fuzz(func(t *testing.T, text string, padding uint16) {
		body, err := json.Marshal(map[string]string{"input": strings.Repeat("x", int(padding)) + text, "model": "m"})
		require.NoError(t, err)
		assert.Equal(t, "m", prompt.Model(post(t, string(body))))
		prompt.Read(post(t, "{"+text)) // Broken JSON must not panic or hang.
	})
}
