package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// scriptedURL is answered in memory, and never reaches a socket.
const scriptedURL = "http://127.0.0.1/item"

// A script is a base transport that answers from a handler, on synctest's clock.
type script struct {
	answer handler
	err    error // returned in place of any answer, if set
	start  time.Time
	sent   []time.Duration // when each request came
}

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	if s.sent == nil {
		s.start = time.Now()
	}
	s.sent = append(s.sent, time.Since(s.start))
	served := req.Clone(req.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	defer served.Body.Close()
	if s.err != nil {
		return nil, s.err
	}
	recorder := httptest.NewRecorder()
	s.answer(recorder, served, len(s.sent))
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

// A migration is one client in both libraries. Each has its own copy of a script.
type migration struct {
	theirs      *retryablehttp.Client
	ours        httpretry.Config
	theirScript *script
	ourScript   *script
}

func newMigration(s script) *migration {
	m := &migration{theirs: retryablehttp.NewClient(), ours: compatibleConfig(), theirScript: new(s), ourScript: new(s)}
	m.theirs.Logger = nil
	m.theirs.ErrorHandler = retryablehttp.PassthroughErrorHandler
	m.theirs.HTTPClient.Transport = m.theirScript
	m.ours.OnEvent = nil
	m.ours.Base = m.ourScript
	return m
}

// overSockets returns a migration whose clients use their own pools and short waits.
func overSockets() *migration {
	m := newMigration(script{})
	m.theirs.HTTPClient = retryablehttp.NewClient().HTTPClient
	m.ours.Base = nil
	m.setWaits(time.Millisecond, time.Millisecond)
	return m
}

func (m *migration) setWaits(shortest, longest time.Duration) {
	m.theirs.RetryWaitMin = shortest
	m.theirs.RetryWaitMax = longest
	m.ours.Policy.Backoff.Initial = shortest
	m.ours.Policy.Backoff.Max = longest
}

// An answer is what a caller got.
type answer struct {
	status int // zero without a response
	body   string
	failed bool // the call or the reading of its body gave an error
}

func answerOf(resp *http.Response, err error) answer {
	if err != nil {
		return answer{failed: true}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{status: resp.StatusCode, body: string(body), failed: err != nil}
}

// send makes one call through each library, with the given header names and values.
func (m *migration) send(t *testing.T, method, target string, header ...string) (theirs, ours answer) {
	t.Helper()
	through := func(client *http.Client) answer {
		req, err := http.NewRequestWithContext(t.Context(), method, target, nil)
		require.NoError(t, err)
		for i := 0; i < len(header); i += 2 {
			req.Header.Set(header[i], header[i+1])
		}
		return answerOf(client.Do(req))
	}
	return through(m.theirs.StandardClient()), through(newClient(m.ours))
}

// agree checks that both libraries send at the same moments and give the same answer.
func (m *migration) agree(t *testing.T, method string) answer {
	t.Helper()
	theirs, ours := m.send(t, method, scriptedURL)
	assert.Equal(t, theirs, ours)
	assert.Equal(t, m.theirScript.sent, m.ourScript.sent)
	return ours
}

func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

var (
	errRefused     = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errUnknownHost = &net.DNSError{Err: "no such host", IsNotFound: true}
	errUnheardOf   = errors.New("unheard of")
)

func TestMigratingRetriesTheSameFailuresAtTheSameTimes(t *testing.T) {
	scripts := map[string]script{
		"recovers":           {answer: inTurn(says(500, ""), says(429, ""), says(200, "done"))},
		"Retry-After":        {answer: inTurn(says(429, "", "Retry-After", "7"), says(503, ""), says(200, "done"))},
		"Retry-After of 1 h": {answer: says(503, "", "Retry-After", "3600")},
	}
	for _, status := range []int{200, 400, 404, 408, 409, 429, 500, 501, 502, 503, 504, 507, 520, 599} {
		scripts[fmt.Sprint(status)] = script{answer: says(status, "text")}
	}
	for _, err := range []error{errRefused, errUnknownHost, errUnheardOf, io.ErrUnexpectedEOF} {
		scripts[err.Error()] = script{err: err}
	}
	for name, s := range scripts {
		for _, method := range []string{"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST", "PATCH"} {
			inBubble(t, name+"/"+method, func(t *testing.T) { newMigration(s).agree(t, method) })
		}
		inBubble(t, name+"/classifyWith", func(t *testing.T) {
			m := newMigration(s)
			m.ours.Policy.Classify = classifyWith(retryablehttp.DefaultRetryPolicy)
			m.agree(t, "POST")
		})
		inBubble(t, name+"/errorIfGaveUp", func(t *testing.T) {
			m := newMigration(s)
			m.theirs.ErrorHandler = nil
			assert.Equal(t, answerOf(m.theirs.Get(scriptedURL)), answerOf(errorIfGaveUp(newClient(m.ours).Get(scriptedURL))))
		})
	}
}

func TestMigratingGivesEveryCallAllItsAttemptsInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMigration(script{answer: says(503, "")})
		client := newClient(m.ours)
		for range 50 {
			assert.Equal(t, answerOf(m.theirs.Get(scriptedURL)), answerOf(client.Get(scriptedURL)))
		}
		assert.Equal(t, m.theirScript.sent, m.ourScript.sent)
	})
}

func TestMigratingDoesNotRetryWhatIsHopeless(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	plain := newFake(t, says(200, ""))
	for name, c := range map[string]struct{ url, header, value string }{
		"certificate":  {untrusted.URL, "Name", "value"},
		"scheme":       {strings.Replace(plain.URL, "http", "ftp", 1), "Name", "value"},
		"header name":  {plain.URL, "Name\x1b", "value"},
		"header value": {plain.URL, "Name", "\x1b"},
	} {
		t.Run(name, func(t *testing.T) {
			m := overSockets()
			var theirAttempts, ourAttempts int
			m.theirs.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { theirAttempts++ }
			m.ours.OnEvent = func(_ context.Context, e httpretry.Event) { ourAttempts += e.Attempt }
			m.send(t, "GET", c.url, c.header, c.value)
			m.ours.Policy.Classify = classifyWith(retryablehttp.DefaultRetryPolicy)
			theirs, ours := m.send(t, "GET", c.url, c.header, c.value)
			assert.True(t, theirs.failed)
			assert.True(t, ours.failed)
			assert.Equal(t, 2, theirAttempts, "one for each call")
			assert.Equal(t, 2, ourAttempts, "one for each call")
		})
	}
}

func TestMigratingDeletedLines(t *testing.T) {
	withoutMethods := func(p *httpretry.Policy) { p.Methods = nil }
	withoutMaxElapsed := func(p *httpretry.Policy) { p.MaxElapsed = 0 }
	withoutClassify := func(p *httpretry.Policy) { p.Classify = nil }
	for name, c := range map[string]struct {
		remove   func(*httpretry.Policy)
		method   string
		script   script
		attempts int
	}{
		"Methods/POST":          {withoutMethods, "POST", script{answer: says(503, "")}, 1},
		"Methods/PATCH":         {withoutMethods, "PATCH", script{err: io.ErrUnexpectedEOF}, 1},
		"Methods/PUT":           {withoutMethods, "PUT", script{answer: says(503, "")}, 5},
		"MaxElapsed/within":     {withoutMaxElapsed, "GET", script{answer: says(503, "", "Retry-After", "119")}, 5},
		"MaxElapsed/beyond":     {withoutMaxElapsed, "GET", script{answer: says(503, "", "Retry-After", "121")}, 1},
		"Classify/429":          {withoutClassify, "GET", script{answer: says(429, "")}, 5},
		"Classify/502":          {withoutClassify, "GET", script{answer: says(502, "")}, 5},
		"Classify/503":          {withoutClassify, "GET", script{answer: says(503, "")}, 5},
		"Classify/504":          {withoutClassify, "GET", script{answer: says(504, "")}, 5},
		"Classify/refused":      {withoutClassify, "GET", script{err: errRefused}, 5},
		"Classify/500":          {withoutClassify, "GET", script{answer: says(500, "")}, 1},
		"Classify/507":          {withoutClassify, "GET", script{answer: says(507, "")}, 1},
		"Classify/520":          {withoutClassify, "GET", script{answer: says(520, "")}, 1},
		"Classify/unknown host": {withoutClassify, "GET", script{err: errUnknownHost}, 1},
		"Classify/other error":  {withoutClassify, "GET", script{err: errUnheardOf}, 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			m := newMigration(c.script)
			c.remove(&m.ours.Policy)
			m.send(t, c.method, scriptedURL)
			assert.Len(t, m.theirScript.sent, 5)
			assert.Len(t, m.ourScript.sent, c.attempts)
		})
	}
	inBubble(t, "Jitter", func(t *testing.T) {
		m := newMigration(script{answer: says(503, "")})
		m.ours.Policy.Backoff.Jitter = 0
		m.send(t, "GET", scriptedURL)
		assert.Len(t, m.ourScript.sent, 5)
		assert.NotEqual(t, m.theirScript.sent, m.ourScript.sent)
	})
	inBubble(t, "Budget", func(t *testing.T) {
		const calls = 200
		var requests atomic.Int32
		m := newMigration(script{})
		m.ours.Policy.Budget = httpretry.Budget{}
		m.ours.Base = roundTripFunc(func(*http.Request) (*http.Response, error) {
			requests.Add(1)
			return nil, errRefused
		})
		client := newClient(m.ours)
		share(calls, calls, func(int) { assert.True(t, answerOf(client.Get(scriptedURL)).failed) })
		assert.Less(t, int(requests.Load()), calls*m.theirs.RetryMax)
	})
}

func TestMigratingRetryMaxAndWaits(t *testing.T) {
	down := script{answer: says(503, "")}
	for _, retryMax := range []int{0, 1, 4, 50} {
		inBubble(t, fmt.Sprint("RetryMax ", retryMax), func(t *testing.T) {
			m := newMigration(down)
			m.theirs.RetryMax = retryMax
			m.ours.Policy.MaxAttempts = retryMax + 1
			m.agree(t, "GET")
			assert.Len(t, m.ourScript.sent, retryMax+1)
		})
	}
	inBubble(t, "huge RetryMax", func(t *testing.T) {
		m := newMigration(script{answer: func(w http.ResponseWriter, _ *http.Request, n int) {
			if n < 2000 {
				w.WriteHeader(503)
			}
		}})
		m.theirs.RetryMax = math.MaxInt
		m.ours.Policy.MaxAttempts = httpretry.Unlimited
		assert.Equal(t, 200, m.agree(t, "GET").status)
	})
	for _, waits := range [][2]time.Duration{{10 * time.Millisecond, 50 * time.Millisecond}, {time.Second, time.Second}, {time.Minute, time.Hour}} {
		inBubble(t, fmt.Sprint("waits ", waits), func(t *testing.T) {
			m := newMigration(down)
			m.setWaits(waits[0], waits[1])
			m.agree(t, "GET")
		})
	}
	inBubble(t, "zero is the default", func(t *testing.T) {
		m := newMigration(down)
		m.setWaits(0, 0)
		m.send(t, "GET", scriptedURL)
		assert.Zero(t, m.theirScript.sent[4])
		assert.Greater(t, m.ourScript.sent[4], time.Second)
	})
	inBubble(t, "a nanosecond is no wait", func(t *testing.T) {
		m := newMigration(down)
		m.setWaits(time.Nanosecond, time.Nanosecond)
		m.agree(t, "GET")
	})
	t.Run("Max below Initial", func(t *testing.T) {
		m := newMigration(down)
		m.setWaits(time.Minute, time.Second)
		_, err := httpretry.New(m.ours)
		assert.ErrorContains(t, err, "Backoff.Max")
	})
}

// A pipeListener accepts connections in memory, which synctest's clock can wait on.
type pipeListener chan net.Conn

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	conn, ok := <-l
	if !ok {
		return nil, net.ErrClosed
	}
	return conn, nil
}

// poolTo returns a real pool whose every connection leads to h.
func poolTo(t *testing.T, h handler) *http.Transport {
	t.Helper()
	listener := make(pipeListener)
	var requests atomic.Int32
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h(w, r, int(requests.Add(1))) })}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
}

func TestMigratingTimeout(t *testing.T) {
	const timeout = 10 * time.Second
	hangs := func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() }
	trickles := func(gap time.Duration) handler {
		return func(w http.ResponseWriter, r *http.Request, _ int) {
			for range 5 {
				_, _ = io.WriteString(w, "x")
				w.(http.Flusher).Flush()
				select {
				case <-time.After(gap):
				case <-r.Context().Done():
					return
				}
			}
		}
	}
	done := answer{status: 200, body: "done"}
	for name, c := range map[string]struct {
		server        handler
		clientTimeout time.Duration
		theirs, ours  answer
	}{
		"no headers":                    {inTurn(hangs, hangs, says(200, "done")), 0, done, done},
		"Client.Timeout spans attempts": {inTurn(hangs, says(200, "done")), timeout, done, answer{failed: true}},
		"stalled body":                  {trickles(time.Hour), 0, answer{200, "x", true}, answer{200, "x", true}},
		"trickling body":                {trickles(4 * time.Second), 0, answer{200, "xxx", true}, answer{200, "xxxxx", false}},
		"trickling body, bounded":       {trickles(4 * time.Second), timeout, answer{200, "xxx", true}, answer{200, "xxx", true}},
	} {
		inBubble(t, name, func(t *testing.T) {
			m := newMigration(script{})
			m.theirs.HTTPClient = &http.Client{Transport: poolTo(t, c.server), Timeout: timeout}
			m.ours.Base = poolTo(t, c.server)
			m.ours.Policy.AttemptTimeout = timeout
			m.ours.Policy.StallTimeout = timeout
			client := newClient(m.ours)
			client.Timeout = c.clientTimeout
			assert.Equal(t, c.theirs, answerOf(m.theirs.Get(scriptedURL)))
			assert.Equal(t, c.ours, answerOf(client.Get(scriptedURL)))
		})
	}
}

func TestMigratingLogger(t *testing.T) {
	const target = "http://user:secret@127.0.0.1/item"
	inBubble(t, "Printf", func(t *testing.T) {
		var theirLog, ourLog strings.Builder
		defer log.SetOutput(log.Writer())
		log.SetOutput(&ourLog)
		m := newMigration(script{answer: says(503, "")})
		m.theirs.Logger = log.New(&theirLog, "", 0)
		m.ours.OnEvent = compatibleConfig().OnEvent
		m.send(t, "GET", target)
		assert.Equal(t, strings.Count(theirLog.String(), "retrying in"), strings.Count(ourLog.String(), "retrying in"))
		assert.Contains(t, ourLog.String(), "[DEBUG] GET http://user:xxxxx@127.0.0.1/item: 503, retrying in 8s\n")
	})
	inBubble(t, "slog", func(t *testing.T) {
		var theirLog, ourLog strings.Builder
		m := newMigration(script{answer: says(503, "")})
		m.setWaits(time.Millisecond, time.Millisecond)
		m.theirs.Logger = slog.New(slog.NewTextHandler(&theirLog, &slog.HandlerOptions{Level: slog.LevelDebug}))
		m.ours.Logger = slog.New(slog.NewTextHandler(&ourLog, nil))
		m.send(t, "GET", target)
		assert.Contains(t, theirLog.String(), "/item")
		assert.NotContains(t, ourLog.String(), "/item")
		assert.Contains(t, ourLog.String(), "cause=503")
		assert.Less(t, strings.Count(ourLog.String(), "httpretry: retry"), strings.Count(theirLog.String(), "retrying request"))
	})
}

func TestMigratingCheckRetry(t *testing.T) {
	inBubble(t, "Statuses", func(t *testing.T) {
		m := newMigration(script{answer: inTurn(says(404, ""), says(404, ""), says(503, ""))})
		m.theirs.CheckRetry = func(_ context.Context, resp *http.Response, _ error) (bool, error) {
			return resp.StatusCode == 404, nil
		}
		m.ours.Policy.Classify = nil
		m.ours.Policy.Statuses = []int{404}
		assert.Equal(t, 503, m.agree(t, "GET").status)
	})
	inBubble(t, "by the body", func(t *testing.T) {
		m := newMigration(script{answer: inTurn(says(400, "locked"), says(200, "locked"), says(503, "gone"))})
		m.theirs.CheckRetry = func(_ context.Context, resp *http.Response, _ error) (bool, error) {
			body, err := io.ReadAll(resp.Body)
			resp.Body = io.NopCloser(bytes.NewReader(body))
			return string(body) == "locked", err
		}
		m.ours.Policy.Classify = func(a httpretry.Attempt) httpretry.Decision {
			if string(a.Peek(100)) == "locked" {
				return httpretry.Decision{Verdict: httpretry.Retry}
			}
			return httpretry.Decision{Verdict: httpretry.Stop}
		}
		assert.Equal(t, answer{status: 503, body: "gone"}, m.agree(t, "POST"))
	})
	inBubble(t, "the error", func(t *testing.T) {
		var theirErr, ourErr error
		m := newMigration(script{err: errRefused})
		m.theirs.CheckRetry = func(_ context.Context, _ *http.Response, err error) (bool, error) {
			theirErr = err
			return false, nil
		}
		m.ours.Policy.Classify = func(a httpretry.Attempt) httpretry.Decision {
			ourErr = a.Err
			return httpretry.Decision{Verdict: httpretry.Stop}
		}
		m.agree(t, "GET")
		assert.ErrorAs(t, theirErr, new(*url.Error))
		assert.Same(t, errRefused, ourErr)
	})
}

func TestMigratingBackoffFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		linear := func(shortest, _ time.Duration, attemptNum int, _ *http.Response) time.Duration {
			return shortest * time.Duration(attemptNum)
		}
		m := newMigration(script{answer: says(429, "", "Retry-After", "600")})
		m.theirs.Backoff = linear
		m.ours.Policy.Classify = func(a httpretry.Attempt) httpretry.Decision {
			decision := retryMostFailures(a)
			decision.Wait = linear(time.Second, 0, a.Number-1, a.Response)
			decision.Exact = true
			return decision
		}
		m.agree(t, "GET")
		assert.Equal(t, 6*time.Second, m.ourScript.sent[4])
	})
}

func TestMigratingHooks(t *testing.T) {
	flaky := script{answer: inTurn(says(500, "first"), says(503, "second"), says(200, "third"))}
	inBubble(t, "RequestLogHook", func(t *testing.T) {
		var theirs, ours []int
		m := newMigration(flaky)
		m.theirs.RequestLogHook = func(_ retryablehttp.Logger, _ *http.Request, retry int) { theirs = append(theirs, retry) }
		m.ours.Base = roundTripFunc(func(req *http.Request) (*http.Response, error) {
			ours = append(ours, httpretry.AttemptNumber(req.Context())-1)
			return m.ourScript.RoundTrip(req)
		})
		m.agree(t, "GET")
		assert.Equal(t, theirs, ours)
	})
	for name, failure := range map[string]error{"PrepareRetry": nil, "PrepareRetry fails": errUnheardOf} {
		inBubble(t, name, func(t *testing.T) {
			m := newMigration(script{answer: func(w http.ResponseWriter, r *http.Request, _ int) {
				if r.Header.Get("Signature") == "" {
					w.WriteHeader(503)
				}
			}})
			prepare := func(req *http.Request) error {
				req.Header.Set("Signature", "fresh")
				return failure
			}
			m.theirs.ErrorHandler = nil
			m.theirs.PrepareRetry = prepare
			m.ours.Base = roundTripFunc(func(req *http.Request) (*http.Response, error) {
				if httpretry.AttemptNumber(req.Context()) > 1 {
					req = req.Clone(req.Context())
					if err := prepare(req); err != nil {
						return nil, httpretry.Permanent(err)
					}
				}
				return m.ourScript.RoundTrip(req)
			})
			assert.Equal(t, failure != nil, m.agree(t, "GET").failed)
		})
	}
	inBubble(t, "ResponseLogHook", func(t *testing.T) {
		var theirStatuses, ourStatuses []int
		var bodies []string
		m := newMigration(flaky)
		m.theirs.ResponseLogHook = func(_ retryablehttp.Logger, resp *http.Response) {
			theirStatuses = append(theirStatuses, resp.StatusCode)
		}
		m.ours.OnEvent = func(_ context.Context, e httpretry.Event) { ourStatuses = append(ourStatuses, e.Response().StatusCode) }
		m.ours.Policy.Classify = func(a httpretry.Attempt) httpretry.Decision {
			bodies = append(bodies, string(a.Peek(100)))
			return retryMostFailures(a)
		}
		m.agree(t, "GET")
		assert.Equal(t, theirStatuses, ourStatuses)
		assert.Equal(t, []string{"first", "second", "third"}, bodies)
	})
	inBubble(t, "SetResponseHandler", func(t *testing.T) {
		m := newMigration(script{answer: inTurn(says(200, "do"), says(200, "don"), says(200, "done"))})
		handle := func(resp *http.Response) error {
			if answerOf(resp, nil).body != "done" {
				return errUnheardOf
			}
			return nil
		}
		req, err := retryablehttp.NewRequest("POST", scriptedURL, nil)
		require.NoError(t, err)
		var theirRetries, ourRetries int
		m.theirs.PrepareRetry = func(*http.Request) error {
			theirRetries++
			return nil
		}
		req.SetResponseHandler(handle)
		_, err = m.theirs.Do(req)
		require.NoError(t, err)

		client := newClient(m.ours)
		retrier, err := httpretry.NewRetrier(httpretry.Config{Policy: httpretry.Policy{Backoff: m.ours.Policy.Backoff}})
		require.NoError(t, err)
		_, err = httpretry.Do(t.Context(), retrier, func(ctx context.Context) (*http.Response, error) {
			ourRetries = httpretry.AttemptNumber(ctx) - 1
			resp, err := client.Do(req.Request.WithContext(ctx))
			if err != nil {
				return nil, err
			}
			return resp, handle(resp)
		})
		require.NoError(t, err)
		assert.Equal(t, m.theirScript.sent, m.ourScript.sent)
		assert.Equal(t, theirRetries, ourRetries)
	})
}

func TestMigratingWhenAttemptsRunOut(t *testing.T) {
	inBubble(t, "response", func(t *testing.T) {
		m := newMigration(script{answer: says(503, "busy")})
		m.theirs.ErrorHandler = nil
		_, err := m.theirs.Get(scriptedURL)
		assert.ErrorContains(t, err, "giving up after 5 attempt(s)")

		resp, err := newClient(m.ours).Get(scriptedURL)
		require.Equal(t, answer{status: 503, body: "busy"}, answerOf(resp, err))
		assert.Equal(t, httpretry.ReasonAttempts, httpretry.ReportOf(resp).Reason())
	})
	inBubble(t, "error", func(t *testing.T) {
		m := newMigration(script{err: errRefused})
		var theirAttempts int
		m.theirs.ErrorHandler = func(resp *http.Response, err error, attempts int) (*http.Response, error) {
			theirAttempts = attempts
			return resp, err
		}
		_, theirErr := m.theirs.Get(scriptedURL)

		var report httpretry.Report
		req, err := http.NewRequestWithContext(httpretry.WithCall(t.Context(), httpretry.Call{Report: &report}), "GET", scriptedURL, nil)
		require.NoError(t, err)
		_, ourErr := newClient(m.ours).Do(req)
		assert.Equal(t, theirErr, ourErr)
		assert.Equal(t, theirAttempts, report.Attempts())
	})
}

func TestMigratingNilBaseBypassesAMock(t *testing.T) {
	server := newFake(t, says(200, "real"))
	pool := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = pool })
	http.DefaultTransport = &script{answer: says(200, "mock")}

	m := overSockets()
	m.theirs.HTTPClient.Transport = nil
	theirs, ours := m.send(t, "GET", server.URL)
	assert.Equal(t, "mock", theirs.body)
	assert.Equal(t, "real", ours.body)

	m.ours.Base = http.DefaultTransport
	assert.Equal(t, "mock", answerOf(newClient(m.ours).Get(server.URL)).body)
}

func TestMigratingCookieJar(t *testing.T) {
	// needsCookie sets its cookie on an answer with this status, until the cookie comes back.
	needsCookie := func(status int) script {
		return script{answer: func(w http.ResponseWriter, r *http.Request, _ int) {
			if _, err := r.Cookie("session"); err != nil {
				http.SetCookie(w, &http.Cookie{Name: "session", Value: "1"})
				w.Header().Set("Location", scriptedURL)
				w.WriteHeader(status)
			}
		}}
	}
	newJar := func(t *testing.T) http.CookieJar {
		jar, err := cookiejar.New(nil)
		require.NoError(t, err)
		return jar
	}
	for status, want := range map[int]int{302: 200, 503: 503} {
		inBubble(t, fmt.Sprint("on the client, set by a ", status), func(t *testing.T) {
			m := newMigration(needsCookie(status))
			m.theirs.HTTPClient.Jar = newJar(t)
			client := newClient(m.ours)
			client.Jar = newJar(t)
			assert.Equal(t, 200, answerOf(m.theirs.Get(scriptedURL)).status)
			assert.Equal(t, want, answerOf(client.Get(scriptedURL)).status)
		})
	}
	inBubble(t, "in Base", func(t *testing.T) {
		m := newMigration(needsCookie(503))
		m.theirs.HTTPClient.Jar = newJar(t)
		jar := newJar(t)
		m.ours.Base = roundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			for _, cookie := range jar.Cookies(req.URL) {
				req.AddCookie(cookie)
			}
			resp, err := m.ourScript.RoundTrip(req)
			if err == nil {
				jar.SetCookies(req.URL, resp.Cookies())
			}
			return resp, err
		})
		assert.Equal(t, 200, m.agree(t, "GET").status)
	})
}

func TestMigratingCheckRedirect(t *testing.T) {
	m := newMigration(script{answer: says(302, "moved", "Location", "/next")})
	client := newClient(m.ours)
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	m.theirs.HTTPClient.CheckRedirect = client.CheckRedirect
	assert.Equal(t, answer{status: 302, body: "moved"}, answerOf(m.theirs.Get(scriptedURL)))
	assert.Equal(t, answer{status: 302, body: "moved"}, answerOf(client.Get(scriptedURL)))
}

func TestMigratingWhatStillDiffers(t *testing.T) {
	const s = time.Second
	ok := says(200, "")
	all := []time.Duration{0, s, 3 * s, 7 * s, 15 * s}
	redirects := func(w http.ResponseWriter, r *http.Request, n int) {
		switch {
		case r.URL.Path != "/next":
			http.Redirect(w, r, "/next", http.StatusFound)
		case n == 2:
			w.WriteHeader(503)
		}
	}
	for name, c := range map[string]struct {
		script       script
		header       []string
		theirs, ours []time.Duration
	}{
		"conditional write, 5xx":    {script{answer: says(503, "")}, []string{"If-Match", `"1"`}, all, all[:1]},
		"conditional write, broken": {script{err: io.ErrUnexpectedEOF}, []string{"If-Match", `"1"`}, all, all[:1]},
		"Retry-After on a 502":      {script{answer: inTurn(says(502, "", "Retry-After", "9"), ok)}, nil, all[:2], []time.Duration{0, 9 * s}},
		"Retry-After of zero":       {script{answer: inTurn(says(429, "", "Retry-After", "0"), ok)}, nil, []time.Duration{0, 0}, all[:2]},
		"redirect":                  {script{answer: redirects}, nil, []time.Duration{0, 0, s, s}, []time.Duration{0, 0, s}},
		"an SDK's retry":            {script{answer: says(503, "")}, []string{"X-Stainless-Retry-Count", "1"}, all, all[:1]},
	} {
		inBubble(t, name, func(t *testing.T) {
			m := newMigration(c.script)
			m.send(t, "PUT", scriptedURL, c.header...)
			assert.Equal(t, c.theirs, m.theirScript.sent)
			assert.Equal(t, c.ours, m.ourScript.sent)
		})
	}
	inBubble(t, "Classify sees each hop", func(t *testing.T) {
		var seen []int
		check := func(_ context.Context, resp *http.Response, _ error) (bool, error) {
			seen = append(seen, resp.StatusCode)
			return false, nil
		}
		m := newMigration(script{answer: inTurn(says(302, "", "Location", "/next"), ok)})
		m.theirs.CheckRetry = check
		m.ours.Policy.Classify = classifyWith(check)
		m.agree(t, "GET")
		assert.Equal(t, []int{200, 302, 200}, seen, "theirs, then ours")
	})
	inBubble(t, "CancelRequest", func(t *testing.T) {
		pool := poolTo(t, func(http.ResponseWriter, *http.Request, int) { time.Sleep(time.Minute) })
		req, err := http.NewRequest("GET", scriptedURL, nil)
		require.NoError(t, err)
		time.AfterFunc(time.Second, func() { pool.CancelRequest(req) }) //nolint:staticcheck // The page speaks of it.
		assert.Equal(t, answer{status: 200}, answerOf(httpretry.Wrap(pool).RoundTrip(req)))
	})
}
