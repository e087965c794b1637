// Package prompt finds the model and the rough size of a JSON request to an LLM
// API. It streams the body through a small buffer, since a prompt may have many
// megabytes and the SDKs write the model after it.
package prompt

import (
	"bufio"
	"bytes"
	"errors"
	"io"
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

// UnknownModel stands for the model of a prompt that could not be read as far as its model.
const UnknownModel = "?"

// A Summary is what a request says of its use of a quota. It is zero for a body
// that is not a JSON object.
type Summary struct {
	Model     string  // top-level "model"; empty if there is none
	Input     float64 // estimate of the prompt's tokens
	MaxOutput float64 // most tokens that may be generated; zero if not stated
}

// Model returns the top-level "model" of req's body, and reads no further. Like
// [Read] it calls GetBody, so req must be one that a throttle's callback was given.
func Model(req *http.Request) string { return scan(req, true).Model }

// Read summarizes req's body.
func Read(req *http.Request) Summary { return scan(req, false) }

// A scanner reads one JSON object. It does not validate: the server will.
type scanner struct {
	in     *bufio.Reader
	key    []byte // start of the last key
	text   []byte // start of the last string or number
	length int    // bytes read so far, with a flat amount for each image or file
	err    error  // what the body ended with; nil until it has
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
	s.reset(body)
	defer s.reset(nil)
	return s.readObject(onlyModel)
}

func (s *scanner) reset(body io.Reader) {
	s.in.Reset(body)
	s.length = 0
	s.err = nil
}

func (s *scanner) readObject(onlyModel bool) Summary {
	var summary Summary
	if s.next() != '{' {
		return summary
	}
	choices := 1.0
	afterColon := false
	for depth := 1; depth > 0 && s.err == nil; {
		c := s.next()
		topLevelValue := afterColon && depth == 1
		switch {
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == ':':
			s.key = append(s.key[:0], s.text...)
		case c == '"':
			length := s.readString()
			if afterColon && s.isMedia(length) {
				length = mediaTokens * bytesPerToken
			}
			s.length += length
			if topLevelValue && string(s.key) == "model" {
				summary.Model = string(s.text)
				if onlyModel {
					return summary
				}
			}
		case topLevelValue && isDigit(c):
			n := s.readNumber(c)
			switch string(s.key) {
			case "max_tokens", "max_completion_tokens", "max_output_tokens":
				summary.MaxOutput = n
			case "n":
				choices = max(n, 1)
			}
		}
		afterColon = c == ':'
	}
	if summary.Model == "" && s.err != nil && !errors.Is(s.err, io.EOF) {
		summary.Model = UnknownModel
	}
	summary.Input = float64(s.length) / bytesPerToken
	summary.MaxOutput *= choices
	return summary
}

// next returns the next byte that is not white space, or zero at the end.
func (s *scanner) next() byte {
	for {
		c, err := s.in.ReadByte()
		if err != nil {
			s.err = err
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
	escaped := false // whether the text so far ends in a backslash that escapes what follows
	for {
		part, err := s.in.ReadSlice('"')
		atQuote := err == nil
		if atQuote {
			part = part[:len(part)-1]
		}
		length += len(part)
		s.text = append(s.text, part[:min(len(part), maxKept-len(s.text))]...)
		escaped = endsInEscape(part, escaped)

		switch {
		case atQuote && !escaped:
			return length
		case atQuote:
			escaped = false
		case !errors.Is(err, bufio.ErrBufferFull):
			s.err = err
			return length
		}
	}
}

// endsInEscape reports whether a text that ends with part ends in an odd number of
// backslashes, given whether the text before part did.
func endsInEscape(part []byte, before bool) bool {
	backslashes := len(part) - len(bytes.TrimRight(part, `\`))
	if before && backslashes == len(part) {
		backslashes++
	}
	return backslashes%2 == 1
}

// isMedia reports whether the last string is a file in base64.
func (s *scanner) isMedia(length int) bool {
	if length <= maxKept || bytes.IndexByte(s.text, ' ') >= 0 {
		return false
	}
	return bytes.HasPrefix(s.text, []byte("data:")) || string(s.key) == "data" || string(s.key) == "file_data"
}

// readNumber reads the whole part of a number that starts with first.
func (s *scanner) readNumber(first byte) float64 {
	s.text = append(s.text[:0], first)
	for len(s.text) < maxKept {
		next, err := s.in.Peek(1)
		if err != nil || !isDigit(next[0]) {
			break
		}
		s.text = append(s.text, next[0])
		_, _ = s.in.Discard(1)
	}
	n, _ := strconv.ParseFloat(string(s.text), 64)
	return n
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
