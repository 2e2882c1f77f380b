//go:build linux

package sandboxtest

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// UnprivilegedID is a user and group id that no account is expected to have.
const UnprivilegedID = 54321

// As runs the tests that match pattern again as another user and group, with more in their environment.
func As(t *testing.T, id int, pattern string, env ...string) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run without root")
	}
	// The test binary lies in a folder that only root can enter.
	f := Suite{Owner: id}.Fixture(t)
	self, err := os.ReadFile("/proc/self/exe")
	f.Must(err)
	// A process forked meanwhile would hold the copy open for writing, and it could not run.
	syscall.ForkLock.RLock()
	program := f.Write(filepath.Base(os.Args[0]), string(self))
	syscall.ForkLock.RUnlock()

	cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.timeout", flag.Lookup("test.timeout").Value.String(),
		"-test.parallel", flag.Lookup("test.parallel").Value.String(), "-test.run", pattern)
	cmd.Dir, cmd.Env = f.Spec.Workspace, slices.Concat(os.Environ(), env, []string{"HOME=" + f.Spec.Workspace, "TMPDIR=/tmp"})
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}}
	output, err := cmd.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Fatal(err)
	}
}
