//go:build linux

package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/wire"
	"golang.org/x/sys/unix"
)

const sample = "mkdir -p d/sub empty; echo one > f; echo two > d/g; echo three > d/sub/h; ln -s f link"

func TestCommitListsPatchesAndUndoes(t *testing.T) {
	cases := []struct{ name, setup, script, want string }{
		{"new folder", "", "mkdir n && echo x > n/f", "+n/f"},
		{"empty folders", "", "mkdir -p n/m; rmdir empty", "-empty/ +n/m/"},
		{"edit", "", "sed -i s/two/2/ d/g; echo eno > f", "~d/g ~f"},
		{"removed tree", "", "rm -r d", "-d/g -d/sub/h"},
		{"renames", "", "mv f f2; mv d e", "-d/g -d/sub/h +e/g +e/sub/h -f +f2"},
		{"folder made again", "", "rm -r d; mkdir d; echo two > d/g", "-d/sub/h"},
		{"file to folder", "", "rm f; mkdir f; echo x > f/x", "-f +f/x"},
		{"folder to file", "", "rm -r d empty; echo x > d; : > empty", "+d -d/g -d/sub/h +empty -empty/"},
		{"symlinks", "", "ln -sfn d link; rm f; ln -s / f", "~f ~link"},
		{"modes", "", "chmod +x f; chmod 600 d/g; chmod 700 d .", "~./ ~d/ ~d/g ~f"},
		{"time alone", "", "touch -d 2001-01-01 f empty", ""},
		{"same content again", "", "echo one > f", ""},
		{"hard link", "", "ln f f2; echo x > n; ln n d/n", "+d/n +f2 +n"},
		{"one of two names", "ln f f2", "echo x >> f", "~f"},
		{"time of one of two names", "ln f f2", "touch -d 2001-01-01 f", ""},
		{"closing a folder", "chmod 0 d/sub", "echo x > d/sub/n; chmod 0 d/sub/n d", "~d/ +d/sub/n"},
		{"both names", "ln f d/f2", "rm f d/f2", "-d/f2 -f"},
		{"odd names", "", `echo x > 'a b'; echo x > $'n\nl'; echo x > $'d/\xff'; : > '"q'; : > 'e m'`, `+"\"q" +a b +d/"\xff" +e m` + " +n\nl"},
		{"line endings", `printf 'a\r\nb' > f`, `printf 'a\r\nb\r\nc' > f; printf two > d/g`, "~d/g ~f"},
		{"read-only", "chmod 555 d d/sub; chmod 444 d/g", "echo x > d/g; rm -r d/sub; mkdir -p n/m; : > n/m/f; chmod 555 n n/m", "~d/g -d/sub/h +n/m/f"},
		{"unreadable", "chmod 0 f d/sub/h d/sub d", "echo eno > f; rm -r d/sub; mkdir n; echo x > n/f; chmod 0 n/f n", "-d/sub/h ~f +n/f"},
		{"read-only root", "chmod 555 .", "echo x > n", "+n"},
		{"many files", "mkdir m; for i in {1..99}; do echo $i > m/$i; done", "for i in m/*; do : >> $i; done; echo x > m/1", "~m/1"},
	}
	eachLayout(t, func(t *testing.T, where layout) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				f := newFixture(t, where, sample+"\n"+c.setup)
				first, plain := f.snapshot(), f.plainCopy("plain")
				patched := f.plainCopy("patched")
				f.ask(request{Dir: plain, Script: c.script})
				txn := f.do(c.script)
				equal(t, listed(txn), c.want)
				second := f.snapshot()
				sameTree(t, second.roughly(), f.snapshotOf(plain).roughly())
				sameTree(t, f.applyPatch(patched, f.diff(txn)), second.asGit())
				undo := f.undo(txn, false)
				sameTree(t, f.snapshot(), first)
				f.undo(undo, false)
				sameTree(t, f.snapshot(), second)
			})
		}
	})
}

func TestNothingChanged(t *testing.T) {
	f := newFixture(t, layout{}, sample+"; echo x > suid; chmod 4755 suid")
	first := f.snapshot()
	for _, script := range []string{"cat f", ": >> d/sub/h; : >> suid", "echo x > t; rm t", "chmod 644 f"} {
		txn := f.do(script)
		equal(t, txn.Empty(), true)
		wantError(t, f.Diff(io.Discard, txn.Job()), ErrNoRecord)
	}
	sameTree(t, f.snapshot(), first)
	check(t, f.Close())
	f.ask(request{Dir: f.state, Script: `test -z "$(find layers records -mindepth 1)"`})
}

func TestNothingDangerousIsCommitted(t *testing.T) {
	eachLayout(t, func(t *testing.T, where layout) {
		f := newFixture(t, where, sample)
		r := f.begin().command("mkdir n; cp f n/s; chmod 6755 n/s f; ln n/s n/t; mkfifo pipe; chmod 2755 n")
		check(t, unix.Mknod(r.layer.Upper+"/n/socket", unix.S_IFSOCK|0o600, 0))
		_ = unix.Mknod(r.layer.Upper+"/n/null", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) // only root can
		equal(t, listed(r.commit()), "~f +n/s +n/t +pipe")
		f.person(`test -p pipe -a -g n -a n/s -ef n/t; test "$(echo n/*)" = "n/s n/t"; test -z "$(find . -type f -perm /6000)"`)
	})
}

func TestSocketOutlivesARecursiveChmod(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	check(t, unix.Mknod(f.dir+"/socket", unix.S_IFSOCK|0o666, 0))
	f.do("chmod -R go= .")
	f.person("test -S socket")
}

func TestOwnersAndAttributesSurvive(t *testing.T) {
	eachLayout(t, func(t *testing.T, where layout) {
		f := newFixture(t, where, sample+"; chown -hR 1234:1234 . 2>/dev/null || :; chmod 4755 d/g")
		check(t, unix.Setxattr(f.dir+"/f", "user.note", []byte("x"), 0))
		first := f.snapshot()
		txn := f.do("echo x >> f; rm -r d link")
		equal(t, f.snapshot()["f"].Xattrs, "user.note\x00")
		equal(t, f.snapshot()["f"].UID, first["f"].UID)
		f.undo(txn, false)
		sameTree(t, f.snapshot(), first)
	})
}

func TestDeepTrees(t *testing.T) {
	eachLayout(t, func(t *testing.T, where layout) {
		where.both = "64m"
		f := newFixture(t, where, "")
		const descend = `p=$(printf 'abcdefghijklmnopqrs/%.0s' {1..100}); for i in 1 2 3; do mkdir -p $p; cd -P $p; done; `
		f.do(descend + "echo x > f")
		f.do(descend + "echo y > f")
		removal := f.do("rm -r abc*")
		equal(t, removal.Totals(), wire.ChangeTotals{Deleted: 1})
		f.undo(removal, false)
		f.person(descend + "test $(<f) = y")
		r := f.begin().command(descend + descend + descend)
		_, err := f.Stage(r.layer, f.nextJob())
		wantError(t, err, ErrTooDeep)
		r.end()
		f.ask(request{Dir: f.state, Script: `test -z "$(find layers -name 'abc*' -prune)"`})
	})
}

func TestSparseFilesStaySparse(t *testing.T) {
	f := newFixture(t, layout{state: "4m"}, "")
	f.do("truncate -s 1T hole; echo x >> hole; truncate -s 2T hole")
	f.undo(f.do("rm hole"), false)
	f.person("test $(stat -c %s hole) = $((2<<40)) -a $(stat -c %b hole) -lt 100")
}

func TestSizesAndContents(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	r := f.begin().command(`echo new > f; head -c 1M /dev/zero > d/big; ln d/big d/same; echo odd > $'\xff'; rm link`)
	defer r.end()
	polled, err := r.layer.Size()
	check(t, err)
	txn := r.stage()
	for _, size := range []int64{polled, txn.Size()} {
		equal(t, size>>20, 1)
	}
	read := func(content io.ReadCloser, err error) string {
		check(t, err)
		defer content.Close()
		data, err := io.ReadAll(content)
		check(t, err)
		return string(data)
	}
	equal(t, read(txn.Before("f"))+read(txn.After("f"))+read(txn.After(`"\xff"`)), "one\nnew\nodd\n")
	_, err = txn.Before("d/big")
	wantError(t, err, fs.ErrNotExist)
	_, err = txn.Before("link")
	wantError(t, err, ErrNotRegular)
}

func TestUnchangedContents(t *testing.T) {
	f := newFixture(t, layout{}, sample+"; ln -s d in; ln -s .. out")
	r := f.begin().command("rm -r d/sub")
	defer r.end()
	txn := r.stage()
	content, err := txn.After("d/g")
	check(t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	check(t, err)
	equal(t, string(data), "two\n")
	for path, want := range map[string]error{
		"d/sub/h": fs.ErrNotExist, "d/none": fs.ErrNotExist, "f/x": fs.ErrNotExist, "in/g": fs.ErrNotExist, "d/../f": fs.ErrNotExist,
		"..": fs.ErrNotExist, "/f": fs.ErrNotExist, "link": ErrNotRegular, "out": ErrNotRegular, "empty": ErrNotRegular,
	} {
		_, err := txn.After(path)
		wantError(t, err, want)
	}
}

func TestFullDiskFailsTheJobAndLosesNothing(t *testing.T) {
	cases := map[string]struct {
		where  layout
		script string
	}{
		"command fills it":        {layout{both: "2m"}, "cat /dev/zero > f || :"},
		"no room in workspace":    {layout{workspace: "2m"}, "rm -r d; head -c 3M /dev/zero > f"},
		"no room for undo record": {layout{state: "1m"}, "rm -r big d"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.where, sample+"; head -c 1200K /dev/urandom > big")
			first := f.snapshot()
			r := f.begin().command(c.script)
			txn := r.stage()
			wantError(t, txn.Prepare(), unix.ENOSPC)
			check(t, ignore(txn.Keep(), unix.ENOSPC))
			r.end()
			sameTree(t, f.snapshot(), first)
			equal(t, listed(f.do("echo x > f")), "~f")
		})
	}
}

func TestProtectedPaths(t *testing.T) {
	f := newFixture(t, layout{}, sample+"; ln -s d/sub way")
	f.options.Protected = []string{f.dir + "/way/h", f.dir + "/empty/later/config", f.base}
	f.reopen()
	for _, script := range []string{"rm -r d", "echo x > d/sub/h", "rm way", "chmod 0 d", "mkdir -p empty/later/config", "ln -s / empty/later"} {
		r := f.begin().command(script)
		_, err := f.Stage(r.layer, f.nextJob())
		wantError(t, err, ErrProtected)
		r.end()
	}
	equal(t, listed(f.do("echo x > d/sub/h2; rm d/g")), "-d/g +d/sub/h2")
}

func TestOpenRefusals(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	_, err := Open(f.dir, f.base+"/other", Options{})
	wantError(t, err, ErrLocked)

	check(t, f.CheckMounts())
	f.mount(f.dir+"/d/a mount", "1m")
	refused := func(err error, text string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, want an error with %q", err, text)
		}
	}
	refused(f.CheckMounts(), f.dir+"/d/a mount")
	refused(f.CheckMounts(), f.dir+"/d/a mount")
	check(t, f.Close())
	_, err = Open(f.dir, f.state, Options{})
	refused(err, f.dir+"/d/a mount")

	check(t, unix.Unmount(f.dir+"/d/a mount", 0))
	f.reopen()
	check(t, os.Rename(f.dir, f.base+"/moved"))
	refused(f.CheckMounts(), "was moved")
	check(t, errors.Join(f.Close(), os.WriteFile(f.state+"/format", []byte("sluice workspace 2\n"), 0o600)))
	_, err = Open(f.base+"/moved", f.state, Options{})
	refused(err, "newer Sluice")
}

func TestRestart(t *testing.T) {
	eachLayout(t, func(t *testing.T, where layout) {
		f := newFixture(t, where, sample)
		first := f.snapshot()
		stale := f.begin().command("mkdir -m 0 locked")
		r := f.begin().command("echo x > f")
		txn := r.stage()
		check(t, txn.Prepare())
		r.end()
		f.reopen()
		_, err := os.Stat(stale.layer.Upper)
		wantError(t, err, fs.ErrNotExist)
		stale.end()
		equal(t, f.Pending()[0].Job(), txn.Job())

		retry := f.begin().command("echo y > f")
		again, err := f.Stage(retry.layer, txn.Job())
		check(t, err)
		if again.Prepare() == nil {
			t.Fatal("a commit went ahead of an unsettled one")
		}
		check(t, f.Pending()[0].Keep())
		equal(t, f.snapshot().differences(first), "")
		f.apply(again)
		retry.end()
		equal(t, strings.HasSuffix(f.diff(txn), "-one\n+y\n"), true)
		f.reopen()
		equal(t, len(f.Pending()), 0)
	})
}

func TestFinishAfterPowerLossKeepsLaterEdits(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	r := f.begin().command("echo x > f; echo x > n; rm -r d")
	txn := r.stage()
	check(t, txn.Prepare())
	unflushed := txn.encode()
	check(t, txn.Apply())
	check(t, writeAt(txn.journal, unflushed, 0))
	r.end()
	f.person("echo p > f; rm n; mkdir d")
	theirs := f.snapshot()
	f.reopen()
	f.Pending()[0].Finish()
	equal(t, len(f.Pending()), 0)
	sameTree(t, f.snapshot().roughly(), theirs.roughly())
}

func TestReusedLayerShowsNothingOfItsLastJob(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	last := f.begin().command("echo x > f; rm -r d; chmod 700 .")
	last.end()
	next := f.begin()
	equal(t, next.layer.Upper, last.layer.Upper)
	sameTree(t, f.snapshotOf(next.view), f.snapshot())
	equal(t, listed(next.command("echo x > n").commit()), "+n")
}

func TestTornJournalIsNotPending(t *testing.T) {
	f := newFixture(t, layout{}, sample)
	r := f.begin().command("echo x > f")
	txn := r.stage()
	check(t, txn.Prepare())
	check(t, writeAt(txn.journal, []byte("lost"), txn.manifestAt))
	r.end()
	f.reopen()
	equal(t, len(f.Pending()), 0)
	equal(t, f.snapshot()["f"].Content, "one\n")
}
