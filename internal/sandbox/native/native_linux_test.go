package native

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/testenv"
)

func TestMain(m *testing.M) {
	Init()
	m.Run()
}

// hostLacks says why this host refuses sandboxes on its temporary folder, if it does. Any other
// failure is left for the tests to report.
var hostLacks = sync.OnceValue(func() string {
	b, err := New(Options{})
	if err == nil {
		defer b.Close()
		err = b.probe(true, true)
	}
	if err != nil && (errors.Is(err, errNoNamespaces) || strings.HasSuffix(err.Error(), fixOverlay) || strings.HasSuffix(err.Error(), idmap.Fix)) {
		return err.Error()
	}
	return ""
})

// suite uses no newer Landlock than the given version.
func suite(landlock int) sandboxtest.Suite {
	return sandboxtest.Suite{New: func(t testing.TB, hidden []string) sandbox.Backend {
		if fix := hostLacks(); fix != "" {
			testenv.Unavailable(t, fix)
		}
		b, err := newBackend(Options{Hidden: hidden, Environ: os.Environ()}, cgroup.Open(), min(landlock, confine.LandlockVersion()))
		if err != nil {
			t.Fatal(err)
		}
		return b
	}}
}

func defaultSuite() sandboxtest.Suite { return suite(confine.LandlockVersion()) }

func fixture(t testing.TB) *sandboxtest.Fixture {
	f := defaultSuite().Fixture(t)
	f.Backend = defaultSuite().Open(t)
	return f
}

// rerunVariable marks the run without root, which leaves out most of the comparison with bash.
const rerunVariable = "SLUICE_TEST_RERUN"

func TestConformance(t *testing.T) {
	s := defaultSuite()
	if os.Getenv(rerunVariable) != "" {
		s.Only = []string{"isolation/", "workspace/", "limits/", "lifecycle/", "portals/", "home/", "process/", "loopback/", "live/", "bash/s", "bash/device"}
	}
	s.Run(t)
}

func TestOlderLandlock(t *testing.T) {
	for _, version := range []int{0, confine.LandlockSockets - 1} {
		s := suite(version)
		s.Only = []string{"isolation/host ", "isolation/read-only", "isolation/hidden file", "isolation/profile", "live/var tmp"}
		t.Run(fmt.Sprint(version), s.Run)
	}
}

func TestRootServesAnotherOwner(t *testing.T) {
	if idmap.Available() == 0 {
		t.Skip("only root can act as another user")
	}
	s := defaultSuite()
	s.Owner = sandboxtest.UnprivilegedID
	s.Only = []string{"isolation/identity", "isolation/not the host", "isolation/host ", "workspace/", "home/", "process/terminal", "live/var tmp"}
	s.Run(t)
}

func TestWithoutRoot(t *testing.T) {
	sandboxtest.As(t, sandboxtest.UnprivilegedID, "Conformance|Zygote|Leaks|Leaves|Refused|Diagnose|Blocked|RenameFolder|RenameStops|Git|InHome|Filter", rerunVariable+"=1")
}
