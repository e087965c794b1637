package clients

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "24") // The tests mostly wait.
	os.Exit(m.Run())
}

// A fake is a vendor's API on loopback. It uses each of its handlers once, and the
// last for ever.
type fake struct {
	*httptest.Server
	mu     sync.Mutex
	bodies []string
}

func newFake(t *testing.T, handlers ...http.HandlerFunc) *fake {
	t.Helper()
	f := unstartedFake(t, handlers...)
	f.Start()
	return f
}

func unstartedFake(t *testing.T, handlers ...http.HandlerFunc) *fake {
	t.Helper()
	f := new(fake)
	f.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		f.mu.Lock()
		f.bodies = append(f.bodies, string(body))
		h := handlers[min(len(f.bodies), len(handlers))-1]
		f.mu.Unlock()
		h(w, r)
	}))
	f.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(f.Close)
	return f
}

func (f *fake) received() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.bodies)
}

// assertSent checks that f got one request so many times, with the same body.
func (f *fake) assertSent(t *testing.T, times int) {
	t.Helper()
	bodies := f.received()
	assert.Len(t, bodies, times)
	assert.Len(t, slices.Compact(bodies), 1, "the bodies differ")
}

// says answers with JSON.
func says(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// drops closes the connection, or resets the stream, without an answer.
func drops(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// eachFailure runs f with the failures that do not say whether a write was applied.
func eachFailure(t *testing.T, name string, f func(t *testing.T, fails http.HandlerFunc)) {
	t.Helper()
	for failure, fails := range map[string]http.HandlerFunc{"503": says(503, `{}`), "dropped": drops} {
		t.Run(name+"/"+failure, func(t *testing.T) {
			t.Parallel()
			f(t, fails)
		})
	}
}

// assertRepeatedIf checks a call whose first request failed and whose second would
// succeed.
func (f *fake) assertRepeatedIf(t *testing.T, safe bool, err error) {
	t.Helper()
	if safe {
		assert.NoError(t, err)
		f.assertSent(t, 2)
	} else {
		assert.Error(t, err)
		f.assertSent(t, 1)
	}
}
