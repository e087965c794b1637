package httpretry

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
)

// This file writes the lines of HTTPRETRY_DEBUG=1, by which the user of a finished
// program can tell its author what went wrong. They hold no query, userinfo or header.

func debugging() bool {
	value := os.Getenv("HTTPRETRY_DEBUG")
	return value == "1" || strings.EqualFold(value, "true")
}

func debugRetry(p *policy, req *http.Request, e *Event) {
	debugLine(p, req, fmt.Sprintf("retry: attempt %d got %s, and the next goes in %v", e.Attempt, describeCause(e.Cause), roundWait(e.Wait)))
}

func debugFailure(p *policy, req *http.Request, e *ending) {
	debugLine(p, req, fmt.Sprintf("%s: %v", e.reason, e))
}

// debugLine writes text about req, which is nil under Do.
func debugLine(p *policy, req *http.Request, text string) {
	subject := "Do " + p.Name
	if req != nil {
		subject = method(req) + " " + req.URL.Host + req.URL.EscapedPath()
	}
	if strings.ContainsFunc(subject, func(r rune) bool { return !strconv.IsPrint(r) }) {
		subject = strconv.Quote(subject)
	}
	_, _ = os.Stderr.WriteString("httpretry: " + subject + ": " + text + "\n")
}
