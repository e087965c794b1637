package httpretry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestCounting(t *testing.T) {
	const reset, timeout = -1, -2
	key := []string{"Idempotency-Key", "k"}
	for _, tc := range []struct {
		name, method string
		header       []string
		answers      []int
		requests     int
	}{
		{"recovers", "GET", nil, []int{503, 502, 200}, 3},
		{"always 503", "GET", nil, []int{503}, 4},
		{"404", "GET", nil, []int{404}, 1},
		{"408", "GET", nil, []int{408}, 1},
		{"500", "GET", nil, []int{500}, 1},
		{"PUT", "PUT", nil, []int{429, 504, reset, 200}, 4},
		{"DELETE", "DELETE", nil, []int{timeout, 200}, 2},
		{"QUERY", "QUERY", nil, []int{503, 200}, 2},
		{"POST 429", "POST", nil, []int{429}, 1},
		{"POST 503", "POST", nil, []int{503}, 1},
		{"POST timeout", "POST", nil, []int{timeout}, 1},
		{"POST reset", "POST", nil, []int{reset}, 1},
		{"PATCH 429", "PATCH", nil, []int{429}, 1},
		{"PATCH 503", "PATCH", nil, []int{503}, 1},
		{"PATCH timeout", "PATCH", nil, []int{timeout}, 1},
		{"PATCH reset", "PATCH", nil, []int{reset}, 1},
		{"POST with an empty key", "POST", []string{"Idempotency-Key", " "}, []int{503}, 1},
		{"keyed POST", "POST", key, []int{429, timeout, 503, 200}, 4},
		{"keyed PATCH", "PATCH", []string{"X-Idempotency-Key", "k"}, []int{reset, 200}, 2},
		{"conditional PUT refused", "PUT", []string{"If-Match", `"a"`}, []int{429, 429, 200}, 3},
		{"conditional PUT 503", "PUT", []string{"If-Match", `"a"`}, []int{503}, 1},
		{"conditional PUT 502", "PUT", []string{"If-Match", `"a"`}, []int{502}, 1},
		{"conditional PUT 504", "PUT", []string{"If-None-Match", "*"}, []int{504}, 1},
		{"conditional DELETE reset", "DELETE", []string{"If-Unmodified-Since", "x"}, []int{reset}, 1},
		{"conditional GET", "GET", []string{"If-None-Match", `"a"`}, []int{502, 200}, 2},
	} {
		nth := func(n int) int { return tc.answers[min(n, len(tc.answers))-1] }
		check := func(t *testing.T, base http.RoundTripper, url string, p httpretry.Policy) {
			t.Helper()
			p.MaxAttempts = 4
			var body io.Reader
			if tc.method != "GET" {
				body = strings.NewReader("payload")
			}
			got := roundTrip(with(t, base, p), request(t.Context(), tc.method, url, body, tc.header...))
			if last := nth(tc.requests); last < 0 {
				require.Error(t, got.err)
				assert.Equal(t, last == timeout, os.IsTimeout(got.err))
			} else {
				require.NoError(t, got.err)
				assert.Equal(t, last, got.status)
				assert.Equal(t, http.StatusText(last), got.body)
			}
		}

		virtual(t, tc.name+"/httpmock", func(t *testing.T) {
			mock, n := httpmock.NewMockTransport(), 0
			mock.RegisterResponder(tc.method, testURL, func(*http.Request) (*http.Response, error) {
				switch n++; nth(n) {
				case reset:
					return nil, syscall.ECONNRESET
				case timeout:
					return nil, os.ErrDeadlineExceeded
				}
				return httpmock.NewStringResponse(nth(n), http.StatusText(nth(n))), nil
			})
			check(t, mock, testURL, httpretry.Policy{})
			assert.Equal(t, tc.requests, mock.GetTotalCallCount())
		})
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			eachProtocol(t, func(t *testing.T, http2 bool) {
				s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
					_, _ = io.Copy(io.Discard, r.Body)
					switch nth(n) {
					case reset:
						panic(http.ErrAbortHandler)
					case timeout:
						<-r.Context().Done()
						return
					}
					w.WriteHeader(nth(n))
					_, _ = io.WriteString(w, http.StatusText(nth(n)))
				})
				s.base.ResponseHeaderTimeout = 500 * time.Millisecond
				check(t, s.base, s.URL, httpretry.Policy{Backoff: quick})
				assert.EqualValues(t, tc.requests, s.requests.Load())
			})
		})
	}
}

func TestNoWaitAfterTheLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(answer(503))
		got := get(with(t, base, httpretry.Policy{MaxAttempts: 4, Backoff: second}), testURL)
		assert.Equal(t, reply{status: 503, body: "body 503", took: 3 * time.Second}, got)
		assert.Equal(t, 4, base.count())
	})
}

func TestLastResponseIsWholeForEveryReason(t *testing.T) {
	inASecond := func() (context.Context, context.CancelFunc) {
		return context.WithTimeout(context.Background(), time.Second)
	}
	for _, size := range []int{0, 10, 64 << 10, 64<<10 + 1, 1 << 20} {
		text := strings.Repeat("x", size)
		for reason, tc := range map[httpretry.Reason]struct {
			policy httpretry.Policy
			status int
			change func(*http.Request) *http.Request
		}{
			httpretry.ReasonPermanent: {status: 404},
			httpretry.ReasonAttempts:  {},
			httpretry.ReasonUnsafe:    {policy: httpretry.Policy{Methods: []string{}}},
			httpretry.ReasonElapsed:   {policy: httpretry.Policy{MaxElapsed: time.Second}},
			httpretry.ReasonNested: {change: func(r *http.Request) *http.Request {
				r.Header.Set("X-Stainless-Retry-Count", "1")
				return r
			}},
			httpretry.ReasonBody: {change: func(r *http.Request) *http.Request {
				r.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
				return r
			}},
			httpretry.ReasonBudget:   {policy: httpretry.Policy{Budget: httpretry.Budget{Reserve: 1, MaxWait: httpretry.Off}}},
			httpretry.ReasonDeadline: {policy: httpretry.Policy{Backoff: second}},
		} {
			virtual(t, string(reason), func(t *testing.T) {
				status := 503
				if tc.status != 0 {
					status = tc.status
				}
				var bodies []*trackedBody
				base := play(answerWith(status, func() io.Reader {
					bodies = append(bodies, oneShot(text))
					return bodies[len(bodies)-1]
				}))
				req := request(t.Context(), "PUT", testURL, strings.NewReader("payload"))
				if tc.change != nil {
					req = tc.change(req)
				}
				if reason == httpretry.ReasonDeadline {
					ctx, cancel := inASecond()
					defer cancel()
					req = req.WithContext(ctx)
				}
				transport := with(t, base, tc.policy)
				if reason == httpretry.ReasonBudget {
					get(transport, testURL) // This call wastes the only permit.
				}
				got := send(transport, req)
				require.NoError(t, got.err)
				assert.Equal(t, reason, got.reason)
				assert.Equal(t, status, got.status)
				assert.Len(t, got.body, size)
				for _, body := range bodies {
					assert.EqualValues(t, 1, body.closes.Load())
				}
			})
		}
	}
}

func TestErrorIsTheBasesOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := &os.SyscallError{Syscall: "read", Err: syscall.ETIMEDOUT}
		base := play(fail(want))
		assert.Same(t, want, get(httpretry.Wrap(base), testURL).err)
		assert.Equal(t, 5, base.count())

		_, err := (&http.Client{Transport: httpretry.Wrap(base)}).Get(testURL)
		assert.True(t, os.IsTimeout(err))
	})
}

func TestServerSaysNotToRetry(t *testing.T) {
	for _, header := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
		base := play(answer(503, header, "false"))
		assert.Equal(t, 503, get(httpretry.Wrap(base), testURL).status)
		assert.Equal(t, 1, base.count())
	}
}

func TestCancelling(t *testing.T) {
	for name, base := range map[string]step{"in a wait": answer(503, "Retry-After", "60"), "in an attempt": hang} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			got := send(httpretry.Wrap(base), request(ctx, "GET", testURL, nil))
			assert.Equal(t, reply{err: context.Canceled, took: time.Second, reason: httpretry.ReasonCanceled}, got)
		})
	}
	virtual(t, "by Request.Cancel", func(t *testing.T) {
		req, cancel := request(t.Context(), "GET", testURL, nil), make(chan struct{})
		req.Cancel = cancel //nolint:staticcheck // what Client.Timeout uses
		time.AfterFunc(time.Second, func() { close(cancel) })
		got := roundTrip(httpretry.Wrap(answer(503, "Retry-After", "60")), req)
		assert.Equal(t, reply{err: context.Canceled, took: time.Second}, got)
	})
	t.Run("beforehand", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		base, body := play(answer(200)), oneShot("x")
		require.ErrorIs(t, roundTrip(httpretry.Wrap(base), request(ctx, "PUT", testURL, body)).err, context.Canceled)
		require.ErrorIs(t, roundTrip(httpretry.Wrap(base), request(ctx, "GET", testURL, nil)).err, context.Canceled)
		assert.Zero(t, base.count())
		assert.EqualValues(t, 1, body.closes.Load())
	})
	t.Run("by Client.Timeout", func(t *testing.T) {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() })
			var attempts []int
			client := &http.Client{Timeout: 20 * time.Millisecond, Transport: build(t, httpretry.Config{
				Base: s.base, Policy: httpretry.Policy{Backoff: quick},
				OnEvent: func(_ context.Context, e httpretry.Event) {
					assert.Equal(t, httpretry.ReasonDeadline, e.Reason)
					attempts = append(attempts, e.Attempt)
				},
			})}
			for range 10 {
				_, err := client.Get(s.URL)
				assert.True(t, os.IsTimeout(err), err)
			}
			assert.Len(t, attempts, 10)
		})
	})
}

func TestLayersAdd(t *testing.T) {
	virtual(t, "ours", func(t *testing.T) {
		base := play(answer(503))
		assert.Equal(t, "body 503", get(httpretry.Wrap(httpretry.Wrap(httpretry.Wrap(base))), testURL).body)
		assert.Equal(t, 13, base.count())
	})
	for _, tc := range []struct {
		header, value string
		requests      int
	}{
		{"X-Stainless-Retry-Count", "0", 5},
		{"X-Stainless-Retry-Count", "2", 1},
		{"X-Stainless-Retry-Count", "what", 5},
		{"Retry-Attempt", "1", 1},
		{"X-Goog-Api-Client", "gl-go/1.26 gccl-invocation-id/x gccl-attempt-count/1", 5},
		{"X-Goog-Api-Client", "gl-go/1.26 gccl-invocation-id/x gccl-attempt-count/2", 1},
		{"Amz-Sdk-Request", "attempt=1; max=3", 5},
		{"Amz-Sdk-Request", "attempt=10; max=30", 1},
		{"Amz-Sdk-Request", "ttl=20270101T000000Z; attempt=2", 1},
	} {
		virtual(t, tc.value, func(t *testing.T) {
			base := play(answer(503))
			get(httpretry.Wrap(base), testURL, tc.header, tc.value)
			assert.Equal(t, tc.requests, base.count())
		})
	}
}

func TestWithCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var numbers []int
		base := step(func(req *http.Request) (*http.Response, error) {
			numbers = append(numbers, httpretry.AttemptNumber(req.Context()))
			return hang(req)
		})
		var report httpretry.Report
		ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: &report, MaxAttempts: 9, Idempotent: true})
		ctx = httpretry.WithCall(ctx, httpretry.Call{MaxAttempts: 3, AttemptTimeout: time.Minute / 2})
		got := roundTrip(with(t, base, httpretry.Policy{Backoff: second}), request(ctx, "POST", testURL, nil))
		assert.Equal(t, reply{err: httpretry.ErrAttemptTimeout, took: 92 * time.Second}, got)
		assert.Equal(t, []int{1, 2, 3}, numbers)
		assert.Equal(t, 3, report.Attempts())
		assert.Equal(t, 2*time.Second, report.Waited())
		assert.Equal(t, httpretry.ReasonAttempts, report.Reason())

		transport := httpretry.Wrap(answer(200))
		inParallel(20, func(int) { roundTrip(transport, request(ctx, "GET", testURL, nil)) })
		assert.Equal(t, 23, report.Attempts())
	})
}

func TestCallersRequestIsLeftAlone(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, _ *http.Request, n int) {
			if n < 3 {
				w.WriteHeader(503)
			}
		})
		req := request(t.Context(), "PUT", s.URL, oneShot("payload"), "A", "b")
		before := req.Clone(req.Context())
		resp, err := with(t, s.base, httpretry.Policy{Backoff: quick}).RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Same(t, req, resp.Request)
		assert.Equal(t, before, req)
	})
}

func TestRewrittenURLStaysInTheResponse(t *testing.T) {
	rewriting := step(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Path = "/v2/charges/"
		return answer(201, "Location", "ch_1")(req)
	})
	resp, err := with(t, rewriting, httpretry.Policy{AttemptTimeout: time.Minute}).RoundTrip(request(t.Context(), "POST", testURL, nil))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	location, err := resp.Location()
	require.NoError(t, err)
	assert.Equal(t, "/v2/charges/ch_1", location.Path)
	assert.NoError(t, resp.Request.Context().Err())
}

func TestOddBases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := httpretry.Policy{AttemptTimeout: time.Second, Classify: func(a httpretry.Attempt) httpretry.Decision {
			a.Peek(10)
			return httpretry.Decision{}
		}}
		bare := &http.Response{StatusCode: 503}
		for _, p := range []httpretry.Policy{{}, p} {
			resp, err := with(t, fail(nil), p).RoundTrip(request(t.Context(), "GET", testURL, nil))
			assert.Nil(t, resp)
			require.NoError(t, err)

			base := play(func(*http.Request) (*http.Response, error) { return bare, nil })
			resp, err = with(t, base, p).RoundTrip(&http.Request{URL: &url.URL{}})
			require.NoError(t, err)
			assert.Same(t, bare, resp)
			assert.Equal(t, 5, base.count())
		}
		require.Error(t, roundTrip(httpretry.Wrap(&http.Transport{}), &http.Request{}).err)

		mock := httpmock.NewMockTransport()
		got := send(httpretry.Wrap(mock), request(t.Context(), "GET", testURL, nil))
		assert.Equal(t, httpretry.ReasonPermanent, got.reason, "an unknown error is not transient")
	})
}

func TestWrapNilFollowsDefaultTransport(t *testing.T) {
	transport := httpretry.Wrap(nil)
	httpmock.Activate(t)
	httpmock.RegisterResponder("GET", "http://127.0.0.1:1/", httpmock.NewStringResponder(200, "mocked"))
	assert.Equal(t, "mocked", get(transport, "http://127.0.0.1:1/").body)
	assert.Equal(t, "mocked", get(new(httpretry.Transport), "http://127.0.0.1:1/").body)
	assert.Equal(t, http.DefaultTransport, transport.Unwrap())
}

type idleCloser struct {
	http.RoundTripper
	closed bool
}

func (c *idleCloser) CloseIdleConnections() { c.closed = true }

func TestCloseIdleConnections(t *testing.T) {
	base := new(idleCloser)
	(&http.Client{Transport: httpretry.Wrap(base)}).CloseIdleConnections()
	assert.True(t, base.closed)
	assert.NotPanics(t, httpretry.Wrap(answer(200)).CloseIdleConnections)
}

func TestRedirectsAreLeftToTheClient(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, _ int) {
			if r.URL.Path == "/" {
				http.Redirect(w, r, "/there", http.StatusTemporaryRedirect)
				return
			}
			_, _ = io.Copy(w, r.Body)
		})
		transport := httpretry.Wrap(s.base)
		assert.Equal(t, 307, get(transport, s.URL).status)
		client := &http.Client{Transport: transport}
		assert.Equal(t, "payload", roundTrip(step(client.Do), request(t.Context(), "POST", s.URL, strings.NewReader("payload"))).body)
	})
}

func TestUnderReverseProxy(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			body, _ := io.ReadAll(r.Body)
			if n%3 != 0 {
				w.WriteHeader(503)
			}
			_, _ = w.Write(body)
		})
		target, _ := url.Parse(s.URL)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = with(t, s.base, httpretry.Policy{Backoff: quick, AttemptTimeout: time.Minute})
		front := httptest.NewServer(proxy)
		defer front.Close()

		payload := strings.Repeat("payload", 20_000)
		assert.Equal(t, 200, get(front.Client().Transport, front.URL).status)
		got := roundTrip(front.Client().Transport, request(t.Context(), "PUT", front.URL, oneShot(payload)))
		assert.Equal(t, 200, got.status)
		assert.Equal(t, payload, got.body)
		assert.Equal(t, 503, roundTrip(front.Client().Transport, request(t.Context(), "POST", front.URL, oneShot("x"))).status)
		assert.EqualValues(t, 7, s.requests.Load())
	})
}
