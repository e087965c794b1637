//go:build unix

package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
)

// limitedNginx allows 60 requests a second, and refuses the rest with Retry-After: 1.
const limitedNginx = `
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 1000; }
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    limit_req_zone $server_port zone=all:1m rate=60r/s;
    limit_req_status 429;
    limit_req_log_level info;
    server {
        listen 127.0.0.1:%s;
        location / {
            limit_req zone=all burst=10 nodelay;
            add_header Retry-After 1 always;
            empty_gif;
        }
    }
}`

func TestBurstAtALimitLosesNoCall(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	port := daemon.Port(t)
	config := filepath.Join(dir, "conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, limitedNginx, port), 0o600))
	daemon.Start(t, daemon.Command(t, "nginx", "-p", dir, "-e", "stderr", "-c", config), port)

	const calls = 420
	client := httpretry.NewClient()
	defer client.CloseIdleConnections()
	var lost atomic.Int32
	var report httpretry.Report
	ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: &report})
	share(calls, calls, func(int) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:"+port, nil)
		resp, err := client.Do(req)
		if !assert.NoError(t, err) {
			return
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		if resp.StatusCode != http.StatusOK {
			lost.Add(1)
		}
	})
	t.Logf("%d attempts", report.Attempts())
	assert.Zero(t, lost.Load(), "the last reason was %q", report.Reason())
	assert.Greater(t, report.Attempts(), calls, "the burst must meet the limit")
}
