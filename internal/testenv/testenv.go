// Package testenv decides what a test does when this machine lacks something.
package testenv

import (
	"os"
	"os/exec"
	"sync"
	"testing"
)

// Unavailable skips the test, or fails it in CI, which exists to run it.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Need calls [Unavailable] unless every program is on PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Unavailable(t, program+" is not installed")
		}
		if (program == "node" || program == "npm") && !nodeIsCurrent() {
			Unavailable(t, "Node.js 26 or later is not installed")
		}
	}
}

var nodeIsCurrent = sync.OnceValue(func() bool {
	return exec.Command("node", "-e", "process.exitCode = parseInt(process.versions.node) < 26 ? 1 : 0").Run() == nil
})
