package clients

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/Khan/genqlient/graphql"
	gophers "github.com/graph-gophers/graphql-go"
	"github.com/graph-gophers/graphql-go/relay"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An account resolves every field. With a code, it fails.
type account struct{ code codeError }

func (a *account) Pay() (int32, error) { return a.Balance() }

func (a *account) Balance() (int32, error) {
	if a.code != "" {
		return 0, a.code
	}
	return 7, nil
}

type codeError string

func (e codeError) Error() string              { return "failed with " + string(e) }
func (e codeError) Extensions() map[string]any { return map[string]any{"code": string(e)} }

// resolves is a real GraphQL server, which reports errors in a 200.
func resolves(code codeError) http.HandlerFunc {
	schema := gophers.MustParseSchema(`type Query { balance: Int! } type Mutation { pay: Int! }`, &account{code})
	return (&relay.Handler{Schema: schema}).ServeHTTP
}

// The query begins as genqlient generates it.
var balance = graphql.Request{OpName: "Balance", Query: "\nquery Balance {\n\tbalance\n}\n"}

func TestGraphQLRepeatsOnlyQueries(t *testing.T) {
	t.Parallel()
	failures := map[string]http.HandlerFunc{
		"an error in a 200": resolves("UNAVAILABLE"),
		"503":               says(503, `{}`),
		"a cut body": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, `{"data":`)
		},
		"an error in a slow 200": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(700 * time.Millisecond) // Peek alone would give up sooner.
			resolves("UNAVAILABLE")(w, r)
		},
	}
	for name, req := range map[string]graphql.Request{
		"query":                    balance,
		"mutation":                 {OpName: "Pay", Query: "mutation Pay { pay }"},
		"mutation without a name":  {Query: "mutation { pay }"},
		"mutation after its query": {OpName: "Pay", Query: "query Payments { balance } mutation Pay { pay }"},
	} {
		for failure, fails := range failures {
			t.Run(name+"/"+failure, func(t *testing.T) {
				t.Parallel()
				api := newFake(t, fails, resolves(""))
				api.assertRepeatedIf(t, name == "query", newGraphQL(api.URL).MakeRequest(t.Context(), &req, new(graphql.Response)))
			})
		}
	}
}

func TestGraphQLReturnsOtherErrorsAtOnce(t *testing.T) {
	t.Parallel()
	api := newFake(t, resolves("FORBIDDEN"))
	var resp graphql.Response
	require.Error(t, newGraphQL(api.URL).MakeRequest(t.Context(), &balance, &resp))
	require.Len(t, resp.Errors, 1)
	assert.Equal(t, "FORBIDDEN", resp.Errors[0].Extensions["code"])
	api.assertSent(t, 1)
}
