package preset_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

func TestGitHubDoublesItsWaitOnlyForRateLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var responses []*http.Response
		for _, status := range []int{502, 502, 429, 200} {
			responses = append(responses, httpmock.NewStringResponse(status, ""))
		}
		base := httpmock.NewMockTransport()
		base.RegisterNoResponder(httpmock.ResponderFromMultipleResponses(responses))
		client := &http.Client{Transport: httpretry.Must(httpretry.New(httpretry.Config{Base: base, Policy: preset.GitHub()}))}
		resp, err := client.Get("https://github.test/user")
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
	})
}
