//go:build linux

package workspace

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	"golang.org/x/sys/unix"
)

var seeds = flag.Int("seeds", 2, "how many random histories to try")

// randomOperations depends only on the seed and on what the tree holds. An operation that makes
// no sense for its path fails, alike on every copy.
func randomOperations(dir string, seed uint64) error {
	r := rand.New(rand.NewPCG(seed, 0))
	oneOf := func(list ...string) string { return list[r.IntN(len(list))] }
	text := func() []byte {
		var lines []string
		for range r.IntN(5) * r.IntN(8) {
			lines = append(lines, oneOf("a\n", "b\n", "c\r\n", "\n", "-- x\n", "++ y\n", "\\ z\n", "\xff\n", "tail"))
		}
		return []byte(strings.Join(lines, ""))
	}
	for range 5 + r.IntN(25) {
		tree, err := takeSnapshot(dir)
		if err != nil {
			return err
		}
		paths := slices.Sorted(maps.Keys(tree))
		folders := slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return !tree[p].Mode.IsDir() })
		name := oneOf("a", "b", "c", "a.b", "s p", "n\nl", "\xff\xfe", `"q`, "é", "-")
		fresh, old := filepath.Join(oneOf(folders...), name), oneOf(paths...)
		isFile := func(path string) bool { return tree[path].Mode.IsRegular() }
		at := func(path string) string { return filepath.Join(dir, path) }
		switch op := r.IntN(16); {
		case op < 3 && isFile(fresh):
			_ = os.WriteFile(at(fresh), text(), 0o644)
		case op < 3:
			if _, taken := tree[fresh]; !taken {
				_ = os.WriteFile(at(fresh), text(), 0o644)
			}
		case op < 6:
			_ = os.Mkdir(at(fresh), 0o755)
		case op == 6:
			_ = os.Symlink(oneOf("a", "..", "no where"), at(fresh))
		case old == ".":
		case op == 7:
			_ = os.RemoveAll(at(old))
		case op == 8 && isFile(old):
			_ = os.WriteFile(at(old), append([]byte(tree[old].Content), text()...), 0)
		case op == 9 && tree[old].Mode.Type() != os.ModeSymlink:
			_ = os.Chmod(at(old), []os.FileMode{0, 0o111, 0o444, 0o555, 0o600, 0o644, 0o755}[r.IntN(7)])
		case op == 10:
			stamp := unix.NsecToTimespec(r.Int64N(1e18))
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, at(old), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
		case op == 11 && isFile(old):
			_ = os.Link(at(old), at(fresh))
		case op == 12 && !within(fresh, old):
			_ = move(at(old), at(fresh))
		case op == 13:
			_ = errors.Join(os.RemoveAll(at(old)), os.Mkdir(at(old), 0o755))
		case op == 14:
			_ = errors.Join(os.RemoveAll(at(old)), os.WriteFile(at(old), text(), 0o755))
		case op == 15 && isFile(old):
			_ = os.WriteFile(at(old), []byte(tree[old].Content), 0)
		}
	}
	return nil
}

// move renames a folder as a sandbox has to: by making a new one.
func move(from, to string) error {
	st, err := os.Lstat(from)
	if err != nil || !st.IsDir() {
		return os.Rename(from, to)
	}
	if err := os.Mkdir(to, st.Mode()); err != nil {
		return err
	}
	children, err := os.ReadDir(from)
	for _, child := range children {
		err = errors.Join(err, move(filepath.Join(from, child.Name()), filepath.Join(to, child.Name())))
	}
	return errors.Join(err, os.Remove(from))
}

// asGit keeps what a patch carries.
func (s snapshot) asGit() snapshot {
	return s.edit(func(f *facts) bool {
		*f = facts{Mode: f.Mode & (os.ModeType | 0o100), Content: f.Content}
		return !f.Mode.IsDir()
	})
}

// applyPatch has git apply the patch to a copy of the tree that it starts from.
func (f *fixture) applyPatch(dir, patch string) snapshot {
	f.Helper()
	testenv.Need(f, "git")
	check(f, os.WriteFile(f.base+"/patch", []byte(patch), 0o600))
	command := "git apply --whitespace=nowarn ../patch"
	if !strings.Contains("\n"+patch, "\ndiff --git") {
		command += " --allow-empty"
	}
	if res := f.helper(request{Dir: dir, Script: "GIT_CEILING_DIRECTORIES=" + f.base + " " + command}); res.Failure != "" {
		f.Fatalf("%s\n%s", res.Failure, patch)
	}
	return f.snapshotOf(dir).asGit()
}

func TestRandomJobsMatchAPlainCopyAndUndo(t *testing.T) {
	eachLayout(t, func(t *testing.T, where layout) {
		where.both = "" // this one always meets a real disk
		for seed := range uint64(*seeds) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) { randomHistory(newFixture(t, where, ""), 100*(seed+1)) })
		}
	})
}

func randomHistory(f *fixture, seed uint64) {
	f.ask(request{Dir: f.dir, Seed: seed})
	f.ask(request{Dir: f.dir, Seed: seed + 99})
	var jobs []*Txn
	var patches []string
	trees := []snapshot{f.snapshot()}
	for round := range uint64(3) {
		plain, patched := f.plainCopy("plain"), f.plainCopy("patched")
		f.ask(request{Dir: plain, Seed: seed + round + 1})
		r := f.begin()
		f.ask(request{Dir: r.view, Seed: seed + round + 1})
		txn, now := r.commit(), f.snapshot()
		sameTree(f, now.roughly(), f.snapshotOf(plain).roughly())
		if txn.Empty() {
			continue
		}
		patch := f.diff(txn)
		if got := f.applyPatch(patched, patch); !strings.Contains(patch, "# diff --git") {
			sameTree(f, got, now.asGit())
		}
		jobs, trees, patches = append(jobs, txn), append(trees, now), append(patches, patch)
	}
	var undos []*Txn
	for i, job := range slices.Backward(jobs) {
		undos = append(undos, f.undo(job, false))
		sameTree(f, f.snapshot(), trees[i])
	}
	f.undo(undos[0], true)
	sameTree(f, f.snapshot(), trees[len(jobs)])
	f.reopen()
	f.undo(jobs[0], true)
	sameTree(f, f.snapshot(), trees[0])
	for i, job := range jobs {
		equal(f, f.diff(job), patches[i])
	}
}
