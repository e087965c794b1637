package clients

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gitlab "gitlab.com/gitlab-org/api/client-go/v3"

	"github.com/httpretry/httpretry"
)

func gitLabAt(t *testing.T, api *fake) *gitlab.Client {
	t.Helper()
	client, err := newGitLab("fake", gitlab.WithBaseURL(api.URL))
	require.NoError(t, err)
	return client
}

func readProject(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) error {
	_, _, err := c.Projects.GetProject("group/app", nil, opts...)
	return err
}

func createIssue(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) error {
	_, _, err := c.Issues.CreateIssue(1, &gitlab.CreateIssueOptions{Title: new("once")}, opts...)
	return err
}

// commitFile is a PUT that makes a commit each time.
func commitFile(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) error {
	_, _, err := c.RepositoryFiles.UpdateFile(1, "a.txt", &gitlab.UpdateFileOptions{Content: new("a")}, opts...)
	return err
}

func TestGitLabRepeatsOnlyReads(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(*gitlab.Client, ...gitlab.RequestOptionFunc) error{"GET": readProject, "POST": createIssue, "PUT": commitFile} {
		eachFailure(t, name, func(t *testing.T, fails http.HandlerFunc) {
			api := newFake(t, fails, says(200, `{"id":1}`))
			api.assertRepeatedIf(t, name == "GET", call(gitLabAt(t, api)))
		})
	}
}

func TestGitLabRepeatsAWriteAfterARateLimit(t *testing.T) {
	t.Parallel()
	api := newFake(t, says(429, `{}`), says(201, `{"id":1}`))
	api.assertRepeatedIf(t, true, createIssue(gitLabAt(t, api)))
}

func TestGitLabAddsNoRetries(t *testing.T) {
	t.Parallel()
	api := newFake(t, says(503, `{"message":"down"}`))
	err := readProject(gitLabAt(t, api), gitlab.WithContext(httpretry.WithCall(t.Context(), httpretry.Call{MaxAttempts: 2})))
	var refusal *gitlab.ErrorResponse
	require.ErrorAs(t, err, &refusal)
	assert.Contains(t, refusal.Message, "down")
	api.assertSent(t, 2)
}

// The budget is off here, since it would hold some of the requests back.
func TestGitLabsOwnRetriesMultiplyAndRepeatWrites(t *testing.T) {
	t.Parallel()
	for requests, call := range map[int]func(*gitlab.Client, ...gitlab.RequestOptionFunc) error{30: readProject, 6: createIssue} {
		api := newFake(t, says(503, `{}`))
		ours := retrying(httpretry.Policy{Backoff: httpretry.Backoff{Initial: time.Millisecond}, Budget: httpretry.Budget{Ratio: httpretry.Off}})
		client, err := gitlab.NewClient("fake", gitlab.WithBaseURL(api.URL), gitlab.WithHTTPClient(ours),
			gitlab.WithCustomBackoff(func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return 0 }))
		require.NoError(t, err)
		require.Error(t, call(client))
		api.assertSent(t, requests)
	}
}
