// Package clients tests httpretry under more real clients. It is a module of its
// own because they have many dependencies. This file holds the recipes that
// docs/sdks.md shows.
package clients

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/Khan/genqlient/graphql"
	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	vault "github.com/hashicorp/vault/api"
	gitlab "gitlab.com/gitlab-org/api/client-go/v3"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/httpretry/httpretry"
)

func retrying(policy httpretry.Policy) *http.Client {
	transport, err := httpretry.New(httpretry.Config{Policy: policy})
	if err != nil {
		panic(err) // The policy is written in the code.
	}
	return &http.Client{Transport: transport}
}

func connectOptions() (connect.HTTPClient, connect.ClientOption) {
	client := retrying(httpretry.Policy{Name: "connect", Classify: func(a httpretry.Attempt) (d httpretry.Decision) {
		if a.Response != nil && a.Response.Header.Get("Grpc-Status") == "14" { // Unavailable
			d.Verdict = httpretry.Retry
		}
		return d
	}})
	return client, connect.WithInterceptors(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
			safe := req.Spec().IdempotencyLevel != connect.IdempotencyUnknown
			return next(httpretry.WithCall(ctx, httpretry.Call{Idempotent: safe}), req)
		}
	}))
}

func newGraphQL(url string) graphql.Client {
	policy := httpretry.Policy{Name: "graphql", ReadAhead: 64 << 10}
	policy.Classify = func(a httpretry.Attempt) (d httpretry.Decision) {
		var body graphql.Response
		if json.Unmarshal(a.Peek(64<<10), &body) == nil && len(body.Errors) > 0 &&
			body.Errors[0] != nil && body.Errors[0].Extensions["code"] == "UNAVAILABLE" { // Use your server's code.
			d.Verdict = httpretry.Retry
		}
		return d
	}
	return safeQueries{graphql.NewClient(url, retrying(policy))}
}

type safeQueries struct{ graphql.Client }

func (c safeQueries) MakeRequest(ctx context.Context, req *graphql.Request, resp *graphql.Response) error {
	safe := strings.HasPrefix(strings.TrimSpace(req.Query), "query "+req.OpName+" ")
	return c.Client.MakeRequest(httpretry.WithCall(ctx, httpretry.Call{Idempotent: safe}), req, resp)
}

func elasticOptions() []elastictransport.Option {
	safe := httpretry.Policy{Methods: []string{"POST", "PUT"}}
	client := retrying(httpretry.Policy{Name: "elasticsearch", Methods: []string{"GET", "HEAD"}, Routes: map[string]httpretry.Policy{
		"POST /_search": safe, "POST /{index}/_search": safe, "POST /{index}/_count": safe, "PUT /{index}/_doc/{id}": safe,
	}})
	return []elastictransport.Option{elastictransport.WithTransport(client.Transport), elastictransport.WithDisableRetry()}
}

func pullOptions(stall time.Duration) []remote.Option {
	client := retrying(httpretry.Policy{Name: "registry", Statuses: []int{408, 429, 500, 502, 503, 504}, StallTimeout: stall, MaxResumes: 3})
	return []remote.Option{remote.WithTransport(client.Transport), remote.WithRetryBackoff(remote.Backoff{Steps: 1})}
}

func newGitLab(token string, opts ...gitlab.ClientOptionFunc) (*gitlab.Client, error) {
	client := retrying(httpretry.Policy{Name: "gitlab", Methods: []string{"GET", "HEAD"}, NotApplied: []int{429}})
	return gitlab.NewClient(token, append(opts, gitlab.WithHTTPClient(client), gitlab.WithoutRetries())...)
}

func newVault(config *vault.Config) (*vault.Client, error) {
	config.MaxRetries = 0
	client, err := vault.NewClient(config) // It needs its own transport to be in place.
	if err != nil {
		return nil, err
	}
	config.HttpClient.Transport, err = httpretry.New(httpretry.Config{Base: config.HttpClient.Transport, Policy: httpretry.Policy{
		Name: "vault", Methods: []string{"GET"}, NotApplied: []int{412, 429},
		Routes: map[string]httpretry.Policy{
			"GET /v1/{mount}/creds/{role}":  {Methods: []string{}},      // This GET makes an account.
			"PUT /v1/transit/decrypt/{key}": {Methods: []string{"PUT"}}, // This PUT changes nothing.
		},
	}})
	return client, err
}

func newRefreshing(ctx context.Context, config *clientcredentials.Config) (*http.Client, error) {
	base := &refreshing{fresh: func() *oauth2.Transport { return &oauth2.Transport{Source: config.TokenSource(ctx)} }}
	base.current.Store(base.fresh())
	transport, err := httpretry.New(httpretry.Config{Base: base, Policy: httpretry.Policy{
		Classify: func(a httpretry.Attempt) (d httpretry.Decision) {
			if a.Number == 1 && a.Response != nil && a.Response.StatusCode == http.StatusUnauthorized {
				d.Verdict = httpretry.RetryNotApplied
			}
			return d
		},
	}})
	return &http.Client{Transport: transport}, err
}

// refreshing drops a token that the server has refused.
type refreshing struct {
	fresh   func() *oauth2.Transport
	current atomic.Pointer[oauth2.Transport]
}

func (r *refreshing) Unwrap() http.RoundTripper { return http.DefaultTransport }

func (r *refreshing) RoundTrip(req *http.Request) (*http.Response, error) {
	used := r.current.Load()
	resp, err := used.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		r.current.CompareAndSwap(used, r.fresh()) // Calls that are refused together share one new token.
	}
	return resp, err
}
