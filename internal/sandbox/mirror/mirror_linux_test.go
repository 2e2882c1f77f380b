package mirror

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// contents describes each file, folder and link.
func contents(root string) map[string]string {
	all := map[string]string{}
	_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && path != root {
			text, _ := os.Readlink(path)
			if d.Type().IsRegular() {
				data, _ := os.ReadFile(path)
				text = string(data)
			}
			all[path[len(root):]] = d.Type().String() + text
		}
		return nil
	})
	return all
}

func TestFollowsAnyChanges(t *testing.T) {
	names := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "key"}), 1, 3), func(parts []string) string { return filepath.Join(parts...) })
	for seed := range 40 {
		spec := sandbox.Spec{Workspace: t.TempDir(), Work: t.TempDir()}
		tree, err := plant(&view.Plan{Spec: spec, UID: os.Geteuid(), GID: os.Getegid(), Omitted: []string{"a/key"}}, false)
		if err != nil {
			t.Fatal(err)
		}
		ended := make(chan error)
		go func() { ended <- tree.follow() }()
		paths := rapid.SliceOfN(names, 80, 80).Example(seed)
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 5), 40, 40).Example(seed) {
			path, other := filepath.Join(spec.Workspace, paths[2*i]), filepath.Join(spec.Workspace, paths[2*i+1])
			// A step that does not fit the tree fails, and changes nothing.
			_ = [](func() error){
				func() error { return os.MkdirAll(path, 0o755) },
				func() error { return os.WriteFile(path, []byte(strings.Repeat("x", i%3)+string(rune('a'+i))), 0o644) },
				func() error { return os.Rename(path, other) },
				func() error { return os.RemoveAll(path) },
				func() error { return os.Symlink("nowhere", path) },
				func() error { time.Sleep(200 * time.Microsecond); return nil },
			}[step]()
		}
		want := contents(spec.Workspace)
		maps.DeleteFunc(want, func(path, _ string) bool { return strings.HasPrefix(path, "/a/key") })
		for deadline := time.Now().Add(20 * time.Second); !maps.Equal(contents(Dir(spec)), want); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				tree.close()
				t.Fatalf("seed %d: got %q, want %q; %v", seed, contents(Dir(spec)), want, <-ended)
			}
		}
		tree.watcher.events.Close()
		<-ended //nolint:errcheck // it fails since the events were closed
		tree.close()
	}
}

func TestAFolderThatWasMissedIsFoundAgain(t *testing.T) {
	spec := sandbox.Spec{Workspace: t.TempDir(), Work: t.TempDir()}
	here, away := filepath.Join(spec.Workspace, "a"), filepath.Join(t.TempDir(), "a")
	if err := os.MkdirAll(here+"/b", 0o755); err != nil {
		t.Fatal(err)
	}
	tree, err := plant(&view.Plan{Spec: spec, UID: os.Geteuid(), GID: os.Getegid()}, false)
	if err != nil {
		t.Fatal(err)
	}
	defer tree.close()
	err = errors.Join(os.Rename(here, away), tree.sync(tree.top.entries["a"].folder), os.Rename(away, here), tree.sync(tree.top))
	if got := contents(Dir(spec)); err != nil || !maps.Equal(got, contents(spec.Workspace)) {
		t.Errorf("got %q, %v", got, err)
	}
}
