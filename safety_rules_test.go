package httpretry

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSafetyRules(t *testing.T) {
	p := new(engine).current().others
	for _, rule := range []struct {
		method, header string // "Name: value"; a name alone has no value at all
		declared       bool
		want           safety
	}{
		{"", "", false, always},
		{"PUT", "", false, always},
		{"POST", "", false, ifNotApplied},
		{"POST", "", true, always},
		{"POST", "Idempotency-Key: k", false, always},
		{"POST", "X-Idempotency-Key: k", false, always},
		{"POST", "Idempotency-Key:  ", false, ifNotApplied},
		{"POST", "Idempotency-Key", false, always},
		{"POST", "X-Idempotency-Key", false, always},
		{"POST", "If-Match: a", false, ifNotApplied},
		{"POST", "If-Match: a", true, ifRefused},
		{"PUT", "If-Match: a", false, ifRefused},
		{"PUT", "If-None-Match: *", false, ifRefused},
		{"DELETE", "If-Unmodified-Since: x", false, ifRefused},
		{"PUT", "If-Match", false, always},
		{"GET", "If-None-Match: a", false, always},
	} {
		req := &http.Request{Method: rule.method, Header: http.Header{}}
		name, value, hasValue := strings.Cut(rule.header, ":")
		req.Header[name] = nil
		if hasValue {
			req.Header.Set(name, value)
		}
		assert.Equal(t, rule.want, p.safetyOf(req, rule.declared), rule)
	}
}

func TestSafetyAllowsARepeat(t *testing.T) {
	for _, rule := range []struct {
		after outcome
		least safety // the lowest safety that allows a repeat
	}{
		{outcome{status: 503, notApplied: true}, ifNotApplied},
		{outcome{status: 400}, ifRefused},
		{outcome{status: 499}, ifRefused},
		{outcome{status: 399}, always},
		{outcome{status: 500}, always},
		{outcome{status: 503}, always},
		{outcome{err: io.EOF}, always},
	} {
		for _, s := range []safety{ifNotApplied, ifRefused, always} {
			assert.Equal(t, s >= rule.least, s.allowsRepeat(rule.after), "%v after %+v", s, rule.after)
		}
	}
}

func TestSafetyOfAnotherLayersRequest(t *testing.T) {
	ours := &http.Request{Method: "POST", URL: &url.URL{Host: "api.test", Path: "/pay"}}
	for _, rule := range []struct {
		err  error
		want bool
	}{
		{io.EOF, false},
		{&url.Error{Op: "Get", URL: "https://auth.test/token", Err: io.EOF}, false},
		{&url.Error{Op: "Post", URL: "https://auth.test/pay", Err: io.EOF}, true},
		{&url.Error{Op: "Post", URL: "https://api.test/token", Err: io.EOF}, true},
		{&url.Error{Op: "Patch", URL: "https://api.test/pay", Err: io.EOF}, true},
		{&url.Error{Op: "Post", URL: "https://api.test/pay", Err: io.EOF}, false},
		{&url.Error{Op: "Post", URL: "::", Err: io.EOF}, true},
		{&url.Error{Op: "Post", URL: "https://auth.test/token", Err: &net.OpError{Op: "dial"}}, false},
		{&url.Error{Op: "Post", URL: "https://auth.test/token", Err: &net.OpError{Op: "read"}}, true},
	} {
		assert.Equal(t, rule.want, sideEffect(rule.err, ours), "%#v", rule.err)
	}
}
