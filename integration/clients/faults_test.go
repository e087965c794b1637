package clients

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/Khan/genqlient/graphql"
	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v9/esapi"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	vault "github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/require"
	gitlab "gitlab.com/gitlab-org/api/client-go/v3"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/httpretry/httpretry/internal/testkit/faulttest"
)

// errRefused stands for a whole response with an error status, where a client has no error for that.
var errRefused = errors.New("the server refused")

func isRefused(err error) bool { return errors.Is(err, errRefused) }

func TestConnectRecipeLosesNothing(t *testing.T) {
	type parts struct {
		client connect.HTTPClient
		option connect.ClientOption
	}
	sdk := faulttest.SDK[parts]{
		API:   faulttest.API{Success: `"hello"`, Failure: `{"code":"internal","message":"no"}`, Typed: connect.IsWireError},
		Alone: func() parts { return parts{new(http.Client), connect.WithClientOptions()} },
		Recipe: func() parts {
			client, option := connectOptions()
			return parts{client, option}
		},
		Base: &base,
	}
	call := func(level connect.IdempotencyLevel) func(context.Context, parts) error {
		return func(ctx context.Context, p parts) error {
			client := connect.NewClient[text, text](p.client, faulttest.URL+procedure, p.option, connect.WithProtoJSON(), connect.WithIdempotency(level))
			_, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.String("hello")))
			return err
		}
	}
	sdk.Repeatable(t, "read", call(connect.IdempotencyNoSideEffects))
	sdk.Write(t, "write", call(connect.IdempotencyUnknown))
}

func TestGraphQLRecipeLosesNothing(t *testing.T) {
	sdk := faulttest.SDK[graphql.Client]{
		API:    faulttest.API{Success: `{"data":{}}`, Failure: `{"errors":[{"message":"no"}]}`, Typed: faulttest.Is[*graphql.HTTPError]},
		Alone:  func() graphql.Client { return graphql.NewClient(faulttest.URL, new(http.Client)) },
		Recipe: func() graphql.Client { return newGraphQL(faulttest.URL) },
		Base:   &base,
	}
	sdk.Repeatable(t, "query", func(ctx context.Context, c graphql.Client) error {
		return c.MakeRequest(ctx, &balance, new(graphql.Response))
	})
	sdk.Write(t, "mutation", func(ctx context.Context, c graphql.Client) error {
		return c.MakeRequest(ctx, &graphql.Request{OpName: "Pay", Query: "mutation Pay { pay }"}, new(graphql.Response))
	})
}

func TestElasticsearchRecipeLosesNothing(t *testing.T) {
	with := func(opts ...elastictransport.Option) *elastictransport.Client {
		client, err := elastictransport.NewClient(append(opts, elastictransport.WithURLs(&url.URL{Scheme: "http", Host: faulttest.Host}))...)
		require.NoError(t, err)
		return client
	}
	sdk := faulttest.SDK[*elastictransport.Client]{
		API:    faulttest.API{Success: `{"took":1}`, Failure: `{"error":"no"}`, Typed: isRefused},
		Alone:  func() *elastictransport.Client { return with() },
		Recipe: func() *elastictransport.Client { return with(elasticOptions()...) },
		Base:   &base,
	}
	sdk.Repeatable(t, "search", func(ctx context.Context, c *elastictransport.Client) error {
		return perform(ctx, c, esapi.SearchRequest{Body: document()})
	})
	sdk.Repeatable(t, "multi-get", func(ctx context.Context, c *elastictransport.Client) error {
		return perform(ctx, c, esapi.MgetRequest{Index: "a", Body: document()})
	})
	sdk.Write(t, "index", func(ctx context.Context, c *elastictransport.Client) error {
		return perform(ctx, c, esapi.IndexRequest{Index: "a", Body: document()})
	})
}

func TestRegistryRecipeLosesNothing(t *testing.T) {
	const content = "the bytes of a layer"
	digest, _, err := v1.SHA256(strings.NewReader(content))
	require.NoError(t, err)
	ref, err := name.NewDigest(faulttest.Host + "/app@" + digest.String())
	require.NoError(t, err)
	sdk := faulttest.SDK[[]remote.Option]{
		API: faulttest.API{
			Success: content, Failure: `{"errors":[{"code":"DENIED"}]}`, Typed: faulttest.Is[*transport.Error], Ignored: "/v2/",
		},
		Alone:  func() []remote.Option { return []remote.Option{remote.WithTransport(http.DefaultTransport)} },
		Recipe: func() []remote.Option { return pullOptions(stall) },
		Base:   &base,
	}
	sdk.Repeatable(t, "pull", func(ctx context.Context, opts []remote.Option) error {
		return pullLayer(ctx, ref, opts)
	})
}

func TestGitLabRecipeLosesNothing(t *testing.T) {
	must := func(c *gitlab.Client, err error) *gitlab.Client {
		require.NoError(t, err)
		return c
	}
	local := gitlab.WithBaseURL(faulttest.URL)
	sdk := faulttest.SDK[*gitlab.Client]{
		API: faulttest.API{Success: `{"id":1}`, Failure: `{"message":"no"}`, Typed: faulttest.Is[*gitlab.ErrorResponse], Refusals: []int{429}},
		Alone: func() *gitlab.Client {
			return must(gitlab.NewClient("fake", local, gitlab.WithHTTPClient(new(http.Client))))
		},
		Recipe: func() *gitlab.Client { return must(newGitLab("fake", local)) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, c *gitlab.Client) error { return readProject(c, gitlab.WithContext(ctx)) })
	sdk.Write(t, "commit", func(ctx context.Context, c *gitlab.Client) error { return commitFile(c, gitlab.WithContext(ctx)) })
}

func TestVaultRecipeLosesNothing(t *testing.T) {
	with := func(newClient func(*vault.Config) (*vault.Client, error)) *vault.Logical {
		config := vault.DefaultConfig()
		config.Address = faulttest.URL
		config.AgentAddress = ""
		faulttest.Connect(config.HttpClient.Transport.(*http.Transport))
		client, err := newClient(config)
		require.NoError(t, err)
		client.SetToken("fake")
		return client.Logical()
	}
	sdk := faulttest.SDK[*vault.Logical]{
		API: faulttest.API{
			Success: `{"data":{"a":1}}`, Failure: `{"errors":["no"]}`, Typed: faulttest.Is[*vault.ResponseError], Refusals: []int{412, 429},
		},
		Alone:  func() *vault.Logical { return with(vault.NewClient) },
		Recipe: func() *vault.Logical { return with(newVault) },
		Base:   &base,
	}
	sdk.Repeatable(t, "read", func(ctx context.Context, l *vault.Logical) error {
		_, err := l.ReadWithContext(ctx, "secret/data/app")
		return err
	})
	sdk.Write(t, "issue", func(ctx context.Context, l *vault.Logical) error {
		_, err := l.WriteBytesWithContext(ctx, "pki/issue/web", []byte(`{}`))
		return err
	})
}

func TestRefreshingRecipeLosesNothing(t *testing.T) {
	type newClient func(context.Context) *http.Client
	tokens := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(strings.NewReader(`{"access_token":"a"}`))}, nil
	})
	config := &clientcredentials.Config{ClientID: "fake", ClientSecret: "fake", TokenURL: faulttest.URL}
	withTokens := func(ctx context.Context) context.Context {
		return context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: tokens})
	}
	sdk := faulttest.SDK[newClient]{
		API: faulttest.API{Success: `{"a":1}`, Failure: `{"error":"no"}`, Typed: isRefused, Refusals: []int{401}},
		Alone: func() newClient {
			return func(ctx context.Context) *http.Client {
				return oauth2.NewClient(ctx, config.TokenSource(withTokens(ctx)))
			}
		},
		Recipe: func() newClient {
			return func(ctx context.Context) *http.Client {
				client, err := newRefreshing(withTokens(ctx), config)
				require.NoError(t, err)
				return client
			}
		},
		Base: &base,
	}
	sdk.Repeatable(t, "GET", func(ctx context.Context, c newClient) error {
		return faulttest.Send(ctx, c(ctx), http.MethodGet, errRefused)
	})
	sdk.Write(t, "POST", func(ctx context.Context, c newClient) error {
		return faulttest.Send(ctx, c(ctx), http.MethodPost, errRefused)
	})
}
