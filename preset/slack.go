package preset

import (
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/httpretry/httpretry"
)

// Slack is for slack.com.
//
// Slack refuses a request over a limit with 429 and Retry-After, and says to
// send it again then. After any other failure a method may have partly
// succeeded, and there are no idempotency keys, so a POST is not repeated.
// Limits are per API method and workspace, so the throttle follows the path and
// the token.
func Slack() httpretry.Policy {
	return httpretry.Policy{
		Name:               "slack",
		NotApplied:         []int{429},
		Methods:            idempotentMethods(),
		IdempotencyHeaders: []string{},
		Throttle: &httpretry.Throttle{Key: func(req *http.Request) string {
			return quotaOf(req, req.URL.Path, formToken(req))
		}},
	}
}

// formToken finds the token where slack-go puts it: in the form.
func formToken(req *http.Request) string {
	if req.GetBody == nil || req.Header.Get("Authorization") != "" ||
		!strings.HasPrefix(req.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return ""
	}
	body, err := req.GetBody()
	if err != nil {
		return ""
	}
	defer body.Close()
	text, _ := io.ReadAll(io.LimitReader(body, 1<<20))
	form, _ := url.ParseQuery(string(text))
	return form.Get("token")
}
