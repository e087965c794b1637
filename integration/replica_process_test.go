//go:build unix

package integration

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

// With these variables set, the test binary serves as a replica and runs no tests.
const replicaPortVariable, replicaDirVariable = "HTTPRETRY_REPLICA_PORT", "HTTPRETRY_REPLICA_DIR"

// These files are in the directory that the replicas share.
const certificateFile, journalFile = "tls.pem", "journal"

func init() {
	if port := os.Getenv(replicaPortVariable); port != "" {
		if err := serveReplica(port, os.Getenv(replicaDirVariable)); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

// serveReplica adds a line to the journal for each request that arrives whole. It
// does so even when it answers 503, so that any repeat shows. SIGUSR1 makes it
// sick, and SIGTERM shuts it down gracefully.
func serveReplica(port, dir string) error {
	journal, err := os.OpenFile(filepath.Join(dir, journalFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer journal.Close()

	var sick atomic.Bool
	server := &http.Server{Addr: "127.0.0.1:" + port, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if _, err := fmt.Fprintf(journal, "%s %s %x\n", r.Method, r.URL.Path, sha256.Sum256(body)); err != nil {
			log.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond) // Faults then catch requests that have been applied.
		w.Header().Set("Replica", port)
		if sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}

	signals, stopped := make(chan os.Signal, 2), make(chan error)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM)
	go func() {
		for <-signals == syscall.SIGUSR1 {
			sick.Store(true)
		}
		stopped <- server.Shutdown(context.Background())
	}()
	go func() { // The test holds the other end, so a test that crashes leaves no replica.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()

	pem := filepath.Join(dir, certificateFile)
	if err := server.ListenAndServeTLS(pem, pem); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-stopped
}
