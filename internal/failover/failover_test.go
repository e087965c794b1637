package failover

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// play returns a group of three origins, after a history such as "0a- 1a+ 2s". Each word
// is a time that passes, or an origin, a path and a result: - for a failure, + for a
// success, and ? for a 404. A word "probe" makes a first attempt to path a.
func play(t *testing.T, history string) *Group {
	t.Helper()
	g := New(2)
	for word := range strings.FieldsSeq(history) {
		if d, err := time.ParseDuration(word); err == nil {
			time.Sleep(d)
			continue
		}
		if word == "probe" {
			require.Zero(t, g.First('a', true, anywhere))
			continue
		}
		i, err := strconv.Atoi(word[:1])
		require.NoError(t, err)
		switch path := Path(word[1]); word[2] {
		case '-':
			g.Failed(i, path)
		case '+':
			g.Served(i, path)
		default:
			g.Answered(i)
		}
	}
	return g
}

func anywhere(int) bool { return true }

const (
	four = "0a- 0a- 0a- 0a- "
	five = four + "0a- "
	down = five + "1a+ "
)

func TestFirst(t *testing.T) {
	for _, tc := range []struct {
		rule, history string
		a, z          int // where writes to these paths go
	}{
		{"the primary, while all is well", "", 0, 0},
		{"four failures may be chance", four + "1a+", 0, 0},
		{"a success starts the count again", four + "0b+ " + four, 0, 0},
		{"so does a 404", four + "0b? " + four, 0, 0},
		{"five on one path move that path", five, 1, 0},
		{"until one good answer", five + "0b+", 0, 0},
		{"and all paths, once a fallback serves it", down, 1, 1},
		{"a 404 does not serve it", five + "1a?", 1, 0},
		{"nor does a success on another path", five + "1b+", 1, 0},
		{"five on several paths move all paths", four + "0b-", 1, 1},
		{"a path that fails everywhere comes back", five + "1a-", 0, 0},
		{"and never adds up", strings.Repeat("0a- 1a- ", 9), 0, 0},
		{"nor do several such paths", "0a- 0b- 0c- 0d- 0e- 1a-", 0, 0},
		{"a path that was served is not struck out", "0a- 1a+ 1a- " + four, 1, 1},
		{"a flaky fallback does not bring a dead primary back", four + "0b- 1b+ 1a-", 1, 1},
		{"the next fallback, when the first is down too", down + "1a- 1a- 1a- 1a- 1a- 2a+", 2, 2},
		{"two good answers are not enough to return", down + "0a+ 0a+ probe", 1, 1},
		{"three are", down + "0a+ 0a+ 0a+", 0, 0},
		{"but only in a row", down + "0a+ 0a+ 0a- 0a+ probe", 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := play(t, tc.history)
			assert.Equal(t, tc.a, g.First('a', false, anywhere), tc.rule)
			assert.Equal(t, tc.z, g.First('z', false, anywhere), tc.rule)
			assert.Equal(t, tc.a != 0, g.Down(0, 'a'), tc.rule)
			inUse, _ := g.InUse()
			assert.Equal(t, tc.z, inUse, tc.rule)
		})
	}
}

func TestProbes(t *testing.T) {
	for _, tc := range []struct {
		rule, history   string
		canMove, probes bool
	}{
		{"not at once", "999ms", true, false},
		{"after a second", "1s", true, true},
		{"the gap doubles", "1s probe 1999ms", true, false},
		{"up to a limit", "1s probe 2s probe 4s probe 8s probe 8s", true, true},
		{"a call that cannot move is spared", "60s", false, false},
		{"unless no other comes", "61s", false, true},
		{"or the last probe succeeded", "1s probe 0a+", false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			assert.Equal(t, tc.probes, play(t, down+tc.history).First('a', tc.canMove, anywhere) == 0, tc.rule)
		})
	}
}

func TestNext(t *testing.T) {
	for _, tc := range []struct {
		rule, history string
		from, want    int
	}{
		{"a hedge moves on", "", 0, 1},
		{"the fewest failures win", "0a- 1a-", 1, 2},
		{"the first listed wins a tie", "0a- 1a- 2a-", 2, 0},
		{"old failures do not count", "1b- 31s 0a-", 0, 1},
		{"a call stays where all others are worse", "1b- 1b- 2c- 2c-", 0, 0},
		{"an origin that is down is the worst", down + strings.Repeat("1b- 2b- ", 20), 1, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			assert.Equal(t, tc.want, play(t, tc.history).Next('a', tc.from, anywhere), tc.rule)
		})
	}
}

func TestOnlyUsableOriginsAreChosen(t *testing.T) {
	g := New(2)
	last := func(i int) bool { return i == 2 }
	none := func(int) bool { return false }
	assert.Equal(t, 2, g.First('a', true, last))
	assert.Equal(t, 2, g.Next('a', 0, last))
	assert.Equal(t, 0, g.First('a', true, none))
	assert.Equal(t, 1, g.Next('a', 1, none))
}

func TestMemoryIsBounded(t *testing.T) {
	g := New(1)
	for path := range Path(1000) {
		g.Failed(0, path)
	}
	assert.Len(t, g.origins[0].paths, maxPaths)
}
