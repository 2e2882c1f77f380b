//go:build linux

// Package stacktest runs the real programs, for tests and benchmarks.
package stacktest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/workspace"
)

// patience bounds every wait. It is long, since nothing here measures speed.
const patience = 90 * time.Second

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until done is true.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// TempDir returns a folder that any user can enter, on a disk and outside /tmp, as a project would be.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "sluice-test-")
	Must(t, err)
	t.Cleanup(func() { Must(t, workspace.RemoveAll(dir)) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	file, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(file))), err
})

// Root returns the top of the source tree.
func Root(t T) string {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	return root
}

// build uses the race detector if this process does.
var build = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	dir, race := filepath.Join(root, "bin"), false
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, race = filepath.Join(dir, "race"), true
	}
	// Test processes take turns, and all but the first find the programs up to date.
	turn, err := os.Open(filepath.Join(root, "cmd"))
	if err != nil {
		return "", err
	}
	defer turn.Close()
	if err := unix.Flock(int(turn.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-trimpath", fmt.Sprintf("-race=%t", race), "-o", dir+"/", "./cmd/...")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED="+map[bool]string{true: "1", false: "0"}[race])
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, output)
	}
	return dir, nil
})

// Program returns the path of sluice, dispatcher or worker, built from this source tree.
func Program(t T, name string) string {
	t.Helper()
	dir, err := build()
	Must(t, err)
	return filepath.Join(dir, name)
}
