// Package dnstest runs a DNS server on loopback, for tests and benchmarks.
package dnstest

import (
	"context"
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// Resolver returns a resolver whose server is on loopback. That stays silent unless
// answer, which fills in the message, returns true.
func Resolver(t *testing.T, answer func(*dnsmessage.Message) bool) *net.Resolver {
	t.Helper()
	dns, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dns.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			n, peer, err := dns.ReadFrom(buf)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(buf[:n]) == nil && answer(&m) {
				m.Response, m.RecursionAvailable = true, true
				packed, _ := m.Pack()
				_, _ = dns.WriteTo(packed, peer)
			}
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("udp", dns.LocalAddr().String())
		if err == nil {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
		}
		return conn, err
	}}
}

// ResolveTo makes every name resolve to these addresses, in this order, until t ends.
func ResolveTo(t *testing.T, addresses ...[4]byte) {
	t.Helper()
	standard := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = standard })
	net.DefaultResolver = Resolver(t, func(m *dnsmessage.Message) bool {
		for _, a := range addresses {
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: a}})
			}
		}
		return true
	})
}
