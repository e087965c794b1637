package clients

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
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
	return perform(t.Context(), client, req)
}

func perform(ctx context.Context, client *elastictransport.Client, req esapi.Request) error {
	resp, err := req.Do(ctx, client)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || !resp.IsError() {
		return err
	}
	return errRefused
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

func TestElasticsearchKeepsItsTLSSettings(t *testing.T) {
	t.Parallel()
	api := unstartedFake(t, says(503, `{}`), says(200, `{}`))
	api.StartTLS()
	certificate := api.Certificate().Raw
	ask := func(setting elastictransport.Option) error {
		return askElastic(t, api, esapi.PingRequest{}, append(elasticOptions(), setting)...)
	}

	wrongPin := elastictransport.WithCertificateFingerprint(fmt.Sprintf("%x", sha256.Sum256(nil)))
	require.ErrorContains(t, ask(wrongPin), "fingerprint mismatch")
	require.Empty(t, api.received())

	require.NoError(t, ask(elastictransport.WithCertificateFingerprint(fmt.Sprintf("%x", sha256.Sum256(certificate)))))
	api.assertSent(t, 2)
	require.NoError(t, ask(elastictransport.WithCACert(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))))
}

func TestElasticsearchLeavesADeadNodeAtOnce(t *testing.T) {
	t.Parallel()
	api := newFake(t, says(201, `{}`))
	const dead = "dead.test:9200"
	var refused atomic.Int32
	pool := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == dead {
			refused.Add(1)
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	nodes := elastictransport.WithURLs(&url.URL{Scheme: "http", Host: dead}, &url.URL{Scheme: "http", Host: api.Listener.Addr().String()})
	client, err := elastictransport.NewClient(append(elasticOptions(), nodes, elastictransport.WithTransport(pool))...)
	require.NoError(t, err)
	require.NoError(t, perform(t.Context(), client, esapi.IndexRequest{Index: "a", Body: document()}))
	require.Equal(t, []string{`{"a":1}`}, api.received())
	require.EqualValues(t, 1, refused.Load())
}

func TestElasticsearchAloneRepeatsAWrite(t *testing.T) {
	t.Parallel()
	api := newFake(t, drops)
	require.Error(t, askElastic(t, api, esapi.IndexRequest{Index: "a", Body: document()}))
	api.assertSent(t, 4)
}
