//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv("RUN_EXAMPLE") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestReloadsOnSIGHUP(t *testing.T) {
	sample, err := os.ReadFile("policies.yaml")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "policies.yaml")
	require.NoError(t, os.WriteFile(path, sample, 0o600))

	cmd := exec.CommandContext(t.Context(), os.Args[0], path)
	cmd.Env = append(os.Environ(), "RUN_EXAMPLE=1")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	expect := func(text string) {
		lines.Scan()
		require.Contains(t, lines.Text(), text)
	}
	reload := func(text string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		require.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
	}

	expect("maxAttempts is 3")
	expect("status page at")
	reload("default: {maxElapsed: 30}")
	expect("keeping the old policies: policyfile: line 1")
	reload("default: {maxAttempts: 7}")
	expect("maxAttempts is 7")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
}
