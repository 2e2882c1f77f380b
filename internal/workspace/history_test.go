//go:build linux

package workspace

import (
	"io"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestPatchNamesWhatGitCannotApply(t *testing.T) {
	f := newFixture(t, layout{}, `mkdir .git; echo a > .git/config; printf '\0' > bin; printf '\0' > was; echo a > f`)
	patched := f.plainCopy("patched")
	txn := f.do(`echo b > .git/config; printf '\0\0' > bin; yes | head -c 9M > big; mkdir e; echo b > f; chmod 600 f
		rm was; mkdir was; echo x > was/x`)
	const want = `# diff --git a/.git/config b/.git/config
# --- a/.git/config
# +++ b/.git/config
# @@ -1 +1 @@
# -a
# +b
# Large file added: big (9437184 bytes)
# Binary file modified: bin (1 to 2 bytes)
# Empty folder added: e
# Mode changed: f (0644 to 0600)
diff --git a/f b/f
--- a/f
+++ b/f
@@ -1 +1 @@
-a
+b
# Binary file deleted: was (1 bytes)
# diff --git a/was/x b/was/x
# new file mode 100644
# --- /dev/null
# +++ b/was/x
# @@ -0,0 +1 @@
# +x
`
	f.person("echo in place > f")
	equal(t, f.diff(txn), want)
	equal(t, f.applyPatch(patched, want)["f"].Content, "b\n")
}

func TestPatchOfVeryDifferentFilesApplies(t *testing.T) {
	f := newFixture(t, layout{}, "seq 30000 > f; seq 300 > g")
	patched := f.plainCopy("patched")
	txn := f.do("sed -i '/7$/s/^/x/; /00/d' f; sed -i '1d; 8d; 16d; 150s/$/x/; $d' g")
	sameTree(t, f.applyPatch(patched, f.diff(txn)), f.snapshot().asGit())
}

func TestRetention(t *testing.T) {
	f := newFixture(t, layout{}, "head -c 1M /dev/zero > f")
	r := f.begin().command("echo x > held")
	waiting := r.stage()
	check(t, waiting.Hold())
	r.end()
	var jobs []*Txn
	for range 4 {
		jobs = append(jobs, f.do("head -c 1M /dev/urandom > f"))
	}
	for range 2 {
		r = f.begin().command("echo x > dry")
		jobs = append(jobs, r.stage())
		check(t, jobs[len(jobs)-1].Keep())
		r.end()
	}
	left := func(o Options) string {
		f.options = o
		f.reopen()
		f.Prune()
		var marks strings.Builder
		for _, job := range jobs {
			if err := f.Diff(io.Discard, job.Job()); err != nil {
				wantError(t, err, ErrExpired)
				marks.WriteByte('-')
			} else {
				marks.WriteByte('+')
			}
		}
		return marks.String()
	}
	equal(t, left(Options{}), "++++++")
	equal(t, left(Options{MaxBytes: 5 << 19}), "--++++")
	equal(t, left(Options{MaxAge: time.Nanosecond}), "---+-+")
	f.ask(request{Dir: f.state, Script: "test $(du -sk . | cut -f1) -lt 1500"})
	f.diff(waiting)

	_, err := f.StageUndo(f.nextJob(), jobs[0].Job(), true)
	wantError(t, err, ErrExpired)
	undo, err := f.StageUndo(f.nextJob(), jobs[3].Job(), true)
	check(t, err)
	equal(t, listed(f.apply(undo)), "~f")
}

func TestDiffAndPruneBesideCommits(t *testing.T) {
	f := newFixture(t, layout{}, "echo 0 > f")
	f.options.MaxBytes = 100 << 10
	f.reopen()
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 20 {
		r := f.begin().command("echo x >> f")
		txn := r.stage()
		check(t, txn.Prepare())
		check(t, txn.Apply())
		patch := f.diff(txn)
		readers.Go(f.Prune)
		readers.Go(func() {
			var out strings.Builder
			if err := f.Diff(&out, txn.Job()); ignore(err, ErrExpired) != nil || err == nil && out.String() != patch {
				t.Errorf("got %q, %v", out.String(), err)
			}
		})
		readers.Go(txn.Finish)
		r.end()
	}
}
