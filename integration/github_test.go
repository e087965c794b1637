package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fakeGitHub(t *testing.T, h handler) (*github.Client, *fake) {
	t.Helper()
	t.Parallel()
	f := newFake(t, h)
	client, err := newGitHub(github.WithAuthToken("fake"), github.WithURLs(new(f.URL+"/"), nil))
	require.NoError(t, err)
	return client, f
}

func TestGitHubKeepsItsTypedError(t *testing.T) {
	for status, requests := range map[int]int{503: 5, 403: 1} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			client, f := fakeGitHub(t, says(status, `{"message":"Resource not accessible"}`))
			_, _, err := client.Users.Get(t.Context(), "")
			var typed *github.ErrorResponse
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, "Resource not accessible", typed.Message)
			assert.Equal(t, requests, f.count())
		})
	}
}

func TestGitHubWaitsOutASecondaryLimit(t *testing.T) {
	client, f := fakeGitHub(t, inTurn(says(403, `{"message":"secondary rate limit"}`, "Retry-After", "1"), says(201, `{}`)))
	start := time.Now()
	_, _, err := client.Issues.AddAssignees(t.Context(), "o", "r", 1, []string{"a"})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
	assert.Equal(t, 2, f.count())
}

func TestGitHubSpentQuotaMakesOneRequest(t *testing.T) {
	reset := fmt.Sprint(time.Now().Add(time.Hour).Unix())
	client, f := fakeGitHub(t, says(403, `{"message":"API rate limit exceeded"}`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset))
	for range 10 {
		_, _, err := client.Users.Get(t.Context(), "")
		require.ErrorAs(t, err, new(*github.RateLimitError))
	}
	assert.Equal(t, 1, f.count())
}

func TestGitHubArchiveLinkIsNotFollowed(t *testing.T) {
	client, f := fakeGitHub(t, says(302, "", "Location", "/archive.zip"))
	link, _, err := client.Repositories.GetArchiveLink(t.Context(), "o", "r", github.Zipball, nil, 0)
	require.NoError(t, err)
	assert.Equal(t, "/archive.zip", link.Path)
	assert.Equal(t, 1, f.count())
}

func TestGitHubDroppedPOSTIsSentOnce(t *testing.T) {
	client, f := fakeGitHub(t, drops)
	_, _, err := client.Issues.AddAssignees(t.Context(), "o", "r", 1, []string{"a"})
	require.Error(t, err)
	assert.Equal(t, 1, f.count())
}
