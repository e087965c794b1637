//go:build unix

package redisthrottle_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
	"github.com/httpretry/httpretry/internal/testkit/throttletest"
	"github.com/httpretry/httpretry/redisthrottle"
	"github.com/httpretry/httpretry/storetest"
)

func startRedis(t testing.TB, port string, args ...string) daemon.Process {
	t.Helper()
	args = append([]string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}, args...)
	return daemon.Start(t, daemon.Command(t, "redis-server", args...), port)
}

func connect(t testing.TB, port string, cluster bool) redis.UniversalClient {
	t.Helper()
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{"127.0.0.1:" + port}, IsClusterMode: cluster})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestConformance(t *testing.T) {
	run := func(t *testing.T, port string, cluster bool) {
		first, second := redisthrottle.New(connect(t, port, cluster)), redisthrottle.New(connect(t, port, cluster))
		assert.NoError(t, storetest.TestStore(t.Context(), first, second))
		throttletest.Run(t, func() httpretry.Store {
			store := redisthrottle.New(connect(t, port, cluster))
			require.NoError(t, store.Pause(t.Context(), "connect", 0))
			return store
		})
	}
	t.Run("one server", func(t *testing.T) {
		port := daemon.Port(t)
		startRedis(t, port)
		run(t, port, false)
	})
	t.Run("a cluster", func(t *testing.T) {
		create, ports := []string{"--cluster-yes", "--cluster", "create"}, []string{daemon.Port(t), daemon.Port(t), daemon.Port(t)}
		for _, port := range ports {
			startRedis(t, port, "--cluster-enabled", "yes", "--cluster-port", daemon.Port(t))
			create = append(create, "127.0.0.1:"+port)
		}
		output, err := daemon.Command(t, "redis-cli", create...).CombinedOutput()
		require.NoError(t, err, string(output))
		for _, port := range ports {
			node := connect(t, port, false)
			require.Eventually(t, func() bool {
				return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
			}, time.Minute, 50*time.Millisecond)
		}
		run(t, ports[0], true)
	})
}

type always struct{ header http.Header }

func (a always) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: a.header, Body: http.NoBody}, nil
}

func get(transport http.RoundTripper) error {
	req, _ := http.NewRequest(http.MethodGet, "http://SECRET@api.test", nil)
	req.Header.Set("Authorization", "SECRET")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func newTransport(t testing.TB, cfg httpretry.Config, rate float64, store httpretry.Store) *httpretry.Transport {
	t.Helper()
	cfg.Policy.Throttle = &httpretry.Throttle{Rate: rate, Store: store}
	transport, err := httpretry.New(cfg)
	require.NoError(t, err)
	return transport
}

// Processes of different releases share these keys, so this pins the format.
func TestWhatIsStored(t *testing.T) {
	port := daemon.Port(t)
	startRedis(t, port)
	client := connect(t, port, false)
	spent := always{http.Header{"Ratelimit": {"remaining=0, reset=60"}}}
	require.NoError(t, get(newTransport(t, httpretry.Config{Base: spent}, 0, redisthrottle.New(client))))

	const key = "httpretry:throttle:v1:a324a2bd16bf198da7c64a33eb5f6441"
	require.Equal(t, []string{key}, client.Keys(t.Context(), "*").Val())
	free, err := client.Get(t.Context(), key).Int64()
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Minute), time.UnixMicro(free), 5*time.Second)
	assert.InDelta(t, 59, client.PTTL(t.Context(), key).Val().Seconds(), 3)
}

type commandCounter struct{ atomic.Int32 }

func (c *commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func TestOneRoundTripARequest(t *testing.T) {
	port := daemon.Port(t)
	startRedis(t, port)
	client, commands := connect(t, port, false), new(commandCounter)
	client.AddHook(commands)
	transport := newTransport(t, httpretry.Config{Base: always{}}, 200, redisthrottle.New(client))
	require.NoError(t, get(transport)) // connects, and loads the script
	commands.Store(0)
	for range 100 {
		require.NoError(t, get(transport))
	}
	assert.InDelta(t, 100, commands.Load(), 5) // a slot that was slept through is booked again
}

func TestRedisFails(t *testing.T) {
	port := daemon.Port(t)
	server, client := startRedis(t, port), connect(t, port, false)
	var down atomic.Bool
	transport := newTransport(t, httpretry.Config{Base: always{}, OnEvent: func(_ context.Context, e httpretry.Event) {
		if e.CallKind() == "" {
			down.Store(e.Kind == httpretry.EventStoreDown)
		}
	}}, 1000, redisthrottle.New(client))

	for _, fault := range []struct{ begin, end func() }{
		{func() { _ = server.Signal(syscall.SIGSTOP) }, func() { _ = server.Signal(syscall.SIGCONT) }},
		{server.Kill, func() { startRedis(t, port) }},
	} {
		require.NoError(t, get(transport))
		fault.begin()
		require.Eventually(t, func() bool { return assert.NoError(t, get(transport)) && down.Load() }, time.Second, time.Millisecond)
		start := time.Now()
		for range 200 {
			require.NoError(t, get(transport))
		}
		assert.Less(t, time.Since(start), 8*time.Second, "each call waited for Redis")

		fault.end()
		require.Eventually(t, func() bool { return assert.NoError(t, get(transport)) && !down.Load() }, time.Minute, 20*time.Millisecond)
		require.NoError(t, get(transport))
		assert.EqualValues(t, 1, client.DBSize(t.Context()).Val())
	}
}

// BenchmarkRequest shows what the throttle adds to a request that need not wait.
func BenchmarkRequest(b *testing.B) {
	port := daemon.Port(b)
	startRedis(b, port)
	for i, store := range []httpretry.Store{nil, redisthrottle.New(connect(b, port, false))} {
		transport := newTransport(b, httpretry.Config{Base: always{}}, 1e7, store)
		for _, callers := range []int{1, 32} {
			b.Run(fmt.Sprint([]string{"memory", "redis"}[i], "/callers per core=", callers), func(b *testing.B) {
				b.SetParallelism(callers)
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						_ = get(transport)
					}
				})
			})
		}
		b.Run([]string{"memory", "redis"}[i]+"/serial", func(b *testing.B) {
			for b.Loop() {
				_ = get(transport)
			}
		})
	}
}

// BenchmarkRedis shows how much of Redis's own CPU time one booking takes.
func BenchmarkRedis(b *testing.B) {
	port := daemon.Port(b)
	startRedis(b, port)
	client := connect(b, port, false)
	cpu := func() (seconds float64) {
		for line := range strings.Lines(client.Info(b.Context(), "cpu").Val()) {
			var part float64
			_, _ = fmt.Sscanf(strings.Replace(line, "_sys:", "_user:", 1), "used_cpu_user:%f", &part)
			seconds += part
		}
		return seconds
	}
	store, before := redisthrottle.New(client), cpu()
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			_, _ = store.Book(b.Context(), "key", time.Millisecond, time.Hour)
		}
	})
	b.ReportMetric((cpu()-before)*1e6/float64(b.N), "redis-µs/op")
}

func TestTheDocumentedPermissionsAreEnough(t *testing.T) {
	page, err := os.ReadFile("../docs/fleet.md")
	require.NoError(t, err)
	rule := regexp.MustCompile(`(?m)^ACL SETUSER .*`).Find(page)
	port := daemon.Port(t)
	startRedis(t, port)
	output, err := daemon.Command(t, "redis-cli", append([]string{"-p", port}, strings.Fields(string(rule))...)...).CombinedOutput()
	require.NoError(t, err)
	require.Equal(t, "OK\n", string(output))

	for _, database := range []int{0, 3} {
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port, Username: "httpretry", Password: "password", DB: database})
		t.Cleanup(func() { _ = client.Close() })
		store := redisthrottle.New(client)
		assert.NoError(t, storetest.TestStore(t.Context(), store, store), "database %d", database)
		assert.ErrorContains(t, client.Del(t.Context(), "key").Err(), "NOPERM")
	}
}
