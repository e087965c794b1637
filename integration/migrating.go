package integration

// This file holds the code that docs/migrating.md shows.

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/httpretry/httpretry"
)

func compatibleConfig() httpretry.Config {
	return httpretry.Config{
		OnEvent: logRetry,
		Policy: httpretry.Policy{
			MaxAttempts: 5, // RetryMax + 1
			Backoff: httpretry.Backoff{
				Initial:    time.Second,      // RetryWaitMin
				Max:        30 * time.Second, // RetryWaitMax
				Multiplier: 2,
				Jitter:     httpretry.Off,
			},
			Methods:      []string{"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST", "PATCH"},
			Budget:       httpretry.Budget{Ratio: httpretry.Off},
			MaxElapsed:   httpretry.Off,
			ReplayBuffer: 64 << 20,
			Classify:     retryMostFailures,
		},
	}
}

var hopeless = regexp.MustCompile("failed to verify certificate|unsupported protocol scheme|invalid header")

func retryMostFailures(a httpretry.Attempt) httpretry.Decision {
	var retry bool
	if a.Err != nil {
		retry = !hopeless.MatchString(a.Err.Error())
	} else {
		retry = a.Response.StatusCode >= 500 && a.Response.StatusCode != 501
	}
	if retry {
		return httpretry.Decision{Verdict: httpretry.Retry}
	}
	return httpretry.Decision{} // the defaults decide, and retry 429
}

func logRetry(_ context.Context, e httpretry.Event) {
	if e.Kind == httpretry.EventRetry {
		log.Printf("[DEBUG] %s %s: %s, retrying in %v", e.Method, e.Request().URL.Redacted(), e.Cause, e.Wait)
	}
}

func newClient(config httpretry.Config) *http.Client {
	return &http.Client{Transport: httpretry.Must(httpretry.New(config))}
}

func errorIfGaveUp(resp *http.Response, err error) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	report := httpretry.ReportOf(resp)
	if report.Reason() == "" || report.Reason() == httpretry.ReasonPermanent {
		return resp, nil
	}
	resp.Body.Close()
	return nil, errors.New(report.String())
}

func classifyWith(checkRetry func(context.Context, *http.Response, error) (bool, error)) func(httpretry.Attempt) httpretry.Decision {
	return func(a httpretry.Attempt) httpretry.Decision {
		err := a.Err
		if err != nil {
			err = &url.Error{Op: a.Request.Method, URL: a.Request.URL.Redacted(), Err: err}
		}
		if retry, _ := checkRetry(a.Request.Context(), a.Response, err); retry {
			return httpretry.Decision{Verdict: httpretry.Retry}
		}
		return httpretry.Decision{Verdict: httpretry.Stop}
	}
}

func setBody(req *http.Request, file io.ReaderAt, size int64) {
	req.ContentLength = size
	req.GetBody = func() (io.ReadCloser, error) {
		if size == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(io.NewSectionReader(file, 0, size)), nil
	}
	req.Body, _ = req.GetBody()
}
