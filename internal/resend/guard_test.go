package resend

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/conns"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/origin"
	"github.com/httpretry/httpretry/internal/testkit/wire"
)

type fakeConn struct {
	net.Conn
	closed bool
}

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

// A rig plays net/http's part: it calls a Guard's hooks as a script says.
type rig struct {
	guard     Guard
	protocols Protocols
	resets    atomic.Uint64
	req       *http.Request
	hooks     *httptrace.ClientTrace
	ctx       context.Context
	conns     map[string]*fakeConn

	read, retired bool // the body has been read; every reused connection is retired
	sends         int
	exclusive     bool // the last send was to an HTTP/1 connection
	revivals      int
	waits         []time.Duration // of each resend that Again allowed
}

func (r *rig) Unread() bool                            { return !r.read }
func (r *rig) Revive()                                 { r.revivals++ }
func (r *rig) Retired(info httptrace.GotConnInfo) bool { return r.retired && info.Reused }

func (r *rig) Sending(_ httptrace.GotConnInfo, exclusive bool) {
	r.sends++
	r.exclusive = exclusive
}

// newRig takes words that describe the attempt. Without any, it is a safe GET to an
// origin of unknown protocol, behind a wrapper.
func newRig(t *testing.T, words string) *rig {
	t.Helper()
	r := &rig{conns: map[string]*fakeConn{}}
	has := func(word string) bool { return strings.Contains(" "+words+" ", " "+word+" ") }
	var body io.Reader
	if has("body") {
		body = strings.NewReader("pay")
	}
	var err error
	r.req, err = http.NewRequest(http.MethodGet, "http://api.test", body)
	require.NoError(t, err)
	if has("https") {
		r.req.URL.Scheme = "https"
	}
	a := Attempt{Origin: origin.Hash(r.req.URL), Body: r, Conns: r, Unsafe: has("unsafe"), Writes: has("unsafe") || has("PUT")}
	for _, method := range []string{"POST", "PUT"} {
		if has(method) {
			r.req.Method = method
		}
	}
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if has(name) {
			r.req.Header.Set(name, "k")
		}
	}
	if has("pool") || has("own") {
		a.Pool = &http.Transport{Protocols: new(http.Protocols)}
		a.Pool.Protocols.SetUnencryptedHTTP2(has("h2c"))
	}
	if has("proxy") {
		a.Pool.Proxy = http.ProxyURL(&url.URL{Host: "proxy.test"})
	}
	if has("direct") {
		a.Pool.Proxy = http.ProxyURL(nil)
	}
	if has("own") {
		a.Resets = &r.resets
		r.resets.Store(7)
	}
	for word, major := range map[string]int{"h1": 1, "h2": 2} {
		if has(word) {
			r.protocols.learn(a.Origin, unknown, &http.Response{ProtoMajor: major})
		}
	}
	r.read = has("read")
	r.retired = has("retired")
	r.ctx, a.Cancel = context.WithCancelCause(t.Context())
	r.hooks = httptrace.ContextClientTrace(r.guard.Start(r.ctx, &r.protocols, r.req, a))
	return r
}

var scriptErrors = map[string]error{
	"refused": errors.New("http2: Transport: cannot retry err [stream error: stream ID 1; REFUSED_STREAM] after Request.Body was written"),
	"reset":   errors.New("http2: Transport: cannot retry err [stream error: stream ID 1; PROTOCOL_ERROR] after Request.Body was written"),
	"rewind":  errors.New("net/http: cannot rewind body after connection loss"),
	"dial":    &net.OpError{Op: "dial", Err: io.EOF},
	"proxy":   &net.OpError{Op: "proxyconnect", Err: io.EOF},
	"read":    &net.OpError{Op: "read", Err: io.EOF},
	"tunnel":  neterr.ProxyError(503),
	"eof":     io.EOF,
}

// play runs a script, and ends the attempt with the last error that the script names.
// "new:a", "old:a" and "idle:a" ask for a connection and get the one named a.
func (r *rig) play(script string) Findings {
	err := io.EOF
	for word := range strings.FieldsSeq(script) {
		time.Sleep(time.Millisecond)
		verb, name, _ := strings.Cut(word, ":")
		switch verb {
		case "ask":
			r.hooks.GetConn(name + ".test:80")
		case "slow": // The goroutine stalls between taking an idle connection and calling the hook.
			r.hooks.GetConn("api.test:80")
			time.Sleep(2 * time.Hour)
			r.offer("idle", name)
		case "new", "old", "idle", "busy":
			r.hooks.GetConn("api.test:80")
			r.offer(verb, name)
		case "got":
			r.offer("new", name)
		case "wrote":
			if r.hooks.WroteHeaders != nil {
				r.hooks.WroteHeaders()
			}
		case "answer":
			if r.hooks.GotFirstResponseByte != nil {
				r.hooks.GotFirstResponseByte()
			}
		case "reset":
			r.resets.Add(1)
		case "error":
			err = scriptErrors[name]
			if wait, again := r.guard.Again(err); again {
				r.waits = append(r.waits, wait)
			}
		case "ok":
			return r.guard.Finish(&http.Response{StatusCode: 200, ProtoMajor: 2}, nil)
		default:
			panic(word)
		}
	}
	return r.guard.Finish(nil, err)
}

func (r *rig) offer(kind, name string) {
	if r.conns[name] == nil {
		r.conns[name] = new(fakeConn)
	}
	info := httptrace.GotConnInfo{Conn: r.conns[name], Reused: kind != "new", WasIdle: kind == "idle" || kind == "busy"}
	info.IdleTime = map[string]time.Duration{"idle": time.Hour, "busy": time.Millisecond / 2}[kind]
	r.hooks.GotConn(info)
}

// summary lists what came of a script, in words.
func (r *rig) summary(found Findings) string {
	var words []string
	add := func(word string, holds bool) {
		if holds {
			words = append(words, word)
		}
	}
	add("stopped", errors.Is(context.Cause(r.ctx), neterr.ErrDropped))
	add("unsent", found.Unsent)
	add("resent", found.Resent)
	add("again", len(r.waits) > 0)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		add("closed:"+name, r.conns[name] != nil && r.conns[name].closed)
	}
	return strings.Join(words, " ")
}

type rule struct {
	name, attempt, script string
	sends                 int
	want                  string
}

func checkRules(t *testing.T, rules []rule) {
	t.Helper()
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, rule.attempt)
				assert.Equal(t, rule.want, r.summary(r.play(rule.script)))
				assert.Equal(t, rule.sends, r.sends)
			})
		})
	}
}

func TestProofThatNothingWasSent(t *testing.T) {
	checkRules(t, []rule{
		{"silence is no proof", "POST unsafe", "error:dial", 0, ""},
		{"no connection is", "POST unsafe", "ask:api error:dial", 0, "unsent"},
		{"behind a wrapper, not for another host", "POST unsafe", "ask:auth error:eof", 0, ""},
		{"unless its dial is what failed", "POST unsafe", "ask:auth error:dial", 0, "unsent"},
		{"or its tunnel", "POST unsafe", "ask:proxy error:tunnel", 0, "unsent"},
		{"a pool's proxy is proof", "POST unsafe pool", "ask:proxy error:eof", 0, "unsent"},
		{"so is the origin behind a wrapper", "POST unsafe", "ask:api error:eof", 0, "unsent"},
		{"a connection is not", "POST unsafe", "new:a error:eof", 1, ""},
		{"nor a dial error after an HTTP/1 send", "POST unsafe pool", "old:a ask:api error:dial", 1, ""},
		{"a dial error after a GOAWAY is", "POST unsafe own h2c", "old:a wrote ask:api error:dial", 1, "unsent"},
		{"or a proxy's", "POST unsafe own h2c", "old:a wrote ask:api error:proxy", 1, "unsent"},
		{"not a failed read", "POST unsafe own h2c", "old:a wrote ask:api error:read", 1, ""},
		{"but not another error", "POST unsafe own h2c", "old:a wrote ask:api error:eof", 1, ""},
		{"nor a body's own dial error", "POST unsafe own h2c", "old:a wrote error:dial", 1, ""},
		{"nor behind a wrapper", "POST unsafe h2", "old:a ask:api error:dial", 1, ""},
		{"an error that names a refusal is", "POST unsafe", "old:a wrote error:refused", 1, "unsent"},
		{"but not after an earlier request", "POST unsafe", "old:a answer old:b error:refused", 2, ""},
		{"nor one that names a reset", "POST unsafe pool h2c body", "old:a wrote error:reset", 1, ""},
		{"a refusal without a connection is not ours", "POST unsafe body", "error:rewind", 0, ""},
		{"a response is not", "POST unsafe", "ask:api ok", 0, ""},
	})
}

func TestResendsOverHTTP1(t *testing.T) {
	checkRules(t, []rule{
		{"of a POST wrote nothing", "POST unsafe pool", "old:a new:b ok", 2, ""},
		{"however many", "POST unsafe pool", "idle:a idle:b idle:c idle:d new:e ok", 5, ""},
		{"of a GET may have been applied", "pool", "old:a new:b ok", 2, "resent"},
		{"so may one with a key", "POST Idempotency-Key pool", "old:a new:b ok", 2, "resent"},
		{"or the other key", "POST X-Idempotency-Key pool", "old:a new:b ok", 2, "resent"},
		{"of an unsafe GET is stopped", "unsafe pool", "old:a new:b", 1, "stopped closed:b"},
		{"also if the protocol is unknown", "unsafe", "old:a old:b", 1, "stopped closed:b"},
		{"or a wrapper has changed the host", "unsafe pool", "ask:replica got:a ask:replica got:b", 1, "stopped closed:b"},
		{"and stays stopped", "unsafe pool", "old:a old:b old:c", 1, "stopped closed:b closed:c"},
		{"end after three", "pool", "old:a old:b old:c old:d", 3, "stopped resent closed:d"},
		{"pass over stale connections for the third", "pool", "idle:a idle:b idle:c idle:d new:e ok", 3, "resent closed:c closed:d"},
		{"however late they are offered", "pool", "idle:a idle:b slow:c new:d ok", 3, "resent closed:c"},
		{"take one that has worked since", "pool", "idle:a idle:b busy:c ok", 3, "resent"},
		{"are reported if the protocol is unknown", "PUT Idempotency-Key", "old:a old:b ok", 2, "resent"},
		{"are not counted behind a wrapper", "h1", "old:a old:b old:c old:d ok", 4, "resent"},
		{"are not the requests of a layer below", "unsafe h1", "new:a answer new:b answer new:c answer new:d ok", 4, ""},
	})
}

func TestResendsOverHTTP2(t *testing.T) {
	checkRules(t, []rule{
		{"on the same connection follow a refusal", "POST unsafe pool h2c", "old:a wrote old:a wrote old:a wrote old:a ok", 4, ""},
		{"also behind a wrapper", "unsafe", "old:a wrote old:a ok", 2, ""},
		{"before the headers left are harmless", "POST unsafe pool h2c", "old:a new:b ok", 2, ""},
		{"with no reset in the pool are harmless", "POST unsafe own h2c", "old:a wrote old:b wrote old:c wrote old:d ok", 4, ""},
		{"even of a request that HTTP/1 would replay", "PUT Idempotency-Key own h2c", "old:a wrote old:b ok", 2, ""},
		{"end after three new connections", "POST unsafe own h2c", "new:a wrote new:b wrote new:c wrote new:d", 3, "stopped unsent"},
		{"unless a busy one comes between", "POST unsafe own h2c", "new:a new:b old:c new:d new:e ok", 5, ""},
		{"of a body that never left are ours to make", "POST unsafe body", "old:a error:rewind new:b ok", 2, "again"},
	})
}

func TestResendsAfterAReset(t *testing.T) {
	rules := []rule{
		{"that our pool counted", "POST unsafe own h2c", "old:a wrote reset new:b", 1, "stopped"},
		{"that is not before the send", "POST unsafe own h2c", "reset old:a wrote new:b ok", 2, ""},
		{"leave no proof", "POST unsafe own h2c", "old:a wrote reset ask:api error:dial", 1, ""},
		{"behind a proxy", "POST unsafe own h2c", "ask:api got:a wrote reset ask:proxy ask:api got:b", 1, "stopped"},
		{"with a dialer that makes requests", "POST unsafe own h2c", "ask:api ask:dns got:a got:b wrote reset new:c", 0, "stopped"},
		{"of a safe write are reported", "PUT own h2c", "old:a wrote reset new:b ok", 2, "resent"},
		{"that may be a GOAWAY are reported", "POST unsafe pool h2c", "old:a wrote new:b ok", 2, "resent"},
		{"also behind a wrapper", "POST unsafe body h2", "old:a wrote new:b ok", 2, "resent"},
		{"or with no GetConn before the first", "POST unsafe pool h2c", "got:a wrote new:b ok", 2, "resent"},
		{"or behind a proxy", "POST unsafe pool h2c proxy", "ask:proxy ask:api got:a wrote ask:proxy got:b ok", 2, "resent"},
		{"are stopped if GetBody got past us", "POST unsafe pool h2c body", "old:a wrote new:b", 1, "stopped"},
		{"are ours to make without GetBody", "POST unsafe pool h2c body", "old:a wrote error:refused new:b ok", 2, "again"},
		{"are not a token fetch", "POST unsafe pool h2c body", "ask:auth got:a wrote new:b ok", 2, ""},
		{"nor a lookup beside the send", "POST unsafe pool h2c body direct", "old:a wrote ask:dns got:b ok", 2, ""},
		{"are not a dialer's requests", "POST unsafe pool h2c body", "ask:api ask:dns got:a wrote got:b ok", 0, ""},
	}
	if conns.ResendsAfterReset {
		checkRules(t, rules)
		return
	}
	checkRules(t, []rule{{"do not happen", "POST unsafe pool h2c body", "old:a wrote new:b ok", 2, ""}})
}

func TestRetiredConnections(t *testing.T) {
	checkRules(t, []rule{
		{"are closed unused", "POST unsafe pool retired", "old:a new:b ok", 1, "closed:a"},
		{"and we resend if net/http cannot", "POST unsafe pool retired", "old:a error:eof new:b ok", 1, "again closed:a"},
		{"but not after a failed dial", "POST unsafe pool retired", "old:a ask:api error:dial", 0, "unsent closed:a"},
		{"are used by a body that was read", "POST unsafe pool retired read", "old:a ok", 1, ""},
		{"and after an earlier request", "POST unsafe h1 retired", "new:a answer old:b ok", 2, ""},
		{"and if they may be shared", "POST unsafe retired", "old:a ok", 1, ""},
	})
}

func TestGetBodyIsWithheldOnlyWhereAResetCouldUseIt(t *testing.T) {
	for attempt, want := range map[string]bool{
		"POST unsafe body pool https":    true,
		"POST unsafe body pool https h2": true,
		"POST unsafe body pool h2c":      true,
		"POST unsafe body pool https h1": false,
		"POST unsafe body pool":          false,
		"POST unsafe body https":         false,
		"PUT body pool https":            false,
	} {
		assert.Equal(t, want && conns.ResendsAfterReset, newRig(t, attempt).req.GetBody == nil, attempt)
	}
}

func TestHeadersAreFollowedOnlyForAWriteThatMayBeReset(t *testing.T) {
	for attempt, want := range map[string]bool{"PUT h2": true, "PUT h1": false, "h2": false} {
		assert.Equal(t, want && conns.ResendsAfterReset, newRig(t, attempt).hooks.WroteHeaders != nil, attempt)
	}
}

func TestRefusalsAreWaitedOutAsNetHTTPWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const s = time.Second
		r := newRig(t, "POST unsafe body pool h2c")
		r.guard.withheld = true
		found := r.play("old:b error:refused " + strings.Repeat("old:a error:refused ", 8))
		assert.Equal(t, []time.Duration{0, 0, s, 2 * s, 4 * s, 8 * s, 16 * s, 32 * s}, r.waits)
		assert.True(t, found.Unsent)
		assert.Equal(t, 9, r.revivals)
	})
}

func TestCancelledAttemptIsNotSentAgain(t *testing.T) {
	r := newRig(t, "POST unsafe body")
	r.guard.Cancel(nil)
	r.play("old:a error:rewind")
	assert.Empty(t, r.waits)
}

func TestInnerTransportWatchesItsOwnAttempts(t *testing.T) {
	outer := newRig(t, "unsafe h1")
	var inner Guard
	inner.Start(&outer.guard, &outer.protocols, outer.req, Attempt{})
	for _, name := range []string{"a", "b"} {
		outer.hooks.GetConn("api.test:80")
		outer.offer("old", name)
	}
	inner.Finish(nil, io.EOF)
	assert.Zero(t, outer.sends)
	assert.Empty(t, outer.summary(outer.play("old:c")), "the inner sends are no proof, and no resend")
	assert.Equal(t, 1, outer.sends)
}

func TestHooksAfterTheEndDoNothing(t *testing.T) {
	r := newRig(t, "unsafe h1")
	r.play("old:a ok")
	r.hooks.GetConn("api.test:80")
	r.offer("old", "b")
	assert.Empty(t, r.summary(Findings{}))
}

func TestProtocolsAreLearnedFromResponses(t *testing.T) {
	r := newRig(t, "")
	r.offer("new", "a")
	assert.True(t, r.guard.Finish(&http.Response{ProtoMajor: 1}, nil).Exclusive)
	assert.Equal(t, http1, r.protocols.of(r.guard.Origin))

	r.protocols.learn(r.guard.Origin, http1, &http.Response{ProtoMajor: 2})
	r.protocols.learn(r.guard.Origin, unknown, &http.Response{ProtoMajor: 1})
	assert.Equal(t, http2, r.protocols.of(r.guard.Origin), "an origin that speaks both counts as HTTP/2")

	for key := range uint64(maxOrigins) {
		r.protocols.learn(key, unknown, &http.Response{ProtoMajor: 1})
	}
	assert.Equal(t, unknown, r.protocols.of(r.guard.Origin), "the table is bounded")
	assert.Equal(t, http1, r.protocols.of(maxOrigins-2), "but is not emptied each time")

	for attempt, want := range map[string]bool{"h1": true, "h2": false, "": false} {
		assert.Equal(t, want, newRig(t, attempt).play("new:a").Exclusive, attempt)
	}
}

func TestOnlyOurOwnAnswerTeachesTheProtocol(t *testing.T) {
	for _, rule := range []struct {
		script string
		status int
	}{{"", 200}, {"ask:api ask:dns got:a", 200}, {"new:a", 101}} {
		r := newRig(t, "")
		r.play(rule.script)
		r.guard.Finish(&http.Response{StatusCode: rule.status, ProtoMajor: 1}, nil)
		assert.Equal(t, unknown, r.protocols.of(r.guard.Origin), rule)
	}
}

func TestTLSSaysWhatAConnectionSpeaks(t *testing.T) {
	for name, want := range map[string]protocol{"h2": http2, "http/1.1": http1} {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, tls.Server(theirs, wire.ServerTLS(name))) }()
		config := wire.ClientTLS()
		config.ServerName = "api.test"
		config.NextProtos = []string{name}
		conn := tls.Client(ours, config)
		require.NoError(t, conn.Handshake())
		r := newRig(t, "h2")
		r.hooks.GotConn(httptrace.GotConnInfo{Conn: conn})
		assert.Equal(t, want, r.guard.last.protocol)
		assert.Equal(t, want == http1, r.exclusive)
		require.NoError(t, ours.Close())
	}
}
