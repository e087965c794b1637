package httpretry_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

const alphabet = "abcdefghijklmnopqrstuvwxyz"

var (
	errCut   = fmt.Errorf("cut: %w", syscall.ECONNRESET)
	resuming = httpretry.Policy{MaxResumes: 2, Backoff: second}
)

// file serves text as a file server does, and cuts the body after so many bytes.
// An empty header value removes that header.
func file(text, etag string, cutAfter int, header ...string) step {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		if etag != "" {
			w.Header().Set("ETag", etag)
		}
		http.ServeContent(w, req, "", time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), strings.NewReader(text))
		resp := w.Result()
		for i := 0; i < len(header); i += 2 {
			if resp.Header.Set(header[i], header[i+1]); header[i+1] == "" {
				resp.Header.Del(header[i])
			}
		}
		if cutAfter < w.Body.Len() {
			resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(w.Body, int64(cutAfter)), iotest.ErrReader(errCut)))
		}
		return resp, nil
	}
}

// without hides a request header from the server.
func without(name string, next step) step {
	return func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Del(name)
		return next(req)
	}
}

func changed(next step, change func(*http.Response)) step {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := next(req)
		change(resp)
		return resp, err
	}
}

func TestResume(t *testing.T) {
	const tag, whole, date = `"v1"`, 99, "Sat, 01 Jan 2000 00:00:00 GMT"
	upper := strings.ToUpper(alphabet)
	cut, rest := file(alphabet, tag, 5), file(alphabet, tag, whole)
	for name, tc := range map[string]struct {
		steps    []step
		header   []string
		want     string // short of the end, with the original error
		requests int
	}{
		"uncut":                               {[]step{rest}, nil, alphabet, 1},
		"progress resets":                     {[]step{cut}, nil, alphabet, 6},
		"through a 503":                       {[]step{cut, answer(503), rest}, nil, alphabet, 3},
		"after an ordinary retry":             {[]step{answer(503), cut, rest}, nil, alphabet, 3},
		"within a range":                      {[]step{cut}, []string{"Range", "bytes=10-21"}, alphabet[10:22], 3},
		"within a suffix":                     {[]step{cut}, []string{"Range", "bytes=-8"}, alphabet[18:], 2},
		"a part that leaves out the encoding": {[]step{file(alphabet, tag, 20, "Content-Encoding", "br"), rest}, nil, alphabet, 2},
		"by a date that is strong":            {[]step{file(alphabet, "", 20, "Date", date)}, nil, alphabet, 2},
		"by a date beside an unquoted ETag":   {[]step{file(alphabet, "v1", 20, "Date", date)}, nil, alphabet, 2},
		"a part that leaves out the date":     {[]step{file(alphabet, "", 5, "Date", date), file(alphabet, "", whole, "Last-Modified", "")}, nil, alphabet, 2},
		"Range ignored":                       {[]step{cut, without("Range", rest)}, nil, alphabet, 2},
		"Range ignored, and cut again":        {[]step{cut, without("Range", file(alphabet, tag, 3)), rest}, nil, alphabet, 3},
		"Range ignored, within a range":       {[]step{cut, without("Range", rest)}, []string{"Range", "bytes=10-21"}, alphabet[10:22], 2},

		"no progress":                {[]step{cut, file(alphabet, tag, 0)}, nil, "abcde", 3},
		"503s":                       {[]step{cut, answer(503)}, nil, "abcde", 3},
		"404":                        {[]step{cut, answer(404)}, nil, "abcde", 2},
		"changed":                    {[]step{cut, file(upper, `"v2"`, whole)}, nil, "abcde", 2},
		"changed, If-Range unmet":    {[]step{cut, without("If-Range", file(upper, `"v2"`, whole))}, nil, "abcde", 2},
		"another length":             {[]step{cut, file(upper+"!", tag, whole)}, nil, "abcde", 2},
		"another encoding":           {[]step{cut, file(upper, tag, whole, "Content-Encoding", "br")}, nil, "abcde", 2},
		"another start":              {[]step{cut, file(alphabet, tag, whole, "Content-Range", "bytes 4-24/26")}, nil, "abcde", 2},
		"no validator in the 206":    {[]step{cut, file(upper, tag, whole, "ETag", "")}, nil, "abcde", 2},
		"Range ignored, other bytes": {[]step{cut, without("Range", file(upper, tag, whole))}, nil, "abcde", 2},
		"another unquoted ETag":      {[]step{file(alphabet, "v1", 5, "Date", date), file(upper, "v2", whole)}, nil, "abcde", 2},

		"weak ETag":      {[]step{file(alphabet, `W/"v1"`, 5, "Date", date)}, nil, "abcde", 1},
		"weak date":      {[]step{file(alphabet, "", 5, "Date", date, "Last-Modified", date)}, nil, "abcde", 1},
		"no validator":   {[]step{file(alphabet, "", 5, "Last-Modified", "")}, nil, "abcde", 1},
		"no ranges":      {[]step{file(alphabet, tag, 5, "Accept-Ranges", "none")}, nil, "abcde", 1},
		"unknown length": {[]step{changed(cut, func(r *http.Response) { r.ContentLength = -1 })}, nil, "abcde", 1},
		"several ranges": {[]step{file(alphabet, tag, 2)}, []string{"Range", "bytes=0-1,5-6"}, "--", 1},
	} {
		virtual(t, name, func(t *testing.T) {
			base := play(tc.steps...)
			got := get(with(t, base, resuming), testURL, tc.header...)
			assert.Equal(t, tc.want, got.body)
			assert.Equal(t, tc.requests, base.count())
			if len(tc.want) <= 5 {
				assert.Same(t, errCut, got.err)
			} else {
				assert.NoError(t, got.err)
			}
		})
	}
}

func TestResumeIsObservedButIsNoNewCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		report := new(httpretry.Report)
		transport := build(t, httpretry.Config{Base: file(alphabet, `"v"`, 10), Policy: resuming})
		roundTrip(transport, request(httpretry.WithCall(t.Context(), httpretry.Call{Report: report}), "GET", testURL, nil))
		assert.Equal(t, map[string]float64{
			"calls_total successful_without_retry default": 1, "retries_total connection default": 2, "wait_seconds_total default": 2,
		}, series(t, registryOf(t, transport)))
		assert.Equal(t, 3, report.Attempts())
		assert.True(t, transport.Status().Recent[0].Resume)
	})
}

func TestResumeIsWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(file(alphabet, `"v"`, 0))
		transport := with(t, base, httpretry.Policy{MaxResumes: 2, Backoff: quick, Budget: httpretry.Budget{Reserve: 3, MaxWait: httpretry.Off}})
		for range 50 {
			assert.Same(t, errCut, get(transport, testURL).err)
		}
		assert.Less(t, base.count(), 50+2*(3+5)+1)
	})
}

func TestResumeEndsAtOnce(t *testing.T) {
	stalled := changed(file(alphabet, `"v"`, 99), func(r *http.Response) { r.Body, _ = io.Pipe() })
	for name, next := range map[string]step{"in a wait": answer(503, "Retry-After", "60"), "in a request": hang, "in a body": stalled} {
		virtual(t, "on Close "+name, func(t *testing.T) {
			resp, err := with(t, play(file(alphabet, `"v"`, 5), next), resuming).RoundTrip(request(t.Context(), "GET", testURL, nil))
			require.NoError(t, err)
			start := time.Now()
			time.AfterFunc(5*time.Second, func() { _ = resp.Body.Close() })
			_, err = io.ReadAll(resp.Body)
			require.Error(t, err)
			assert.Equal(t, 5*time.Second, time.Since(start))
		})
	}
	virtual(t, "on cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, cancel)
		got := roundTrip(with(t, file(alphabet, `"v"`, 5), resuming), request(ctx, "GET", testURL, nil))
		require.ErrorIs(t, got.err, context.Canceled)
		require.ErrorIs(t, got.err, errCut)
	})
}

func TestResumeNeverYieldsAWrongByte(t *testing.T) {
	original := string(randomBytes(300))
	other := strings.Repeat("?", 300)
	const tag = `"v1"`
	steps := rapid.Custom(func(t *rapid.T) step {
		cut, shift := rapid.IntRange(0, 320).Draw(t, "cut"), rapid.IntRange(-3, 3).Draw(t, "shift")
		honest := file(original, tag, cut)
		asking := func(format func(start int) string) step {
			return func(req *http.Request) (*http.Response, error) {
				var start int
				_, _ = fmt.Sscanf(req.Header.Get("Range"), "bytes=%d-", &start)
				req = req.Clone(req.Context())
				req.Header.Set("Range", format(start))
				return honest(req)
			}
		}
		return rapid.SampledFrom([]step{
			honest, honest, honest, answer(503), answer(416), fail(io.EOF),
			file(other, `"v2"`, cut),
			without("If-Range", file(other, `"v2"`, cut)),
			without("If-Range", file(other, `W/`+tag, cut)),
			without("If-Range", file(other, "", cut)),
			without("Range", honest),
			without("Range", file(other, `"v2"`, cut)),
			file(other+"more", tag, cut),
			file(other, tag, cut, "Content-Encoding", "gzip"),
			changed(file(other, tag, cut), func(r *http.Response) { r.Uncompressed = true }),
			changed(honest, func(r *http.Response) { r.Body = io.NopCloser(io.LimitReader(r.Body, int64(cut/2))) }),
			changed(honest, func(r *http.Response) { r.Body = io.NopCloser(io.MultiReader(r.Body, strings.NewReader(other))) }),
			changed(honest, func(r *http.Response) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader(other)), 301 }),
			asking(func(start int) string { return fmt.Sprintf("bytes=%d-", start+shift) }),
			asking(func(start int) string { return fmt.Sprintf("bytes=%d-%d", start, start+cut/4) }),
		}).Draw(t, "server")
	})
	rapid.Check(t, func(t *rapid.T) {
		start, end := 0, 300
		var header []string
		if rapid.Bool().Draw(t, "ranged") {
			start = rapid.IntRange(0, 299).Draw(t, "start")
			end = rapid.IntRange(start+1, 300).Draw(t, "end")
			header = []string{"Range", fmt.Sprintf("bytes=%d-%d", start, end-1)}
		}
		script := append([]step{file(original, tag, rapid.IntRange(0, 100).Draw(t, "first cut"))}, rapid.SliceOfN(steps, 1, 8).Draw(t, "steps")...)
		rapid.SyncTest(t, func(t *rapid.T) {
			got := get(with(t, play(script...), httpretry.Policy{MaxResumes: 3}), testURL, header...)
			require.True(t, strings.HasPrefix(original[start:end], got.body))
			require.True(t, got.err != nil || len(got.body) == end-start, "short, and no error")
		})
	})
}

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 5-25/26", "bytes 5-9/26", "bytes 5-4/26", "bytes */26", "bytes 5-25/*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, contentRange string) {
		synctest.Test(t, func(t *testing.T) {
			next := changed(file(alphabet, `"v"`, 99, "Content-Range", contentRange), func(r *http.Response) { r.ContentLength = -1 })
			got := get(with(t, play(file(alphabet, `"v"`, 5), next), resuming), testURL)
			require.True(t, strings.HasPrefix(alphabet, got.body))
			require.Equal(t, got.err == nil, got.body == alphabet)
		})
	})
}

// A cuttingWriter breaks the connection after so many bytes.
type cuttingWriter struct {
	http.ResponseWriter
	left int64
	sent *atomic.Int64
}

func (w *cuttingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(int64(len(p)), w.left)])
	w.sent.Add(int64(n))
	if w.left -= int64(n); w.left == 0 {
		flush(w.ResponseWriter)
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// A pattern repeats a block of prime length, so a shifted part would show.
type pattern []byte

func (b pattern) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		n += copy(p[n:], b[(offset+int64(n))%int64(len(b)):])
	}
	return n, nil
}

func TestLargeDownloadCutTenTimes(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		size := int64(1 << 30)
		if http2 {
			size = 64 << 20 // TLS is slow under the race detector
		}
		content := pattern(randomBytes(1_000_003))
		var sent atomic.Int64
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request, n int) {
			w.Header().Set("ETag", `"v1"`)
			cutting := &cuttingWriter{w, size/11 + 1, &sent}
			if n > 10 {
				cutting.left = size
			}
			http.ServeContent(cutting, r, "", time.Time{}, io.NewSectionReader(content, 0, size))
		})
		want, got := crc32.NewIEEE(), crc32.NewIEEE()
		_, _ = io.Copy(want, io.NewSectionReader(content, 0, size))

		used := allocated(func() {
			resp, err := with(t, s.base, httpretry.Policy{MaxResumes: 1, Backoff: quick}).RoundTrip(request(t.Context(), "GET", s.URL, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			_, err = io.Copy(got, resp.Body)
			require.NoError(t, err)
		})
		assert.Equal(t, want.Sum32(), got.Sum32())
		assert.EqualValues(t, 11, s.requests.Load())
		assert.Less(t, sent.Load(), size+size/100)
		if !http2 { // whose buffers churn under the race detector
			assert.Less(t, used, uint64(8<<20))
		}
	})
}

func TestDecompressedBodyIsNotResumed(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = z.Write(randomBytes(100_000))
	require.NoError(t, z.Close())
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("ETag", `"v1"`)
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Content-Length", fmt.Sprint(packed.Len()))
		_, _ = w.Write(packed.Bytes()[:50_000])
	})
	require.ErrorIs(t, get(with(t, s.base, resuming), s.URL).err, io.ErrUnexpectedEOF)
	assert.EqualValues(t, 1, s.requests.Load())
}

func TestResumeKeepsAnErrorAtTheVeryEnd(t *testing.T) {
	checked := changed(file(alphabet, `"v"`, 99), func(r *http.Response) { r.Body = io.NopCloser(io.MultiReader(r.Body, iotest.ErrReader(errBoom))) })
	assert.Equal(t, errBoom, get(with(t, checked, resuming), testURL).err)
}

func TestResumeDoesNotRepeatALowerLayersPOST(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := play(file(alphabet, `"v"`, 5), fail(&url.Error{Op: "Post", URL: "https://auth.test/token", Err: io.EOF}))
		assert.Same(t, errCut, get(with(t, base, resuming), testURL).err)
		assert.Equal(t, 2, base.count())
	})
}

func TestAnSDKsRetryIsStillResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, alphabet, get(with(t, file(alphabet, `"v"`, 5), resuming), testURL, "X-Stainless-Retry-Count", "1").body)
	})
}

func TestEventSaysWhyADownloadWasNotResumed(t *testing.T) {
	const tag = `"v1"`
	cut := file(alphabet, tag, 5)
	for want, cases := range map[httpretry.Reason][][]step{
		httpretry.ReasonNoValidator: {{file(alphabet, `W/"v1"`, 5)}, {cut, file(alphabet, tag, 99, "ETag", "", "Last-Modified", "")}},
		httpretry.ReasonNoRanges:    {{file(alphabet, tag, 5, "Accept-Ranges", "none")}, {cut, without("Range", cut)}},
		httpretry.ReasonChanged:     {{cut, file(alphabet, `"v2"`, 99)}},
		httpretry.ReasonAttempts:    {{cut, answer(503)}},
	} {
		for _, steps := range cases {
			virtual(t, string(want), func(t *testing.T) {
				var last httpretry.Event
				get(build(t, httpretry.Config{Base: play(steps...), Policy: resuming, OnEvent: lastEvent(&last)}), testURL)
				assert.Equal(t, httpretry.EventBodyFailed, last.Kind)
				assert.Equal(t, want, last.Reason)
			})
		}
	}
}

func TestResumedDownloadKeepsItsTrailers(t *testing.T) {
	for name, tc := range map[string]struct {
		cutAfter  int64
		announced string
	}{
		"announced":               {5, "Sum"},
		"not announced":           {5, ""},
		"cut after the last byte": {int64(len(alphabet)), "Sum"},
	} {
		virtual(t, name, func(t *testing.T) {
			server := wire.New(t).Serve("api.test", wire.HTTP2, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("ETag", `"v"`)
				if tc.announced != "" {
					w.Header().Set("Trailer", tc.announced)
				}
				if r.Header.Get("Range") == "" {
					w = &cuttingWriter{w, tc.cutAfter, new(atomic.Int64)}
				}
				http.ServeContent(w, r, "", time.Time{}, strings.NewReader(alphabet))
				w.Header().Set(http.TrailerPrefix+"Sum", "42")
				w.Header().Set(http.TrailerPrefix+"Content-Digest", "of this part")
			})
			transport := server.Attach(with(t, &http.Transport{}, resuming))
			resp, err := transport.RoundTrip(request(t.Context(), "GET", server.URL, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, alphabet, string(body))
			assert.Equal(t, http.Header{"Sum": {"42"}}, resp.Trailer)
		})
	}
}
