package conns

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fakeDial ends after a time, whether or not it has been cancelled.
type fakeDial struct {
	takes time.Duration
	err   error
}

// A dialedConn is what a fakeDial connects to.
type dialedConn struct {
	net.Conn
	made, closed bool
}

func (c *dialedConn) Close() error {
	c.closed = true
	return nil
}

func (d fakeDial) to(conn *dialedConn) dialFunc {
	return func(context.Context) (net.Conn, error) {
		time.Sleep(d.takes)
		if d.err != nil {
			return nil, d.err
		}
		conn.made = true
		return conn, nil
	}
}

func TestWhichOfTwoDialsWins(t *testing.T) {
	const quick, slow = time.Millisecond, time.Second
	refused, unreachable := errors.New("refused"), errors.New("unreachable")
	for _, rule := range []struct {
		name          string
		first, second fakeDial
		leftOut       bool
		winner        int // 1 or 2; zero if there is an error
		err           error
		took          time.Duration
	}{
		{"the first, if it is quick", fakeDial{quick, nil}, fakeDial{0, nil}, true, 1, nil, quick},
		{"the second, after a head start", fakeDial{slow, nil}, fakeDial{quick, nil}, true, 2, nil, headStart + quick},
		{"or as soon as the first has failed", fakeDial{quick, refused}, fakeDial{quick, nil}, true, 2, nil, 2 * quick},
		{"a slow first, if the second fails", fakeDial{slow, nil}, fakeDial{quick, refused}, true, 1, nil, slow},
		{"or if the second is slower", fakeDial{slow, nil}, fakeDial{slow, nil}, true, 1, nil, slow},
		{"a failure is final if nothing was left out", fakeDial{quick, refused}, fakeDial{0, nil}, false, 0, refused, quick},
		{"the second is tried only once", fakeDial{quick, refused}, fakeDial{slow, unreachable}, true, 0, unreachable, quick + slow},
		{"a real error replaces ours", fakeDial{quick, errAvoided}, fakeDial{quick, refused}, true, 0, refused, 2 * quick},
		{"and ours does not replace it", fakeDial{quick, refused}, fakeDial{quick, errAvoided}, true, 0, refused, 2 * quick},
		{"ours is better than none", fakeDial{quick, errAvoided}, fakeDial{quick, errAvoided}, true, 0, errAvoided, 2 * quick},
	} {
		t.Run(rule.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var conns [3]dialedConn
				start := time.Now()
				conn, err := firstOf(t.Context(), rule.first.to(&conns[1]), func() bool { return rule.leftOut }, rule.second.to(&conns[2]))
				assert.Equal(t, rule.took, time.Since(start))
				assert.Equal(t, rule.err, err)
				time.Sleep(2 * slow)
				synctest.Wait()
				for i := 1; i <= 2; i++ {
					assert.Equal(t, i == rule.winner, conn == &conns[i])
					assert.Equal(t, conns[i].made && i != rule.winner, conns[i].closed, "a loser must be closed")
				}
			})
		})
	}
}

func TestOlderFailuresAreLetBackInFirst(t *testing.T) {
	now := time.Now()
	failed := map[string]time.Time{"old": now, "new": now.Add(2), "between": now.Add(1)}
	newest := newestOf(failed)
	assert.Equal(t, map[string]time.Time{"new": failed["new"]}, newest)
	assert.Empty(t, newestOf(newest))
}

func TestAddressThatFailedIsRememberedAndStillDialed(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	address := listener.Addr().String()
	req, err := http.NewRequest(http.MethodGet, "http://"+address, nil)
	require.NoError(t, err)

	var table Table
	dialThen := func(health Health) *Use {
		u := new(Use)
		u.Start(t.Context(), &table, req, Settings{})
		conn, err := dial(u, "tcp", address)
		require.NoError(t, err)
		assert.Equal(t, address, addressOf(conn))
		require.NoError(t, conn.Close())
		u.Report(health, true)
		return u
	}
	assert.Empty(t, dialThen(Good).failedAddresses())
	assert.Contains(t, dialThen(Lost).failedAddresses(), address, "as when the TLS handshake fails")
	assert.Equal(t, address, dialThen(Unknown).address, "the name has no other address")

	conn, err := dial(t.Context(), "tcp", address)
	require.NoError(t, err, "other code may use our pool")
	require.NoError(t, conn.Close())
}

func TestFailureWithNoDialLeavesNoRecord(t *testing.T) {
	req, err := http.NewRequest(http.MethodGet, "https://api.test", nil)
	require.NoError(t, err)
	var table Table
	u := new(Use)
	u.Start(t.Context(), &table, req, Settings{})
	u.Report(Lost, false)
	assert.Nil(t, table.find(0))
}
