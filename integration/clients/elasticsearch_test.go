package clients

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v9/esapi"
	"github.com/stretchr/testify/require"
)

// askElastic uses the two halves of elasticsearch.Client, whose own package also
// compiles the typed API's thousand packages.
func askElastic(t *testing.T, api *fake, req esapi.Request, opts ...elastictransport.Option) error {
	t.Helper()
	address, err := url.Parse(api.URL)
	require.NoError(t, err)
	client, err := elastictransport.NewClient(append(opts, elastictransport.WithURLs(address))...)
	require.NoError(t, err)
	resp, err := req.Do(t.Context(), client)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.IsError() {
		return errors.New(resp.Status())
	}
	return nil
}

func document() io.Reader { return io.MultiReader(strings.NewReader(`{"a":1}`)) }

func TestElasticsearchRepeatsOnlyWhatIsSafe(t *testing.T) {
	t.Parallel()
	logs := []string{"logs-*", "audit"}
	for name, c := range map[string]struct {
		safe    bool
		request func() esapi.Request
	}{
		"search":           {true, func() esapi.Request { return esapi.SearchRequest{Index: logs, Body: document()} }},
		"search all":       {true, func() esapi.Request { return esapi.SearchRequest{Body: document()} }},
		"count":            {true, func() esapi.Request { return esapi.CountRequest{Index: logs, Body: document()} }},
		"get":              {true, func() esapi.Request { return esapi.GetRequest{Index: "a", DocumentID: "1"} }},
		"index with an ID": {true, func() esapi.Request { return esapi.IndexRequest{Index: "a", DocumentID: "1", Body: document()} }},
		"index":            {false, func() esapi.Request { return esapi.IndexRequest{Index: "a", Body: document()} }},
		"update":           {false, func() esapi.Request { return esapi.UpdateRequest{Index: "a", DocumentID: "_search", Body: document()} }},
		"bulk":             {false, func() esapi.Request { return esapi.BulkRequest{Index: "a", Body: document()} }},
		"scroll":           {false, func() esapi.Request { return esapi.ScrollRequest{Body: document()} }},
		"create a key":     {false, func() esapi.Request { return esapi.SecurityCreateAPIKeyRequest{Body: document()} }},
	} {
		for mode, opts := range map[string][]elastictransport.Option{"plain": nil, "gzip": {elastictransport.WithCompression()}} {
			eachFailure(t, name+"/"+mode, func(t *testing.T, fails http.HandlerFunc) {
				api := newFake(t, fails, says(200, `{}`))
				api.assertRepeatedIf(t, c.safe, askElastic(t, api, c.request(), append(elasticOptions(), opts...)...))
			})
		}
	}
}

func TestElasticsearchAloneRepeatsAWrite(t *testing.T) {
	t.Parallel()
	api := newFake(t, drops)
	require.Error(t, askElastic(t, api, esapi.IndexRequest{Index: "a", Body: document()}))
	api.assertSent(t, 4)
}
