package clients

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const stall = 2 * time.Second

// A storedLayer is in go-containerregistry's own registry, behind handlers that
// take its downloads in turn.
type storedLayer struct {
	ref       name.Digest
	downloads atomic.Int32
}

type download func(w http.ResponseWriter, r *http.Request, content []byte)

func storeLayer(t *testing.T, downloads ...download) *storedLayer {
	t.Helper()
	t.Parallel()
	s, store := new(storedLayer), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := newFake(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "/blobs/") {
			store.ServeHTTP(w, r)
			return
		}
		stored := httptest.NewRecorder()
		store.ServeHTTP(stored, httptest.NewRequest(http.MethodGet, r.URL.Path, nil))
		w.Header().Set("Etag", strconv.Quote(path.Base(r.URL.Path)))
		downloads[min(int(s.downloads.Add(1)), len(downloads))-1](w, r, stored.Body.Bytes())
	})
	layer, err := random.Layer(1<<20, types.OCILayer)
	require.NoError(t, err)
	digest, err := layer.Digest()
	require.NoError(t, err)
	s.ref, err = name.NewDigest(server.Listener.Addr().String() + "/app@" + digest.String())
	require.NoError(t, err)
	require.NoError(t, remote.WriteLayer(s.ref.Repository, layer))
	return s
}

func (s *storedLayer) pull(t *testing.T) error {
	t.Helper()
	return pullLayer(t.Context(), s.ref, pullOptions(stall))
}

// pullLayer relies on the client's own check of the digest.
func pullLayer(ctx context.Context, ref name.Digest, opts []remote.Option) error {
	layer, err := remote.Layer(ref, append(opts, remote.WithContext(ctx))...)
	if err != nil {
		return err
	}
	body, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	return err
}

func whole(w http.ResponseWriter, r *http.Request, content []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func half(w http.ResponseWriter, _ *http.Request, content []byte) {
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	_, _ = w.Write(content[:len(content)/2])
}

func halfAndStall(w http.ResponseWriter, r *http.Request, content []byte) {
	half(w, r, content)
	<-r.Context().Done()
}

func refuses(status int) download {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(status) }
}

func TestRegistryPullRecovers(t *testing.T) {
	t.Parallel()
	for failure, fails := range map[string]download{"500": refuses(500), "cut": half, "stalled": halfAndStall} {
		t.Run(failure, func(t *testing.T) {
			s := storeLayer(t, fails, whole)
			require.NoError(t, s.pull(t))
			assert.EqualValues(t, 2, s.downloads.Load())
		})
	}
}

func TestRegistryWithoutAValidatorIsNotResumed(t *testing.T) {
	s := storeLayer(t, func(w http.ResponseWriter, r *http.Request, content []byte) {
		w.Header().Del("Etag")
		halfAndStall(w, r, content)
	})
	assert.True(t, os.IsTimeout(s.pull(t)))
	assert.EqualValues(t, 1, s.downloads.Load())
}

func TestRegistryClientAddsNoRetries(t *testing.T) {
	s := storeLayer(t, refuses(503))
	ctx := httpretry.WithCall(t.Context(), httpretry.Call{MaxAttempts: 2})
	layer, err := remote.Layer(s.ref, append(pullOptions(stall), remote.WithContext(ctx))...)
	require.NoError(t, err)
	_, err = layer.Compressed()
	var refusal *transport.Error
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, 503, refusal.StatusCode)
	assert.EqualValues(t, 2, s.downloads.Load())
}
