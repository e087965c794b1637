package faulttest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
)

// A server plays one fault, on connections in memory. It is its own [net.Listener].
type server struct {
	api   API
	fault fault
	http  http.Server

	accepted chan net.Conn
	closed   chan struct{}
	dials    atomic.Int32
	requests atomic.Int32 // all but the ignored ones
}

type connKey struct{}

func startServer(api API, f fault) *server {
	s := &server{api: api, fault: f, accepted: make(chan net.Conn), closed: make(chan struct{})}
	s.http.Handler = s
	s.http.ErrorLog = log.New(io.Discard, "", 0)
	s.http.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, c)
	}
	go func() { _ = s.http.Serve(s) }()
	return s
}

func (s *server) close() { _ = s.http.Close() }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == s.api.Ignored {
		return
	}
	handle := succeed
	if n := int(s.requests.Add(1)); n <= len(s.fault.steps) {
		handle = s.fault.steps[n-1]
	}
	handle(s.api, w, r)
}

func (s *server) dial(context.Context, string, string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	if int(s.dials.Add(1)) <= s.fault.refusedDials {
		return nil, refused
	}
	client, served := net.Pipe()
	wasReset := new(atomic.Bool)
	select {
	case s.accepted <- conn{served, wasReset}:
		return conn{client, wasReset}, nil
	case <-s.closed:
		return nil, refused
	}
}

func (s *server) Accept() (net.Conn, error) {
	select {
	case c := <-s.accepted:
		return c, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *server) Close() error {
	close(s.closed)
	return nil
}

func (*server) Addr() net.Addr { return new(net.TCPAddr) }

// A conn is one end of a pipe that can fail as a TCP connection does.
type conn struct {
	net.Conn
	wasReset *atomic.Bool // shared by both ends
}

func (c conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain("read", err)
}

func (c conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain("write", err)
}

func (c conn) explain(op string, err error) error {
	if err == nil || !c.wasReset.Load() {
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, syscall.ECONNRESET)}
}

// reset ends r's connection with a reset, and ends the handler.
func reset(r *http.Request) {
	r.Context().Value(connKey{}).(conn).wasReset.Store(true)
	cut(r)
}
