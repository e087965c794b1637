package wire

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// These are the initial values of RFC 9113.
	defaultWindow   = 65535
	maxFrameSize    = 16 << 10
	headerTableSize = 4096

	// connWindow is so large that only the windows of streams ever hold up a client.
	connWindow = 1 << 30

	// linger lets a client read the GOAWAY before the connection closes.
	linger = time.Second
)

// Frames sets up an HTTP/2 server that a test can steer frame by frame. The zero
// value has no limits.
type Frames struct {
	MaxStreams  int // streams open at once on a connection; more are refused
	MaxRequests int // requests that a connection takes before it sends GOAWAY, as nginx does
	Window      int // bytes of an upload that may be sent ahead of the handler; zero means 65,535
}

// ServeFrames starts a small HTTP/2 server, for [HTTP2] or [H2C]. The handler is
// an ordinary one, and may also misbehave through [StreamOf].
func (n *Network) ServeFrames(name string, protocol Protocol, limits Frames, handler http.HandlerFunc) *Server {
	host := n.Host(name)
	limits.Window = cmp.Or(limits.Window, defaultWindow)
	return newServer(host, name, protocol, func() func() {
		process, drain := context.WithCancel(context.Background())
		host.Listen(func(conn *Conn) {
			s := newSession(secure(conn, protocol), limits, handler)
			s.serve(process)
		})
		return drain
	})
}

// A session is the server's side of one HTTP/2 connection.
type session struct {
	conn    net.Conn
	limits  Frames
	handler http.Handler
	framer  *http2.Framer

	mu           sync.Mutex // guards writes to framer, the fields below, and every Stream
	changed      sync.Cond  // wakes handlers that wait for data or for a window
	encoder      *hpack.Encoder
	encoded      bytes.Buffer
	streams      map[uint32]*Stream // open ones
	lastID       uint32             // the highest stream given to a handler
	requests     int
	sendWindow   int
	streamWindow int // the send window of a new stream
	goingAway    bool
}

func newSession(conn net.Conn, limits Frames, handler http.Handler) *session {
	s := &session{
		conn:         conn,
		limits:       limits,
		handler:      handler,
		framer:       http2.NewFramer(conn, conn),
		streams:      map[uint32]*Stream{},
		sendWindow:   defaultWindow,
		streamWindow: defaultWindow,
	}
	s.changed.L = &s.mu
	s.encoder = hpack.NewEncoder(&s.encoded)
	s.framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	return s
}

// serve reads frames until the connection ends. Errors of writes are ignored
// throughout, since the next read reports the same.
func (s *session) serve(process context.Context) {
	defer s.close()
	if _, err := io.ReadFull(s.conn, make([]byte, len(http2.ClientPreface))); err != nil {
		return
	}
	settings := []http2.Setting{{ID: http2.SettingInitialWindowSize, Val: uint32(s.limits.Window)}}
	if s.limits.MaxStreams > 0 {
		settings = append(settings, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(s.limits.MaxStreams)})
	}
	_ = s.framer.WriteSettings(settings...)
	_ = s.framer.WriteWindowUpdate(0, connWindow)
	stop := context.AfterFunc(process, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.goAway(s.lastID)
	})
	defer stop()
	for {
		frame, err := s.framer.ReadFrame()
		if err != nil {
			return
		}
		s.receive(frame)
	}
}

func (s *session) receive(frame http2.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	stream := s.streams[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
			s.streamWindow = int(size)
		}
		if !f.IsAck() {
			_ = s.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			_ = s.framer.WritePing(true, f.Data)
		}
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			s.sendWindow += int(f.Increment)
		} else if stream != nil {
			stream.sendWindow += int(f.Increment)
		}
	case *http2.MetaHeadersFrame:
		if stream != nil {
			stream.receiveTrailers(f)
		} else if f.PseudoValue("method") != "" {
			s.open(f)
		}
	case *http2.DataFrame:
		if stream != nil {
			stream.receiveData(f)
		}
	case *http2.RSTStreamFrame:
		if stream != nil {
			stream.close()
		}
	}
}

func (s *session) open(headers *http2.MetaHeadersFrame) {
	if s.goingAway {
		return
	}
	if s.limits.MaxStreams > 0 && len(s.streams) >= s.limits.MaxStreams {
		_ = s.framer.WriteRSTStream(headers.StreamID, http2.ErrCodeRefusedStream)
		return
	}
	stream := newStream(s, headers)
	s.streams[stream.id] = stream
	s.lastID = stream.id
	s.requests++
	if s.requests == s.limits.MaxRequests {
		s.goAway(s.lastID)
	}
	go stream.run()
}

// goAway promises that no stream above lastID is processed.
func (s *session) goAway(lastID uint32) {
	if s.goingAway && lastID >= s.lastID {
		return
	}
	s.goingAway = true
	s.lastID = lastID
	_ = s.framer.WriteGoAway(lastID, http2.ErrCodeNo, nil)
	s.closeIfDrained()
}

func (s *session) closeIfDrained() {
	if s.goingAway && len(s.streams) == 0 {
		time.AfterFunc(linger, s.close)
	}
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		stream.close()
	}
	_ = s.conn.Close()
}
