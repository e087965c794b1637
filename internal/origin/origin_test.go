package origin_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/origin"
)

func parse(t *testing.T, raw string) *url.URL {
	t.Helper()
	u, err := url.Parse(raw)
	require.NoError(t, err)
	return u
}

func TestEverySpellingHasOneName(t *testing.T) {
	for raw, want := range map[string]string{
		"http://a.test":          "a.test:80",
		"https://A.Test./path":   "a.test:443",
		"https://a.test:":        "a.test:443",
		"https://a.test.:08443":  "a.test:8443",
		"https://BÜCHER.Test":    "bücher.test:443",
		"http://127.0.0.1":       "127.0.0.1:80",
		"http://[::A1]":          "[::a1]:80",
		"http://me:pw@[::1]:900": "[::1]:900",
	} {
		assert.Equal(t, want, origin.Name(parse(t, raw)), raw)
		assert.Equal(t, origin.Hash(&url.URL{Host: want}), origin.Hash(parse(t, raw)), raw)
	}
}

func TestHashesDoNotAllocate(t *testing.T) {
	u := parse(t, "https://API.Example.com./v1/items")
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		origin.Hash(u)
		origin.HashPath(u)
	}))
}

func TestHashPathLeavesOutIdentifiers(t *testing.T) {
	hash := func(path string) uint32 { return origin.HashPath(&url.URL{Path: path}) }
	assert.Equal(t, hash("/users/17/posts"), hash("/users/ab3f/posts"))
	assert.NotEqual(t, hash("/users/17/posts"), hash("/users/17/likes"))
}

func TestPattern(t *testing.T) {
	for key, want := range map[string]string{
		"A.test.":     "a.test",
		"a.test:0443": "a.test:443",
		"*.a_b.test":  ".a_b.test",
		"::1":         "[::1]",
		"[::1]:80":    "[::1]:80",
	} {
		pattern, ok := origin.Pattern(key)
		assert.True(t, ok, key)
		assert.Equal(t, want, pattern)
	}
	for _, key := range []string{"", "*", "a..test", "a.*.test", "a.test:", "a.test:0", "a.test:65536", "https://a.test", "a.test/path"} {
		_, ok := origin.Pattern(key)
		assert.False(t, ok, key)
	}
}

func TestOnly(t *testing.T) {
	for raw, want := range map[string]bool{
		"https://a.test":      true,
		"http://a.test:8080/": true,
		"ftp://a.test":        false,
		"https://":            false,
		"https://*.test":      false,
		"https://me@a.test":   false,
		"https://a.test/v1":   false,
		"https://a.test?q":    false,
		"https://a.test#top":  false,
	} {
		assert.Equal(t, want, origin.Only(parse(t, raw)), raw)
	}
}
