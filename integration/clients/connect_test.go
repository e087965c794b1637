package clients

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type text = wrapperspb.StringValue

const procedure = "/test.Service/Echo"

// echo is a real connect-go handler. With a code, it fails.
func echo(code connect.Code) http.HandlerFunc {
	return connect.NewUnaryHandlerSimple(procedure, func(_ context.Context, req *text) (*text, error) {
		if code != 0 {
			return nil, connect.NewError(code, errors.New("not now"))
		}
		return req, nil
	}).ServeHTTP
}

func callEcho(t *testing.T, url, message string, opts ...connect.ClientOption) error {
	t.Helper()
	client, option := connectOptions()
	resp, err := connect.NewClient[text, text](client, url+procedure, append(opts, option)...).
		CallUnary(t.Context(), connect.NewRequest(wrapperspb.String(message)))
	if err == nil {
		assert.True(t, message == resp.Msg.GetValue(), "the message changed") //nolint:testifylint // It is too long to print.
	}
	return err
}

var noSideEffects = connect.WithIdempotency(connect.IdempotencyNoSideEffects)

func TestConnectRepeatsOnlyMarkedMethods(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]connect.ClientOption{"Connect": connect.WithClientOptions(), "gRPC-Web": connect.WithGRPCWeb()} {
		for _, level := range []connect.IdempotencyLevel{connect.IdempotencyUnknown, connect.IdempotencyNoSideEffects, connect.IdempotencyIdempotent} {
			for failure, fails := range map[string]http.HandlerFunc{"Unavailable": echo(connect.CodeUnavailable), "dropped": drops} {
				t.Run(name+"/"+level.String()+"/"+failure, func(t *testing.T) {
					t.Parallel()
					api := newFake(t, fails, echo(0))
					api.assertRepeatedIf(t, level != connect.IdempotencyUnknown, callEcho(t, api.URL, "hello", protocol, connect.WithIdempotency(level)))
				})
			}
		}
	}
}

func TestConnectKeepsItsErrorCodes(t *testing.T) {
	t.Parallel()
	api := newFake(t, echo(connect.CodeUnavailable), echo(connect.CodeNotFound))
	assert.Equal(t, connect.CodeNotFound, connect.CodeOf(callEcho(t, api.URL, "hello", noSideEffects)))
	api.assertSent(t, 2)
}

// A connect-go server that speaks gRPC puts the status in trailers.
func TestConnectDoesNotRetryAStatusInTrailers(t *testing.T) {
	t.Parallel()
	api := newFake(t, echo(connect.CodeUnavailable), echo(0))
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(callEcho(t, api.URL, "hello", noSideEffects, connect.WithGRPC())))
	api.assertSent(t, 1)
}

// connect-go's GetBody rewinds the reader that the last attempt may still be using.
func TestConnectMessageSurvivesAnEarlyRefusal(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) <= 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		echo(0)(w, r)
	}))
	defer api.Close()
	require.NoError(t, callEcho(t, api.URL, strings.Repeat("0123456", 500_000), noSideEffects))
	assert.EqualValues(t, 3, requests.Load())
}
