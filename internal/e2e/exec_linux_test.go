package e2e

import (
	"os"
	"testing"

	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/stacktest"
)

const unprivileged = sandboxtest.UnprivilegedID

func start(t *testing.T, o stacktest.Options) *stacktest.Stack {
	t.Helper()
	t.Parallel()
	return stacktest.Start(t, o)
}

// forEachUser runs test on a stack of the current user and, if that is root, of an ordinary one.
func forEachUser(t *testing.T, test func(*testing.T, *stacktest.Stack)) {
	t.Parallel()
	t.Run("this user", func(t *testing.T) { test(t, start(t, stacktest.Options{})) })
	if os.Geteuid() == 0 {
		t.Run("without root", func(t *testing.T) { test(t, start(t, stacktest.Options{UID: unprivileged})) })
	}
}

func TestExecCases(t *testing.T) { forEachUser(t, stacktest.ExecCases) }
