package integration

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const slowDown = `<Error><Code>SlowDown</Code><Message>no</Message></Error>`

func s3Options(url string) s3.Options {
	return s3.Options{
		Region: "local", BaseEndpoint: &url, UsePathStyle: true,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "fake", SecretAccessKey: "fake"}, nil
		}),
	}
}

// s3Retrying leaves both the SDK's retries and ours on.
func s3Retrying(f *fake) *s3.Client {
	options := s3Options(f.URL)
	options.HTTPClient = retrying(httpretry.Policy{Backoff: quick})
	return s3.New(options)
}

func put(ctx context.Context, client *s3.Client, body io.Reader) error {
	_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), Body: body})
	return err
}

func TestS3KeepsItsTypedError(t *testing.T) {
	for name, tc := range map[string]struct {
		client   func(*fake) *s3.Client
		requests int
	}{
		"the recipe":   {func(f *fake) *s3.Client { return newS3(s3Options(f.URL)) }, 3},
		"both retries": {s3Retrying, 5 + 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
				body, _ := io.ReadAll(r.Body)
				assert.Equal(t, "content", string(body))
				says(503, slowDown)(w, r, n)
			})
			var typed smithy.APIError
			require.ErrorAs(t, put(t.Context(), tc.client(f), strings.NewReader("content")), &typed)
			assert.Equal(t, "SlowDown", typed.ErrorCode())
			assert.Equal(t, tc.requests, f.count())
		})
	}
}

func TestS3RedirectIsNoSuccess(t *testing.T) {
	f := newFake(t, inTurn(says(301, `<Error><Code>PermanentRedirect</Code></Error>`, "Location", "/moved"), says(200, "")))
	require.Error(t, put(t.Context(), newS3(s3Options(f.URL)), strings.NewReader("content")))
	assert.Equal(t, 1, f.count())
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

// Not parallel, since it counts the whole process's allocations.
func TestS3LargeUploadStreams(t *testing.T) {
	const size = 256 << 20
	f := newFake(t, func(w http.ResponseWriter, r *http.Request, n int) {
		read, err := io.Copy(io.Discard, r.Body)
		assert.NoError(t, err)
		assert.EqualValues(t, size, read)
		inTurn(says(503, slowDown), says(200, ""))(w, r, n)
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, put(t.Context(), s3Retrying(f), io.NewSectionReader(zeros{}, 0, size)))
	runtime.ReadMemStats(&after)
	assert.Equal(t, 2, f.count())
	t.Logf("allocated %d KiB", (after.TotalAlloc-before.TotalAlloc)>>10)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20))
}
