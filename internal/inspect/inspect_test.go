package inspect_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/inspect"
)

const mebibyte = 1 << 20

// wrapped returns a request that hides its bytes, and whose GetBody must not be called.
func wrapped(t *testing.T, size int, stated int64) (*http.Request, []byte) {
	t.Helper()
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return &http.Request{
		Body:          io.NopCloser(struct{ io.Reader }{bytes.NewReader(content)}),
		ContentLength: stated,
		GetBody: func() (io.ReadCloser, error) {
			t.Error("GetBody was called")
			return http.NoBody, nil
		},
	}, content
}

func TestCallbacksReadAWrappedBodyAndLeaveItWhole(t *testing.T) {
	const size = 3 * mebibyte
	for name, tc := range map[string]struct {
		stated int64
		seen   int
	}{
		"a stated length":            {size, size},
		"an unknown length":          {-1, mebibyte},
		"a length that is too long":  {64*mebibyte + 1, mebibyte},
		"a length that is too short": {2 * mebibyte, 2 * mebibyte},
	} {
		t.Run(name, func(t *testing.T) {
			req, content := wrapped(t, size, tc.stated)
			view := inspect.New(req)
			for range 2 {
				var seen bytes.Buffer
				_, err := io.Copy(struct{ io.Writer }{&seen}, view.Or(req).Body)
				assert.Equal(t, tc.seen < size, err != nil, err)
				assert.InDelta(t, tc.seen, seen.Len(), 32<<10)
				assert.True(t, bytes.HasPrefix(content, seen.Bytes()))
			}
			sent, err := io.ReadAll(view.Whole(req).Body)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(content, sent))
		})
	}
}

func TestOnlyWhatIsReadIsCopied(t *testing.T) {
	const size = 20 * mebibyte
	for read, most := range map[int64]uint64{100: mebibyte, size: 2 * size} {
		req, _ := wrapped(t, size, size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := io.CopyN(io.Discard, inspect.New(req).Or(req).Body, read)
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, most)
	}
}
