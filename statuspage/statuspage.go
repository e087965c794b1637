// Package statuspage shows what is wrong with a transport's calls, since when, and
// what it is doing about it, as HTML and as JSON. The counts, the last events and
// the policies follow.
//
//	mux.Handle("/debug/httpretry", statuspage.New(transport))
//
// The page is read-only, and holds no request's path, query, header value or error
// text. It does name hosts and the patterns of routes, so mount it where only
// operators can reach it.
package statuspage

import (
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"

	"github.com/httpretry/httpretry"
)

//go:embed page.html
var pageHTML string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"between": between, "count": count, "rate": rate, "causes": tally[string], "reasons": tally[httpretry.Reason],
}).Parse(pageHTML))

// New returns a handler for a [httpretry.Transport] or a [httpretry.Retrier].
// It answers in JSON to "?format=json" and to "Accept: application/json", and
// shows at most 200 rows of each list.
func New(source interface{ Status() httpretry.Status }) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			h.Set("Allow", "GET, HEAD")
			http.Error(w, "This page is read-only.", http.StatusMethodNotAllowed)
			return
		}
		h.Set("Cache-Control", "no-store")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")

		v := newView(source.Status())
		if r.URL.Query().Get("format") == "json" || strings.Contains(r.Header.Get("Accept"), "application/json") {
			h.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(v) // It fails only if the reader has gone.
			return
		}
		h.Set("Content-Type", "text/html; charset=utf-8")
		_ = page.Execute(w, v)
	})
}
