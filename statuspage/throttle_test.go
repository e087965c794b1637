package statuspage_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/statuspage"
)

type fixedStatus httpretry.Status

func (s fixedStatus) Status() httpretry.Status { return httpretry.Status(s) }

func TestPageShowsStoresWindowsAndUnlimitedAttempts(t *testing.T) {
	handler := statuspage.New(fixedStatus{
		Policy: httpretry.Policy{MaxAttempts: httpretry.Unlimited},
		Stores: []httpretry.StoreStatus{{Policy: "<pay>", Since: time.Now(), Cause: "timeout"}},
		Quotas: []httpretry.QuotaStatus{{Origin: "api.test:443", MaxInFlight: 8}},
		Recent: []httpretry.RecentEvent{{Event: httpretry.Event{Kind: httpretry.EventRetry, Attempt: 6, MaxAttempts: httpretry.Unlimited}}},
	})
	for target, parts := range map[string][]string{
		"/":             {"1 store down", "policy &lt;pay&gt;", "failure: timeout", "8 calls at a time", "unlimited", "attempt 7,"},
		"/?format=json": {`"stores":[{"policy":`, `"cause":"timeout"`, `"maxInFlight":8`},
	} {
		page := httptest.NewRecorder()
		handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, target, nil))
		for _, part := range parts {
			assert.Contains(t, page.Body.String(), part)
		}
	}
}
