//go:build unix

package redisthrottle_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sim"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
	"github.com/httpretry/httpretry/redisthrottle"
)

const (
	quota     = 200 // a second
	processes = 8
)

var otherRelease = flag.String("other", "", "this package's test binary from another release, which then runs half of the fleet")

func TestMain(m *testing.M) {
	logging.Disable()
	if url := os.Getenv("FLEET_URL"); url != "" {
		work(url, os.Getenv("FLEET_REDIS_PORT"))
		return
	}
	os.Exit(m.Run())
}

// work is one process of the fleet. It calls url as fast as it may until its
// input closes, and prints each failure.
func work(url, redisPort string) {
	throttle := &httpretry.Throttle{Rate: quota}
	if redisPort != "" {
		throttle.Store = redisthrottle.New(redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + redisPort}))
	}
	transport, err := httpretry.New(httpretry.Config{Policy: httpretry.Policy{Throttle: throttle}})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: transport}
	for range 4 {
		go func() {
			for {
				resp, err := client.Get(url)
				if err != nil {
					fmt.Println(err)
					return
				}
				if _ = resp.Body.Close(); resp.StatusCode != http.StatusOK {
					fmt.Println(resp.Status)
				}
			}
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

type fleet struct {
	served, refused atomic.Int64
	stop            func() (failures string)
}

func startFleet(t *testing.T, redisPort string) *fleet {
	t.Helper()
	f, start, limiter := new(fleet), time.Now(), sim.Limiter(quota, http.StatusTooManyRequests, "1")()
	var mu sync.Mutex
	started := map[string]bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if started[r.URL.Path] = true; limiter(time.Since(start), 1).Status == http.StatusOK {
			f.served.Add(1)
			return
		}
		f.refused.Add(1)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	t.Cleanup(server.Close)

	var stops []func() string
	for i := range processes {
		program := os.Args[0]
		if i%2 == 1 && *otherRelease != "" {
			program = *otherRelease
		}
		cmd, output := exec.Command(program), new(bytes.Buffer)
		cmd.Env = append(os.Environ(), fmt.Sprint("FLEET_URL=", server.URL, "/", i), "FLEET_REDIS_PORT="+redisPort, "GORACE=atexit_sleep_ms=0")
		cmd.Stdout, cmd.Stderr = output, output
		input, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		stop := sync.OnceValue(func() string {
			_ = input.Close()
			assert.NoError(t, cmd.Wait())
			return output.String()
		})
		t.Cleanup(func() { stop() })
		stops = append(stops, stop)
	}
	f.stop = func() (failures string) {
		for _, stop := range stops {
			failures += stop()
		}
		return failures
	}
	require.Eventually(t, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(started) == processes
	}, time.Minute, 10*time.Millisecond)
	return f
}

// measure lets the fleet settle, and returns the percentages of requests that
// are then refused, and of the quota that is used.
func (f *fleet) measure(t *testing.T, name string, settle time.Duration) (refused, used float64) {
	t.Helper()
	time.Sleep(settle)
	f.served.Store(0)
	f.refused.Store(0)
	start := time.Now()
	time.Sleep(5 * time.Second)
	yes, no := float64(f.served.Load()), float64(f.refused.Load())
	refused, used = 100*no/(yes+no), 100*yes/quota/time.Since(start).Seconds()
	t.Logf("%-22s %4.1f%% refused, %5.1f%% of the quota used", name, refused, used)
	return refused, used
}

func TestFleet(t *testing.T) {
	port := daemon.Port(t)
	server := startRedis(t, port)
	f := startFleet(t, port)
	shares := func(name string) {
		refused, used := f.measure(t, name, 4*time.Second)
		assert.LessOrEqual(t, refused, 1.0, name)
		assert.GreaterOrEqual(t, used, 90.0, name)
	}
	goesOn := func(name string) {
		_, used := f.measure(t, name, 0)
		assert.Greater(t, used, 50.0, name)
	}

	shares("with Redis")
	server.Kill()
	goesOn("Redis killed")
	server = startRedis(t, port)
	shares("Redis restarted empty")
	require.NoError(t, server.Signal(syscall.SIGSTOP))
	goesOn("Redis frozen")
	require.NoError(t, server.Signal(syscall.SIGCONT))
	shares("Redis thawed")
	assert.Empty(t, f.stop(), "calls failed")
}

func TestFleetWithoutAStore(t *testing.T) {
	f := startFleet(t, "")
	refused, _ := f.measure(t, "without a store", time.Second)
	assert.Greater(t, refused, 1.0)
	t.Logf("%d calls failed", strings.Count(f.stop(), "\n"))
}
