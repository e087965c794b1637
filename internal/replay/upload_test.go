package replay

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errBoom = errors.New("boom")

// A stream hides its reader's type, and counts calls to Close.
type stream struct {
	io.Reader
	closes   atomic.Int32
	closeErr error
}

func streamOf(text string) *stream { return &stream{Reader: strings.NewReader(text)} }

func (s *stream) Close() error {
	s.closes.Add(1)
	if c, ok := s.Reader.(io.Closer); ok {
		_ = c.Close()
	}
	return s.closeErr
}

type seekingStream struct {
	*stream
	io.Seeker
}

type watcher struct{ ends, closes atomic.Int32 }

func (*watcher) BeforeRead(n int) int { return n }
func (w *watcher) AfterClose()        { w.closes.Add(1) }

func (w *watcher) AfterRead(_ int, last bool) {
	if last {
		w.ends.Add(1)
	}
}

// A rig is one call's upload, and the request of its latest attempt.
type rig struct {
	*Upload
	memory  Memory
	watcher watcher
	callers *http.Request
	req     *http.Request
	body    *Body
}

func newRig(req *http.Request, limit int64) *rig {
	r := &rig{callers: req}
	r.Upload = NewUpload(req, false, limit, &r.memory)
	r.attach()
	return r
}

func (r *rig) attach() {
	r.req = new(*r.callers)
	r.body = r.Attach(r.req, &r.watcher)
}

// retry returns what the next attempt sends, or the error that stops it.
func (r *rig) retry() (string, error) {
	if err := r.Reopen(); err != nil {
		return "", err
	}
	r.attach()
	sent, err := io.ReadAll(r.req.Body)
	return string(sent), err
}

func read(t *testing.T, r io.Reader, n int) {
	t.Helper()
	_, err := io.ReadFull(r, make([]byte, n))
	require.NoError(t, err)
}

// withGetBody returns a request with a first body, and a GetBody that gives the others in turn.
func withGetBody(bodies ...io.ReadCloser) *http.Request {
	return &http.Request{Body: bodies[0], GetBody: func() (io.ReadCloser, error) {
		if len(bodies) == 1 {
			return nil, errBoom
		}
		bodies = bodies[1:]
		return bodies[0], nil
	}}
}

func inMemory(text string) io.ReadCloser { return io.NopCloser(strings.NewReader(text)) }

func TestARetrySendsTheSameBytesOrFails(t *testing.T) {
	const all = -1
	for _, rule := range []struct {
		name   string
		read   int // bytes of "pay 10" that the first attempt takes
		second string
		ok     bool
	}{
		{"the same", all, "pay 10", true},
		{"other bytes", all, "pay 99", false},
		{"fewer", all, "pay 1", false},
		{"more", all, "pay 100", false},
		{"none", all, "", false},
		{"the same start", 3, "pay 10", true},
		{"another start", 3, "put 10", false},
		{"less than the start", 3, "pa", false},
		{"more after an end that was not seen", 6, "pay 100", true},
	} {
		for kind, wrap := range map[string]func(string) io.ReadCloser{
			"in memory":     inMemory,
			"a stream":      func(s string) io.ReadCloser { return streamOf(s) },
			"byte by byte":  func(s string) io.ReadCloser { return io.NopCloser(iotest.OneByteReader(strings.NewReader(s))) },
			"EOF with data": func(s string) io.ReadCloser { return io.NopCloser(iotest.DataErrReader(strings.NewReader(s))) },
		} {
			for _, byNetHTTP := range []bool{false, true} {
				r := newRig(withGetBody(streamOf("pay 10"), wrap(rule.second)), 0)
				if rule.read == all {
					_, _ = io.ReadAll(r.req.Body)
				} else {
					read(t, r.req.Body, rule.read)
				}
				var sent string
				var err error
				if byNetHTTP {
					_ = r.req.Body.Close()
					body, _ := r.req.GetBody()
					var b []byte
					b, err = io.ReadAll(body)
					sent = string(b)
				} else {
					sent, err = r.retry()
				}
				if rule.ok {
					assert.NoError(t, err, rule.name, kind)
					assert.Equal(t, rule.second, sent, rule.name, kind)
				} else {
					assert.ErrorIs(t, err, errBodyChanged, rule.name, kind)
					assert.NotEqual(t, "pay 99", sent, "the last bytes are withheld")
				}
			}
		}
	}
}

func TestBodiesInMemory(t *testing.T) {
	for _, size := range []int{maxUntracked, maxUntracked + 1} {
		text := strings.Repeat("x", size)
		r := newRig(withGetBody(inMemory(text), inMemory(text), inMemory(text[1:]+"y")), 0)
		assert.Equal(t, size > maxUntracked, r.body != nil, "only a large one has a reader")
		read(t, r.req.Body, 1)
		assert.True(t, r.body.Unread(), "it can always be sent again")
		for _, open := range []func() (io.ReadCloser, error){r.req.GetBody, r.Again} {
			body, err := open()
			require.NoError(t, err)
			assert.NoError(t, iotest.TestReader(body, []byte(text)), "a resend does not depend on the caller's GetBody")
		}
		sent, err := r.retry()
		require.NoError(t, err)
		assert.Equal(t, text, sent)
		_, err = r.retry()
		assert.ErrorIs(t, err, errBodyChanged)
	}

	r := newRig(withGetBody(inMemory("pay 10"), inMemory("pay 99")), 0)
	_, err := r.retry()
	assert.ErrorIs(t, err, errBodyChanged, "even if the first attempt read nothing")
}

func TestRequestThatIsSentASecondTime(t *testing.T) {
	for _, again := range []io.ReadCloser{inMemory("pay"), streamOf("pay")} {
		req := withGetBody(inMemory(""), again)
		req.ContentLength = 3
		sent, _ := io.ReadAll(newRig(req, 0).req.Body)
		assert.Equal(t, "pay", string(sent))
	}
	for _, req := range []*http.Request{
		withGetBody(inMemory(""), nil),
		{Body: inMemory(""), GetBody: func() (io.ReadCloser, error) { return streamOf("bad"), errBoom }},
	} {
		req.ContentLength = 3
		sent, _ := io.ReadAll(newRig(req, 0).req.Body)
		assert.Empty(t, sent, "net/http will refuse it for its length")
	}
	sent, _ := io.ReadAll(newRig(withGetBody(inMemory(""), inMemory("stale")), 0).req.Body)
	assert.Empty(t, sent, "a body that states no length may be empty")
}

func TestWhatBreaksAnUpload(t *testing.T) {
	for _, rule := range []struct {
		name   string
		body   io.Reader
		length int64
		broken bool
	}{
		{"nothing", strings.NewReader("pay"), 3, false},
		{"an unknown length", strings.NewReader("pay"), 0, false},
		{"an error", iotest.ErrReader(errBoom), 0, true},
		{"too few bytes", strings.NewReader("pay"), 4, true},
		{"too many", strings.NewReader("pay"), 2, true},
	} {
		r := newRig(&http.Request{Body: &stream{Reader: rule.body}, ContentLength: rule.length}, 9)
		_, _ = io.ReadAll(r.req.Body)
		assert.Equal(t, rule.broken, r.Failed(), rule.name)
		assert.Equal(t, rule.broken, r.Reopen() != nil, rule.name)
	}
	for _, bodies := range [][]io.ReadCloser{{streamOf("pay")}, {streamOf("pay"), nil}} {
		r := newRig(withGetBody(bodies...), 0)
		read(t, r.req.Body, 1)
		assert.ErrorIs(t, r.Reopen(), errNoReplay, "GetBody fails, or gives no body")
	}
}

func TestStreamThatWasClosedUnread(t *testing.T) {
	begin := func() (*rig, *stream) {
		body := streamOf("fresh")
		r := newRig(withGetBody(body, streamOf("stale"), streamOf("stale")), 0)
		require.NoError(t, r.req.Body.Close())
		_, err := r.req.Body.Read(make([]byte, 1))
		require.ErrorIs(t, err, http.ErrBodyReadAfterClose)
		assert.Zero(t, body.closes.Load())
		assert.EqualValues(t, 1, r.watcher.closes.Load())
		return r, body
	}
	for name, next := range map[string]func(*rig) (io.ReadCloser, error){
		"goes to net/http's resend": func(r *rig) (io.ReadCloser, error) { return r.req.GetBody() },
		"goes to ours":              func(r *rig) (io.ReadCloser, error) { return r.Again() },
		"can be revived":            func(r *rig) (io.ReadCloser, error) { r.body.Revive(); return r.req.Body, nil },
		"goes to a retry":           func(r *rig) (io.ReadCloser, error) { err := r.Reopen(); r.attach(); return r.req.Body, err },
	} {
		r, body := begin()
		again, err := next(r)
		require.NoError(t, err)
		sent, _ := io.ReadAll(again)
		assert.Equal(t, "fresh", string(sent), name)
		assert.False(t, r.body.Unread())
		r.Finish(false)
		assert.EqualValues(t, 1, body.closes.Load(), name)
	}

	r, _ := begin()
	r.body.Revive()
	assert.True(t, r.body.Sending())
	_, _ = io.ReadAll(r.req.Body)
	assert.False(t, r.body.Sending(), "net/http will not close it a second time")

	r, body := begin()
	r.body.Abort()
	r.body.Revive()
	assert.False(t, r.body.Sending(), "an attempt that is over stays over")
	r.Finish(true)
	assert.EqualValues(t, 1, body.closes.Load())

	body = streamOf("pay")
	r = newRig(withGetBody(body, streamOf("pay"), streamOf("pay")), 0)
	side, _ := r.req.GetBody()
	read(t, side, 1)
	_ = r.req.Body.Close()
	require.NoError(t, r.Reopen())
	assert.EqualValues(t, 1, body.closes.Load(), "it is not sent on, since the other reader may have moved it")
}

// slow takes d over each Read.
type slow struct {
	io.Reader
	d time.Duration
}

func (s slow) Read(p []byte) (int, error) {
	time.Sleep(s.d)
	return s.Reader.Read(p)
}

func TestEveryReaderLetsGoBeforeTheSourceIsOpened(t *testing.T) {
	for _, fromGetBody := range []bool{false, true} {
		for takes, want := range map[time.Duration]error{ReaderGrace / 2: nil, 2 * ReaderGrace: errNoReplay} {
			synctest.Test(t, func(t *testing.T) {
				shared := strings.NewReader("pay 10")
				open := func() (io.ReadCloser, error) {
					_, err := shared.Seek(0, io.SeekStart)
					return io.NopCloser(slow{shared, takes}), err
				}
				first, _ := open()
				r := newRig(&http.Request{Body: first, GetBody: open}, 0)
				body := r.req.Body
				if fromGetBody {
					body, _ = r.req.GetBody()
				}
				done := make(chan error)
				go func() {
					_, err := body.Read(make([]byte, 2))
					done <- err
				}()
				synctest.Wait()
				stale := r.req.GetBody
				sent, err := r.retry()
				assert.Equal(t, want, err)
				if want == nil {
					assert.Equal(t, "pay 10", sent)
				}
				assert.ErrorIs(t, <-done, http.ErrBodyReadAfterClose)
				_, err = stale()
				assert.ErrorIs(t, err, errNoReplay, "an attempt that is over cannot open the source")
			})
		}
	}
}

func TestReadThatEndsAfterItsCloseIsChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(withGetBody(streamOf("pay"), &stream{Reader: slow{strings.NewReader("put"), time.Millisecond}}), 0)
		read(t, r.req.Body, 3)
		require.NoError(t, r.Reopen())
		r.attach()
		time.AfterFunc(time.Millisecond/2, r.body.Abort)
		_, err := r.req.Body.Read(make([]byte, 3))
		assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
		synctest.Wait()
		assert.True(t, r.Failed())
	})
}

func TestRecordings(t *testing.T) {
	for _, rule := range []struct {
		name                string
		size, read          int
		limit, stated       int64
		replayable, charged bool
	}{
		{"one that just fits", 100, 100, 100, 0, true, true},
		{"with a stated length", 100, 100, 100, 100, true, true},
		{"one byte more", 101, 101, 100, 0, false, true},
		{"a long one whose start fits", 5000, 100, 100, 0, true, true},
		{"one that states too long a length", 101, 1, 100, 101, false, false},
		{"one that grows", 3 << 20, 3 << 20, 4 << 20, 0, true, true},
		{"none", 1, 1, 0, 0, false, false},
		{"none, but nothing was read", 1, 0, 0, 0, true, false},
	} {
		text := strings.Repeat("0123456789", rule.size/10+1)[:rule.size]
		body := streamOf(text)
		r := newRig(&http.Request{Body: body, ContentLength: rule.stated}, rule.limit)
		assert.True(t, r.Recorded())
		assert.Nil(t, r.req.GetBody)
		read(t, r.req.Body, rule.read)
		assert.Equal(t, rule.charged, r.memory.used.Load() > 0, rule.name)
		require.Equal(t, rule.replayable, r.Replayable(), rule.name)
		if sent, err := r.retry(); rule.replayable {
			require.NoError(t, err)
			assert.Equal(t, text, sent, rule.name)
		}
		r.Finish(false)
		assert.Zero(t, r.memory.used.Load(), rule.name)
		assert.Eventually(t, func() bool { return body.closes.Load() == 1 }, time.Second, time.Millisecond, rule.name)
	}
}

func TestRecordingKeepsTheChunksOfItsStream(t *testing.T) {
	r := newRig(&http.Request{Body: io.NopCloser(io.MultiReader(strings.NewReader("one"), strings.NewReader("three")))}, 99)
	for _, want := range []int{3, 5} {
		n, _ := r.req.Body.Read(make([]byte, 99))
		assert.Equal(t, want, n)
	}
}

func TestRecordingsShareTheirMemory(t *testing.T) {
	for _, rule := range []struct {
		name          string
		used, sending int64
		size          int
		recorded      bool
	}{
		{"with room", maxMemory - 1<<20, 0, 100 << 10, true},
		{"without", maxMemory, 0, 1, false},
		{"a large one among large ones", maxSending, maxSending, 100 << 10, false},
		{"one that would pass their share", maxSending - 1000, maxSending - 1000, 100 << 10, false},
		{"a small one among them", maxSending, maxSending, 10 << 10, true},
		{"one above the bound, alone", 0, 0, maxMemory + 1, true},
	} {
		body := io.LimitReader(zeros{}, int64(rule.size))
		r := newRig(&http.Request{Body: io.NopCloser(body), ContentLength: int64(rule.size)}, 2*maxMemory)
		r.memory.used.Store(rule.used)
		r.memory.sending.Store(rule.sending)
		n, err := io.Copy(io.Discard, r.req.Body)
		require.NoError(t, err)
		assert.EqualValues(t, rule.size, n, "it is sent whole either way")
		assert.Equal(t, rule.recorded, r.Replayable(), rule.name)
		assert.Equal(t, !rule.recorded, r.Starved(), rule.name)

		r.memory.Hold(r.Upload, nil)
		assert.Equal(t, rule.sending, r.memory.sending.Load(), "a call that waits is not sending")
		r.memory.Release(r.Upload, nil)
		r.Finish(true)
		assert.Equal(t, []int64{rule.used, rule.sending}, []int64{r.memory.used.Load(), r.memory.sending.Load()}, rule.name)
	}
}

func TestLargeUploadTakesNoBlockFromTheSmallOnes(t *testing.T) {
	r := newRig(&http.Request{Body: io.NopCloser(zeros{}), ContentLength: 1 << 20}, 2<<20)
	r.memory.used.Store(maxSending)
	r.memory.sending.Store(maxSending)
	_, err := r.req.Body.Read(make([]byte, 1))
	require.NoError(t, err)
	assert.EqualValues(t, maxSending, r.memory.used.Load())
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// seekFunc answers every Seek.
type seekFunc func(offset int64, whence int) (int64, error)

func (f seekFunc) Seek(offset int64, whence int) (int64, error) { return f(offset, whence) }

func TestSeekIsTheLastResort(t *testing.T) {
	for _, rule := range []struct {
		name  string
		limit int64
		seek  func(*strings.Reader) seekFunc
		ok    bool
	}{
		{"a recording needs none", 99, func(*strings.Reader) seekFunc { return nil }, true},
		{"a real one", 2, func(r *strings.Reader) seekFunc { return r.Seek }, true},
		{"one that does nothing", 2, func(*strings.Reader) seekFunc { return func(int64, int) (int64, error) { return 0, nil } }, false},
		{"one that only tells", 2, func(r *strings.Reader) seekFunc {
			return func(int64, int) (int64, error) { return r.Seek(0, io.SeekCurrent) }
		}, false},
		{"one that goes anywhere", 2, func(*strings.Reader) seekFunc { return func(at int64, _ int) (int64, error) { return at, nil } }, false},
		{"one that fails", 2, func(*strings.Reader) seekFunc { return func(int64, int) (int64, error) { return 99, errBoom } }, false},
	} {
		for _, skip := range []string{"", "skip"} {
			text := strings.NewReader(skip + "pay 10")
			read(t, text, len(skip))
			body := seekingStream{&stream{Reader: text}, rule.seek(text)}
			r := newRig(&http.Request{Body: body}, rule.limit)
			_, _ = io.ReadAll(r.req.Body)
			_ = r.req.Body.Close()
			for range 2 {
				sent, err := r.retry()
				assert.Equal(t, rule.ok, err == nil && sent == "pay 10", rule.name)
				assert.Equal(t, rule.ok, !errors.Is(err, errNoReplay), rule.name)
			}
			r.Finish(false)
			assert.EqualValues(t, 1, body.closes.Load())
			assert.False(t, r.Replayable())
		}
	}
}

func TestFiles(t *testing.T) {
	open := func() (*rig, string) {
		name := filepath.Join(t.TempDir(), "body")
		require.NoError(t, os.WriteFile(name, []byte("skippay 10"), 0o600))
		f, err := os.Open(name)
		require.NoError(t, err)
		read(t, f, 4)
		r := newRig(&http.Request{Body: f, ContentLength: 6}, 0)
		t.Cleanup(func() { r.Finish(false) })
		return r, name
	}
	touch := func(name string) { require.NoError(t, os.Chtimes(name, time.Time{}, time.Unix(1, 0))) }

	r, name := open()
	read(t, r.req.Body, 2)
	sent, err := r.retry()
	require.NoError(t, err)
	assert.Equal(t, "pay 10", sent)
	touch(name)
	assert.False(t, r.Replayable(), "its time has changed")

	r, name = open()
	info, _ := os.Stat(name)
	require.NoError(t, os.Truncate(name, 9))
	require.NoError(t, os.Chtimes(name, time.Time{}, info.ModTime()))
	assert.False(t, r.Replayable(), "its size has changed")

	r, name = open()
	touch(name)
	_, err = io.ReadAll(r.req.Body)
	require.NoError(t, err, "a first attempt reads it as net/http would")

	r, name = open()
	require.NoError(t, r.Reopen())
	r.attach()
	touch(name)
	read(t, r.req.Body, 5)
	_, err = r.req.Body.Read(make([]byte, 1))
	assert.ErrorIs(t, err, errBodyChanged, "a retry withholds the end of one that has changed meanwhile")

	pipe, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	defer pipe.Close()
	assert.Nil(t, newSectionSource(pipe, pipe))
	device, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer device.Close()
	assert.Nil(t, newSectionSource(device, device), "it can seek, but is no regular file")
}

func TestTrailersBelongToTheirAttempt(t *testing.T) {
	callers := http.Header{"Sum": nil}
	r := newRig(&http.Request{Body: streamOf("pay"), Trailer: callers}, 9)
	read(t, r.req.Body, 3)
	callers.Set("Sum", "42")
	require.NoError(t, r.Reopen())
	r.attach()
	read(t, r.req.Body, 3)
	assert.Equal(t, http.Header{"Sum": nil}, r.req.Trailer, "the producer may still be writing the caller's")
	assert.Zero(t, r.watcher.ends.Load())
	_, _ = io.ReadAll(r.req.Body)
	assert.Equal(t, callers, r.req.Trailer)
	assert.EqualValues(t, 1, r.watcher.ends.Load())
	assert.True(t, r.body.Sending(), "its Close may yet fail")
}

func TestWhenTheCallersBodyIsClosed(t *testing.T) {
	begin := func() (*rig, *stream) {
		pipe, _ := io.Pipe()
		body := &stream{Reader: pipe}
		r := newRig(&http.Request{Body: body}, 99)
		go func() { _, _ = io.Copy(io.Discard, r.req.Body) }()
		synctest.Wait()
		return r, body
	}
	closes := func(body *stream) int32 {
		time.Sleep(time.Minute)
		return body.closes.Load()
	}
	synctest.Test(t, func(t *testing.T) {
		r, body := begin()
		r.body.Abort()
		assert.Zero(t, closes(body), "a retry may need it")
		r.Finish(true)
		assert.EqualValues(t, 1, closes(body))

		r, body = begin()
		r.Finish(true)
		assert.Zero(t, closes(body), "the upload may outlast the response's headers")
		_ = r.req.Body.Close()
		assert.EqualValues(t, 1, closes(body))

		r, body = begin()
		r.body.Cancel()
		assert.EqualValues(t, 1, closes(body))

		body = streamOf("pay")
		NewUpload(withGetBody(body), false, 0, nil).Finish(false)
		assert.EqualValues(t, 1, body.closes.Load(), "no attempt was made")

		pipe, _ := io.Pipe()
		body = &stream{Reader: pipe}
		r = newRig(&http.Request{Body: seekingStream{stream: body}}, 0)
		go func() { _, _ = io.Copy(io.Discard, r.req.Body) }()
		synctest.Wait()
		r.body.Abort()
		assert.EqualValues(t, 1, closes(body), "nothing else would end its Read")
	})
}

// stubborn takes an hour to close, as a server's request body may.
type stubborn struct{ io.Reader }

func (stubborn) Close() error {
	time.Sleep(time.Hour)
	return nil
}

func TestNobodyWaitsForAPartlyReadBodyToClose(t *testing.T) {
	for _, req := range []*http.Request{{Body: stubborn{bytes.NewBufferString("pay")}}, withGetBody(stubborn{bytes.NewBufferString("pay")})} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			r := newRig(req, 99)
			read(t, r.req.Body, 1)
			r.Finish(false)
			assert.Zero(t, time.Since(start))
			time.Sleep(2 * time.Hour)
		})
	}
}

func TestErrorOfCloseReachesTheBaseTransport(t *testing.T) {
	r := newRig(&http.Request{Body: &stream{Reader: strings.NewReader("half"), closeErr: errBoom}}, 99)
	_, _ = io.ReadAll(r.req.Body)
	assert.ErrorIs(t, r.req.Body.Close(), errBoom)
	assert.False(t, r.Replayable())
}

func TestBodyThatNetHTTPDropsIsNotSending(t *testing.T) {
	dropped := streamOf("pay")
	r := newRig(withGetBody(streamOf("pay"), dropped, streamOf("pay")), 0)
	assert.True(t, r.body.Sending())
	read(t, r.req.Body, 1)
	_ = r.req.Body.Close()
	_, _ = r.req.GetBody()
	last, _ := r.req.GetBody()
	assert.True(t, r.body.Sending())
	_ = last.Close()
	assert.False(t, r.body.Sending())
	r.body.Abort()
	assert.EqualValues(t, 1, dropped.closes.Load())

	r = newRig(withGetBody(streamOf("pay"), streamOf("pay")), 0)
	signed, _ := r.req.GetBody()
	_, _ = io.ReadAll(signed)
	read(t, r.req.Body, 1)
	assert.True(t, r.body.Sending())
	_ = r.req.Body.Close()
	assert.False(t, r.body.Sending(), "a signer's copy was left open")
}

func TestNoBodyIsNoUpload(t *testing.T) {
	assert.Nil(t, NewUpload(&http.Request{}, false, 9, nil))
	assert.Nil(t, NewUpload(&http.Request{Body: http.NoBody}, false, 9, nil))
}

func TestEarlyAnswerFreesOnlyWhatHasBeenSent(t *testing.T) {
	for sentAgain, freed := range map[int]bool{0: false, 2: false, 4: true} {
		r := newRig(&http.Request{Body: streamOf("pay 10")}, 99)
		read(t, r.req.Body, 4)
		require.NoError(t, r.Reopen())
		r.attach()
		read(t, r.req.Body, sentAgain)
		r.Finish(true)
		assert.Equal(t, freed, r.recorder().size() == 0)
		rest, err := io.ReadAll(r.req.Body)
		require.NoError(t, err)
		assert.Equal(t, "pay 10"[sentAgain:], string(rest))
	}

	// These bytes are recorded after the cursor had caught up, and before it takes them.
	rec := new(recorder).load(streamOf("pay 10"), 99, 0)
	c, _ := rec.open()
	read(t, c, 2)
	rec.recordOneRead(2)
	rec.release()
	rest, _ := io.ReadAll(c)
	assert.Equal(t, "y 10", string(rest))
}

func TestRecordingThatIsFullCanStillSeeItsEnd(t *testing.T) {
	r := newRig(&http.Request{Body: streamOf("pay")}, 3)
	_, _ = io.ReadAll(r.req.Body)
	assert.True(t, r.Replayable())
}
