//go:build linux

package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	"golang.org/x/sys/unix"
)

// A fixture is a workspace, with a helper that plays both the command and a person.
type fixture struct {
	testing.TB
	*Workspace
	base, dir, state string
	options          Options
	helper           func(request) response
	jobs             int
}

// layout mounts a tmpfs of that size on the state or the workspace, or on the folder of both.
type layout struct{ state, workspace, both string }

// eachLayout runs a test with the state on the workspace's file system, and on another.
func eachLayout(t *testing.T, test func(t *testing.T, where layout)) {
	both := "512m" // a disk makes them many times slower
	if *thorough {
		both = ""
	}
	t.Run("together", func(t *testing.T) { test(t, layout{both: both}) })
	t.Run("apart", func(t *testing.T) { test(t, layout{both: both, state: "256m"}) })
}

func newFixture(t testing.TB, where layout, setup string) *fixture {
	t.Helper()
	if noNamespaces != nil {
		testenv.Unavailable(t, "no namespaces: "+noNamespaces.Error())
	}
	testenv.Need(t, "bash")
	base, err := os.MkdirTemp("", "workspace")
	check(t, err)
	t.Cleanup(func() { check(t, removeAll(unix.AT_FDCWD, base)) })
	f := &fixture{TB: t, base: base, dir: base + "/ws", state: base + "/state"}
	f.mount(base, where.both)
	f.mount(f.dir, where.workspace)
	f.mount(f.state, where.state)
	f.helper = startHelper(t)
	f.person(setup + "\nfind . -exec touch -h -d '2020-01-02 03:04:05.123456789' {} +")
	f.reopen()
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) mount(dir, size string) {
	check(f, os.MkdirAll(dir, 0o755))
	if size == "" {
		return
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,size="+size); err != nil {
		testenv.Unavailable(f, "no tmpfs: "+err.Error())
	}
	f.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	if err := unix.Setxattr(dir, "user.probe", nil, 0); err != nil {
		testenv.Unavailable(f, "tmpfs has no user attributes before Linux 6.6: "+err.Error())
	}
}

func (f *fixture) reopen() {
	f.Helper()
	if f.Workspace != nil {
		check(f, f.Close())
	}
	w, err := Open(f.dir, f.state, f.options)
	check(f, err)
	f.Workspace = w
}

func (f *fixture) ask(req request) response {
	f.Helper()
	res := f.helper(req)
	if res.Failure != "" {
		f.Fatal(res.Failure)
	}
	return res
}

// person runs a script straight in the workspace.
func (f *fixture) person(script string) {
	f.Helper()
	f.ask(request{Dir: f.dir, Script: script})
}

func (f *fixture) nextJob() Job {
	f.jobs++
	return Job{"agent", "job" + strconv.Itoa(f.jobs)}
}

// A run is a job on a mounted overlay.
type run struct {
	*fixture
	layer *Layer
	view  string
}

func (f *fixture) begin() *run {
	f.Helper()
	layer, err := f.NewLayer()
	check(f, err)
	r := &run{fixture: f, layer: layer, view: filepath.Join(f.base, rand.Text())}
	check(f, os.Mkdir(r.view, 0o700))
	if res := f.helper(request{Dir: r.view, Script: f.dir, Upper: layer.Upper, Work: layer.Work}); res.Failure != "" {
		testenv.Unavailable(f, "no overlay: "+res.Failure)
	}
	check(f, layer.Begin())
	return r
}

func (r *run) command(script string) *run {
	r.Helper()
	r.ask(request{Dir: r.view, Script: script})
	return r
}

func (r *run) stage() *Txn {
	r.Helper()
	txn, err := r.Stage(r.layer, r.nextJob())
	check(r, err)
	return txn
}

func (r *run) end() {
	r.ask(request{Dir: r.view, Unmount: true})
	r.layer.Discard()
}

func (r *run) commit() *Txn {
	r.Helper()
	defer r.end()
	return r.apply(r.stage())
}

func (f *fixture) apply(txn *Txn) *Txn {
	f.Helper()
	check(f, txn.Prepare())
	check(f, txn.Apply())
	txn.Finish()
	return txn
}

func (f *fixture) do(script string) *Txn {
	f.Helper()
	return f.begin().command(script).commit()
}

func (f *fixture) undo(target *Txn, since bool) *Txn {
	f.Helper()
	txn, err := f.StageUndo(f.nextJob(), target.Job(), since)
	check(f, err)
	return f.apply(txn)
}

func (f *fixture) diff(txn *Txn) string {
	f.Helper()
	var out strings.Builder
	check(f, f.Diff(&out, txn.Job()))
	return out.String()
}

// listed writes the changes as "+added ~modified -deleted".
func listed(txn *Txn) string {
	var words []string
	for c := range txn.Changes() {
		words = append(words, map[string]string{"added": "+", "modified": "~", "deleted": "-"}[string(c.Change)]+c.Path)
	}
	return strings.Join(words, " ")
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%v\nwant:\n%v", got, want)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantConflict(t testing.TB, err error, paths string) {
	t.Helper()
	conflict, ok := errors.AsType[*ConflictError](err)
	if !ok {
		t.Fatalf("got %v, want a conflict on %s", err, paths)
	}
	equal(t, strings.Join(conflict.Paths, " "), paths)
}

// A snapshot is all that is promised about a tree, read without the code under test.
type snapshot map[string]facts

type facts struct {
	Mode            os.FileMode
	Content, Xattrs string
	Time            int64
	UID             uint32
}

func takeSnapshot(dir string) (snapshot, error) {
	all := snapshot{}
	var walk func(path string) error
	walk = func(path string) error {
		full := filepath.Join(dir, path)
		st, err := os.Lstat(full)
		if err != nil {
			return err
		}
		var raw unix.Stat_t
		list := make([]byte, 1024)
		n, err := unix.Llistxattr(full, list)
		if err := errors.Join(err, unix.Lstat(full, &raw)); err != nil {
			return err
		}
		f := facts{Mode: st.Mode(), Time: st.ModTime().UnixNano(), UID: raw.Uid, Xattrs: string(list[:n])}
		switch {
		case st.Mode().IsRegular():
			var data []byte
			data, err = os.ReadFile(full)
			f.Content = string(data)
		case st.Mode().Type() == os.ModeSymlink:
			f.Content, err = os.Readlink(full)
		case st.IsDir():
			var children []os.DirEntry
			children, err = os.ReadDir(full)
			for _, child := range children {
				err = errors.Join(err, walk(filepath.Join(path, child.Name())))
			}
		}
		all[path] = f
		return err
	}
	return all, walk(".")
}

func (f *fixture) snapshotOf(dir string) snapshot {
	f.Helper()
	return f.ask(request{Dir: dir, TakeSnapshot: true}).Snapshot
}

func (f *fixture) snapshot() snapshot { return f.snapshotOf(f.dir) }

// edit returns a copy with each path's facts changed, or left out if change returns false.
func (s snapshot) edit(change func(*facts) bool) snapshot {
	edited := snapshot{}
	for path, f := range s {
		if change(&f) {
			edited[path] = f
		}
	}
	return edited
}

// roughly forgets the times that depend on when a script ran.
func (s snapshot) roughly() snapshot {
	return s.edit(func(f *facts) bool {
		const year2022 = 1640995200e9
		if f.Time > year2022 || f.Mode.IsDir() {
			f.Time = 0
		}
		return true
	})
}

func (s snapshot) differences(want snapshot) string {
	both := maps.Clone(s)
	maps.Copy(both, want)
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if s[path] != want[path] {
			fmt.Fprintf(&text, "%q: got %s, want %s\n", path, s[path], want[path])
		}
	}
	return text.String()
}

func sameTree(t testing.TB, got, want snapshot) {
	t.Helper()
	if text := got.differences(want); text != "" {
		t.Fatalf("the trees differ:\n%s", text)
	}
}

// plainCopy copies the workspace as an overlay sees it: with no hard links.
func (f *fixture) plainCopy(name string) string {
	f.Helper()
	f.ask(request{Dir: f.base, Script: "rm -rf " + name + "; cp -a --no-preserve=links ws " + name})
	return filepath.Join(f.base, name)
}

func (f facts) String() string {
	return fmt.Sprintf("%v %.80q %q at %d of %d", f.Mode, f.Content, f.Xattrs, f.Time, f.UID)
}
