package httpretry_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestDoStopsOnceAnUnsafeRequestMayHaveBeenApplied(t *testing.T) {
	for name, tc := range map[string]struct {
		method     string
		header     []string
		idempotent bool
		status     int
		requests   int
	}{
		"a POST":                 {"POST", nil, false, 200, 1},
		"a POST with a redirect": {"POST", nil, false, 303, 1},
		"a conditional PUT":      {"PUT", []string{"If-None-Match", "*"}, false, 200, 1},
		"a keyed POST":           {"POST", []string{"Idempotency-Key", "k"}, false, 200, 3},
		"a declared POST":        {"POST", nil, true, 200, 3},
		"a POST that is refused": {"POST", nil, false, 400, 3},
		"a PUT":                  {"PUT", nil, false, 200, 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, _ int) {
				w.Header().Set("Content-Length", "100")
				w.WriteHeader(tc.status)
				_, _ = io.WriteString(w, `{"id":`)
			})
			transport := httpretry.Wrap(s.base)
			ctx := httpretry.WithCall(t.Context(), httpretry.Call{Idempotent: tc.idempotent, MaxAttempts: 3})
			_, err := httpretry.Do(ctx, retrier(t, httpretry.Config{Policy: httpretry.Policy{Backoff: quick}}), func(ctx context.Context) (int, error) {
				return 0, roundTrip(transport, request(ctx, tc.method, s.URL, strings.NewReader("amount=1"), tc.header...)).err
			})
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			assert.EqualValues(t, tc.requests, s.requests.Load())
		})
	}

	virtual(t, "a POST that is still under way", func(t *testing.T) {
		base := play(after(time.Hour, answer(200)))
		_, err := httpretry.Do(t.Context(), retrier(t, httpretry.Config{}), func(ctx context.Context) (int, error) {
			go roundTrip(httpretry.Wrap(base), request(ctx, "POST", testURL, nil))
			return 0, errBoom
		})
		require.ErrorIs(t, err, errBoom)
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, base.count())
	})
}

func TestDoWaitsAsLongAsTheServerAsked(t *testing.T) {
	for name, tc := range map[string]struct {
		answer   step
		requests int
	}{
		"beyond MaxElapsed":     {answer(429, "Retry-After", "300"), 1},
		"within it":             {answer(503, "Retry-After", "30"), 2},
		"on a status not named": {answer(403, "Retry-After", "30"), 2},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(tc.answer)
			transport := with(t, base, httpretry.Policy{MaxAttempts: 1})
			_, err := httpretry.Do(t.Context(), retrier(t, httpretry.Config{Policy: httpretry.Policy{MaxAttempts: 2}}), func(ctx context.Context) (int, error) {
				return roundTrip(transport, request(ctx, "GET", testURL, nil)).status, errBoom
			})
			require.ErrorIs(t, err, errBoom)
			require.Equal(t, tc.requests, base.count())
			for _, gap := range base.gaps() {
				assert.GreaterOrEqual(t, gap, 30*time.Second)
			}
		})
	}
}

// lastEvent keeps the latest event of one caller's transport.
func lastEvent(e *httpretry.Event) func(context.Context, httpretry.Event) {
	return func(_ context.Context, latest httpretry.Event) { *e = latest }
}

func TestCallerLearnsThatAnEarlierAttemptMayHaveBeenApplied(t *testing.T) {
	const dropped = 0
	for name, tc := range map[string]struct {
		method  string
		answers []int
		want    bool
	}{
		"a DELETE with no answer":   {"DELETE", []int{dropped, 404}, true},
		"a PUT through a gateway":   {"PUT", []int{504, 503, 200}, true},
		"a PUT that was refused":    {"PUT", []int{429, 429, 200}, false},
		"a PUT that got a 503":      {"PUT", []int{503, 200}, true},
		"only the last is in doubt": {"PUT", []int{429, 500}, false},
		"a read":                    {"GET", []int{dropped, 200}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, n int) {
				if tc.answers[n-1] == dropped {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(tc.answers[n-1])
			})
			var report httpretry.Report
			var last httpretry.Event
			transport := build(t, httpretry.Config{Base: s.base, Policy: httpretry.Policy{Backoff: quick}, OnEvent: lastEvent(&last)})
			roundTrip(transport, request(httpretry.WithCall(t.Context(), httpretry.Call{Report: &report}), tc.method, s.URL, nil))
			assert.Equal(t, tc.want, report.MaybeApplied())
			assert.Equal(t, tc.want, last.MaybeApplied)
		})
	}

	t.Run("after a resend by net/http", func(t *testing.T) {
		var last httpretry.Event
		transport := build(t, httpretry.Config{Base: ownPool(t), OnEvent: lastEvent(&last)})
		roundTrip(transport, request(t.Context(), "POST", diesOnReuse(t, transport).URL, nil, "Idempotency-Key", "k"))
		assert.Equal(t, httpretry.EventSuccess, last.Kind)
		assert.True(t, last.MaybeApplied)
	})
}

func TestRejected200IsAFailedCall(t *testing.T) {
	var last httpretry.Event
	get(build(t, httpretry.Config{Base: answer(200), OnEvent: lastEvent(&last), Policy: httpretry.Policy{
		MaxAttempts: 2, Backoff: quick, Classify: func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Verdict: httpretry.Retry} },
	}}), testURL)
	assert.Equal(t, "failed_with_retry", last.CallKind())
}

func TestGetBodysErrorIsInTheEvent(t *testing.T) {
	var last httpretry.Event
	req := request(t.Context(), "PUT", testURL, strings.NewReader("payload"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, errBoom }
	got := roundTrip(build(t, httpretry.Config{Base: answer(503), Policy: httpretry.Policy{Backoff: quick}, OnEvent: lastEvent(&last)}), req)
	assert.Equal(t, "body 503", got.body)
	assert.ErrorIs(t, last.Err, errBoom)
}

func TestEachAttemptHasItsOwnHeaders(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, n int) {
		assert.LessOrEqual(t, len(r.Header["Signature"]), 1)
		if n < 4 {
			time.Sleep(20 * time.Millisecond)
			w.WriteHeader(503)
		}
	})
	signer := step(func(req *http.Request) (*http.Response, error) {
		req.Header.Add("Signature", "s") // It should not, but many do.
		return s.base.RoundTrip(req)
	})
	assert.Equal(t, 200, get(with(t, signer, httpretry.Policy{Backoff: quick, HedgeAfter: time.Millisecond}), s.URL).status)
}

func TestRecordingIsDroppedOnceTheCallHasItsAnswer(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.Copy(io.Discard, r.Body)
		flush(w)
		<-r.Context().Done()
	})
	transport, before := httpretry.Wrap(s.base), liveHeap()
	for range 40 {
		resp, err := transport.RoundTrip(request(t.Context(), "POST", s.URL, io.LimitReader(zeros{}, 500<<10)))
		require.NoError(t, err)
		defer resp.Body.Close()
	}
	assert.Less(t, liveHeap()-before, int64(8<<20), "the uploads are 20 MiB")
}

func TestSmallUploadThatProgressesIsNotCut(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		t.Parallel()
		s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(io.Discard, r.Body) })
		r, w := io.Pipe()
		go func() {
			for range 40 {
				time.Sleep(20 * time.Millisecond)
				_, _ = w.Write(make([]byte, 100))
			}
			_ = w.Close()
		}()
		req := request(t.Context(), "POST", s.URL, r)
		req.ContentLength = 4000
		assert.NoError(t, roundTrip(with(t, s.base, httpretry.Policy{AttemptTimeout: 500 * time.Millisecond}), req).err)
	})
}

func gzipped(text string) string {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return buf.String()
}

func TestPeekUnpacksWhatTheCallerAskedToHavePacked(t *testing.T) {
	packed := gzipped("try again" + string(randomBytes(100_000)))
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = io.WriteString(w, packed)
	})
	var seen string
	transport := with(t, s.base, httpretry.Policy{Classify: func(a httpretry.Attempt) (none httpretry.Decision) {
		seen = string(a.Peek(9))
		return none
	}})
	assert.Equal(t, packed, get(transport, s.URL, "Accept-Encoding", "gzip").body)
	assert.Equal(t, "try again", seen)
}

// The race detector is what finds a fault here.
func TestTrailersDoNotRaceUnderAReverseProxy(t *testing.T) {
	for _, declared := range []bool{false, true} {
		t.Run(fmt.Sprint("declared=", declared), func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				t.Parallel()
				returned := make(chan struct{})
				s := serve(t, http2, func(w http.ResponseWriter, _ *http.Request, _ int) {
					if declared {
						w.Header().Set("Trailer", "Sum")
					}
					flush(w)
					<-returned
					w.Header().Set(http.TrailerPrefix+"Sum", "42")
				})
				target, _ := url.Parse(s.URL)
				proxy, w := httputil.NewSingleHostReverseProxy(target), httptest.NewRecorder()
				proxy.Transport = with(t, s.base, httpretry.Policy{Classify: func(a httpretry.Attempt) (none httpretry.Decision) {
					a.Peek(512)
					return none
				}})
				proxy.ModifyResponse = func(resp *http.Response) error {
					close(returned)
					time.Sleep(50 * time.Millisecond)
					assert.Empty(t, resp.Trailer.Get("Sum"))
					return nil
				}
				proxy.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
				assert.Equal(t, "42", w.Result().Trailer.Get("Sum"))
			})
		})
	}
}

func TestWaitingCallsLeaveTheirConnectionsToOthers(t *testing.T) {
	for name, body := range map[string]string{"gzip": gzipped("busy"), "identity": strings.Repeat("x", 300<<10)} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, false, func(w http.ResponseWriter, r *http.Request, _ int) {
				if r.URL.Path == "/busy" {
					w.Header().Set("Content-Encoding", name)
					w.Header().Set("Retry-After", "100")
					w.Header().Set("Trailer", "Sum")
					w.WriteHeader(429)
					_, _ = io.WriteString(w, body)
				}
			})
			s.base.MaxConnsPerHost = 1
			waiting := make(chan httpretry.Event, 9)
			transport := build(t, httpretry.Config{Base: s.base, OnEvent: func(_ context.Context, e httpretry.Event) { waiting <- e }})
			go roundTrip(transport, request(t.Context(), "GET", s.URL+"/busy", nil))
			<-waiting
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			assert.Equal(t, 200, roundTrip(transport, request(ctx, "GET", s.URL, nil)).status)
		})
	}
}

func TestWaitingCallsHoldAtMost64MiB(t *testing.T) {
	const size = 1 << 20
	for name, tc := range map[string]struct {
		response, upload, stated int64
	}{"responses": {size, 0, size}, "responses of unknown length": {size, 0, -1}, "uploads": {0, size, 0}} {
		virtual(t, name, func(t *testing.T) {
			refusal := answerWith(503, func() io.Reader { return io.LimitReader(zeros{}, tc.response) }, "Retry-After", "60")
			transport := with(t, step(func(req *http.Request) (*http.Response, error) {
				_, _ = io.Copy(io.Discard, req.Body)
				resp, err := refusal(req)
				resp.ContentLength = tc.stated
				return resp, err
			}), httpretry.Policy{MaxAttempts: 2})
			for range 2 { // The second round finds the memory given back.
				before, replies := liveHeap(), make(chan httpretry.Reason, 100)
				for i := range cap(replies) {
					go func() {
						got := send(transport, request(t.Context(), "PUT", fmt.Sprint("http://h", i), io.LimitReader(zeros{}, tc.upload)))
						assert.Len(t, got.body, int(tc.response))
						replies <- got.reason
					}()
					synctest.Wait()
				}
				assert.Less(t, liveHeap()-before, int64(70<<20))
				assert.InDelta(t, 100-64, len(replies), 4, "these are refused at once")
				assert.Equal(t, httpretry.ReasonBudget, <-replies)
				time.Sleep(time.Hour)
			}
		})
	}
}

func TestCallThatGivesUpOnAHeldResponseReturnsItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := with(t, answerWith(200, func() io.Reader { return io.LimitReader(zeros{}, 1<<20) }), httpretry.Policy{
			MaxElapsed: time.Minute, Backoff: second, Budget: httpretry.Budget{Ratio: httpretry.Off}, Throttle: &httpretry.Throttle{Rate: 1e-3, Key: (*http.Request).Referer},
			Classify: func(httpretry.Attempt) httpretry.Decision { return httpretry.Decision{Verdict: httpretry.Retry} },
		})
		for i := range 80 { // Each waits out its backoff, and then finds no slot.
			require.Equal(t, httpretry.ReasonThrottled, send(transport, request(t.Context(), "GET", testURL, nil, "Referer", fmt.Sprint(i))).reason)
		}
	})
}
