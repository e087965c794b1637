package httpretry_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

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

func TestBodyThatCannotBeRewoundAfterACallbackIsNotSent(t *testing.T) {
	body, opens := oneShot("payload"), 0
	req := request(t.Context(), "POST", testURL, body)
	req.GetBody = func() (io.ReadCloser, error) {
		if opens++; opens > 1 {
			return nil, errors.New("cannot rewind")
		}
		return body, nil
	}
	base := play(answer(200))
	got := send(with(t, base, readsTheBody(new([]string))), req)
	require.Error(t, got.err)
	assert.Equal(t, httpretry.ReasonBody, got.reason)
	assert.Zero(t, base.count())
	assert.EqualValues(t, 1, body.closes.Load())
}
