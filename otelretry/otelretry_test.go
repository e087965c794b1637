package otelretry_test

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/otelretry"
	"github.com/httpretry/httpretry/promretry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// call makes one call to a server that gives these statuses in turn.
func call(t *testing.T, cfg httpretry.Config, header http.Header, statuses ...int) *httpretry.Transport {
	t.Helper()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		http.Error(w, "text", statuses[requests.Add(1)-1])
	}))
	defer server.Close()
	cfg.Policy = httpretry.Policy{MaxAttempts: 3, Backoff: httpretry.Backoff{Initial: time.Millisecond}}
	transport, err := httpretry.New(cfg)
	require.NoError(t, err)
	defer transport.CloseIdleConnections()

	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	if header != nil {
		req.Header = header
	}
	resp, err := (&http.Client{Transport: transport}).Do(req)
	require.NoError(t, err)
	_, _ = io.Copy(io.Discard, resp.Body)
	require.NoError(t, resp.Body.Close())
	return transport
}

func TestOneSpanPerAttempt(t *testing.T) {
	for _, tc := range []struct {
		statuses []int
		header   http.Header
		want     string
	}{
		{[]int{503, 503, 200}, nil, "- 1 2"},
		{[]int{503, 302, 302, 503, 200}, nil, "- 1 2 3 4"},
		{[]int{302, 200}, nil, "- 1"},
		{[]int{200}, http.Header{"X-Stainless-Retry-Count": {"2"}}, "2"},
	} {
		recorder := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		call(t, httpretry.Config{Base: otelretry.Trace(nil, otelhttp.WithTracerProvider(provider))}, tc.header, tc.statuses...)

		var counts []string
		for i, span := range recorder.Started() {
			attributes := attribute.NewSet(span.Attributes()...)
			status, _ := attributes.Value("http.response.status_code")
			assert.EqualValues(t, tc.statuses[i], status.AsInt64())
			if count, ok := attributes.Value("http.request.resend_count"); ok {
				counts = append(counts, count.String())
			} else {
				counts = append(counts, "-")
			}
		}
		assert.Equal(t, tc.want, strings.Join(counts, " "))
		assert.Len(t, recorder.Ended(), len(tc.statuses))
	}
}

func TestTracedPOSTArrivesOnceAfterAStreamReset(t *testing.T) {
	var received atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		f := http2.NewFramer(conn, conn)
		_ = f.WriteSettings()
		for frame, err := f.ReadFrame(); err == nil && received.Load() < 9; frame, err = f.ReadFrame() {
			if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
				received.Add(1)
				_ = f.WriteRSTStream(data.StreamID, http2.ErrCodeProtocol)
			}
		}
	}}
	server.StartTLS()
	defer server.Close()

	client := &http.Client{Transport: httpretry.Wrap(otelretry.Trace(server.Client().Transport))}
	defer client.CloseIdleConnections()
	_, err := client.Post(server.URL, "text/plain", strings.NewReader("pay"))
	require.ErrorContains(t, err, "PROTOCOL_ERROR")
	assert.EqualValues(t, 1, received.Load())
}

func TestCountersAgreeWithPrometheus(t *testing.T) {
	reader, registry := sdkmetric.NewManualReader(), prometheus.NewRegistry()
	record, err := otelretry.Metrics(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	require.NoError(t, err)
	for _, statuses := range [][]int{{200}, {200}, {503, 429, 200}, {404}, {502, 502, 502}} {
		require.NoError(t, promretry.Register(registry, call(t, httpretry.Config{OnEvent: record}, nil, statuses...)))
	}

	want := map[string]float64{}
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		name := strings.NewReplacer("_seconds_total", "", "_total", "", "_", ".").Replace(family.GetName())
		for _, m := range family.GetMetric() {
			var labels []string
			for _, label := range m.GetLabel() {
				labels = append(labels, label.GetName()+"="+label.GetValue())
			}
			if value := m.GetCounter().GetValue(); value > 0 {
				want[name+" "+strings.Join(labels, ",")] = value
			}
		}
	}

	got := map[string]float64{}
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	for _, m := range collected.ScopeMetrics[0].Metrics {
		addPoints[int64](got, m)
		addPoints[float64](got, m)
	}
	assert.Len(t, want, 12)
	assert.InDeltaMapValues(t, want, got, 1e-9)
}

func addPoints[N int64 | float64](to map[string]float64, m metricdata.Metrics) {
	sum, _ := m.Data.(metricdata.Sum[N])
	for _, point := range sum.DataPoints {
		to[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = float64(point.Value)
	}
}
