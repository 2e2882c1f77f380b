package confine

import (
	"github.com/sluice/sluice/internal/sandbox/native/seccomp"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// Filter selects a shell's system call filter. listener says that it can have one.
func Filter(landlock int, plan *view.Plan, listener bool) seccomp.Options {
	return seccomp.Options{
		NotifyRenames: listener && plan.Writes(),
		NotifyFolders: listener && len(plan.Spec.Scratch) > 0,
		NoUnixSockets: !HasUnixSockets(landlock, plan.Writes()),
	}
}
