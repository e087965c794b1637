// Package faulttest runs one table of faults through a recipe and through its SDK
// alone, and fails wherever the recipe does worse. The network is in memory and
// the time is virtual, so the SDKs keep their own backoffs and timeouts.
package faulttest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/conns"
)

// Host is the address of the server. Nothing listens there: a client must dial
// through [http.DefaultTransport], or a pool that was given to [Connect].
const Host = "127.0.0.1:1"

// URL is the server's base URL.
const URL = "http://" + Host

// patience is longer than any SDK's timeouts and retries take together.
const patience = 3 * time.Hour

// An API says how a vendor's server answers.
type API struct {
	ContentType string // of both bodies; empty means JSON
	Success     string // body of a 200; white space may be added to it
	Failure     string // body of an error

	// Typed reports whether err is the SDK's own error for a response.
	Typed func(err error) bool
	// Refusals are the statuses by which the vendor promises that it did nothing.
	Refusals []int
	// Ignored is the path of a request that gets an empty 200 and no fault, such as a ping.
	Ignored string
}

// An SDK makes clients of type C, with a recipe and without. Its methods replace
// [http.DefaultTransport] while they run, so their test must not be parallel.
type SDK[C any] struct {
	API
	Alone, Recipe func() C
	Base          *http.RoundTripper // variable that the recipe takes its Config.Base from
}

// Repeatable checks a read, or a write that the server deduplicates. The recipe must
// do at least as well as the SDK.
func (sdk SDK[C]) Repeatable(t *testing.T, name string, call func(context.Context, C) error) {
	t.Helper()
	sdk.compare(t, name, call, true)
}

// Write checks any other write. The recipe must not send one again that may have
// been applied, whatever the SDK gains by that. In all else it must do as well.
func (sdk SDK[C]) Write(t *testing.T, name string, call func(context.Context, C) error) {
	t.Helper()
	sdk.compare(t, name, call, false)
}

// A result is how a call ended. A greater one is better.
type result int

const (
	hung result = iota
	otherError
	typedError
	success
)

func (r result) String() string {
	return [...]string{"no end", "an error", "the SDK's error", "success"}[r]
}

func (sdk SDK[C]) compare(t *testing.T, name string, call func(context.Context, C) error, repeatable bool) {
	t.Helper()
	defer func() { *sdk.Base = nil }()
	for _, f := range faults() {
		t.Run(name+"/"+f.name, func(t *testing.T) {
			alone := run(t, sdk.API, f, func(ctx context.Context) error { return call(ctx, sdk.Alone()) })
			recipe := run(t, sdk.API, f, func(ctx context.Context) error {
				pool := conns.NewPool()
				Connect(pool)
				*sdk.Base = pool
				return call(ctx, sdk.Recipe())
			})
			t.Logf("alone: %v in %d requests; recipe: %v in %d", alone.result, alone.requests, recipe.result, recipe.requests)

			least := alone.result
			if !repeatable && !f.harmless && !slices.Contains(sdk.Refusals, f.status) {
				assert.Equal(t, 1, recipe.requests, "a write was sent again")
				least = min(least, f.withoutRetry)
			}
			assert.GreaterOrEqual(t, recipe.result, least, "the recipe gave %v, and not %v: %v", recipe.result, least, recipe.err)
		})
	}
}

// Is reports whether err has an E in it. It is for API.Typed.
func Is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// Send makes a call with a plain client, and reads the response. A whole response
// with an error status gives refused.
func Send(ctx context.Context, client *http.Client, method string, refused error) error {
	req, err := http.NewRequestWithContext(ctx, method, URL+"/things", nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode == http.StatusOK {
		return err
	}
	return refused
}

// Connect makes pool dial the server. It is for use while a client is being made.
func Connect(pool *http.Transport) {
	pool.Proxy = nil
	pool.DialContext = http.DefaultTransport.(*http.Transport).DialContext
}

// A trial is one call against one fault.
type trial struct {
	result   result
	err      error
	requests int
}

func run(t *testing.T, api API, f fault, call func(context.Context) error) (tr trial) {
	t.Helper()
	original := http.DefaultTransport
	defer func() { http.DefaultTransport = original }()

	synctest.Test(t, func(t *testing.T) {
		s := startServer(api, f)
		defer s.close()
		http.DefaultTransport = &http.Transport{DialContext: s.dial}

		ctx, cancel := context.WithCancel(t.Context()) // A deadline would change what the clients do.
		defer cancel()
		defer time.AfterFunc(patience, cancel).Stop()

		tr.err = call(ctx)
		tr.requests = int(s.requests.Load())
		switch {
		case ctx.Err() != nil:
			tr.result = hung
		case tr.err == nil:
			tr.result = success
		case api.Typed(tr.err):
			tr.result = typedError
		default:
			tr.result = otherError
		}
	})
	assert.Positive(t, tr.requests+f.refusedDials, "the call never reached the server: %v", tr.err)
	return tr
}
