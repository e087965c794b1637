//go:build unix

package integration

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
)

// settings fill in the templates in testdata.
type settings struct {
	Dir, Port, Backend string
	HTTP2, Root, Limit bool
	KeepAlive          string
}

// A rig is the default client, a real proxy, and a backend that keeps the books.
type rig struct {
	settings
	t       *testing.T
	client  *http.Client
	address string // that the client dials
	reload  func()
	backend *http.Server

	calls, retried atomic.Int64
	posts          sync.Map
}

func eachProxy(t *testing.T, s settings, f func(*rig)) {
	t.Helper()
	t.Parallel()
	for _, proxy := range []string{"nginx", "haproxy"} {
		for protocol, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
			if s.HTTP2 && !http2 {
				continue
			}
			t.Run(proxy+"/"+protocol, func(t *testing.T) {
				t.Parallel()
				r := &rig{settings: s, t: t, client: httpretry.NewClient()}
				r.HTTP2, r.Root, r.Dir, r.Port, r.Backend = http2, os.Geteuid() == 0, t.TempDir(), daemon.Port(t), "127.0.0.1:"+daemon.Port(t)
				r.startBackend()
				r.startProxy(proxy)
				defer r.client.CloseIdleConnections()
				f(r)
			})
		}
	}
}

func (r *rig) startProxy(proxy string) {
	r.trustCertificate()
	var config bytes.Buffer
	require.NoError(r.t, template.Must(template.ParseFiles("testdata/"+proxy+".conf")).Execute(&config, r.settings))
	path := filepath.Join(r.Dir, "conf")
	require.NoError(r.t, os.WriteFile(path, config.Bytes(), 0o600))

	args, reload := []string{"-p", r.Dir, "-e", "stderr", "-c", path}, syscall.SIGHUP
	if proxy == "haproxy" {
		args, reload = []string{"-W", "-db", "-f", path}, syscall.SIGUSR2
	}
	process := daemon.Start(r.t, daemon.Command(r.t, proxy, args...), r.Port)
	r.address, r.reload = "127.0.0.1:"+r.Port, func() { assert.NoError(r.t, process.Signal(reload)) }
}

// trustCertificate gives httptest's certificate to the proxy and to the client.
func (r *rig) trustCertificate() {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(r.t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	require.NoError(r.t, os.WriteFile(filepath.Join(r.Dir, "tls.pem"), both, 0o600))

	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	r.transport().Unwrap().(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
}

func (r *rig) transport() *httpretry.Transport { return r.client.Transport.(*httpretry.Transport) }

// content is the same for the same seed.
func content(seed int64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(b)
	return b
}

var largeFile = content(0, 8<<20)

func (r *rig) startBackend() {
	// A process that another test is starting holds our closed sockets until its exec.
	var l net.Listener
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		var err error
		l, err = net.Listen("tcp", r.Backend)
		assert.NoError(t, err)
	}, 10*time.Second, 10*time.Millisecond)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/large" {
			w.Header().Set("ETag", `"v1"`)
			http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(largeFile))
			return
		}
		body, err := io.ReadAll(req.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		assert.Equal(r.t, req.URL.RawQuery, fmt.Sprintf("%x", sha256.Sum256(body)), "an upload was stored with the wrong bytes")
		if _, again := r.posts.LoadOrStore(req.URL.Path, true); again && req.Method == http.MethodPost {
			r.t.Error("a POST was applied twice")
		}
		time.Sleep(5 * time.Millisecond) // so that faults catch requests that have been applied
	})}
	go func() { _ = server.Serve(l) }()
	r.t.Cleanup(func() { _ = server.Close() })
	r.backend = server
}

func (r *rig) url(path string) string {
	if r.HTTP2 {
		return "https://" + r.address + path
	}
	return "http://" + r.address + path
}

// call makes one call, of a kind that changes each time. Only a POST may fail.
func (r *rig) call() {
	id := r.calls.Add(1)
	method, data := []string{"PUT", "GET", "PUT", "POST", "PUT"}[id%5], content(id, int(id%7)*10_000)
	var body io.Reader = bytes.NewReader(data)
	switch {
	case method == "GET":
		body, data = nil, nil
	case id%2 == 0:
		body = io.MultiReader(body) // can be read only once
	}
	var report httpretry.Report
	ctx := httpretry.WithCall(r.t.Context(), httpretry.Call{Report: &report})
	req, _ := http.NewRequestWithContext(ctx, method, r.url(fmt.Sprintf("/%d?%x", id, sha256.Sum256(data))), body)
	resp, err := r.client.Do(req)
	if report.Attempts() > 1 {
		r.retried.Add(1)
	}
	if err != nil {
		assert.Equal(r.t, "POST", method, "lost (%s): %v", report.Reason(), err)
		return
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	assert.Equal(r.t, r.HTTP2, resp.ProtoMajor == 2)
	assert.True(r.t, resp.StatusCode == http.StatusOK || method == "POST", "lost (%s): %s", report.Reason(), resp.Status)
}

// underLoad runs fault while workers make calls, each resting in between.
func (r *rig) underLoad(rest func() time.Duration, fault func()) {
	var done atomic.Bool
	var workers sync.WaitGroup
	for range 6 {
		workers.Go(func() {
			for !done.Load() {
				r.call()
				time.Sleep(rest())
			}
		})
	}
	defer func() { r.t.Logf("%d calls, %d retried", r.calls.Load(), r.retried.Load()) }()
	defer workers.Wait()
	defer done.Store(true)
	time.Sleep(300 * time.Millisecond)
	fault()
	time.Sleep(300 * time.Millisecond)
}
