package integration

import (
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // the tests mostly wait
	os.Exit(m.Run())
}

var quick = httpretry.Backoff{Initial: time.Millisecond}

// A fake is a vendor's API on loopback. Its handler is told which request this is.
type fake struct {
	*httptest.Server
	requests atomic.Int32
}

type handler func(w http.ResponseWriter, r *http.Request, n int)

func newFake(t testing.TB, h handler) *fake {
	t.Helper()
	f := new(fake)
	f.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h(w, r, int(f.requests.Add(1)))
	}))
	f.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.Start()
	t.Cleanup(f.Close)
	return f
}

func (f *fake) count() int { return int(f.requests.Load()) }

// says answers with JSON, and the given header names and values.
func says(status int, body string, header ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// drops reads the request and closes the connection.
func drops(_ http.ResponseWriter, r *http.Request, _ int) {
	_, _ = io.Copy(io.Discard, r.Body)
	panic(http.ErrAbortHandler)
}

// inTurn uses each handler once, and the last for ever.
func inTurn(handlers ...handler) handler {
	return func(w http.ResponseWriter, r *http.Request, n int) { handlers[min(n, len(handlers))-1](w, r, n) }
}

// share has so many workers run f(0) to f(jobs-1).
func share(workers, jobs int, f func(job int)) {
	var taken atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for job := int(taken.Add(1)); job <= jobs; job = int(taken.Add(1)) {
				f(job - 1)
			}
		})
	}
	wg.Wait()
}
