package httpretry_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/promretry"
)

func registryOf(t *testing.T, sources ...promretry.Source) *prometheus.Registry {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, promretry.Register(registry, sources...))
	return registry
}

// series returns each series that is not zero, as "name label label".
func series(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	all := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "httpretry_")
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			if value := m.GetCounter().GetValue() + m.GetGauge().GetValue(); value != 0 {
				all[name] = value
			}
		}
	}
	return all
}

func TestMetricsCountEachCallOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		call := func(ctx context.Context, method string, steps ...step) { // each on a new transport
			transport := with(t, play(steps...), httpretry.Policy{MaxAttempts: 3, Backoff: second})
			require.NoError(t, promretry.Register(registry, transport, transport))
			roundTrip(transport, request(ctx, method, testURL, nil))
		}
		call(t.Context(), "GET", answer(200))
		call(t.Context(), "POST", answer(302))
		call(t.Context(), "GET", answer(503), fail(io.EOF), answer(200))
		call(t.Context(), "GET", answer(404))
		call(t.Context(), "POST", answer(503))
		call(t.Context(), "GET", answer(429))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, func() {
			assert.InDelta(t, 1, series(t, registry)["waiting_calls default"], 0)
			cancel()
		})
		call(ctx, "GET", answer(503))

		assert.Equal(t, map[string]float64{
			"calls_total successful_without_retry default": 2,
			"calls_total successful_with_retry default":    1,
			"calls_total failed_without_retry default":     3,
			"calls_total failed_with_retry default":        1,
			"retries_total 503 default":                    1,
			"retries_total connection default":             1,
			"retries_total 429 default":                    2,
			"stops_total default permanent":                1,
			"stops_total default unsafe":                   1,
			"stops_total default attempts":                 1,
			"stops_total default canceled":                 1,
			"failures_total 404 default":                   1, "failures_total 429 default": 1, "failures_total 503 default": 1, "failures_total canceled default": 1,
			"wait_seconds_total default": 4.5,
		}, series(t, registry))
	})
}

func TestClashInTheRegistryIsAnError(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "httpretry_calls_total", Help: "Another."}))
	require.ErrorContains(t, promretry.Register(registry, httpretry.Wrap(nil)), "httpretry_calls_total")
}

func TestEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []httpretry.Event
		transport := build(t, httpretry.Config{
			Base:   play(answer(200), answer(503), answer(200), answer(404), fail(io.EOF)),
			Policy: httpretry.Policy{Name: "mine", MaxAttempts: 2, Backoff: second},
			OnEvent: func(_ context.Context, e httpretry.Event) {
				assert.Equal(t, []string{"mine", "GET", "api.test"}, []string{e.Policy, e.Method, e.Host})
				assert.Equal(t, 2, e.MaxAttempts)
				events = append(events, httpretry.Event{
					Kind: e.Kind, Attempt: e.Attempt, Status: e.Status, Err: e.Err, Cause: e.Cause, Wait: e.Wait,
					Retries: e.Retries, Reason: e.Reason, MaybeApplied: e.MaybeApplied, Resume: e.Resume,
				})
			},
		})
		for range 4 {
			get(transport, testURL)
		}
		assert.Equal(t, []httpretry.Event{
			{Kind: httpretry.EventSuccess, Attempt: 1, Status: 200},
			{Kind: httpretry.EventRetry, Attempt: 1, Status: 503, Cause: "503", Wait: time.Second},
			{Kind: httpretry.EventSuccess, Attempt: 2, Status: 200, Wait: time.Second, Retries: []string{"503"}},
			{Kind: httpretry.EventNotRetried, Attempt: 1, Status: 404, Cause: "404", Reason: httpretry.ReasonPermanent},
			{Kind: httpretry.EventRetry, Attempt: 1, Err: io.EOF, Cause: "connection", Wait: time.Second},
			{Kind: httpretry.EventGaveUp, Attempt: 2, Err: io.EOF, Cause: "connection", Wait: time.Second, Retries: []string{"connection"}, Reason: httpretry.ReasonAttempts},
		}, events)
	})
}

func TestSecretsReachNoLogOrLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		quoting := func(req *http.Request) (*http.Response, error) {
			return nil, &url.Error{Op: "Get", URL: req.URL.String(), Err: io.EOF}
		}
		transport := build(t, httpretry.Config{
			Base:   play(answer(429, "Retry-After", "SECRET"), quoting),
			Logger: slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug})),
		})
		get(transport, "https://SECRET:SECRET@api.test/SECRET?SECRET=SECRET#SECRET", "Authorization", "SECRET")

		assert.Contains(t, logs.String(), `level=WARN msg="httpretry: gave_up" policy=default method=GET host=api.test attempt=5 cause=connection`)
		assert.NotContains(t, fmt.Sprint(logs.String(), series(t, registryOf(t, transport))), "SECRET")
	})
}

func TestCountsAreAlwaysKeptAndOutlastSetPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := httpretry.Wrap(play(answer(200), answer(503), file(alphabet, "", 5), answer(500)))
		assert.Equal(t, map[string]httpretry.Metrics{"default": {}}, transport.Metrics())
		get(transport, testURL)
		require.NoError(t, transport.SetPolicies(httpretry.Policy{Backoff: second}, nil))
		get(transport, testURL)
		get(transport, testURL)
		assert.Equal(t, map[string]httpretry.Metrics{"default": {
			SuccessfulWithoutRetry: 1, SuccessfulWithRetry: 1, FailedWithoutRetry: 1, WaitSeconds: 1,
			Retries: map[string]int64{"503": 1}, Failures: map[string]int64{"500": 1}, BodyFailures: map[string]int64{"connection": 1},
			Stops: map[httpretry.Reason]int64{httpretry.ReasonPermanent: 1},
		}}, transport.Metrics())
		assert.Equal(t, map[string]httpretry.Metrics{"default": {}}, httpretry.Wrap(nil).Metrics())
	})
}

func TestEachWayToFailHasItsCauseAndItsLine(t *testing.T) {
	for cause, base := range map[string]step{
		"404": answer(404), "500": answer(500), "503": answer(503), "timeout": hang, "other": fail(errBoom),
		"unknown_host": fail(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}),
		"tls":          fail(&tls.CertificateVerificationError{Err: errBoom}),
		"throttled":    answer(200),
		"permanent":    fail(httpretry.Permanent(io.EOF)),
	} {
		virtual(t, cause, func(t *testing.T) {
			var logs bytes.Buffer
			transport := build(t, httpretry.Config{Base: base, Policy: throttled(0.01), Logger: slog.New(slog.NewTextHandler(&logs, nil))})
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errBoom)
			defer cancel()
			for len(transport.Metrics()["default"].Failures) == 0 {
				roundTrip(transport, request(ctx, "POST", testURL, nil))
			}
			assert.Equal(t, map[string]int64{cause: 1}, transport.Metrics()["default"].Failures)
			assert.Equal(t, cause != "404" && cause != "permanent", regexp.MustCompile("level=WARN .* cause="+cause).Match(logs.Bytes()), logs.String())
		})
	}
}

func TestLogStaysShortAndCountsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		transport := build(t, httpretry.Config{Base: answer(500), Logger: slog.New(slog.NewTextHandler(&logs, nil))})
		for range 5001 {
			get(transport, testURL)
			time.Sleep(time.Millisecond)
		}
		get(transport, "https://other.test")
		assert.Contains(t, logs.String(), "host=other.test")
		assert.Less(t, strings.Count(logs.String(), "\n"), 5*3)

		calls := strings.Count(logs.String(), `msg="httpretry: not_retried" policy=default method=GET host=api.test`)
		for _, match := range regexp.MustCompile(`skipped.not_retried=(\d+)`).FindAllStringSubmatch(logs.String(), -1) {
			n, _ := strconv.Atoi(match[1])
			calls += n
		}
		assert.Equal(t, 5001, calls)
	})
}

// Whatever the root imports is in every user's program.
func TestRootImportsLittle(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{.ImportPath}} {{with .Module}}{{.Path}}{{end}}", ".", "./preset").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		pkg, module, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		assert.Contains(t, []string{"", "github.com/httpretry/httpretry", "github.com/hashicorp/go-cleanhttp"}, module, pkg)
		assert.NotContains(t, []string{"expvar", "net/http/pprof", "regexp", "text/template", "testing"}, pkg, "it mounts a handler, or weighs too much")
	}
}

func TestThrottledRetryIsAnnouncedOnlyWhenItIsSent(t *testing.T) {
	for name, tc := range map[string]struct {
		rate  float64
		first step
		want  string
	}{
		"no slot in time": {0.001, answer(503), "waiting 1s, gave_up 1s"},
		"a rate limit":    {0, answer(429, "Retry-After", "100"), "waiting 1m40s, retry 0s, success 1m40s"},
		"no limit":        {0, answer(503), "retry 1s, success 1s"},
	} {
		virtual(t, name, func(t *testing.T) {
			var events []string
			p := throttled(tc.rate)
			p.Backoff = second
			p.MaxElapsed = 2 * time.Minute
			get(build(t, httpretry.Config{Base: play(tc.first, answer(200)), Policy: p, OnEvent: func(_ context.Context, e httpretry.Event) {
				events = append(events, fmt.Sprint(e.Kind, " ", e.Wait))
			}}), testURL)
			assert.Equal(t, tc.want, strings.Join(events, ", "))
		})
	}
}
