// Resume downloads a file from a server that drops the connection after each
// 3 MB, without MaxResumes and with it.
package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/httpretry/httpretry"
)

// A dropper aborts the response once it has written enough.
type dropper struct {
	http.ResponseWriter
	written int
}

func (d *dropper) Write(p []byte) (int, error) {
	if d.written += len(p); d.written > 3e6 {
		panic(http.ErrAbortHandler)
	}
	return d.ResponseWriter.Write(p)
}

func main() {
	file := make([]byte, 10e6)
	_, _ = rand.Read(file)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if part := r.Header.Get("Range"); part != "" {
			fmt.Println("  the server is asked for", part)
		}
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(&dropper{ResponseWriter: w}, r, "", time.Time{}, bytes.NewReader(file))
	}))
	defer server.Close()

	for _, policy := range []httpretry.Policy{{Name: "by default"}, {Name: "with MaxResumes: 3", MaxResumes: 3}} {
		fmt.Println(policy.Name)
		got, err := download(server.URL, policy)
		fmt.Printf("  %d bytes, whole: %v, error: %v\n", len(got), bytes.Equal(got, file), err)
	}
}

func download(url string, policy httpretry.Policy) ([]byte, error) {
	transport, err := httpretry.New(httpretry.Config{Policy: policy})
	if err != nil {
		log.Panic(err)
	}
	resp, err := (&http.Client{Transport: transport}).Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
