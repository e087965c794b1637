package httpretry_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// readsTheBody has callbacks that read all they can, in both ways, and close it.
func readsTheBody(seen *[]string) httpretry.Policy {
	read := func(body io.ReadCloser) {
		text, _ := io.ReadAll(body)
		_ = body.Close()
		*seen = append(*seen, string(text))
	}
	return httpretry.Policy{Backoff: quick, Throttle: &httpretry.Throttle{
		Key: func(req *http.Request) string {
			if req.GetBody != nil {
				if body, err := req.GetBody(); err == nil {
					read(body)
				}
			}
			return ""
		},
		Cost: func(req *http.Request) float64 {
			read(req.Body)
			return 1
		},
	}}
}

func TestThrottleCallbacksLeaveTheBodyWhole(t *testing.T) {
	const payload = "amount=100&to=alice"
	path := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(path, []byte(payload), 0o600))
	rewinding := func(req *http.Request, r io.Seeker, body io.ReadCloser) {
		req.Body, req.GetBody = body, func() (io.ReadCloser, error) {
			_, err := r.Seek(0, io.SeekStart)
			return body, err
		}
	}
	both := []string{payload, payload}
	for name, tc := range map[string]struct {
		set  func(*testing.T, *http.Request)
		seen []string
	}{
		"bytes": {func(_ *testing.T, req *http.Request) { req.Body = io.NopCloser(bytes.NewBufferString(payload)) }, both},
		"a shared reader": {func(_ *testing.T, req *http.Request) {
			r := bytes.NewReader([]byte(payload))
			rewinding(req, r, io.NopCloser(r))
		}, both},
		"a shared reader in a wrapper": {func(_ *testing.T, req *http.Request) {
			r := strings.NewReader(payload)
			rewinding(req, r, &trackedBody{Reader: r})
		}, both},
		"a shared file": {func(t *testing.T, req *http.Request) {
			file, err := os.Open(path)
			require.NoError(t, err)
			rewinding(req, file, file)
		}, both},
		"a stream": {func(_ *testing.T, req *http.Request) { req.Body = oneShot(payload) }, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(w, r.Body) })
				var seen []string
				req := request(t.Context(), "POST", s.URL, nil) // With no length, net/http would not notice a short body.
				tc.set(t, req)
				assert.Equal(t, payload, roundTrip(with(t, s.base, readsTheBody(&seen)), req).body)
				assert.Equal(t, tc.seen, seen)
			})
		})
	}
}

// GetBody may rewind a file that the body's own goroutine is still reading.
func TestThrottleCallbacksDoNotDisturbAPipedBody(t *testing.T) {
	for _, size := range []int{10, 300 << 10, 3 << 20} {
		payload := strings.Repeat("0123456789", size/10)
		reader, writer := io.Pipe()
		go func() {
			_, err := io.WriteString(writer, payload)
			_ = writer.CloseWithError(err)
		}()
		s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
			got, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprint(w, string(got) == payload)
		})
		req := request(t.Context(), "POST", s.URL, reader)
		req.GetBody = func() (io.ReadCloser, error) {
			t.Error("GetBody was called before any attempt had failed")
			return http.NoBody, nil
		}
		var seen []string
		assert.Equal(t, "true", roundTrip(with(t, s.base, readsTheBody(&seen)), req).body)
		for _, text := range seen {
			assert.True(t, strings.HasPrefix(payload, text))
			assert.InDelta(t, min(size, 1<<20), len(text), float64(size/4))
		}
	}
}

func TestBodyThatFailsUnderACallbackFailsTheCall(t *testing.T) {
	s := serve(t, false, func(_ http.ResponseWriter, r *http.Request, _ int) {
		_, err := io.ReadAll(r.Body)
		assert.Error(t, err)
	})
	req := request(t.Context(), "POST", s.URL, iotest.TimeoutReader(strings.NewReader("half")))
	req.GetBody = func() (io.ReadCloser, error) { return http.NoBody, nil }
	require.ErrorIs(t, roundTrip(with(t, s.base, readsTheBody(new([]string))), req).err, iotest.ErrTimeout)
}
