package preset_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/preset"
)

type answer struct {
	status int // zero is a reset
	body   string
	header []string
}

func header(pairs []string) http.Header {
	h := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Set(pair[0], pair[1])
	}
	return h
}

// vendor gives these answers, and then 200s.
func vendor(t *testing.T, p httpretry.Policy, answers ...answer) (*httpretry.Transport, *httpmock.MockTransport) {
	t.Helper()
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(func(*http.Request) (*http.Response, error) {
		a := answer{status: 200}
		if len(answers) > 0 {
			a, answers = answers[0], answers[1:]
		}
		if a.status == 0 {
			return nil, syscall.ECONNRESET
		}
		resp := httpmock.NewStringResponse(a.status, a.body)
		resp.Header = header(a.header)
		return resp, nil
	})
	transport, err := httpretry.New(httpretry.Config{Base: mock, Policy: p})
	require.NoError(t, err)
	return transport, mock
}

// call sends a request given as "METHOD /path [form]".
func call(t *testing.T, transport http.RoundTripper, line string, pairs ...string) (status int, body string, err error) {
	t.Helper()
	fields := append(strings.Fields(line), "")
	req, err := http.NewRequestWithContext(t.Context(), fields[0], "https://vendor.test"+fields[1], strings.NewReader(fields[2]))
	require.NoError(t, err)
	req.Header = header(append([]string{"Content-Type", "application/x-www-form-urlencoded"}, pairs...))
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

func TestRules(t *testing.T) {
	const never, soon = -1, 0
	var (
		key       = []string{"Idempotency-Key", "k"}
		inJSON    = []string{"Content-Type", "application/json"}
		inASecond = []string{"Retry-After", "1"}
		spent     = []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684830"} // 30 s into virtual time
		fourLeft  = []string{"X-RateLimit-Remaining", "4", "X-RateLimit-Reset", "946684830"}
		primary   = `"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded"}]`
		secondary = `{"errors":[{"message":"You have exceeded a secondary rate limit."}]}`
		denied    = `{"message":"Resource not accessible by integration"}`
	)
	for i, tc := range []struct {
		policy  func() httpretry.Policy
		request string
		header  []string
		answer  answer
		wait    time.Duration
	}{
		{preset.Stripe, "POST /v1/charges", key, answer{status: 503}, soon},
		{preset.Stripe, "POST /v1/charges", key, answer{}, soon},
		{preset.Stripe, "POST /v1/charges", nil, answer{}, never},
		{preset.Stripe, "POST /v1/charges", []string{"X-Idempotency-Key", "k"}, answer{status: 503}, never},
		{preset.Stripe, "POST /v1/charges", nil, answer{status: 429}, soon},
		{preset.Stripe, "POST /v1/charges", key, answer{409, `{"error":{"code":"idempotency_key_in_use"}}`, nil}, soon},
		{preset.Stripe, "POST /v1/charges", key, answer{409, `{"error":{"code":"other"}}`, nil}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{400, `{"error":{"type":"idempotency_error"}}`, nil}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{400, "", []string{"Stripe-Should-Retry", "true"}}, soon},
		{preset.Stripe, "POST /v1/charges", nil, answer{500, "", []string{"Stripe-Should-Retry", "true"}}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{500, "", []string{"Stripe-Should-Retry", "false"}}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{201, "", []string{"Stripe-Should-Retry", "true"}}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{status: 402}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{402, `{"error":`, append(inJSON, "Stripe-Should-Retry", "false")}, soon},
		{preset.Stripe, "POST /v1/charges", key, answer{402, "", inJSON}, soon},
		{preset.Stripe, "POST /v1/charges", nil, answer{402, `{"error":`, inJSON}, never},
		{preset.Stripe, "HEAD /v1/charges", nil, answer{404, "", inJSON}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{402, `{"error":"` + strings.Repeat("x", 70<<10) + `"}`, inJSON}, never},
		{preset.Stripe, "POST /v1/charges", key, answer{403, "<html>", nil}, soon},
		{preset.Stripe, "POST /v1/charges", key, answer{403, "<html>", []string{"Stripe-Should-Retry", "false"}}, never},

		{preset.GitHub, "POST /repos", nil, answer{403, `{"message":"API rate limit exceeded"}`, spent}, 30 * time.Second},
		{preset.GitHub, "GET /repos", nil, answer{403, "", spent}, 30 * time.Second},
		{preset.GitHub, "GET /repos", nil, answer{403, "", inASecond}, time.Second},
		{preset.GitHub, "GET /repos", nil, answer{403, `{"message":"You have exceeded a secondary rate limit."}`, nil}, time.Minute},
		{preset.GitHub, "GET /repos", nil, answer{status: 429}, time.Minute},
		{preset.GitHub, "GET /repos", nil, answer{403, denied, nil}, never},
		{preset.GitHub, "GET /repos", nil, answer{403, denied, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"errors":[{"type":"RATE_LIMITED"}]}`, spent}, 30 * time.Second},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"data":{"a":1},"errors":[{"type":"RATE_LIMITED"}]}`, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"errors":[{"type":"RATE_LIMITED"}],`, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"data":null,` + primary + `}`, spent}, 30 * time.Second},
		{preset.GitHub, "POST /api/graphql", nil, answer{200, `{` + primary + `}`, fourLeft}, 30 * time.Second},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"errors":[{"type":"RATE_LIMIT"}]}`, spent}, 30 * time.Second},
		{preset.GitHub, "POST /graphql", nil, answer{200, secondary, append(inASecond, fourLeft...)}, time.Second},
		{preset.GitHub, "POST /graphql", nil, answer{200, secondary, fourLeft}, time.Minute},
		{preset.GitHub, "POST /graphql", nil, answer{403, secondary, fourLeft}, time.Minute},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"data":{},` + primary + `}`, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"data":null,"errors":[{"type":"RATE_LIMITED","path":["second"]}]}`, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"errors":[{"message":"Bad value 'rate limit'","locations":[{}]}]}`, spent}, never},
		{preset.GitHub, "POST /graphql", nil, answer{200, `{"errors":[{"type":"FORBIDDEN"}]}`, spent}, never},
		{preset.GitHub, "PUT /repos/o/r/contents/docs/a.txt", nil, answer{status: 502}, never},
		{preset.GitHub, "PUT /repos/o/r/contents/a.txt", nil, answer{403, "", inASecond}, time.Second},
		{preset.GitHub, "GET /repos/o/r/contents/a.txt", nil, answer{}, soon},
		{preset.GitHub, "PUT /api/v3/repos/o/r/pulls/1/merge", nil, answer{status: 504}, never},
		{preset.GitHub, "PUT /repositories/7/pulls/1/update-branch", nil, answer{status: 503}, never},
		{preset.GitHub, "PUT /repos/o/r/import", nil, answer{status: 502}, never},
		{preset.GitHub, "PUT /proxy//repos/o/r/contents/a.txt", nil, answer{}, never},
		{preset.GitHub, "PUT /user/starred/o/r", nil, answer{status: 502}, soon},
		{preset.GitHub, "PUT /repos/o/r/actions/secrets/A", nil, answer{}, soon},
		{preset.GitHub, "GET /repos", nil, answer{status: 502}, soon},
		{preset.GitHub, "POST /repos", key, answer{status: 502}, never},

		{preset.OpenAI, "POST /v1/responses", nil, answer{429, `{"error":{"code":"rate_limit_exceeded"}}`, inASecond}, time.Second},
		{preset.OpenAI, "POST /v1/responses", nil, answer{429, `{"error":{"type":"insufficient_quota"}}`, inASecond}, never},
		{preset.OpenAI, "POST /v1/responses", nil, answer{429, `{"error":{"code":"project_spend_limit_exceeded"}}`, nil}, never},
		{preset.OpenAI, "POST /v1/responses", key, answer{500, "", []string{"X-Should-Retry", "true"}}, never},
		{preset.OpenAI, "POST /v1/responses", nil, answer{429, `{"error":{"message":"Request too large for m: Limit 3, Requested 4."}}`, nil}, never},
		{preset.OpenAI, "GET /v1/models", nil, answer{status: 522}, soon},
		{preset.OpenAI, "POST /v1/responses/input_tokens", nil, answer{status: 500}, soon},
		{preset.OpenAI, "DELETE /v1/vector_stores/v", nil, answer{status: 409}, soon},
		{preset.OpenAI, "POST /v1/responses", nil, answer{status: 409}, never},
		{preset.OpenAI, "GET /v1/models", nil, answer{409, "", []string{"X-Should-Retry", "true"}}, soon},

		{preset.Anthropic, "POST /v1/messages", nil, answer{status: 529}, soon},
		{preset.Anthropic, "POST /v1/messages", nil, answer{529, "", []string{"X-Should-Retry", "false"}}, never},
		{preset.Anthropic, "POST /v1/messages", nil, answer{status: 502}, never},
		{preset.Anthropic, "POST /v1/messages/batches", nil, answer{529, "", []string{"X-Should-Retry", "true"}}, never},
		{preset.Anthropic, "POST /v1/messages/batches", nil, answer{429, "", inASecond}, time.Second},
		{preset.Anthropic, "POST /v1/messages", nil, answer{status: 429}, soon},
		{preset.Anthropic, "POST /v1/messages", nil, answer{429, `{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}`, nil}, never},
		{preset.Anthropic, "DELETE /v1/files/f", nil, answer{status: 409}, soon},
		{preset.Anthropic, "GET /v1/models", nil, answer{status: 529}, soon},
		{preset.Anthropic, "GET /v1/models", nil, answer{404, `{"type":`, inJSON}, soon},
		{preset.Anthropic, "GET /v1/models", nil, answer{404, `{"type":`, append(inJSON, "X-Should-Retry", "false")}, never},
		{preset.Anthropic, "POST /v1/messages/count_tokens", nil, answer{}, soon},

		{preset.Slack, "POST /api/chat.postMessage", nil, answer{429, "", inASecond}, time.Second},
		{preset.Slack, "POST /api/chat.postMessage", key, answer{status: 503}, never},
		{preset.Slack, "GET /api/chat.postMessage?text=hi", nil, answer{status: 504}, never},
		{preset.Slack, "GET /chat.postMessage?text=hi", nil, answer{}, never},
		{preset.Slack, "GET /api/chat.postMessage?text=hi", nil, answer{429, "", inASecond}, time.Second},
		{preset.Slack, "GET /api/users.list", nil, answer{status: 504}, soon},
		{preset.Slack, "POST /api/conversations.history", nil, answer{}, soon},
		{preset.Slack, "GET /scim/v2/Users", nil, answer{status: 503}, soon},
		{preset.Slack, "GET /files-pri/T1-F1/report.pdf", nil, answer{status: 503}, soon},

		{preset.Neon, "POST /projects", nil, answer{status: 423}, soon},
		{preset.Neon, "DELETE /projects/p", nil, answer{status: 503}, soon},
		{preset.Neon, "DELETE /projects/p", nil, answer{status: 502}, never},
		{preset.Neon, "PUT /projects/p", nil, answer{}, never},
		{preset.Neon, "GET /projects", nil, answer{}, soon},
	} {
		t.Run(fmt.Sprint(i, " ", tc.policy().Name, " ", tc.request, " ", tc.answer.status), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport, _ := vendor(t, tc.policy(), tc.answer)
				start := time.Now()
				status, body, _ := call(t, transport, tc.request, tc.header...)
				if tc.wait == never {
					assert.Equal(t, answer{status: tc.answer.status, body: tc.answer.body}, answer{status: status, body: body})
					return
				}
				assert.Equal(t, 200, status)
				assert.WithinRange(t, time.Now(), start.Add(tc.wait), start.Add(tc.wait+5*time.Second))
			})
		})
	}
}

func TestPresetsInheritNoPOST(t *testing.T) {
	for _, p := range []httpretry.Policy{preset.Stripe(), preset.GitHub(), preset.OpenAI(), preset.Anthropic(), preset.Slack(), preset.Neon()} {
		transport, mock := vendor(t, p, answer{status: 502})
		require.NoError(t, transport.SetPolicies(httpretry.Policy{Methods: []string{"POST"}}, map[string]httpretry.Policy{"vendor.test": p}))
		_, _, _ = call(t, transport, "POST /")
		assert.Equal(t, 1, mock.GetTotalCallCount(), p.Name)
	}
}

func TestNeonOutlastsProvisioning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, mock := vendor(t, preset.Neon(), slices.Repeat([]answer{{status: 423}}, 99)...)
		start := time.Now()
		status, _, _ := call(t, transport, "POST /projects/p/branches")
		assert.Equal(t, 423, status)
		assert.Equal(t, 24, mock.GetTotalCallCount())
		assert.Greater(t, time.Since(start), 2*time.Minute)
	})
}

func TestWhoSharesAQuota(t *testing.T) {
	type request struct {
		line   string
		header []string
	}
	a, b := []string{"Authorization", "a"}, []string{"Authorization", "b"}
	inJSON := []string{"Authorization", "a", "Content-Type", "application/json; charset=utf-8"}
	for _, tc := range []struct {
		policy        func() httpretry.Policy
		limited, same request
		others        []request
	}{
		{preset.Stripe, request{"GET /a", a}, request{"GET /b", a}, []request{{"GET /a", b}, {"GET /a", append([]string{"Stripe-Account", "x"}, a...)}}},
		{preset.GitHub, request{"GET /repos", a}, request{"GET /user", a}, []request{{"GET /repos", b}, {"GET /search/issues", a}, {"POST /api/graphql", a}}},
		{preset.GitHub, request{"GET /orgs/o/audit-log", a}, request{"GET /enterprises/e/audit-log", a}, []request{{"GET /repos/o/audit-log", a}}},
		{preset.GitHub, request{"GET /api/v3/user", a}, request{"GET /api/v3/repos/o/r/import", a}, []request{
			{"GET /api/v3/rate_limit", a}, {"GET /api/v3/scim/v2/Users", a}, {"PUT /api/v3/repos/o/r/import", a}, {"GET /api/v3/repos/o/r/dependency-graph/sbom", a},
		}},
		{preset.OpenAI, request{`POST /a {"model":"m"}`, a}, request{`POST /b {"input":"x","model":"m"}`, a}, []request{
			{`POST /a {"model":"n"}`, a}, {"GET /files", a}, {`POST /v1/responses/input_tokens {"model":"m"}`, a},
			{`POST /a {"model":"m"}`, append([]string{"OpenAI-Organization", "o"}, a...)}, {`POST /a {"model":"m"}`, append([]string{"OpenAI-Project", "p"}, a...)},
		}},
		{preset.OpenAI, request{"POST /openai/deployments/m/chat {}", a}, request{"POST /openai/deployments/m/chat {}", a}, []request{{"POST /openai/deployments/n/chat {}", a}}},
		{preset.Anthropic, request{`POST /v1/messages {"model":"m"}`, a}, request{`POST /v1/messages {"model":"m"}`, a}, []request{
			{`POST /v1/messages {"model":"n"}`, a}, {`POST /v1/messages/count_tokens {"model":"m"}`, a},
			{`POST /v1/messages {"model":"m"}`, append([]string{"Anthropic-Workspace-Id", "w"}, a...)},
		}},
		{preset.OpenAI, request{"GET /a", a}, request{"GET /b", a}, []request{{"GET /a", b}}},
		{preset.Anthropic, request{"GET /a", []string{"X-Api-Key", "a"}}, request{"GET /b", []string{"X-Api-Key", "a"}}, []request{{"GET /a", []string{"X-Api-Key", "b"}}}},
		{preset.Slack, request{"POST /a n=1&token=a", nil}, request{"POST /a n=2&token=a", nil}, []request{{"POST /a token=b", nil}, {"POST /b token=a", nil}}},
		{preset.Slack, request{"POST /api/chat.postMessage channel=C1", a}, request{`POST /api/chat.postMessage {"text":"x","channel":"C1"}`, inJSON}, []request{
			{"POST /api/chat.postMessage channel=C2", a}, {`POST /api/chat.postMessage {"channel":"C2"}`, inJSON}, {"POST /api/chat.postMessage channel=C1", b},
		}},
		{preset.Slack, request{"GET /api/chat.postMessage?channel=C1", a}, request{"POST /api/chat.postMessage channel=C1", a}, []request{{"GET /api/chat.postMessage?channel=C2", a}}},
		{preset.Slack, request{"POST /api/chat.update channel=C1", a}, request{"POST /api/chat.update channel=C2", a}, nil},
		{preset.Neon, request{"GET /a", a}, request{"GET /b", a}, []request{{"GET /a", b}}},
	} {
		t.Run(tc.policy().Name, func(t *testing.T) {
			refusal := answer{429, "", []string{"Retry-After", "3000"}}
			transport, _ := vendor(t, tc.policy(), refusal, refusal)
			for _, refused := range []request{tc.limited, tc.same} { // The second tests the pause.
				_, _, err := call(t, transport, refused.line, refused.header...)
				require.NoError(t, err)
			}
			_, _, err := call(t, transport, tc.same.line, tc.same.header...)
			require.ErrorIs(t, err, httpretry.ErrThrottled)
			for _, other := range tc.others {
				_, _, err = call(t, transport, other.line, other.header...)
				require.NoError(t, err, other)
			}
		})
	}
}

func TestAnswersThatDoNotHoldOtherCalls(t *testing.T) {
	spent := func(resource string) []string {
		return []string{"X-RateLimit-Resource", resource, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3000"}
	}
	later := []string{"Retry-After", "3000"}
	for name, tc := range map[string]struct {
		policy  func() httpretry.Policy
		request string
		answer  answer
	}{
		"a lock":                {preset.Stripe, "POST /v1/customers/c", answer{429, `{"error":{"code":"lock_timeout"}}`, later}},
		"a limit on one object": {preset.Stripe, "POST /v1/payment_intents/p", answer{429, "", append([]string{"Stripe-Rate-Limited-Reason", "resource-specific"}, later...)}},
		"an unknown resource":   {preset.GitHub, "POST /repos/o/r/new-thing", answer{429, "", spent("new_thing")}},
		"polling the limits":    {preset.GitHub, "GET /rate_limit", answer{200, "", spent("core")}},
		"too large a request":   {preset.OpenAI, "POST /v1/responses", answer{429, "Request too large", later}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport, mock := vendor(t, tc.policy(), slices.Repeat([]answer{tc.answer}, 20)...)
				start := time.Now()
				for range 20 {
					_, _, _ = call(t, transport, tc.request)
				}
				assert.Equal(t, 20, mock.GetTotalCallCount())
				assert.Zero(t, time.Since(start))
			})
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestPresetsInheritNoShortTimeout(t *testing.T) {
	for takes, policies := range map[time.Duration][]httpretry.Policy{
		time.Minute:     {preset.Stripe(), preset.GitHub(), preset.Slack(), preset.Neon()},
		9 * time.Minute: {preset.OpenAI(), preset.Anthropic()},
	} {
		for _, p := range policies {
			synctest.Test(t, func(t *testing.T) {
				transport, err := httpretry.New(httpretry.Config{
					Policy: httpretry.Policy{AttemptTimeout: time.Second}, Hosts: map[string]httpretry.Policy{"vendor.test": p},
					Base: roundTripper(func(req *http.Request) (*http.Response, error) {
						time.Sleep(takes)
						return httpmock.NewStringResponse(200, ""), req.Context().Err()
					}),
				})
				require.NoError(t, err)
				_, _, err = call(t, transport, "POST /")
				assert.NoError(t, err, p.Name)
			})
		}
	}
}

func TestSlackSendsAFormWhoseGetBodyRewinds(t *testing.T) {
	const form = "token=t&text=hello"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	defer server.Close()
	transport, err := httpretry.New(httpretry.Config{Base: server.Client().Transport, Policy: preset.Slack()})
	require.NoError(t, err)

	shared := strings.NewReader(form)
	for _, body := range []io.Reader{shared, struct{ io.Reader }{shared}} {
		req, err := http.NewRequestWithContext(t.Context(), "POST", server.URL+"/api/chat.postMessage", nil)
		require.NoError(t, err)
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return io.NopCloser(body), err
		}
		req.Body, _ = req.GetBody()
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		echo, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		assert.Equal(t, form, string(echo))
	}
}

type stateError string

func (e stateError) Error() string    { return string(e) }
func (e stateError) SQLState() string { return string(e) }

func TestSQL(t *testing.T) {
	for want, errs := range map[int][]error{
		10: {
			stateError("40001"), stateError("40P01"), stateError("53300"), stateError("57P03"),
			&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, &net.DNSError{IsTimeout: true},
		},
		1: {
			stateError("23505"), stateError("40002"), stateError("40003"), stateError("08006"), stateError("08007"), stateError("57P01"),
			&net.OpError{Op: "read", Err: syscall.ECONNRESET}, &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}},
			io.ErrUnexpectedEOF, context.DeadlineExceeded, errors.New("insufficient funds"),
		},
	} {
		for _, failure := range errs {
			synctest.Test(t, func(t *testing.T) {
				r, err := httpretry.NewRetrier(httpretry.Config{Policy: preset.SQL()})
				require.NoError(t, err)
				runs, err := httpretry.Do(t.Context(), r, func(ctx context.Context) (int, error) {
					return httpretry.AttemptNumber(ctx), fmt.Errorf("transfer: %w", failure)
				})
				require.ErrorIs(t, err, failure)
				assert.Equal(t, want, runs, failure)
			})
		}
	}
}

func TestPresetsInheritNoNotApplied(t *testing.T) {
	for _, p := range []httpretry.Policy{preset.GitHub(), preset.Stripe(), preset.Slack(), preset.Neon(), preset.OpenAI(), preset.Anthropic()} {
		synctest.Test(t, func(t *testing.T) {
			transport, mock := vendor(t, httpretry.Policy{}, answer{status: 502})
			require.NoError(t, transport.SetPolicies(httpretry.Policy{NotApplied: []int{502}}, map[string]httpretry.Policy{"vendor.test": p}))
			_, _, err := call(t, transport, "POST /things")
			require.NoError(t, err)
			assert.Equal(t, 1, mock.GetTotalCallCount(), p.Name)
		})
	}
}

func TestStripesLimitOnOneEndpointSlowsOnlyThat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		searches := map[int64]int{}
		transport := over(t, roundTripper(func(req *http.Request) (*http.Response, error) {
			time.Sleep(20 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			if second := time.Now().Unix(); req.Method == "GET" {
				if searches[second]++; searches[second] > 20 {
					return &http.Response{StatusCode: 429, Body: http.NoBody, Header: header([]string{"Stripe-Rate-Limited-Reason", "endpoint-rate"})}, nil
				}
			}
			return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
		}), preset.Stripe())
		succeeds := func(line string) {
			status, _, err := call(t, transport, line)
			assert.Equal(t, 200, status, "%s: %v", line, err)
		}
		var workers sync.WaitGroup
		for worker := range 64 {
			workers.Go(func() {
				for range 10 {
					succeeds(fmt.Sprint("GET /v1/charges/ch_", worker))
				}
			})
		}
		for range 100 {
			start := time.Now()
			succeeds("POST /v1/payment_intents amount=1")
			assert.Equal(t, 20*time.Millisecond, time.Since(start))
			time.Sleep(time.Second / 5)
		}
		workers.Wait()
	})
}

func TestGitHubsRefusalMayQuoteAnyName(t *testing.T) {
	transport, mock := vendor(t, preset.GitHub(), answer{status: 403, body: `{"message":"the acme-rate-limit organization restricts OAuth apps"}`})
	status, _, err := call(t, transport, "POST /repos/acme-rate-limit/x/issues")
	require.NoError(t, err)
	assert.Equal(t, 403, status)
	assert.Equal(t, 1, mock.GetTotalCallCount())
}

func TestSlacksBusyChannelSlowsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		lastPost := map[string]time.Time{}
		transport, err := httpretry.New(httpretry.Config{Policy: preset.Slack(), Base: roundTripper(func(req *http.Request) (*http.Response, error) {
			channel := req.PostFormValue("channel")
			mu.Lock()
			defer mu.Unlock()
			if time.Since(lastPost[channel]) < time.Second {
				return &http.Response{StatusCode: 429, Body: http.NoBody, Header: header([]string{"Retry-After", "1"})}, nil
			}
			lastPost[channel] = time.Now()
			return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
		})})
		require.NoError(t, err)
		var busy sync.WaitGroup
		for range 30 {
			busy.Go(func() { _, _, _ = call(t, transport, "POST /api/chat.postMessage token=t&channel=busy") })
		}
		for i := range 100 {
			time.Sleep(time.Second / 5)
			start := time.Now()
			status, _, err := call(t, transport, fmt.Sprint("POST /api/chat.postMessage token=t&channel=quiet", i%20))
			assert.Equal(t, 200, status, err)
			assert.Zero(t, time.Since(start))
		}
		busy.Wait()
	})
}
