package conns

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type fakeConn struct {
	net.Conn
	used bool
}

// A rig makes attempts to one origin, on connections that it knows by name.
type rig struct {
	table     Table
	settings  Settings
	exclusive bool
	conns     map[string]*fakeConn
}

// uploads has the paths whose requests have a body, and its length.
var uploads = map[string]int64{"half": firstWindow/2 + 1, "large": 1 << 20}

func (r *rig) begin(name, path string) *Use {
	if r.conns == nil {
		r.conns = map[string]*fakeConn{}
	}
	if r.conns[name] == nil {
		r.conns[name] = new(fakeConn)
	}
	req, _ := http.NewRequest(http.MethodGet, "https://api.test/"+path, nil)
	u := new(Use)
	u.Start(req.Context(), &r.table, req, r.settings)
	u.Sending(httptrace.GotConnInfo{Conn: r.conns[name], Reused: r.conns[name].used}, r.exclusive)
	r.conns[name].used = true
	return u
}

var healths = map[string]Health{"ok": Good, "401": Good, "429": Unknown, "500": Unknown, "lost": Lost, "503": Failed, "late": Late, "hung": Hung, "421": Misdirected}

// play runs a script. A word is a pause such as "2s", or "conn:health" with an optional
// ":path". An attempt that ends in "&" lasts until "end".
func (r *rig) play(script string) {
	var pending []func()
	for word := range strings.FieldsSeq(script) {
		if d, err := time.ParseDuration(word); err == nil {
			time.Sleep(d)
			continue
		}
		if word == "end" {
			for _, report := range pending {
				report()
			}
			pending = nil
			continue
		}
		word, lasts := strings.CutSuffix(word, "&")
		parts := strings.Split(word+":", ":")
		u := r.begin(parts[0], parts[2])
		report := func() {
			u.Report(healths[parts[1]], r.exclusive)
			status, err := strconv.Atoi(strings.Replace(parts[1], "ok", "200", 1))
			if !r.exclusive && err == nil {
				u.ReportAnswer(Answer{Status: status, Health: healths[parts[1]], Uploaded: uploads[parts[2]]})
			}
		}
		time.Sleep(time.Millisecond)
		if lasts {
			pending = append(pending, report)
		} else {
			report()
		}
		time.Sleep(time.Millisecond)
	}
}

func (r *rig) retired() string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(r.conns)) {
		if record := r.table.find(0); record != nil && record.isRetired(idOf(r.conns[name])) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func TestWhatRetiresAConnection(t *testing.T) {
	const both, h1, h2 = "", "h1", "h2"
	const noTokens = "a:503 b:503 c:503 d:503 e:503 "
	for _, rule := range []struct{ name, only, script, want string }{
		{"one failure is chance", both, "a:ok a:503", ""},
		{"two in a row are not", both, "a:ok a:503 a:503", "a"},
		{"nor is one on a new connection", both, "a:503", "a"},
		{"each connection has its own streak", both, "a:ok b:ok a:503 b:503", ""},
		{"a 500 says nothing", both, "a:500 a:500 a:500", ""},
		{"a 421 is enough", both, "a:ok a:421", "a"},
		{"so is a timeout", h2, "a:ok a:hung", "a"},
		{"but net/http has closed an HTTP/1 connection then", h1, "a:hung b:late b:late", ""},
		{"and any that was lost", both, "a:lost a:lost", ""},

		{"a success meanwhile excuses a timeout", h2, "a:ok a:hung& a:ok end", ""},
		{"and any number of failures", h2, "a:ok a:503& a:503& a:503& a:ok end", ""},
		{"one on another connection does not", h2, "a:ok a:hung& b:ok end", "a"},

		{"deadlines count after a long silence", h2, "a:ok a:late 1s a:late", "a"},
		{"which includes their own wait", h2, "a:late& a:late& 1s end", "a"},
		{"not after a short one", h2, "a:late a:late a:late 900ms a:late", ""},
		{"and not one alone", h2, "a:late& 9s end", ""},

		{"after a recovery three in a row are chance", both, "a:ok a:503 a:ok a:503 a:503 a:503 b:503", ""},
		{"and four are not", both, "a:ok a:503 a:ok a:503 a:503 a:503 a:503", "a"},
		{"a recovery is forgotten", both, "a:ok a:503 a:ok 10s a:503 a:503", "a"},
		{"a slow success is no recovery", h2, "a:ok a:ok& a:503 end a:503 a:503", "a"},
		{"a success takes back a retirement", h1, "a:503 a:ok", ""},
		{"unless calls have left the connection", h2, "a:503 a:ok", "a"},

		{"an endpoint that fails while others work is broken", both, "a:ok a:503:bad b:ok c:503:bad c:421:bad", ""},
		{"whatever its identifiers", both, "a:ok a:503:bad/1 b:ok c:503:bad/2", ""},
		{"which excuses no other", both, "a:ok a:503:bad b:ok c:503", "c"},
		{"until it works", both, "a:ok a:503:bad b:ok:bad c:503:bad", "c"},
		{"or nothing else does", both, "a:ok a:503:bad b:ok 10s c:503:bad", "c"},
		{"a success from before its failure is no excuse", both, "a:ok a:503 b:ok c:ok c:503:bad c:503:bad", "c"},

		{"a success retires a connection whose window may be spent", h2, noTokens + "f:503:large f:ok", "a b c d e f"},
		{"by several uploads", h2, noTokens + "f:503:half f:503:half f:ok", "a b c d e f"},
		{"while another connection is made", h2, noTokens + "f:503:large g:ok f:ok", "a b c d e f"},
		{"whatever refused them", h2, noTokens + "f:429:half f:401:half f:ok", "a b c d e f"},
		{"not if each had a final answer", h2, noTokens + "f:401:large f:ok", "a b c d e"},
		{"even beside a GET that failed", h2, noTokens + "f:401:large f:429 f:ok", "a b c d e"},
		{"though it has served a GET", h2, noTokens + "f:ok f:503:large f:ok", "a b c d e f"},
		{"not if it has carried an upload", h2, noTokens + "f:ok:half f:503:large f:ok", "a b c d e"},
		{"or carries one now", h2, noTokens + "f:503:large f:ok:half f:ok", "a b c d e"},
		{"or some window is left", h2, noTokens + "f:503:half f:ok", "a b c d e"},
		{"or the upload was only late", h2, "a:late:large a:ok", ""},
		{"or it has no window", h1, noTokens + "f:503:large f:ok", "a b c d e"},
		{"not twice in a row", h2, noTokens + "f:503:large f:ok g:503:large g:ok", "a b c d e f"},
		{"but later", h2, noTokens + "f:503:large f:ok g:503:large g:ok 10s g:ok", "a b c d e f g"},
		{"and then after twice as long", h2, noTokens + "f:429:large f:ok g:429:large 10s g:ok h:429:large 19s h:ok i:429:large 1s i:ok", "a b c d e f g i"},
		{"unless an upload was accepted", h2, noTokens + "f:429:large f:ok g:429:large 10s g:ok h:ok:half i:429:large 10s i:ok", "a b c d e f g i"},

		{"a burst has five tokens", both, "a:503 b:503 c:503 d:503 e:503 f:503", "a b c d e"},
		{"time earns one", both, "a:503 b:503 c:503 d:503 e:503 2s f:503 g:503", "a b c d e f"},
		{"but no more than five", both, "z:ok z:503 50s a:503 b:503 c:503 d:503 e:503 f:503", "a b c d e"},
		{"four successes earn one", both, "a:503 b:503 c:503 d:503 e:503 z:ok z:ok z:ok z:ok f:503 g:503", "a b c d e f"},
		{"but not at a flaky origin", both, "a:421 b:421 c:421 d:421 e:421 z:ok z:503 z:ok z:ok z:ok z:ok f:421", "a b c d e"},
		{"a retired connection takes no second token", both, "a:503 a:503 a:503 a:503 a:503 b:503", "a b"},
		{"all is forgotten after a minute", both, "a:503 61s", ""},
		{"of the last failure", both, "a:503 50s b:503 50s", "a b"},
	} {
		for _, protocol := range []string{h1, h2} {
			if rule.only != both && rule.only != protocol {
				continue
			}
			t.Run(rule.name+"/"+protocol, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := &rig{exclusive: protocol == h1}
					r.play(rule.script)
					assert.Equal(t, rule.want, r.retired())
				})
			})
		}
	}
}

func TestTimeoutThatWentToTheHandshakeIsNoHang(t *testing.T) {
	for script, want := range map[string]string{"a:hung& 40ms end": "", "a:hung& 60ms end": "a"} {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{settings: Settings{Timeout: 100 * time.Millisecond}}
			r.play(script)
			assert.Equal(t, want, r.retired())
		})
	}
}

func TestKeepRetiresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{table: Table{Keep: true}}
		r.play("a:503 a:hung a:421 b:503:large b:ok")
		assert.Empty(t, r.retired())
		assert.Empty(t, r.table.Snapshot())
	})
}

func TestRetiredConnectionIsTurnedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{exclusive: true}
		r.play("a:503")
		u := r.begin("b", "")
		assert.True(t, u.Retired(httptrace.GotConnInfo{Conn: r.conns["a"]}))
		assert.False(t, u.Retired(httptrace.GotConnInfo{Conn: r.conns["b"]}))
	})
}

func TestConnectionThatIsAConstantHasAnID(t *testing.T) {
	type mock struct {
		net.Conn
		name string
	}
	assert.NotEqual(t, idOf(mock{name: "a"}), idOf(mock{name: "b"}))
}

func TestDetours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{settings: Settings{Direct: &http.Transport{ForceAttemptHTTP2: true}}}
		straggler := r.begin("b", "")
		r.play("a:503")
		first := r.begin("c", "")
		require.NotNil(t, first.detour)
		assert.Equal(t, idleTimeout, first.detour.IdleConnTimeout)
		assert.False(t, r.begin("a", "").req.Close)

		straggler.Report(Hung, false)
		assert.Same(t, first.detour, r.begin("c", "").detour, "a failure in the pool that was left")
		first.Report(Hung, false)
		second := r.begin("d", "").detour
		assert.NotSame(t, first.detour, second)
		assert.Equal(t, []Retirements{{"api.test:443", 2, time.Now().Add(-time.Millisecond), time.Now()}}, r.table.Snapshot())

		for range 5 {
			time.Sleep(detourLasts - time.Second)
			assert.Same(t, second, r.begin("d", "").detour, "it lasts while it is used")
		}
		assert.Empty(t, r.table.Snapshot())
		time.Sleep(detourLasts + time.Second)
		assert.Nil(t, r.begin("d", "").detour)
		assert.Zero(t, r.table.size.Load())
	})
}

func TestDetourEndsWhenItsPoolIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{settings: Settings{Direct: &http.Transport{ForceAttemptHTTP2: true}}}
		r.play("a:503")
		r.settings.Direct = new(http.Transport)
		assert.Nil(t, r.begin("b", "").detour)
	})
}

func TestCallsGoBackToAConnectionThatHadWorked(t *testing.T) {
	const fourMore = " w:503 x:503 y:503 z:503 " // They take the other tokens.
	for _, rule := range []struct {
		name, before, outage string
		back                 bool
	}{
		{"when uploads may have spent a new window", "a:ok", "a:503 a:503" + fourMore + "n:503:large", true},
		{"even if it is a detour's", "s:503 a:ok:half a:ok 2s", "a:503 a:503" + fourMore + "n:503:large", true},
		{"and again after the next token", "a:ok", "a:503 a:503" + fourMore + "n:503:large 2s a:503 a:503 m:503:large", true},
		{"not to a new one whose first request ends last", "a:ok", "a:503 a:503 b:503& b:503 b:503 end x:503 y:503 z:503 n:503:large", true},
		{"while only the uploads fail", "a:ok", "a:503:large a:503:large n:ok n:503:large", true},
		{"even beside other calls", "a:ok", "a:503:large a:503:large n:503:large& n:ok end", true},
		{"or for want of a credential", "a:ok", "a:503 a:503 n:401:large", true},
		{"or at a rate limit", "a:ok", "a:503 a:503 n:429:large", true},
		{"after a slow success from before the outage", "a:ok", "a:ok& a:503 a:503 end n:429:large", true},
		{"not once what failed there has worked elsewhere", "a:ok", "a:503 a:503 n:ok n:429:large", false},
		{"not while there is a token", "a:ok", "a:503 a:503 n:503:large", false},
		{"not while some window is left", "a:ok", "a:503 a:503" + fourMore + "n:503:half", false},
		{"not from one that has carried an upload", "a:ok", "a:503 a:503" + fourMore + "n:ok:half n:503:large", false},
		{"not to one that hung", "s:ok s:503 s:503 a:ok:half 2s", "a:hung" + fourMore + "n:503:large", false},
		{"not to a new one that took its place", "a:ok", "a:503 a:503" + fourMore + "n:503:large 2s b:503 m:503:large", false},
		{"not to one that never worked", "", "a:503" + fourMore + "n:503:large", false},
	} {
		t.Run(rule.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{settings: Settings{Direct: &http.Transport{ForceAttemptHTTP2: true}}}
				r.play(rule.before)
				before := r.begin("other", "").detour
				r.play(rule.outage)
				after := r.begin("other", "").detour
				if !rule.back {
					assert.NotNil(t, after)
					assert.NotSame(t, before, after)
					return
				}
				assert.Same(t, before, after)
				assert.NotContains(t, strings.Fields(r.retired()), "a")
				assert.False(t, slices.Contains(r.table.find(0).exit.replaced, before), "its connection would have been closed")
			})
		})
	}
}

func TestRefugeIsClosedOnceItIsGivenUp(t *testing.T) {
	first, second := new(http.Transport), new(http.Transport)
	e := exit{detour: first}
	e.setRefuge(refuge{pool: first})
	e.setRefuge(refuge{pool: first})
	e.replace(second)
	assert.Empty(t, e.replaced)
	e.setRefuge(refuge{pool: second})
	assert.Equal(t, []*http.Transport{first}, e.replaced)
}

func TestPoolsThatCannotBeCloned(t *testing.T) {
	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	configured := new(http.Transport)
	configured.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{"h2": nil}
	assert.Nil(t, newDetour("https", Settings{}))
	assert.Nil(t, newDetour("https", Settings{Direct: &http.Transport{MaxConnsPerHost: 1}}))
	assert.Nil(t, newDetour("https", Settings{Direct: configured}))
	assert.Nil(t, newDetour("http", Settings{Direct: new(http.Transport)}))
	assert.Equal(t, time.Second, newDetour("http", Settings{Direct: &http.Transport{Protocols: h2c, IdleConnTimeout: time.Second}}).IdleConnTimeout)
	assert.Equal(t, idleTimeout, newDetour("https", Settings{Direct: &http.Transport{IdleConnTimeout: time.Hour}}).IdleConnTimeout)
}

func TestCloseIsCarriedBehindAWrapper(t *testing.T) {
	for _, rule := range []struct {
		name, script string
		want         bool
	}{
		{"by the next attempt", "a:503", true},
		{"and by no other", "a:503 a:ok", false},
		{"even one that was on its way", "a:503 a:ok a:ok", false},
		{"again, if the connection is still in use", "a:503 a:ok 2s a:ok", true},
		{"not if it has been left", "a:503 a:ok 2s b:ok", false},
		{"not if net/http has moved on", "a:ok a:503 a:503& b:500 end", false},
		{"but if it has not", "a:ok a:503 a:503", true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := new(rig)
			r.play(rule.script)
			assert.Equal(t, rule.want, r.begin("z", "").req.Close, rule.name)
		})
	}
}

func TestAddressesToDialLast(t *testing.T) {
	for _, rule := range []struct {
		name string
		f    report
		want bool
	}{
		{"a new connection that broke", report{health: Lost, fresh: true}, true},
		{"not an old one", report{health: Lost}, false},
		{"a timeout", report{health: Hung, exclusive: true}, true},
		{"a deadline", report{health: Late, exclusive: true}, true},
		{"a condemned connection", report{health: Misdirected}, true},
		{"not a suspect", report{health: Failed}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRecord("", false)
			rule.f.address = "10.0.0.1:443"
			r.failed(rule.f)
			time.Sleep(avoidFor)
			assert.Equal(t, rule.want, len(r.failedAddresses()) == 1, rule.name)
			time.Sleep(time.Second)
			assert.Empty(t, r.failedAddresses())
			r.failed(rule.f)
			r.succeeded(rule.f)
			assert.Empty(t, r.failedAddresses())
		})
	}
}

func TestEachFailedAddressIsKept(t *testing.T) {
	r := newRecord("", false)
	r.dialFailed("10.0.0.1:443")
	r.dialFailed("10.0.0.2:443")
	assert.Len(t, r.failedAddresses(), 2)
}

func TestMemoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecord("", false)
		for i := range 3 * maxEntries {
			r.failed(report{health: Misdirected, fresh: true, conn: idOf(new(fakeConn)), address: fmt.Sprint(i), endpoint: endpoint{path: uint32(i)}})
			assert.LessOrEqual(t, max(len(r.suspects), len(r.windows), len(r.addresses), len(r.failing)), maxEntries)
		}
		var e exit
		for range 3 * maxReplaced {
			e.leave(connID{}, new(http.Transport))
		}
		assert.Len(t, e.replaced, maxReplaced)

		var table Table
		u := new(rig).begin("a", "").req.URL
		for key := range uint64(maxOrigins) {
			require.NotNil(t, table.open(key, u))
		}
		assert.Nil(t, table.open(maxOrigins, u))
	})
}

func TestRoomIsMadeByForgettingTheOldestSuspects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{exclusive: true}
		for i := range maxEntries - 1 {
			r.play(fmt.Sprint(i, ":503"))
		}
		r.play("40s recent:503 last:503")
		assert.Equal(t, "last recent", r.retired())
	})
}

func TestFullTableLeavesAFailureUnrecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := new(rig)
		r.table.size.Store(maxOrigins)
		r.play("a:503:large a:ok")
		assert.Empty(t, r.retired())
	})
}
