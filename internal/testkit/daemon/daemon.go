//go:build unix

// Package daemon runs real servers on loopback, for tests.
package daemon

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var portsTried atomic.Int32

// Port returns a free port. It lies below those that the system hands out, so it
// is still free when a server restarts on it.
func Port(t testing.TB) string {
	t.Helper()
	for range 1000 {
		port := 10_000 + (os.Getpid()*200+int(portsTried.Add(1)))%20_000
		if isFree(t, port) {
			return strconv.Itoa(port)
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// isFree tries to bind port. No process may start meanwhile: it would hold the socket,
// and so the port, until its exec.
func isFree(t testing.TB, port int) bool {
	t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	require.NoError(t, syscall.Close(socket))
	return err == nil
}

// Command looks for a program on the PATH, and then where Debian puts servers.
// A missing one fails the test.
func Command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	postgres, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	for _, candidate := range append([]string{name, "/usr/sbin/" + name}, postgres...) {
		if path, err := exec.LookPath(candidate); err == nil {
			cmd := exec.Command(path, args...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			return cmd
		}
	}
	require.FailNow(t, name+" is not installed; CONTRIBUTING.md lists the packages")
	return nil
}

// A Process is a running server.
type Process struct {
	*os.Process
	// Kill ends the server and its children, and waits for that.
	Kill func()
}

// Start runs a [Command] until the test ends, and waits for it to listen on port.
func Start(t testing.TB, cmd *exec.Cmd, port string) Process {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(t, cmd.Start())
	p := Process{cmd.Process, sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			text, _ := os.ReadFile(output.Name())
			t.Logf("%s said:\n%s", cmd.Path, text[max(len(text)-2000, 0):])
		}
	})
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "%s did not start", cmd.Path)
	return p
}
