// Package statuspage shows a transport's policies, its origins in trouble and
// its last events, as HTML and as JSON.
//
//	mux.Handle("/debug/httpretry", statuspage.New(transport))
//
// The page is read-only, and holds no path, query, header value or error text.
// It does name hosts, so mount it where only operators can reach it.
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

var page = template.Must(template.New("page").Parse(pageHTML))

// New returns a handler for a [httpretry.Transport] or a [httpretry.Retrier].
// It answers in JSON to "?format=json" and to "Accept: application/json", and
// shows at most 200 origins and 200 policies.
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
			_ = json.NewEncoder(w).Encode(v) // fails only if the reader has gone
			return
		}
		h.Set("Content-Type", "text/html; charset=utf-8")
		_ = page.Execute(w, v)
	})
}
