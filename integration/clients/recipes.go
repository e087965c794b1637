// Package clients tests httpretry under more real clients. It is a module of its
// own because they have many dependencies. This file holds the recipes that
// docs/sdks.md shows.
package clients

import (
	"context"
	"encoding/json"
	"errors"
	"net"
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

// base sends each attempt. Nil means the library's own pool.
var base http.RoundTripper

func retrying(policy httpretry.Policy) *http.Client {
	transport := httpretry.Must(httpretry.New(httpretry.Config{Base: base, Policy: policy}))
	return &http.Client{Transport: transport}
}

// connectOptions returns both arguments for a generated client's constructor.
//
// A unary method is repeated if its schema sets idempotency_level to NO_SIDE_EFFECTS
// or IDEMPOTENT. Other methods, and streams, are repeated only if they never left.
func connectOptions() (connect.HTTPClient, connect.ClientOption) {
	client := retrying(httpretry.Policy{Name: "connect", Classify: retryUnavailable})
	return client, connect.WithInterceptors(connect.UnaryInterceptorFunc(markIdempotent))
}

// retryUnavailable finds the code that gRPC-Web and grpc-go servers send as a header
// of a 200. In the Connect protocol it is a 503. A connect-go server that speaks gRPC
// sends it in trailers, which come too late, so prefer the Connect protocol there.
func retryUnavailable(a httpretry.Attempt) (d httpretry.Decision) {
	const unavailable = "14"
	if a.Response != nil && a.Response.Header.Get("Grpc-Status") == unavailable {
		d.Verdict = httpretry.Retry
	}
	return d
}

func markIdempotent(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		safe := req.Spec().IdempotencyLevel != connect.IdempotencyUnknown
		return next(httpretry.WithCall(ctx, httpretry.Call{Idempotent: safe}), req)
	}
}

// newGraphQL repeats queries. A mutation is not repeated, even after UNAVAILABLE,
// since part of it may have run. GraphQL has no standard error codes, so use the one
// that your server gives to a passing fault.
func newGraphQL(url string) graphql.Client {
	const maxAnswer = 64 << 10 // Errors in a longer answer are not seen.
	policy := httpretry.Policy{
		Name:      "graphql",
		ReadAhead: maxAnswer, // lets Classify see a slow answer, and retries a cut one
	}
	policy.Classify = func(a httpretry.Attempt) (d httpretry.Decision) {
		var body graphql.Response
		if json.Unmarshal(a.Peek(maxAnswer), &body) != nil || len(body.Errors) == 0 {
			return d
		}
		if first := body.Errors[0]; first != nil && first.Extensions["code"] == "UNAVAILABLE" {
			d.Verdict = httpretry.Retry
		}
		return d
	}
	return safeQueries{graphql.NewClient(url, retrying(policy))}
}

// safeQueries marks the queries, as genqlient writes them, since every operation is a POST.
type safeQueries struct{ graphql.Client }

func (c safeQueries) MakeRequest(ctx context.Context, req *graphql.Request, resp *graphql.Response) error {
	safe := strings.HasPrefix(strings.TrimSpace(req.Query), "query "+req.OpName+" ")
	return c.Client.MakeRequest(httpretry.WithCall(ctx, httpretry.Call{Idempotent: safe}), req, resp)
}

// elasticOptions are for elasticsearch.WithTransportOptions. The client alone resends
// any request after a broken connection, so it can store one document four times.
//
// We run as an interceptor, since the client ignores a pinned certificate once it is
// given a transport. It keeps only the last WithInterceptors, so add your own here.
// It still moves to its next node when it cannot connect to one.
func elasticOptions() []elastictransport.Option {
	type nextKey struct{}
	sendNext := func(req *http.Request) (*http.Response, error) {
		return req.Context().Value(nextKey{}).(elastictransport.RoundTripFunc)(req)
	}
	transport := httpretry.Must(httpretry.New(httpretry.Config{Base: roundTripFunc(sendNext), Policy: elasticPolicy()}))
	intercept := func(next elastictransport.RoundTripFunc) elastictransport.RoundTripFunc {
		return func(req *http.Request) (*http.Response, error) {
			return transport.RoundTrip(req.WithContext(context.WithValue(req.Context(), nextKey{}, next)))
		}
	}
	return []elastictransport.Option{
		elastictransport.WithInterceptors(intercept),
		elastictransport.WithRetryOnStatus(0), // none: an empty list would mean its default
		elastictransport.WithRetryOnError(func(_ *http.Request, err error) bool { return isDialError(err) }),
		// The second node is tried at once, and the waits after it let a lone node restart.
		elastictransport.WithRetryBackoff(func(retry int) time.Duration { return time.Duration(retry-1) * 2 * time.Second }),
	}
}

// elasticPolicy needs a route for each other read that you use. Do not add
// /_search/scroll, which moves a cursor. PUT is not safe as a whole:
// PUT /_security/api_key makes a key each time.
func elasticPolicy() httpretry.Policy {
	safe := httpretry.Policy{Methods: []string{"POST", "PUT"}}
	routes := map[string]httpretry.Policy{"PUT /{index}/_doc/{id}": safe}
	for _, read := range []string{"_search", "_msearch", "_count", "_mget", "_field_caps"} {
		routes["POST /"+read] = safe
		routes["POST /{index}/"+read] = safe
	}
	leaveDialsToTheClient := func(a httpretry.Attempt) (d httpretry.Decision) {
		if isDialError(a.Err) {
			d.Verdict = httpretry.Stop
		}
		return d
	}
	return httpretry.Policy{Name: "elasticsearch", Methods: []string{"GET", "HEAD"}, Routes: routes, Classify: leaveDialsToTheClient}
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// pullOptions are for pulls only. For a push, leave the client's retries on: they
// start a failed upload again from its first request, which a transport cannot do.
//
// A layer that is cut, or sends nothing for stall, is resumed if the registry sends a
// strong ETag and serves ranges. Otherwise the read fails.
func pullOptions(stall time.Duration) []remote.Option {
	client := retrying(httpretry.Policy{
		Name:         "registry",
		Statuses:     []int{408, 429, 499, 500, 502, 503, 504, 522}, // the client's own list
		StallTimeout: stall,
		MaxResumes:   3,
	})
	return []remote.Option{remote.WithTransport(client.Transport), remote.WithRetryBackoff(remote.Backoff{Steps: 1})}
}

// retryServerErrors retries every 5xx but 501, as GitLab's and Vault's clients do.
func retryServerErrors(a httpretry.Attempt) (d httpretry.Decision) {
	if a.Response != nil && a.Response.StatusCode >= 500 && a.Response.StatusCode != http.StatusNotImplemented {
		d.Verdict = httpretry.Retry
	}
	return d
}

// newGitLab turns off retries that carry no mark, and that send a POST six times after a 503.
func newGitLab(token string, opts ...gitlab.ClientOptionFunc) (*gitlab.Client, error) {
	client := retrying(httpretry.Policy{
		Name:        "gitlab",
		MaxAttempts: 6,                       // as many as the client makes
		Methods:     []string{"GET", "HEAD"}, // GitLab commits, merges and rebases by PUT.
		NotApplied:  []int{429},
		Classify:    retryServerErrors,
	})
	return gitlab.NewClient(token, append(opts, gitlab.WithHTTPClient(client), gitlab.WithoutRetries())...)
}

// newVault repeats only reads, and the PUTs that have a route. Vault treats PUT as POST,
// so a repeat of PUT /v1/pki/issue/... would issue a second certificate. Some GETs make
// credentials: add a route for each such path that you use. {mount} matches one segment.
//
// Call ConfigureTLS first. SetMaxIdleConnections, SetDisableKeepAlives, their getters
// and OutputCurlString panic afterwards, since they need an [http.Transport].
func newVault(config *vault.Config) (*vault.Client, error) {
	config.MaxRetries = 0
	client, err := vault.NewClient(config) // It needs its own transport to be in place.
	if err != nil {
		return nil, err
	}
	policy := httpretry.Policy{
		Name:       "vault",
		Methods:    []string{"GET"},
		NotApplied: []int{412, 429},
		Classify:   retryServerErrors,
		Routes: map[string]httpretry.Policy{
			"GET /v1/{mount}/creds/{role}":  {Methods: []string{}},      // This GET makes an account.
			"PUT /v1/transit/decrypt/{key}": {Methods: []string{"PUT"}}, // This PUT changes nothing.
		},
	}
	config.HttpClient.Transport, err = httpretry.New(httpretry.Config{Base: config.HttpClient.Transport, Policy: policy})
	return client, err
}

// newRefreshing repeats a first attempt that gets a 401 with a new token, whatever its
// method. Use it only if your server checks the token before it acts. A 401 on a later
// attempt goes to the caller, and the next call gets a new token.
func newRefreshing(ctx context.Context, config *clientcredentials.Config) (*http.Client, error) {
	tokens := &refreshing{fresh: func() *oauth2.Transport { return &oauth2.Transport{Source: config.TokenSource(ctx)} }}
	tokens.current.Store(tokens.fresh())
	transport, err := httpretry.New(httpretry.Config{Base: tokens, Policy: httpretry.Policy{Classify: retryFirst401}})
	return &http.Client{Transport: transport}, err
}

func retryFirst401(a httpretry.Attempt) (d httpretry.Decision) {
	if a.Number == 1 && a.Response != nil && a.Response.StatusCode == http.StatusUnauthorized {
		d.Verdict = httpretry.RetryNotApplied
	}
	return d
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

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
