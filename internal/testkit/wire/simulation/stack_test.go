package simulation_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// A stack is the transports that a request passes through.
type stack struct {
	pool    poolKind
	wrapper wrapperKind // between the library and the pool
	keeps   bool        // Config.KeepConnections
	nested  bool        // a second Transport, with the same policy, lies over the first
}

type poolKind string

const (
	ownPool     poolKind = "the library's pool"
	defaultPool poolKind = "a pool like net/http's default"
	singlePool  poolKind = "a pool with MaxConnsPerHost 1"
	oneShotPool poolKind = "a pool with no keep-alives"
)

type wrapperKind string

const (
	noWrapper   wrapperKind = "no wrapper"
	transparent wrapperKind = "a wrapper with Unwrap"
	opaque      wrapperKind = "a wrapper without Unwrap"
	signing     wrapperKind = "a wrapper that reads GetBody to sign"
)

func drawStack(d dice) stack {
	return stack{
		pool:    pick(d, ownPool, ownPool, ownPool, ownPool, defaultPool, defaultPool, singlePool, oneShotPool),
		wrapper: pick(d, noWrapper, noWrapper, noWrapper, noWrapper, transparent, opaque, opaque, signing),
		nested:  d.oneIn(12),
		keeps:   d.oneIn(10),
	}
}

func (s stack) String() string {
	return fmt.Sprintf("%s, %s, nested: %t, KeepConnections: %t", s.pool, s.wrapper, s.nested, s.keeps)
}

// seesResets reports whether the library can tell net/http's resend after a
// PROTOCOL_ERROR from the harmless ones, and so must stop it.
func (s stack) seesResets() bool {
	return s.pool == ownPool && (s.wrapper == noWrapper || s.wrapper == transparent)
}

func (k poolKind) build(t *testing.T) *http.Transport {
	if k == ownPool {
		owner, err := httpretry.New(httpretry.Config{})
		require.NoError(t, err)
		return owner.Unwrap().(*http.Transport)
	}
	pool := &http.Transport{
		MaxIdleConns:          100,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		DisableKeepAlives:     k == oneShotPool,
	}
	if k == singlePool {
		pool.MaxConnsPerHost = 1
	}
	return pool
}

// build returns the library's transport, the base that it sends through, and
// the pool at the bottom, which is not yet attached to a network.
func (s stack) build(t *testing.T, cfg httpretry.Config) (*httpretry.Transport, http.RoundTripper, *http.Transport) {
	if s.pool != ownPool || s.wrapper != noWrapper {
		pool := s.pool.build(t)
		cfg.Base = s.wrapper.wrap(pool)
		transport, err := httpretry.New(cfg)
		require.NoError(t, err)
		return transport, cfg.Base, pool
	}
	transport, err := httpretry.New(cfg)
	require.NoError(t, err)
	return transport, transport.Unwrap(), transport.Unwrap().(*http.Transport)
}

func (k wrapperKind) wrap(base http.RoundTripper) http.RoundTripper {
	passOn := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		req = req.WithContext(req.Context())
		req.Header = req.Header.Clone()
		req.Header.Set("X-Wrapped", "yes")
		return base.RoundTrip(req)
	})
	switch k {
	case transparent:
		return unwrappable{passOn, base}
	case opaque:
		return passOn
	case signing:
		return signer{passOn}
	default:
		return base
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

type unwrappable struct {
	http.RoundTripper
	base http.RoundTripper
}

func (u unwrappable) Unwrap() http.RoundTripper { return u.base }

// signableHeader marks a request whose GetBody leaves its Body alone.
const signableHeader = "X-Signable"

// A signer reads a copy of the body before it sends the request, as AWS's signers do.
type signer struct{ base http.RoundTripper }

func (s signer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.GetBody == nil || req.Header.Get(signableHeader) == "" {
		return s.base.RoundTrip(req)
	}
	body, err := req.GetBody()
	if err == nil {
		_, err = io.Copy(io.Discard, body)
		_ = body.Close()
	}
	if err != nil {
		_ = req.Body.Close()
		return nil, err
	}
	return s.base.RoundTrip(req)
}
