package clients

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// An http3Fake serves a fake's handlers through quic-go, with its certificate.
type http3Fake struct {
	*fake
	url        string
	handshakes atomic.Int32
}

func newHTTP3Fake(t *testing.T, handlers ...http.HandlerFunc) *http3Fake {
	t.Helper()
	t.Parallel()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &http3Fake{fake: unstartedFake(t, handlers...), url: "https://" + socket.LocalAddr().String()}
	f.StartTLS()
	server := &http3.Server{Handler: f.Config.Handler, TLSConfig: &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			f.handshakes.Add(1)
			return &f.TLS.Certificates[0], nil
		},
	}}
	go func() { _ = server.Serve(socket) }()
	t.Cleanup(func() { _, _ = server.Close(), socket.Close() })
	return f
}

func (f *http3Fake) call(t *testing.T, method string, trusted bool) (*httpretry.Report, error) {
	t.Helper()
	roots := x509.NewCertPool()
	if trusted {
		roots.AddCert(f.Certificate())
	}
	base := &http3.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	t.Cleanup(func() { _ = base.Close() })
	report := new(httpretry.Report)
	req, err := http.NewRequestWithContext(httpretry.WithCall(t.Context(), httpretry.Call{Report: report}), method, f.url, strings.NewReader("payment"))
	require.NoError(t, err)
	resp, err := httpretry.Wrap(base).RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		assert.Equal(t, "HTTP/3.0 200", fmt.Sprint(resp.Proto, " ", resp.StatusCode))
	}
	return report, err
}

func TestHTTP3StreamResetIsRetriedIfThatIsSafe(t *testing.T) {
	t.Parallel()
	for method, safe := range map[string]bool{"PUT": true, "POST": false} {
		t.Run(method, func(t *testing.T) {
			f := newHTTP3Fake(t, drops, says(200, `{}`))
			_, err := f.call(t, method, true)
			f.assertRepeatedIf(t, safe, err)
		})
	}
}

func TestHTTP3CertificateErrorIsTriedOnce(t *testing.T) {
	f := newHTTP3Fake(t, says(200, `{}`))
	report, err := f.call(t, "PUT", false)
	require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	assert.Equal(t, 1, report.Attempts())
	assert.Equal(t, httpretry.ReasonPermanent, report.Reason())
	assert.EqualValues(t, 1, f.handshakes.Load())
}
