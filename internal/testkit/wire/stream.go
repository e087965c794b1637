package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

var errStreamClosed = errors.New("wire: the stream is closed")

// A Stream is one request at a server made by [Network.ServeFrames]. It is also
// that request's [http.ResponseWriter], and sends each write at once.
//
// Unlike net/http's server, it does not check the length of a request's body: a
// body is whole when the client says that it has ended.
type Stream struct {
	session *session
	id      uint32
	request *http.Request
	cancel  context.CancelFunc
	header  http.Header

	upload      bytes.Buffer // received and not yet read
	uploadEnded bool
	trailer     http.Header // received and not yet shown to the handler
	sendWindow  int
	wroteHeader bool
	closed      bool
}

type streamKey struct{}

// StreamOf returns the stream that r came on, or nil at a net/http server.
func StreamOf(r *http.Request) *Stream {
	stream, _ := r.Context().Value(streamKey{}).(*Stream)
	return stream
}

func newStream(s *session, headers *http2.MetaHeadersFrame) *Stream {
	stream := &Stream{session: s, id: headers.StreamID, header: http.Header{}, sendWindow: s.streamWindow, uploadEnded: headers.StreamEnded()}
	ctx := context.WithValue(withConn(context.Background(), s.conn), streamKey{}, stream)
	ctx, stream.cancel = context.WithCancel(ctx)
	target, _ := url.ParseRequestURI(headers.PseudoValue("path")) // net/http's client has checked it.
	request := &http.Request{
		Method:     headers.PseudoValue("method"),
		URL:        target,
		Host:       headers.PseudoValue("authority"),
		Proto:      "HTTP/2.0",
		ProtoMajor: 2,
		Header:     headerOf(headers),
		Body:       uploadReader{stream},
		RemoteAddr: s.conn.RemoteAddr().String(),
	}
	length, err := strconv.ParseInt(request.Header.Get("Content-Length"), 10, 64)
	if err != nil && !stream.uploadEnded {
		length = -1
	}
	request.ContentLength = length
	stream.request = request.WithContext(ctx)
	return stream
}

func headerOf(frame *http2.MetaHeadersFrame) http.Header {
	header := http.Header{}
	for _, field := range frame.RegularFields() {
		header.Add(field.Name, field.Value)
	}
	return header
}

// Refuse sends REFUSED_STREAM, which promises that the request had no effect.
func (s *Stream) Refuse() { s.Reset(http2.ErrCodeRefusedStream) }

// ProtocolError resets the stream with PROTOCOL_ERROR, which promises nothing.
// Go 1.26 sends the request again all the same.
func (s *Stream) ProtocolError() { s.Reset(http2.ErrCodeProtocol) }

// Reset resets the stream with any code.
func (s *Stream) Reset(code http2.ErrCode) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.resetLocked(code)
}

// GoAway tells the client to open no more streams on this connection. This
// stream goes on.
func (s *Stream) GoAway() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.session.goAway(s.session.lastID)
}

// TurnAway sends a GOAWAY that leaves this stream out, and so promises that it
// had no effect. If a later stream is already being served, a GOAWAY cannot say
// that, and the stream is refused instead.
func (s *Stream) TurnAway() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.id == s.session.lastID {
		s.session.goAway(max(s.id, 2) - 2)
		s.close()
		return
	}
	s.session.goAway(s.session.lastID)
	s.resetLocked(http2.ErrCodeRefusedStream)
}

// Header returns the response's header.
func (s *Stream) Header() http.Header { return s.header }

// WriteHeader sends the response's header, unless it has been sent.
func (s *Stream) WriteHeader(status int) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.wroteHeader || s.closed {
		return
	}
	s.wroteHeader = status >= http.StatusOK
	session := s.session
	session.encoded.Reset()
	_ = session.encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status)})
	for name, values := range s.header {
		for _, value := range values {
			_ = session.encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: value})
		}
	}
	_ = session.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: session.encoded.Bytes(), EndHeaders: true})
}

// Write sends part of the response's body, as the client's windows allow.
func (s *Stream) Write(p []byte) (int, error) {
	s.WriteHeader(http.StatusOK)
	if s.request.Method == http.MethodHead {
		return len(p), nil
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	written := 0
	for written < len(p) {
		if s.closed {
			return written, errStreamClosed
		}
		size := min(len(p)-written, maxFrameSize, s.sendWindow, s.session.sendWindow)
		if size <= 0 {
			s.session.changed.Wait()
			continue
		}
		_ = s.session.framer.WriteData(s.id, false, p[written:written+size])
		s.sendWindow -= size
		s.session.sendWindow -= size
		written += size
	}
	return written, nil
}

// Flush sends the response's header. Nothing else is ever held back.
func (s *Stream) Flush() { s.WriteHeader(http.StatusOK) }

// run calls the handler and ends the stream.
func (s *Stream) run() {
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so.
			s.Reset(http2.ErrCodeInternal)
		} else if cause != nil {
			panic(cause)
		}
	}()
	s.session.handler.ServeHTTP(s, s.request)
	s.WriteHeader(http.StatusOK)

	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.closed {
		return
	}
	_ = s.session.framer.WriteData(s.id, true, nil)
	if !s.uploadEnded {
		s.resetLocked(http2.ErrCodeNo) // The rest of the upload is not wanted.
	}
	s.close()
}

func (s *Stream) resetLocked(code http2.ErrCode) {
	if !s.closed {
		_ = s.session.framer.WriteRSTStream(s.id, code)
		s.close()
	}
}

// close needs the session's lock, as do the two methods after it.
func (s *Stream) close() {
	s.closed = true
	s.cancel()
	delete(s.session.streams, s.id)
	s.session.changed.Broadcast()
	s.session.closeIfDrained()
}

func (s *Stream) receiveData(frame *http2.DataFrame) {
	s.upload.Write(frame.Data())
	s.uploadEnded = frame.StreamEnded()
}

func (s *Stream) receiveTrailers(frame *http2.MetaHeadersFrame) {
	s.trailer = headerOf(frame)
	s.uploadEnded = true
}

// An uploadReader opens the stream's window as the handler reads, so a handler
// that reads slowly holds up the client.
type uploadReader struct{ *Stream }

func (r uploadReader) Read(p []byte) (int, error) {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	for r.upload.Len() == 0 {
		if r.uploadEnded {
			r.request.Trailer = r.trailer
			return 0, io.EOF
		}
		if r.closed {
			return 0, errStreamClosed
		}
		r.session.changed.Wait()
	}
	n, _ := r.upload.Read(p)
	if n > 0 && !r.closed && !r.uploadEnded {
		_ = r.session.framer.WriteWindowUpdate(r.id, uint32(n))
	}
	return n, nil
}

func (r uploadReader) Close() error { return nil }
