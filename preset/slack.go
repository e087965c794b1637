package preset

import (
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/httpretry/httpretry"
)

// Slack is for slack.com.
//
// Slack refuses a request over a limit with 429 and Retry-After, and says to
// send it again then. After any other failure a method may have partly
// succeeded, and there are no idempotency keys. Slack takes a write as a GET and
// a read as a POST, so the name of the API method decides what is repeated: only
// reads, such as users.list and conversations.history. Limits are per API method
// and workspace, so the throttle follows the path and the token.
func Slack() httpretry.Policy {
	return httpretry.Policy{
		Name:               "slack",
		AttemptTimeout:     generousTimeout,
		NotApplied:         []int{429},
		Methods:            []string{"PUT", "DELETE"}, // Only SCIM uses them.
		IdempotencyHeaders: []string{},
		Classify: func(a httpretry.Attempt) httpretry.Decision {
			return httpretry.Decision{Idempotent: a.Request != nil && isSlackRead(a.Request)}
		},
		// A download must be known to be safe before it fails, or it could not be resumed.
		Routes: map[string]httpretry.Policy{"GET /files-pri/": {Name: "slack", Methods: []string{"GET", "HEAD"}}},
		Throttle: &httpretry.Throttle{Key: func(req *http.Request) string {
			return quotaOf(req, req.URL.Path, formToken(req))
		}},
	}
}

// slackReads are the last words of the API methods that change nothing.
var slackReads = []string{"list", "info", "history", "replies", "members", "conversations", "identity", "test", "get", "lookupByEmail", "getPresence", "getPermalink"}

func isSlackRead(req *http.Request) bool {
	name := path.Base(req.URL.Path)
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 { // It is not the Web API, so HTTP's rules hold.
		return req.Method == "" || req.Method == http.MethodGet || req.Method == http.MethodHead
	}
	return strings.HasPrefix(name, "search.") || slices.Contains(slackReads, name[dot+1:])
}

// maxForm is more than the longest message that Slack takes.
const maxForm = 1 << 20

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
	text, _ := io.ReadAll(io.LimitReader(body, maxForm))
	form, _ := url.ParseQuery(string(text))
	return form.Get("token")
}
