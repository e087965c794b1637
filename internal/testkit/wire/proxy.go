package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
)

// A Proxy tunnels connections for CONNECT requests, which net/http sends for
// https URLs.
type Proxy struct {
	*Host
	URL *url.URL

	failuresMu sync.Mutex
	failures   []int // statuses for the next CONNECT requests
}

// Proxy starts a proxy.
func (n *Network) Proxy(name string) *Proxy {
	p := &Proxy{Host: n.Host(name), URL: &url.URL{Scheme: "http", Host: name + ":3128"}}
	p.Listen(p.tunnel)
	return p
}

// Route sends transport's requests through the proxy, and returns transport.
// Call it after [Server.Attach].
func (p *Proxy) Route(transport http.RoundTripper) http.RoundTripper {
	poolOf(transport).Proxy = http.ProxyURL(p.URL)
	return transport
}

// FailNext answers the next CONNECT requests with these statuses, one each.
func (p *Proxy) FailNext(statuses ...int) {
	p.failuresMu.Lock()
	defer p.failuresMu.Unlock()
	p.failures = append(p.failures, statuses...)
}

func (p *Proxy) nextStatus() int {
	p.failuresMu.Lock()
	defer p.failuresMu.Unlock()
	if len(p.failures) == 0 {
		return http.StatusOK
	}
	status := p.failures[0]
	p.failures = p.failures[1:]
	return status
}

func (p *Proxy) tunnel(client *Conn) {
	answer := func(status int) {
		_, _ = fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n\r\n", status, http.StatusText(status))
		if status != http.StatusOK {
			_ = client.Close()
		}
	}
	// A client sends nothing more until it has the answer, so the buffer can be dropped.
	req, err := http.ReadRequest(bufio.NewReader(client))
	if err != nil || req.Method != http.MethodConnect {
		answer(http.StatusBadRequest)
		return
	}
	if status := p.nextStatus(); status != http.StatusOK {
		answer(status)
		return
	}
	server, err := p.network.Dial(p.network.ctx, "tcp", req.Host)
	if err != nil {
		answer(http.StatusBadGateway)
		return
	}
	answer(http.StatusOK)
	go relay(server.(*Conn), client)
	relay(client, server.(*Conn))
}

// relay copies until from ends, and then ends to in the same way.
func relay(to, from *Conn) {
	buffer := make([]byte, segmentSize)
	for {
		n, err := from.Read(buffer)
		_, _ = to.Write(buffer[:n]) // If to is broken, the other direction ends both.
		if errors.Is(err, io.EOF) {
			_ = to.Close()
			return
		}
		if err != nil {
			to.Reset()
			return
		}
	}
}
