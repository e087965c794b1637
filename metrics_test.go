package httpretry_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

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
			cfg := httpretry.Config{Base: play(steps...), Registerer: registry, Policy: httpretry.Policy{MaxAttempts: 3, Backoff: second}}
			roundTrip(build(t, cfg), request(ctx, method, testURL, nil))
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
			"wait_seconds_total default":                   4.5,
		}, series(t, registry))
	})
}

func TestClashInTheRegistryIsAnError(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "httpretry_calls_total", Help: "Another."}))
	_, err := httpretry.New(httpretry.Config{Registerer: registry})
	require.ErrorContains(t, err, "Registerer")
}

func TestEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []httpretry.Event
		transport := build(t, httpretry.Config{
			Base:   play(answer(200), answer(503), answer(200), answer(404), fail(io.EOF)),
			Policy: httpretry.Policy{Name: "mine", MaxAttempts: 2, Backoff: second},
			OnEvent: func(_ context.Context, e httpretry.Event) {
				assert.Equal(t, []string{"mine", "GET", "api.test"}, []string{e.Policy, e.Method, e.Host})
				e.Policy, e.Method, e.Host = "", "", ""
				events = append(events, e)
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
		registry := prometheus.NewRegistry()
		quoting := func(req *http.Request) (*http.Response, error) {
			return nil, &url.Error{Op: "Get", URL: req.URL.String(), Err: io.EOF}
		}
		transport := build(t, httpretry.Config{
			Base:       play(answer(429, "Retry-After", "SECRET"), quoting),
			Registerer: registry,
			Logger:     slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug})),
		})
		get(transport, "https://SECRET:SECRET@api.test/SECRET?SECRET=SECRET#SECRET", "Authorization", "SECRET")

		assert.Contains(t, logs.String(), `level=WARN msg="httpretry: gave_up" policy=default method=GET host=api.test attempt=5 cause=connection`)
		assert.NotContains(t, fmt.Sprint(logs.String(), series(t, registry)), "SECRET")
	})
}
