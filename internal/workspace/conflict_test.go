//go:build linux

package workspace

import (
	"os"
	"strings"
	"testing"
)

func TestEditsWhileTheCommandRuns(t *testing.T) {
	cases := []struct{ name, command, person, conflict string }{
		{"other files", "echo x > f; mv d/g d/g2; echo x > d/sub/n", "echo p > p; echo p > d/p; sed -i s/t/p/ d/sub/h", ""},
		{"same new folder", "mkdir -p n; echo x > n/x", "mkdir n; echo p > n/p", ""},
		{"same edit", "echo x > f", "echo x > f", ""},
		{"only touched", "touch f", "touch f", ""},
		{"same file", "echo x > f; echo x > n", "echo p > f", "f"},
		{"same size and time", "echo x > f", "echo eno > f; touch -r d f", "f"},
		{"only opened", ": >> f", "echo p > f", "f"},
		{"both created", "echo x > n", "echo p > n", "n"},
		{"deleted", "echo x >> f", "rm f", "f"},
		{"renamed", "rm f", "mv f p", "f"},
		{"edited what goes", "rm f", "echo p >> f", "f"},
		{"edited in removed folder", "rm -r d", "echo p >> d/sub/h", "d/sub/h"},
		{"created in removed folder", "rm -r d", "echo p > d/sub/p", "d/sub/p"},
		{"deleted in removed folder", "rm -r d", "rm d/sub/h", "d/sub"},
		{"parent deleted", "echo x > d/sub/n", "rm -r d", "d"},
		{"parent renamed", "echo x > d/n", "mv d e", "d"},
		{"parent swapped", "echo x > d/n", "mv d e; mv empty d", "d"},
		{"parent made again", "echo x > d/n", "rm -r d; mkdir d", "d"},
		{"parent now a symlink", "echo x > d/n", "mv d ../outside; ln -s ../outside d", "d"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, layout{}, sample)
			r := f.begin().command(c.command)
			defer r.end()
			f.person(c.person)
			txn, theirs := r.stage(), f.snapshot()
			if c.conflict == "" {
				plain := f.plainCopy("plain")
				f.apply(txn)
				f.ask(request{Dir: plain, Script: c.command})
				sameTree(t, f.snapshot().roughly(), f.snapshotOf(plain).roughly())
				return
			}
			wantConflict(t, txn.Prepare(), c.conflict)
			check(t, txn.Keep())
			sameTree(t, f.snapshot(), theirs)
		})
	}
}

func TestEditsWhileHeld(t *testing.T) {
	cases := []struct{ name, person, conflict string }{
		{"other files", "echo p > p; echo p > empty/p", ""},
		{"state restored from a copy", "touch p empty/p; cd ..; mv state old; cp -a old state", ""},
		{"edited", "echo eno > f; touch -r d f", "f"},
		{"created", "echo p > empty/n", "empty/n"},
		{"in removed folder", "echo p > d/sub/p", "d/sub"},
		{"parent swapped", "mv empty e; mkdir empty", "empty"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, layout{}, sample)
			r := f.begin().command("echo x > f; rm -r d; echo x > empty/n")
			txn := r.stage()
			check(t, txn.Hold())
			r.end()
			patch := f.diff(txn)
			f.person(c.person)
			f.reopen()
			equal(t, len(f.Pending()), 0)
			txn, err := f.Held(f.HeldJobs()[0])
			check(t, err)
			if c.conflict == "" {
				equal(t, listed(f.apply(txn)), "-d/g -d/sub/h +empty/n ~f")
				f.person("test -f p -a -f empty/p -a -f empty/n -a ! -e d")
			} else {
				wantConflict(t, txn.Prepare(), c.conflict)
				check(t, txn.Keep())
			}
			equal(t, f.diff(txn), patch)
			equal(t, len(f.HeldJobs()), 0)
		})
	}
}

func TestConflictKeepsTheCommandsVersion(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	r := f.begin().command("echo command > f")
	f.person("echo person > f")
	txn := r.stage()
	wantConflict(t, txn.Prepare(), "f")
	check(t, txn.Keep())
	r.end()
	f.person("echo later > f")
	equal(t, f.diff(txn), "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-person\n+command\n")
	_, err := f.StageUndo(f.nextJob(), txn.Job(), false)
	wantError(t, err, ErrNothingToUndo)
}

func TestHeldJobConflictsWithALaterCommit(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	r := f.begin().command("echo held > f; echo x > d/n")
	txn := r.stage()
	check(t, txn.Hold())
	r.end()
	f.do("echo later > f; echo x > d/m")
	wantConflict(t, txn.Prepare(), "f")
}

// The edits come within microseconds of Begin, far inside one tick of a coarse clock.
func TestBeginSeparatesEditsExactly(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	for i := range 40 {
		l, err := f.NewLayer()
		check(t, err)
		check(t, os.WriteFile(l.Upper+"/f", []byte("command"), 0o644))
		edit := func() { check(t, os.WriteFile(f.dir+"/f", []byte("person"), 0o644)) }
		edit()
		check(t, l.Begin())
		if i%2 == 1 {
			edit()
		}
		txn, err := f.Stage(l, f.nextJob())
		check(t, err)
		equal(t, txn.Prepare() != nil, i%2 == 1)
		check(t, txn.Keep())
		l.Discard()
	}
}

func TestEditsAfterPrepareAreNotLost(t *testing.T) {
	cases := []struct{ name, command, person, skipped string }{
		{"edited", "echo x > f", "echo p > f", "f"},
		{"created", "echo x > n", "echo p > n", "n"},
		{"edited what goes", "rm f", "echo p >> f", "f"},
		{"deep in removed folder", "rm -r d", "echo p >> d/sub/h", "d"},
		{"new in replaced folder", "rm -r d; echo x > d", "echo p > d/sub/p", "d"},
		{"parent now a symlink", "echo x > d/g", "mv d ../outside; ln -s ../outside d", "d/g"},
	}
	eachLayout(t, func(t *testing.T, where layout) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				f := newFixture(t, where, sample)
				plain := f.plainCopy("plain")
				r := f.begin().command(c.command + "; echo x > other")
				defer r.end()
				txn := r.stage()
				check(t, txn.Prepare())
				f.ask(request{Dir: plain, Script: c.person + "; rm -rf ../outside"})
				f.person(c.person)
				f.apply(txn)
				equal(t, strings.Join(txn.Skipped(), " "), c.skipped)
				f.person("test -f other; test ! -e ../outside || test $(<../outside/g) = two")
				f.undo(txn, false)
				sameTree(t, f.snapshot().roughly(), f.snapshotOf(plain).roughly())
			})
		}
	})
}

func TestUndoRefusals(t *testing.T) {
	cases := []struct{ name, job, person, conflict string }{
		{"edited", "echo x > f; echo x > n", "echo p > f; rm n", "f n"},
		{"same size and time", "echo x > f", "touch -r f ../time; echo p > f; touch -r ../time f", "f"},
		{"made again", "rm f", "echo p > f", "f"},
		{"added to new folder", "mkdir n; echo x > n/x", "echo p > n/p", "n/p"},
		{"folder gone", "rm d/g", "rm -r d", "d/g"},
		{"folder now a symlink", "rm d/g", "mv d ../outside; ln -s ../outside d", "d/g"},
		{"mode", "chmod 700 d", "chmod 750 d", "d"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, layout{}, sample)
			txn := f.do(c.job)
			f.person(c.person)
			theirs := f.snapshot()
			_, err := f.StageUndo(f.nextJob(), txn.Job(), false)
			wantConflict(t, err, c.conflict)
			sameTree(t, f.snapshot(), theirs)
		})
	}
}

func TestUndoSinceSparesOthers(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	a := f.do("echo a > f")
	r := f.begin().command("echo theirs > d/theirs")
	theirs, err := f.Stage(r.layer, Job{"other", "job"})
	check(t, err)
	f.apply(theirs)
	r.end()
	b := f.do("echo b > f; rm d/g")
	_, err = f.StageUndo(f.nextJob(), a.Job(), false)
	wantConflict(t, err, "f")
	equal(t, listed(f.undo(a, true)), "+d/g ~f")
	f.person("test $(<f) = one -a -f d/theirs")

	// An edit between two jobs would be wiped out by undoing both.
	f.person("echo p > f")
	f.do("echo c > f")
	_, err = f.StageUndo(f.nextJob(), b.Job(), true)
	wantConflict(t, err, "f")
}

func TestRecordIsSafeFromOtherNamesOfAFile(t *testing.T) {
	f := newFixture(t, layout{}, sample+"; ln f twin")
	txn := f.do("rm f")
	patch := f.diff(txn)
	f.person("echo edited > twin")
	equal(t, f.diff(txn), patch)
	f.undo(txn, false)
	equal(t, f.snapshot()["f"].Content, "one\n")
}
