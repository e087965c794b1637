// Package otelretry reports retries to OpenTelemetry.
//
//	record, err := otelretry.Metrics(otel.GetMeterProvider())
//	...
//	transport, err := httpretry.New(httpretry.Config{Base: otelretry.Trace(nil), OnEvent: record})
package otelretry

import (
	"net/http"
	"runtime"
	"sync"
	"weak"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/sdk"
)

// Trace returns a Config.Base that makes an otelhttp span of each attempt, with
// http.request.resend_count on each resend. A nil base means httpretry's own
// pool.
func Trace(base http.RoundTripper, opts ...otelhttp.Option) http.RoundTripper {
	if base == nil {
		base = httpretry.NewClient().Transport.(*httpretry.Transport).Unwrap()
	}
	return traced{otelhttp.NewTransport(&counter{base: base}, opts...), base}
}

type traced struct {
	http.RoundTripper
	base http.RoundTripper
}

// Unwrap tells httpretry that each request goes on to base, once.
func (t traced) Unwrap() http.RoundTripper { return t.base }

// CloseIdleConnections reaches past otelhttp, which does not pass it on.
func (t traced) CloseIdleConnections() { (&http.Client{Transport: t.base}).CloseIdleConnections() }

// A counter sits below otelhttp, where the attempt's span is in the context.
type counter struct {
	base http.RoundTripper
	// The conventions count on through redirects, and all that links one hop to
	// the last is its response.
	redirects sync.Map // weak.Pointer[http.Response] to its resend count
}

func (c *counter) RoundTrip(req *http.Request) (*http.Response, error) {
	before := sdk.Retries(req.Header)
	if req.Response != nil {
		stored, _ := c.redirects.Load(weak.Make(req.Response))
		last, _ := stored.(int)
		before = last + 1
	}
	resends := before + httpretry.AttemptNumber(req.Context()) - 1
	if resends == 0 {
		return c.base.RoundTrip(req)
	}

	trace.SpanFromContext(req.Context()).SetAttributes(attribute.Int("http.request.resend_count", resends))
	resp, err := c.base.RoundTrip(req)
	if resp != nil && resp.StatusCode/100 == 3 {
		key := weak.Make(resp)
		c.redirects.Store(key, resends)
		runtime.AddCleanup(resp, func(key weak.Pointer[http.Response]) { c.redirects.Delete(key) }, key)
	}
	return resp, err
}
