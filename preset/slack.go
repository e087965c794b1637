package preset

import (
	"encoding/json"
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
// reads, such as users.list and conversations.history.
//
// Limits are per API method and workspace, so the throttle follows the path and
// the token. chat.postMessage has a limit for each channel, so one busy channel
// does not slow the others.
func Slack() httpretry.Policy {
	return httpretry.Policy{
		Name:               "slack",
		AttemptTimeout:     generousTimeout,
		NotApplied:         []int{429},
		Methods:            []string{"PUT", "DELETE"}, // Only SCIM uses them.
		IdempotencyHeaders: []string{},
		Classify:           classifySlack,
		// A download must be known to be safe before it fails, or it could not be resumed.
		Routes:   map[string]httpretry.Policy{"GET /files-pri/": {Name: "slack", Methods: []string{"GET", "HEAD"}}},
		Throttle: &httpretry.Throttle{Key: slackQuota},
	}
}

func classifySlack(a httpretry.Attempt) httpretry.Decision {
	return httpretry.Decision{Idempotent: a.Request != nil && isSlackRead(a.Request)}
}

// slackReads are the last words of the API methods that change nothing.
var slackReads = []string{
	"list", "info", "history", "replies", "members", "conversations", "identity", "test",
	"get", "lookupByEmail", "getPresence", "getPermalink",
}

func isSlackRead(req *http.Request) bool {
	name := path.Base(req.URL.Path)
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 { // Outside the Web API, HTTP's rules hold.
		return req.Method == "" || req.Method == http.MethodGet || req.Method == http.MethodHead
	}
	return strings.HasPrefix(name, "search.") || slices.Contains(slackReads, name[dot+1:])
}

func slackQuota(req *http.Request) string {
	var token string
	if req.Header.Get("Authorization") == "" {
		token = slackArgument(req, "token") // slack-go puts it in the form.
	}
	if path.Base(req.URL.Path) == "chat.postMessage" {
		if channel := slackArgument(req, "channel"); channel != "" {
			return quotaOf(req, req.URL.Path, token, channel)
		}
	}
	return quotaOf(req, req.URL.Path, token)
}

// slackArgument returns an argument of an API method. Slack takes them in the
// query, in a form or in JSON.
func slackArgument(req *http.Request, name string) string {
	if value := req.URL.Query().Get(name); value != "" {
		return value
	}
	contentType := strings.ToLower(req.Header.Get("Content-Type"))
	switch {
	case strings.HasPrefix(contentType, "application/x-www-form-urlencoded"):
		form, _ := url.ParseQuery(string(slackBody(req))) // ParseQuery keeps the fields that are well formed.
		return form.Get(name)
	case strings.HasPrefix(contentType, "application/json"):
		var fields map[string]json.RawMessage
		var value string
		if json.Unmarshal(slackBody(req), &fields) == nil && json.Unmarshal(fields[name], &value) == nil {
			return value
		}
	}
	return ""
}

// maxSlackBody is more than the longest message that Slack takes.
const maxSlackBody = 1 << 20

// slackBody returns as much as can be read of the body of a request that a
// throttle's callback was given.
func slackBody(req *http.Request) []byte {
	if req.GetBody == nil {
		return nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	defer body.Close()
	text, _ := io.ReadAll(io.LimitReader(body, maxSlackBody))
	return text
}
