package httpretry_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func redirect(to string) step { return answer(302, "Location", to) }

// noting appends each request to seen.
func noting(seen *[]*http.Request, next step) step {
	return func(req *http.Request) (*http.Response, error) {
		*seen = append(*seen, req)
		return next(req)
	}
}

// fetch downloads through an http.Client, which follows the first redirects.
func fetch(t *testing.T, client *http.Client, method string, header ...string) (string, error) {
	t.Helper()
	resp, err := client.Do(request(t.Context(), method, "https://hub.test/latest", nil, header...))
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestExpiredLink(t *testing.T) {
	const tag, whole, date = `"v1"`, 99, "Sat, 01 Jan 2000 00:00:00 GMT"
	upper := strings.ToUpper(alphabet)
	old, fresh, moved := redirect("https://cdn.test/v1?sig=1"), redirect("https://cdn.test/v1?sig=2"), redirect("https://cdn.test/v2")
	cut, rest, expired := file(alphabet, tag, 5), file(alphabet, tag, whole), answer(403)
	for name, tc := range map[string]struct {
		hub, cdn []step
		finishes bool
		hubCalls int
	}{
		"a good link is kept":               {[]step{old}, []step{cut, answer(503), rest}, true, 1},
		"403":                               {[]step{old, fresh}, []step{cut, expired, rest}, true, 2},
		"400":                               {[]step{old, fresh}, []step{cut, answer(400), rest}, true, 2},
		"a redirect to a login page":        {[]step{old, fresh}, []step{cut, redirect("/login"), rest}, true, 2},
		"the new link is kept":              {[]step{old, fresh}, []step{cut, expired, cut}, true, 2},
		"it expires again":                  {[]step{old, fresh}, []step{cut, expired, cut, expired, rest}, true, 3},
		"the hub is retried":                {[]step{old, answer(503), fresh}, []step{cut, expired, rest}, true, 3},
		"the hub has the bytes itself":      {[]step{old, rest}, []step{cut, expired}, true, 2},
		"one more hop":                      {[]step{old, redirect("/eu"), fresh}, []step{cut, expired, rest}, true, 3},
		"another path, with the same bytes": {[]step{old, moved}, []step{cut, expired, rest}, true, 2},

		"another version":                  {[]step{old, fresh}, []step{cut, expired, file(upper, `"v2"`, whole)}, false, 2},
		"another file, with the same ETag": {[]step{old, moved}, []step{cut, expired, file(upper, tag, whole)}, false, 2},
		"another file, with the same date": {[]step{old, fresh}, []step{file(alphabet, "", 5, "Date", date), expired, file(upper, "", whole)}, false, 2},
		"the new link is refused too":      {[]step{old, fresh}, []step{cut, expired}, false, 2},
		"the hub refuses":                  {[]step{old, answer(401, "Location", "/login")}, []step{cut, expired, rest}, false, 2},
		"redirects with no end":            {[]step{old, redirect("/latest")}, []step{cut, expired}, false, 12},
		"a link without TLS":               {[]step{old, redirect("http://cdn.test/v1")}, []step{cut, expired, rest}, false, 2},
	} {
		virtual(t, name, func(t *testing.T) {
			base := regions{"hub.test": play(tc.hub...), "cdn.test": play(tc.cdn...)}
			body, err := fetch(t, &http.Client{Transport: with(t, base, resuming)}, "GET")
			if tc.finishes {
				assert.NoError(t, err)
				assert.Equal(t, alphabet, body)
			} else {
				assert.Same(t, errCut, err)
				assert.Equal(t, "abcde", body)
			}
			assert.Equal(t, tc.hubCalls, base["hub.test"].count())
		})
	}
}

func TestNewLinkGetsOnlyTheHeadersThatItsOriginHad(t *testing.T) {
	for host, wantKey := range map[string]string{"cdn.test": "key", "cdn.test:8443": "", "eu.hub.test": "", "other.test": ""} {
		virtual(t, host, func(t *testing.T) {
			var atHub, atLink []*http.Request
			rest := noting(&atLink, file(alphabet, `"v"`, 99))
			base := regions{host: play(rest)}
			base["hub.test"] = play(redirect("https://cdn.test/file"), noting(&atHub, redirect("https://"+host+"/file?sig=2")))
			base["cdn.test"] = play(file(alphabet, `"v"`, 5), answer(403), rest)
			body, err := fetch(t, &http.Client{Transport: with(t, base, resuming)}, "GET",
				"Authorization", "Bearer fake", "Cookie", "a=b", "X-Api-Key", "key", "User-Agent", "tool")
			require.NoError(t, err)
			assert.Equal(t, alphabet, body)

			assert.Equal(t, "Bearer fake", atHub[0].Header.Get("Authorization"))
			h := atLink[0].Header
			assert.Empty(t, h.Get("Authorization")+h.Get("Cookie"))
			assert.Equal(t, wantKey, h.Get("X-Api-Key"))
			assert.Equal(t, "tool", h.Get("User-Agent"))
			assert.Equal(t, host == "cdn.test", h.Get("Range") == "bytes=5-25", "another origin's bytes are compared from the start")
		})
	}
}

func TestHeaderThatCheckRedirectRemovedStaysRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []*http.Request
		base := play(redirect("/blob"), file(alphabet, `"v"`, 5), answer(403), redirect("/blob"), noting(&seen, file(alphabet, `"v"`, 99)))
		client := &http.Client{Transport: with(t, base, resuming), CheckRedirect: func(req *http.Request, _ []*http.Request) error {
			req.Header.Del("Authorization")
			return nil
		}}
		_, err := fetch(t, client, "GET", "Authorization", "Bearer fake")
		require.NoError(t, err)
		assert.Empty(t, seen[0].Header.Get("Authorization"))
	})
}

func TestUnsafeRequestIsNotRepeatedForANewLink(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		route  httpretry.Policy
	}{
		"a POST":                 {"POST", httpretry.Policy{}},
		"a GET that is not safe": {"GET", httpretry.Policy{Methods: []string{}}},
		"a GET with one attempt": {"GET", httpretry.Policy{MaxAttempts: 1}},
	} {
		virtual(t, name, func(t *testing.T) {
			base := regions{"hub.test": play(redirect("https://cdn.test/file")), "cdn.test": play(file(alphabet, `"v"`, 5), answer(403))}
			p := resuming
			p.Routes = routes{"/latest": tc.route}
			_, err := fetch(t, &http.Client{Transport: with(t, base, p)}, tc.method)
			assert.Same(t, errCut, err)
			assert.Equal(t, 1, base["hub.test"].count())
		})
	}
}

func TestNewLinkIsPartOfTheResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cut := file(alphabet, `"v"`, 10)
		base := regions{
			"hub.test":   play(redirect("https://cdn.test/file"), redirect("https://other.test/file")),
			"cdn.test":   play(cut, answer(403)),
			"other.test": play(file(alphabet, `"v"`, 20), cut), // Its own policy has no MaxResumes.
		}
		calls := 0
		transport := build(t, httpretry.Config{
			Base:  base,
			Hosts: map[string]httpretry.Policy{"cdn.test": resuming},
			OnEvent: func(_ context.Context, e httpretry.Event) {
				if e.CallKind() != "" {
					calls++
				}
			},
		})
		var report httpretry.Report
		ctx := httpretry.WithCall(t.Context(), httpretry.Call{Report: &report})
		got := roundTrip(step((&http.Client{Transport: transport}).Do), request(ctx, "GET", "https://hub.test/latest", nil))
		assert.Equal(t, alphabet, got.body)
		assert.Equal(t, 2, calls, "the two that http.Client made")
		assert.Equal(t, 6, report.Attempts())
		assert.Empty(t, report.Reason())
	})
}

func TestRenewedLinkIsTrustedOnlyAcrossASignature(t *testing.T) {
	for parameter, trusted := range map[string]bool{"version": false, "date": false, "design": false, "token": false, "X-Amz-Signature": true, "se": true} {
		virtual(t, parameter, func(t *testing.T) {
			current := "1"
			var asked string
			base := step(func(req *http.Request) (*http.Response, error) {
				switch value := req.URL.Query().Get(parameter); {
				case req.URL.Path == "/latest":
					return answer(302, "Location", "https://cdn.test/get?"+parameter+"="+current)(req)
				case value != current:
					return answer(403)(req)
				case value == "1":
					current = "2"
					return file(alphabet, `"1"`, 5)(req)
				}
				asked = req.Header.Get("Range")
				return file(alphabet, `"1"`, 99)(req)
			})
			resp, err := (&http.Client{Transport: with(t, base, resuming)}).Get("https://api.test/latest")
			require.NoError(t, err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, alphabet, string(body))
			assert.Equal(t, map[bool]string{true: "bytes=5-25", false: "bytes=0-25"}[trusted], asked, "bytes that are read again are compared")
		})
	}
}

func TestRenewedLinkAtAnotherHostMayBeAnotherFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := regions{
			"hub.test": play(redirect("https://v1.test/file"), redirect("https://v2.test/file")),
			"v1.test":  play(file(alphabet, `"1"`, 5), answer(403)),
			"v2.test":  play(file(strings.ToUpper(alphabet), `"1"`, 99)),
		}
		body, err := fetch(t, &http.Client{Transport: with(t, base, resuming)}, "GET")
		assert.Same(t, errCut, err)
		assert.Equal(t, "abcde", body)
	})
}
