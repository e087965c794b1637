package guide

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/faulttest"
)

// A plainLoop is what a recipe replaces: five attempts after any error, a 429 or a 5xx.
type plainLoop struct{ base http.RoundTripper }

func (l plainLoop) RoundTrip(req *http.Request) (*http.Response, error) {
	const attempts = 5
	for n := 1; ; n++ {
		resp, err := l.base.RoundTrip(req)
		again := err != nil || resp.StatusCode == 429 || (resp.StatusCode >= 500 && resp.StatusCode != 501)
		if !again || n == attempts {
			return resp, err
		}
		if err == nil {
			resp.Body.Close()
		}
		time.Sleep(time.Second << (n - 1))
	}
}

var errStatus = errors.New("the server answered with an error")

// against runs the table of faults through a recipe, and through the client that it replaces.
func against(plain, recipe func() *http.Client, refusals ...int) faulttest.SDK[*http.Client] {
	return faulttest.SDK[*http.Client]{
		API: faulttest.API{
			Success:  "done",
			Failure:  "failed",
			Typed:    func(err error) bool { return errors.Is(err, errStatus) },
			Refusals: refusals,
		},
		Alone: plain,
		Recipe: func() *http.Client {
			client := recipe()
			faulttest.Connect(poolOf(client))
			return client
		},
		Base: new(http.RoundTripper),
	}
}

func poolOf(client *http.Client) *http.Transport {
	return client.Transport.(interface{ Unwrap() http.RoundTripper }).Unwrap().(*http.Transport)
}

func plainClient() *http.Client { return &http.Client{} }

func loopingClient() *http.Client {
	pool := http.DefaultTransport.(*http.Transport)
	pool.ResponseHeaderTimeout = 30 * time.Second // faulttest makes a new pool for each call.
	return &http.Client{Transport: plainLoop{pool}}
}

func sends(method string) func(context.Context, *http.Client) error {
	return func(ctx context.Context, client *http.Client) error {
		return faulttest.Send(ctx, client, method, errStatus)
	}
}

func TestToolDoesAsWellAsAPlainLoop(t *testing.T) {
	captureLog(t)
	tool := against(loopingClient, newToolClient)
	tool.Repeatable(t, "GET", sends("GET"))
	tool.Repeatable(t, "DELETE", sends("DELETE"))

	// A plain loop is not safe for a write, so there the tool replaces net/http.
	against(plainClient, newToolClient, 429).Write(t, "POST", sends("POST"))
}

func TestServiceDoesAsWellAsNetHTTP(t *testing.T) {
	service := against(plainClient, func() *http.Client { return serviceClient(t) })
	service.Repeatable(t, "GET", sends("GET"))
	service.Write(t, "POST", sends("POST"))
}

func TestAutoKeyDoesAsWellAsNetHTTP(t *testing.T) {
	keyed := func() *http.Client {
		return &http.Client{Transport: autoKey{httpretry.Must(httpretry.New(httpretry.Config{})), faulttest.Host}}
	}
	against(plainClient, keyed).Repeatable(t, "POST", sends("POST"))
}

func TestWebhookDoesAsWellAsAPlainLoop(t *testing.T) {
	plain := func() *http.Client {
		client := loopingClient()
		client.CheckRedirect = newWebhookClient(nil).CheckRedirect
		return client
	}
	recipe := func() *http.Client { return newWebhookClient(nil) }
	against(plain, recipe).Repeatable(t, "POST", func(ctx context.Context, client *http.Client) error {
		req, err := http.NewRequestWithContext(ctx, "POST", faulttest.URL, nil)
		if err != nil {
			return err
		}
		req.Header.Set("Webhook-Id", "event-1")
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode == 200 {
			return err
		}
		return errStatus
	})
}
