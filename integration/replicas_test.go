//go:build unix

package integration

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
)

// A cluster is three replica processes behind HAProxy in TCP mode. The replicas
// end TLS themselves, so all the streams of a connection reach the same one.
type cluster struct {
	t        *testing.T
	client   *http.Client
	dir, url string
	replicas map[string]daemon.Process // They are known by their ports.

	calls, retried, failedPOSTs atomic.Int64

	mu      sync.Mutex
	sent    map[string]bool // It says of each call's journal line whether the call got a 200.
	serving string          // This replica gave the latest 200.
	streak  int             // So many calls in a row have succeeded at their first attempt.
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	r := &rig{t: t, client: httpretry.NewClient(), settings: settings{Dir: t.TempDir(), Port: daemon.Port(t)}}
	r.trustCertificate()
	require.NoError(t, r.transport().SetPolicies(httpretry.Policy{AttemptTimeout: time.Second}, nil))
	t.Cleanup(r.client.CloseIdleConnections)
	c := &cluster{
		t: t, client: r.client, dir: r.Dir, url: "https://127.0.0.1:" + r.Port,
		replicas: map[string]daemon.Process{}, sent: map[string]bool{},
	}

	ports := []string{daemon.Port(t), daemon.Port(t), daemon.Port(t)}
	for _, port := range ports {
		c.start(port)
	}
	var config bytes.Buffer
	require.NoError(t, template.Must(template.ParseFiles("testdata/haproxy-tcp.conf")).Execute(&config, struct {
		Port     string
		Replicas []string
	}{r.Port, ports}))
	path := filepath.Join(c.dir, "conf")
	require.NoError(t, os.WriteFile(path, config.Bytes(), 0o600))
	daemon.Start(t, daemon.Command(t, "haproxy", "-db", "-f", path), r.Port)
	return c
}

func (c *cluster) start(port string) {
	self, err := os.Executable()
	require.NoError(c.t, err)
	cmd := daemon.Command(c.t, self)
	// The race detector would otherwise keep a replica for a second after it exits.
	cmd.Env = append(os.Environ(), replicaPortVariable+"="+port, replicaDirVariable+"="+c.dir, "GORACE=atexit_sleep_ms=0")
	_, err = cmd.StdinPipe()
	require.NoError(c.t, err)
	c.replicas[port] = daemon.Start(c.t, cmd, port)
}

func (c *cluster) signal(port string, s syscall.Signal) {
	require.NoError(c.t, c.replicas[port].Signal(s))
}

func (c *cluster) restart(port string, s syscall.Signal) {
	c.signal(port, s)
	_, err := c.replicas[port].Wait()
	require.NoError(c.t, err)
	c.replicas[port].Kill()
	c.start(port)
}

// call makes one call, of a kind that changes each time. Only a POST may fail.
func (c *cluster) call() {
	id := c.calls.Add(1)
	method, data := []string{"POST", "GET", "POST", "PUT", "POST"}[id%5], content(id, int(id%7)*5000)
	var body io.Reader = bytes.NewReader(data)
	switch {
	case method == "GET":
		body, data = nil, nil
	case id%2 == 0:
		body = io.MultiReader(body) // It can be read only once.
	}
	var report httpretry.Report
	ctx := httpretry.WithCall(c.t.Context(), httpretry.Call{Report: &report})
	req, _ := http.NewRequestWithContext(ctx, method, fmt.Sprint(c.url, "/", id), body)
	resp, err := c.client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		assert.Equal(c.t, 2, resp.ProtoMajor)
	}

	ok := err == nil && resp.StatusCode == http.StatusOK
	if !ok {
		c.failedPOSTs.Add(1)
		assert.Equal(c.t, "POST", method, "lost (%s): %v", report.Reason(), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sent[fmt.Sprintf("%s /%d %x\n", method, id, sha256.Sum256(data))] = ok
	if c.streak++; !ok || report.Attempts() > 1 {
		c.streak = 0
	}
	if report.Attempts() > 1 {
		c.retried.Add(1)
	}
	if ok {
		c.serving = resp.Header.Get("Replica")
	}
}

// load keeps calls going until the function that it returns is called.
func (c *cluster) load() (stop func()) {
	var done atomic.Bool
	var workers sync.WaitGroup
	for range 6 {
		workers.Go(func() {
			for !done.Load() {
				c.call()
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	return func() {
		done.Store(true)
		workers.Wait()
	}
}

// settle waits until calls need no retries, POSTs included, and are served by a
// replica other than bad. It returns that replica.
func (c *cluster) settle(after, bad string) (serving string) {
	c.mu.Lock()
	c.streak = 0
	c.mu.Unlock()
	start := time.Now()
	require.Eventually(c.t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		serving = c.serving
		return c.streak >= 50 && serving != bad
	}, time.Minute, 10*time.Millisecond, "calls did not recover after %s", after)
	c.t.Logf("%s: settled in %v; so far %d calls, %d retried, %d POSTs failed",
		after, time.Since(start).Round(time.Millisecond), c.calls.Load(), c.retried.Load(), c.failedPOSTs.Load())
	return serving
}

// audit compares what the replicas applied with what the callers were told.
func (c *cluster) audit() {
	journal, err := os.ReadFile(filepath.Join(c.dir, journalFile))
	require.NoError(c.t, err)
	applied := map[string]int{}
	for line := range strings.Lines(string(journal)) {
		applied[line]++
		_, known := c.sent[line]
		assert.True(c.t, known, "applied with the wrong bytes: %s", line)
		assert.False(c.t, applied[line] > 1 && strings.HasPrefix(line, "POST"), "applied twice: %s", line)
	}
	for line, ok := range c.sent {
		assert.False(c.t, ok && applied[line] == 0, "succeeded but never applied: %s", line)
	}
}

// The client has one connection, so each fault is aimed at the replica behind it.
func TestReplicasBehindATCPBalancer(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	stop := c.load()
	defer stop()

	sick := c.settle("the start", "")
	c.signal(sick, syscall.SIGUSR1)
	c.settle("one turned sick", sick)
	c.restart(sick, syscall.SIGTERM)

	frozen := c.settle("its restart", "")
	c.signal(frozen, syscall.SIGSTOP)
	c.settle("one froze", frozen)
	c.signal(frozen, syscall.SIGCONT) // It now reads the requests that timed out.
	serving := c.settle("it thawed", "")

	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for left := slices.Collect(maps.Keys(c.replicas)); len(left) > 0; {
			next := max(slices.Index(left, serving), 0)
			c.restart(left[next], s)
			left = slices.Delete(left, next, next+1)
			serving = c.settle("one was "+s.String(), "")
		}
	}

	stop()
	c.audit()
	assert.Positive(t, c.retried.Load())
}
