package clients

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/httpretry/httpretry"
)

func poolOf(client connect.HTTPClient) *http.Transport {
	return client.(*http.Client).Transport.(*httpretry.Transport).Unwrap().(*http.Transport)
}

// callGRPC calls a grpc-go server that has the default keep-alive rules, and echoes
// once before has returned. The network is in memory, so that time can be virtual.
func callGRPC(t *testing.T, client connect.HTTPClient, before func(context.Context) error, opts ...connect.ClientOption) error {
	t.Helper()
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var message text
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		if err := before(stream.Context()); err != nil {
			return err
		}
		return stream.SendMsg(&message)
	}))
	listener := bufconn.Listen(1 << 20)
	go func() { _ = server.Serve(listener) }()
	defer time.Sleep(time.Hour) // The timers of both sides run out.
	defer server.Stop()

	pool := poolOf(client)
	pool.Proxy, pool.Protocols = nil, new(http.Protocols)
	pool.Protocols.SetUnencryptedHTTP2(true)
	pool.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	resp, err := connect.NewClient[text, text](client, "http://grpc.test"+procedure, append(opts, connect.WithGRPC())...).
		CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("hello")))
	if err == nil {
		assert.Equal(t, "hello", resp.Msg.GetValue())
	}
	return err
}

func silentForFiveMinutes(ctx context.Context) error {
	select {
	case <-time.After(5 * time.Minute):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestGRPCServerLetsASilentCallFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, callGRPC(t, httpretry.NewClient(), silentForFiveMinutes))
	})
}

// This shows that the test above would notice pings.
func TestGRPCServerEndsASilentCallThatPings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := httpretry.NewClient()
		poolOf(client).HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Second}
		require.ErrorContains(t, callGRPC(t, client, silentForFiveMinutes), "too_many_pings")
	})
}

func TestConnectRetriesUnavailableFromAGRPCServer(t *testing.T) {
	for level, want := range map[connect.IdempotencyLevel]int32{connect.IdempotencyUnknown: 1, connect.IdempotencyNoSideEffects: 2} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			client, option := connectOptions()
			err := callGRPC(t, client, func(context.Context) error {
				if calls.Add(1) == 1 {
					return status.Error(codes.Unavailable, "not now")
				}
				return nil
			}, option, connect.WithIdempotency(level))
			assert.Equal(t, want, calls.Load())
			assert.Equal(t, want == 2, err == nil, "the error is %v", err)
		})
	}
}
