//go:build linux

// Package sandboxtest holds every [sandbox.Backend] to the same behaviour.
//
// Its commands are harmless, and touch only files and servers that the tests have made.
package sandboxtest

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
)

// patience bounds anything that should take moments.
const patience = 2 * time.Minute

// Suite is the conformance suite for one kind of backend.
type Suite struct {
	// New returns a backend that hides these paths. The suite closes it.
	New func(t testing.TB, hidden []string) sandbox.Backend
	// Owner, if not 0, is the user and group to whom a root test gives its workspaces.
	Owner int
	// TextPaths is set for a backend that refuses paths that are not UTF-8.
	TextPaths bool
	// Only, if set, picks cases by the start of their names, as in "limits/memory". Those of bash are
	// then run in one length, and a workspace is shown in two ways and not four.
	Only []string
}

// Run runs the whole suite.
func (s Suite) Run(t *testing.T) {
	t.Run("isolation", s.Isolation)
	t.Run("workspace", s.Workspace)
	t.Run("limits", s.Limits)
	t.Run("lifecycle", s.Lifecycle)
	t.Run("portals", s.Portals)
	t.Run("home", s.Home)
	t.Run("process", s.Process)
	t.Run("loopback", s.Loopback)
	t.Run("live", s.Live)
	t.Run("bash", s.Bash)
}

type cases map[string]func(t *testing.T, f *Fixture)

// each runs cases side by side, on one backend and each in a new workspace.
func (s Suite) each(t *testing.T, all cases) {
	if maps.DeleteFunc(all, func(name string, _ func(*testing.T, *Fixture)) bool { return !s.picks(t, name) }); len(all) == 0 {
		return
	}
	backend := s.Open(t)
	for name, test := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := s.Fixture(t)
			f.Backend = backend
			test(t, f)
		})
	}
}

// alone runs a case that makes its own backend.
func (s Suite) alone(t *testing.T, name string, test func(t *testing.T)) {
	if s.picks(t, name) {
		t.Run(name, test)
	}
}

func (s Suite) picks(t *testing.T, name string) bool {
	name = filepath.Base(t.Name()) + "/" + name
	return s.Only == nil || slices.ContainsFunc(s.Only, func(start string) bool { return strings.HasPrefix(name, start) })
}

// Open returns a backend that is closed with the test.
func (s Suite) Open(t testing.TB, hidden ...string) sandbox.Backend {
	backend := s.New(t, hidden)
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Errorf("close the backend: %v", err)
		}
	})
	return backend
}

// Fixture is a workspace and the means to run commands in it.
type Fixture struct {
	Backend sandbox.Backend
	Spec    sandbox.Spec

	t     testing.TB
	owner int
	brief bool
	// mounted is the last upper layer that a sandbox had.
	mounted string
}

// Fixture returns an empty, read-only workspace. The caller sets its Backend.
func (s Suite) Fixture(t testing.TB) *Fixture {
	f := &Fixture{t: t, owner: s.Owner, brief: s.Only != nil}
	f.Spec = sandbox.Spec{
		Workspace: f.Dir(""),
		Profile:   sandbox.Profile{Name: "test", Memory: 2 << 30, CPU: 2, Tasks: 512, Tmp: 1 << 30, Writes: 10 << 30},
	}
	return f
}

// Dir makes a folder of the workspace's owner, under parent or else the temporary folder.
func (f *Fixture) Dir(parent string) string {
	f.t.Helper()
	dir, err := os.MkdirTemp(parent, "sluice-test-")
	f.Must(err)
	dir, err = filepath.EvalSymlinks(dir)
	f.Must(err)
	f.t.Cleanup(func() {
		f.Must(filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				return os.Chmod(path, 0o700)
			}
			return nil
		}))
		f.Must(os.RemoveAll(dir))
	})
	f.Must(os.Chmod(dir, 0o755))
	f.Own(dir)
	return dir
}

// Own gives a path to the workspace's owner.
func (f *Fixture) Own(path string) {
	if f.owner != 0 {
		f.Must(os.Lchown(path, f.owner, f.owner))
	}
}

// Must ends the test on an error.
func (f *Fixture) Must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Path returns the host path of a name in the workspace. An absolute name is kept.
func (f *Fixture) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(f.Spec.Workspace, name)
}

// Write makes an executable file, and the folders above it, and returns its host path.
func (f *Fixture) Write(name, content string) string {
	f.t.Helper()
	path := f.Path(name)
	f.mkdirAll(filepath.Dir(path))
	f.Must(os.WriteFile(path, []byte(content), 0o755))
	f.Own(path)
	return path
}

func (f *Fixture) mkdirAll(dir string) {
	if _, err := os.Stat(dir); err != nil {
		f.mkdirAll(filepath.Dir(dir))
		f.Must(os.Mkdir(dir, 0o755))
		f.Own(dir)
	}
}

// Writable gives each later sandbox a new overlay.
func (f *Fixture) Writable() *Fixture {
	state := f.Dir("")
	f.Spec.Upper, f.Spec.Work = filepath.Join(state, "up,per:"), filepath.Join(state, "work")
	f.mkdirAll(f.Spec.Upper)
	f.mkdirAll(f.Spec.Work)
	return f
}

// Views calls test for each way in which a workspace can be shown.
func (f *Fixture) Views(test func()) {
	for _, f.Spec.AtOwnPath = range []bool{false, true} {
		f.Spec.Upper, f.Spec.Work = "", ""
		if !f.brief || f.Spec.AtOwnPath {
			test()
		}
		if !f.brief || !f.Spec.AtOwnPath {
			f.Writable()
			test()
		}
	}
}

// Prepare returns a sandbox that is closed with the test.
func (f *Fixture) Prepare() sandbox.Sandbox {
	f.t.Helper()
	if f.Spec.Upper != "" && f.Spec.Upper == f.mounted {
		f.Writable()
	}
	f.mounted = f.Spec.Upper
	box, err := f.Backend.Prepare(f.t.Context(), f.Spec)
	f.Must(err)
	f.t.Cleanup(func() { f.Must(box.Close()) })
	return box
}

// Result is all that a command left, but for its usage, which never repeats.
type Result struct {
	Stdout, Stderr string
	sandbox.Exit
}

// RunIn runs cmd in a prepared sandbox.
func (f *Fixture) RunIn(box sandbox.Sandbox, cmd sandbox.Command) (Result, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Dir, cmd.Timeout = cmp.Or(cmd.Dir, sandbox.WorkspaceDir), cmp.Or(cmd.Timeout, patience)
	exit, err := box.Run(f.t.Context(), cmd)
	exit.Usage = sandbox.Usage{}
	return Result{stdout.String(), stderr.String(), exit}, err
}

// Run runs cmd in a new sandbox.
func (f *Fixture) Run(cmd sandbox.Command) Result {
	f.t.Helper()
	box := f.Prepare()
	result, err := f.RunIn(box, cmd)
	f.Must(err)
	f.Must(box.Close())
	return result
}

// Expect checks that a script prints stdout and succeeds.
func (f *Fixture) Expect(script, stdout string) {
	f.t.Helper()
	if got := f.Run(sandbox.Command{Script: script}); got.Stdout != stdout || got.Exit != (sandbox.Exit{}) {
		f.t.Errorf("%s\nin %+v\n got %#v\nwant stdout %q", script, f.Spec, got, stdout)
	}
}

// Refused checks that a script starts, and then fails.
func (f *Fixture) Refused(script string) {
	f.t.Helper()
	got := f.Run(sandbox.Command{Script: "echo started; " + script})
	if got.Stdout != "started\n" || got.Code == 0 || got.Code == 127 || got.TimedOut {
		f.t.Errorf("%s\nin %+v\n got %#v\nwant a refusal", script, f.Spec, got)
	}
}
