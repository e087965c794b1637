// Package prompt finds the model and the rough size of a JSON request to an LLM
// API. It streams the body through a small buffer, since a prompt may have many
// megabytes and the SDKs write the model after it.
package prompt

import (
	"bufio"
	"bytes"
	"net/http"
	"strconv"
	"sync"
)

const (
	// bytesPerToken is the vendors' rule of thumb for English. The throttle corrects
	// it from what they count.
	bytesPerToken = 4
	// mediaTokens is about what an image costs, however many bytes of base64 it has.
	mediaTokens = 1500
	// maxKept is more than any model's name, and enough to tell base64 from text.
	maxKept = 256
	// bufferSize stays within the processor's first cache.
	bufferSize = 16 << 10
)

// A Summary is what a request says of its use of a quota. It is zero for a body
// that is not a JSON object.
type Summary struct {
	Model     string
	Input     float64 // It estimates the tokens of the prompt.
	MaxOutput float64 // It is the most tokens that may be generated, or zero if that is not stated.
}

// Model returns the top-level "model" of req's body, and reads no further.
func Model(req *http.Request) string { return scan(req, true).Model }

// Read summarizes req's body.
func Read(req *http.Request) Summary { return scan(req, false) }

// A scanner does not validate: the server will.
type scanner struct {
	in     *bufio.Reader
	key    []byte // It is the start of the last key.
	text   []byte // It is the start of the last string or number.
	length int    // It counts the bytes read, but for those of media.
}

var scanners = sync.Pool{New: func() any { return &scanner{in: bufio.NewReaderSize(nil, bufferSize)} }}

func scan(req *http.Request, onlyModel bool) Summary {
	if req.GetBody == nil {
		return Summary{}
	}
	body, err := req.GetBody()
	if err != nil {
		return Summary{}
	}
	defer body.Close()
	s := scanners.Get().(*scanner)
	defer scanners.Put(s)
	s.in.Reset(body)
	defer s.in.Reset(nil)
	s.length = 0
	return s.object(onlyModel)
}

func (s *scanner) object(onlyModel bool) (sum Summary) {
	if s.next() != '{' {
		return sum
	}
	choices, isValue := 1.0, false
	for depth := 1; depth > 0; {
		c := s.next()
		switch topLevel := isValue && depth == 1; {
		case c == 0:
			depth = 0
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == ':':
			s.key, s.text = s.text, s.key
		case c == '"':
			length := s.readString()
			if isValue && s.isMedia(length) {
				length = mediaTokens * bytesPerToken
			}
			if s.length += length; topLevel && string(s.key) == "model" {
				if sum.Model = string(s.text); onlyModel {
					return sum
				}
			}
		case topLevel && '0' <= c && c <= '9':
			switch n := s.readNumber(c); string(s.key) {
			case "max_tokens", "max_completion_tokens", "max_output_tokens":
				sum.MaxOutput = n
			case "n":
				choices = max(n, 1)
			}
		}
		isValue = c == ':'
	}
	sum.Input, sum.MaxOutput = float64(s.length)/bytesPerToken, sum.MaxOutput*choices
	return sum
}

// next returns the next byte that is not white space, or zero at the end.
func (s *scanner) next() byte {
	for {
		c, err := s.in.ReadByte()
		if err != nil {
			return 0
		}
		if c > ' ' {
			s.length++
			return c
		}
	}
}

// readString reads past the closing quote, and returns the length of the string.
func (s *scanner) readString() (length int) {
	s.text = s.text[:0]
	for escaped := false; ; {
		part, err := s.in.ReadSlice('"')
		if err == nil {
			part = part[:len(part)-1]
		}
		length += len(part)
		s.text = append(s.text, part[:min(len(part), maxKept-len(s.text))]...)

		// An odd number of backslashes escapes what follows. They may span two parts.
		backslashes := len(part) - len(bytes.TrimRight(part, `\`))
		escaped = (backslashes%2 == 1) != (escaped && backslashes == len(part))
		switch {
		case err == nil && escaped:
			escaped = false
		case err != bufio.ErrBufferFull: //nolint:errorlint // bufio returns it as it is.
			return length
		}
	}
}

// isMedia reports whether the last string is a file in base64.
func (s *scanner) isMedia(length int) bool {
	return length > maxKept && bytes.IndexByte(s.text, ' ') < 0 &&
		(bytes.HasPrefix(s.text, []byte("data:")) || string(s.key) == "data" || string(s.key) == "file_data")
}

// readNumber reads the whole part of a number that starts with first.
func (s *scanner) readNumber(first byte) float64 {
	s.text = append(s.text[:0], first)
	for len(s.text) < maxKept {
		next, err := s.in.Peek(1)
		if err != nil || next[0] < '0' || next[0] > '9' {
			break
		}
		s.text = append(s.text, next[0])
		_, _ = s.in.Discard(1)
	}
	n, _ := strconv.ParseFloat(string(s.text), 64)
	return n
}
