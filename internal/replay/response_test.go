package replay

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func responseOf(body io.Reader) *http.Response {
	return &http.Response{Header: http.Header{}, Body: &stream{Reader: body}, ContentLength: -1}
}

func TestPeekLeavesTheBodyWhole(t *testing.T) {
	pack := func(encoding string) string {
		var b bytes.Buffer
		w := map[string]io.WriteCloser{"gzip": gzip.NewWriter(&b), "deflate": zlib.NewWriter(&b)}[encoding]
		_, _ = io.WriteString(w, "hello")
		_ = w.Close()
		return b.String()
	}
	long := strings.Repeat("x", 2*MaxHeld)
	for _, rule := range []struct {
		body, encoding string
		limit          int
		want           string
	}{
		{"hello", "", 2, "he"},
		{"hello", "", 9, "hello"},
		{long, "", len(long), long[:maxPeek]},
		{pack("gzip"), "GZIP", 4, "hell"},
		{pack("deflate"), "deflate", 9, "hello"},
		{"hello", "gzip", 9, "hello"},
	} {
		resp := responseOf(strings.NewReader(rule.body))
		resp.Header.Set("Content-Encoding", rule.encoding)
		assert.Equal(t, rule.want, string(Peek(resp, rule.limit)))
		whole, err := io.ReadAll(Detach(resp).Body)
		require.NoError(t, err)
		assert.Equal(t, rule.body, string(whole))
	}
}

func TestReadAheadFailsOnlyWithinItsBytes(t *testing.T) {
	for n, want := range map[int64]error{4: nil, 5: errBoom} {
		resp := responseOf(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errBoom)))
		assert.Equal(t, want, ReadAhead(resp, n))
		got, err := io.ReadAll(resp.Body)
		assert.Equal(t, "half", string(got))
		assert.ErrorIs(t, err, errBoom)
	}
	assert.NoError(t, ReadAhead(responseOf(strings.NewReader("short")), 99))
}

func TestPrefetchIsChargedUntilTheWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Memory
		resp := responseOf(io.LimitReader(zeros{}, 3*MaxHeld))
		Prefetch(resp, &m)
		AwaitPrefetch(resp)
		assert.InEpsilon(t, MaxHeld, m.used.Load(), 0.01)
		m.Release(nil, resp)
		assert.Zero(t, m.used.Load())
		n, _ := io.Copy(io.Discard, resp.Body)
		assert.EqualValues(t, 3*MaxHeld, n)
	})
}

func TestWhoMayWait(t *testing.T) {
	var m Memory
	m.used.Store(maxMemory - firstSize)
	for length, want := range map[int64]bool{-1: true, firstSize: true, firstSize + 1: false, MaxHeld: false, MaxHeld + 1: true} {
		resp := responseOf(zeros{})
		resp.ContentLength = length
		assert.Equal(t, want, m.Admits(resp), length)
	}
	m.used.Store(2 * maxMemory)
	assert.True(t, m.Admits(nil))
}

func TestStalledPrefetchHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		resp := responseOf(nil)
		resp.Body = stubborn{slow{zeros{}, time.Minute}}
		Prefetch(resp, new(Memory))
		AwaitPrefetch(resp)
		assert.Equal(t, prefetchGrace, time.Since(start))
		assert.NotSame(t, resp, Detach(resp), "the prefetch may yet write its trailers")
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, 2*prefetchGrace, time.Since(start))
		time.Sleep(2 * time.Hour)
	})
}

func TestOnlyOneGoroutineReadsTheSource(t *testing.T) {
	for _, rule := range []struct {
		name string
		r    *recorder
		want bool
	}{
		{"idle", &recorder{limit: 9}, true},
		{"already recording", &recorder{limit: 9, recording: true}, false},
		{"passed by its cursor", &recorder{limit: 9, overrun: true}, false},
		{"ended", &recorder{limit: 9, err: io.EOF}, false},
		{"has enough", &recorder{limit: 9, tape: tape{length: 3}}, false},
	} {
		assert.Equal(t, rule.want, rule.r.want(3), rule.name)
	}
}

// trailing sets its response's trailer at its end, as net/http's bodies do.
type trailing struct{ resp *http.Response }

func (b trailing) Read([]byte) (int, error) {
	time.Sleep(time.Minute)
	b.resp.Trailer = http.Header{"Sum": {"42"}}
	return 0, io.EOF
}

func TestTrailersReachTheCopyThatTheCallerHas(t *testing.T) {
	for _, announced := range []http.Header{nil, {"Sum": nil}} {
		synctest.Test(t, func(t *testing.T) {
			resp := &http.Response{ProtoMajor: 1, TransferEncoding: []string{"chunked"}, Trailer: announced}
			resp.Body = io.NopCloser(trailing{resp})
			Prefetch(resp, new(Memory))
			callers := Detach(resp)
			require.NotSame(t, resp, callers)
			_, _ = io.ReadAll(callers.Body)
			assert.Equal(t, "42", callers.Trailer.Get("Sum"))
			assert.Same(t, resp, Detach(resp), "once the recording has ended, no copy is needed")
		})
	}
}
