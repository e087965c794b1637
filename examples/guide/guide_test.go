package guide

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestPriceSurvivesA503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // waits take no real time
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "https://api.test/price",
			httpmock.NewStringResponder(503, "busy").Then(httpmock.NewStringResponder(200, "42")))
		client := &http.Client{Transport: httpretry.Wrap(mock)}

		resp, err := client.Get("https://api.test/price") // or your own code, given client
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
		assert.Equal(t, 2, mock.GetTotalCallCount())
	})
}
