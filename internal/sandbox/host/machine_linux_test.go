package host

import (
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/testenv"
)

func TestAccountsThatWillNotDo(t *testing.T) {
	if confine.LandlockVersion() < landlockMinimum {
		testenv.Unavailable(t, "the kernel has no Landlock")
	}
	wants := []string{"must not be root", "must not be root", "unknown user"}
	for i, o := range []Options{{User: "root"}, {Groups: []string{"root"}}, {User: "no-such-user"}} {
		if os.Geteuid() != 0 {
			wants[i] = "only a root worker"
		}
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), wants[i]) {
			t.Errorf("%+v: got %v, want %s", o, err, wants[i])
		}
	}
}

func TestProgramsComeOnlyFromThePath(t *testing.T) {
	m := &Machine{options: Options{Path: []string{"/usr/bin"}}}
	for program, want := range map[string]bool{"env": true, "/usr/bin/env": true, "/bin/sh": false, "./env": false, "usr/bin/env": false, "..": false, "": false} {
		if _, err := m.Find(program, false); (err == nil) != want {
			t.Errorf("%q: got %v", program, err)
		}
	}
}
