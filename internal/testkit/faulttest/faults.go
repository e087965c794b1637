package faulttest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A fault is what goes wrong with the first requests of a call.
type fault struct {
	name         string
	steps        []step // what the server does with each request; it succeeds after these
	refusedDials int    // connections that are refused first

	status       int    // of the first response; zero if that is no whole error
	harmless     bool   // the client can tell that nothing was applied
	withoutRetry result // best that a client can get if it sends no second request
}

// A step handles one request.
type step func(API, http.ResponseWriter, *http.Request)

// statuses has each one that some SDK retries, and some that none does.
var statuses = []int{400, 401, 403, 404, 408, 409, 412, 421, 423, 425, 429, 499, 500, 501, 502, 503, 504, 507, 520, 522, 529}

// longPadding makes a body longer than a classifier may peek at.
const longPadding = 2 << 20

func faults() []fault {
	broken := func(name string, steps ...step) fault {
		return fault{name: name, steps: steps, withoutRetry: otherError}
	}
	all := []fault{
		{name: "none", withoutRetry: success},
		{name: "a refused connection", refusedDials: 1, harmless: true},
		{name: "a 307", steps: []step{redirect}, harmless: true},
		{name: "503 five times", steps: []step{answer(503), answer(503), answer(503), answer(503), answer(503)}, status: 503, withoutRetry: typedError},
		broken("a reset before the effect", resetEarly),
		broken("a reset after the effect", resetLate),
		broken("no answer", silence),
		broken("a cut body", half(200, 0, cut)),
		broken("a stalled body", half(200, 0, stall)),
		broken("a long cut body", half(200, longPadding, cut)),
		broken("a cut 503", half(503, 0, cut)),
		broken("a stalled 503", half(503, 0, stall)),
		broken("a cut 404", half(404, 0, cut), answer(404)),
		broken("a stalled 404", half(404, 0, stall), answer(404)),
		broken("a proxy's 403", page(403)),
		broken("a proxy's 502", page(502)),
	}
	for _, status := range statuses {
		all = append(all, fault{name: strconv.Itoa(status), steps: []step{answer(status)}, status: status, withoutRetry: typedError})
	}
	return all
}

// readRequest also lets the client finish with the request. An answer that takes no
// time races with that in the AWS SDK.
func readRequest(r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	time.Sleep(time.Millisecond)
}

func (api API) body(status int) string {
	if status == http.StatusOK {
		return api.Success
	}
	return api.Failure
}

func (api API) writeHeader(w http.ResponseWriter, r *http.Request, status, length int) {
	readRequest(r)
	w.Header().Set("Content-Type", cmp.Or(api.ContentType, "application/json"))
	w.Header().Set("Content-Length", strconv.Itoa(length))
	w.WriteHeader(status)
}

func succeed(api API, w http.ResponseWriter, r *http.Request) { answer(http.StatusOK)(api, w, r) }

func answer(status int) step {
	return func(api API, w http.ResponseWriter, r *http.Request) {
		api.writeHeader(w, r, status, len(api.body(status)))
		_, _ = io.WriteString(w, api.body(status))
	}
}

// page answers as a proxy does, in HTML.
func page(status int) step {
	return func(_ API, w http.ResponseWriter, r *http.Request) {
		answer(status)(API{ContentType: "text/html", Failure: fmt.Sprintf("<html>%d</html>", status)}, w, r)
	}
}

func redirect(_ API, w http.ResponseWriter, r *http.Request) {
	readRequest(r)
	http.Redirect(w, r, r.URL.RequestURI(), http.StatusTemporaryRedirect)
}

// half sends the first half of a body, and then ends it badly.
func half(status, padding int, end func(*http.Request)) step {
	return func(api API, w http.ResponseWriter, r *http.Request) {
		body := strings.Repeat(" ", padding) + api.body(status)
		api.writeHeader(w, r, status, len(body))
		_, _ = io.WriteString(w, body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
		end(r)
	}
}

func cut(*http.Request) { panic(http.ErrAbortHandler) }

func stall(r *http.Request) {
	<-r.Context().Done()
	cut(r)
}

// resetEarly does not read the request's body, so it cannot have acted on it.
func resetEarly(_ API, _ http.ResponseWriter, r *http.Request) { reset(r) }

func resetLate(_ API, _ http.ResponseWriter, r *http.Request) {
	readRequest(r)
	reset(r)
}

func silence(_ API, _ http.ResponseWriter, r *http.Request) {
	readRequest(r)
	stall(r)
}
