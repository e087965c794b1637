package simulation_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/httpretry/httpretry"
)

type recordKey struct{}

func recordOf(ctx context.Context) *record {
	r, _ := ctx.Value(recordKey{}).(*record)
	return r
}

// A longLived context can be cancelled and never is, like that of a program. Package
// context watches such a parent with a goroutine for each child, so a child that
// nobody cancels shows as a leak.
type longLived struct {
	context.Context
	done chan struct{}
}

func (c longLived) Done() <-chan struct{} { return c.done }

func (t *trial) makeCall(r *record) {
	time.Sleep(r.start)
	ctx := context.WithValue(context.Background(), recordKey{}, r)
	ctx = httpretry.WithCall(ctx, httpretry.Call{Idempotent: r.mark == declared, Report: &r.report})
	client := &http.Client{Transport: t.top}
	if r.call == t.plainCall {
		client.Transport = t.base
	}
	var cancel context.CancelFunc
	switch r.ending {
	case deadline:
		ctx, cancel = context.WithTimeout(ctx, r.patience)
		defer cancel()
	case cancellation:
		ctx, cancel = context.WithCancel(ctx)
		time.AfterFunc(r.patience, cancel)
	case clientTimeout:
		client.Timeout = r.patience
	case never:
		if r.id%2 == 0 {
			ctx = longLived{ctx, make(chan struct{})}
		}
	}

	if r.underDo && r.call != t.plainCall {
		_, _ = httpretry.Do(ctx, t.retrier, func(ctx context.Context) (int, error) {
			t.send(ctx, client, r)
			if !r.succeeded() {
				return r.status, cmp.Or(r.err, r.readErr, errors.New("a bad status"))
			}
			return r.status, nil
		})
	} else {
		t.send(ctx, client, r)
	}
	r.ended = true
}

// send sends r's request and reads its response.
func (t *trial) send(ctx context.Context, client *http.Client, r *record) {
	r.runs++
	r.status = 0
	r.readErr = nil
	req, err := t.newRequest(ctx, r)
	if err != nil {
		t.violate("setup", "%v", err)
		return
	}
	header := req.Header.Clone()
	body := req.Body
	began := time.Now()
	t.note("call %d begins", r.id)
	resp, err := client.Do(req)
	r.took = time.Since(began)
	r.err = err
	if err == nil {
		r.status = resp.StatusCode
		t.note("call %d returns %d", r.id, r.status)
		t.readResponse(r, resp)
	}
	t.note("call %d ends with error %v, and read error %v", r.id, r.err, r.readErr)
	t.checkUnchanged(r, req, header, body)
}

func (t *trial) newRequest(ctx context.Context, r *record) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, t.primary.URL+r.path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(callHeader, strconv.Itoa(r.id))
	switch r.mark {
	case keyed:
		req.Header.Set("Idempotency-Key", fmt.Sprint(r.id, "-", r.runs))
	case conditional:
		req.Header.Set("If-Match", `"v0"`)
	}
	if r.expects {
		req.Header.Set("Expect", "100-continue")
	}
	return req, r.upload.attach(req, t.noiseFile)
}

func (t *trial) readResponse(r *record, resp *http.Response) {
	var got bytes.Buffer
	var err error
	switch r.reading {
	case closeUnread:
	case closeHalfway:
		_, err = io.CopyN(&got, resp.Body, int64(r.download/2))
	case readSlowly:
		for err == nil {
			time.Sleep(3 * time.Second)
			_, err = io.CopyN(&got, resp.Body, int64(r.download/3+1))
		}
	default:
		_, err = io.CopyN(&got, resp.Body, int64(len(noise)))
	}
	r.complete = err == io.EOF //nolint:errorlint // Only a bare EOF is a clean end.
	if !r.complete {
		r.readErr = err
	}
	if r.reading != readNoClose || !r.complete || r.ending == clientTimeout {
		_ = resp.Body.Close()
	}
	t.checkResponse(r, resp.Header, got.Bytes())
}
