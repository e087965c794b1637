package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// describesUpload answers with the request's stated length and its body.
func describesUpload(w http.ResponseWriter, r *http.Request, _ int) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%d %s", r.ContentLength, body)
}

// oneShot returns a reader that has no length and cannot seek.
func oneShot(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

func fileWith(t *testing.T, text string) *os.File {
	t.Helper()
	name := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestMigratingBodies(t *testing.T) {
	retried := inTurn(says(503, ""), describesUpload)
	redirected := inTurn(says(503, ""), says(307, "", "Location", "/next"), says(503, ""), says(308, "", "Location", "/last"), describesUpload)
	whole := answer{status: 200, body: "5 hello"}
	for name, c := range map[string]struct {
		body   func() io.Reader
		server handler
		ours   answer
	}{
		"bytes.Reader":           {func() io.Reader { return bytes.NewReader([]byte("hello")) }, redirected, whole},
		"bytes.Buffer":           {func() io.Reader { return bytes.NewBufferString("hello") }, redirected, whole},
		"strings.Reader":         {func() io.Reader { return strings.NewReader("hello") }, redirected, whole},
		"other reader":           {func() io.Reader { return oneShot("hello") }, retried, answer{status: 200, body: "-1 hello"}},
		"other reader and a 307": {func() io.Reader { return oneShot("hello") }, redirected, answer{status: 307}},
	} {
		t.Run(name, func(t *testing.T) {
			m := overSockets()
			assert.Equal(t, whole, answerOf(m.theirs.Post(newFake(t, c.server).URL, "text/plain", c.body())))
			assert.Equal(t, c.ours, answerOf(newClient(m.ours).Post(newFake(t, c.server).URL, "text/plain", c.body())))
		})
	}
	t.Run("a file is closed", func(t *testing.T) {
		m := overSockets()
		file := fileWith(t, "hello")
		assert.Equal(t, "-1 hello", answerOf(m.theirs.Post(newFake(t, retried).URL, "text/plain", file)).body)
		_, err := file.Seek(0, io.SeekStart)
		require.NoError(t, err)
		assert.Equal(t, "-1 hello", answerOf(newClient(m.ours).Post(newFake(t, retried).URL, "text/plain", file)).body)
		assert.Eventually(t, func() bool {
			_, err := file.Stat()
			return err != nil
		}, 10*time.Second, time.Millisecond)
	})
	for _, text := range []string{"hello", ""} {
		t.Run(fmt.Sprintf("setBody %q", text), func(t *testing.T) {
			m := overSockets()
			theirs := answerOf(m.theirs.Post(newFake(t, redirected).URL, "text/plain", oneShot(text)))
			file := fileWith(t, text)
			req, err := http.NewRequest("POST", newFake(t, redirected).URL, nil)
			require.NoError(t, err)
			setBody(req, file, int64(len(text)))
			assert.Equal(t, theirs, answerOf(newClient(m.ours).Do(req)))
			assert.NoError(t, file.Close(), "the file is still open")
		})
	}
	t.Run("ReaderFunc", func(t *testing.T) {
		m := overSockets()
		open := retryablehttp.ReaderFunc(func() (io.Reader, error) { return strings.NewReader("hello"), nil })
		assert.Equal(t, whole, answerOf(m.theirs.Post(newFake(t, redirected).URL, "text/plain", open)))
		req, err := http.NewRequest("POST", newFake(t, redirected).URL, nil)
		require.NoError(t, err)
		req.ContentLength = 5
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := open()
			return io.NopCloser(body), err
		}
		req.Body, err = req.GetBody()
		require.NoError(t, err)
		assert.Equal(t, whole, answerOf(newClient(m.ours).Do(req)))
	})
}

func TestMigratingReplayBuffer(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		deleted bool
		status  int
	}{
		"kept":            {8 << 20, false, 200},
		"deleted, within": {1 << 20, true, 200},
		"deleted, beyond": {1<<20 + 1, true, 503},
	} {
		inBubble(t, name, func(t *testing.T) {
			text := strings.Repeat("x", c.size)
			m := newMigration(script{answer: inTurn(says(503, ""), says(200, ""))})
			if c.deleted {
				m.ours.Policy.ReplayBuffer = 0
			}
			assert.Equal(t, 200, answerOf(m.theirs.Post(scriptedURL, "text/plain", oneShot(text))).status)
			assert.Equal(t, c.status, answerOf(newClient(m.ours).Post(scriptedURL, "text/plain", oneShot(text))).status)
		})
	}
}
