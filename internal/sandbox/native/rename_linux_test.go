package native

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/testenv"
)

const (
	// mv would hide EXDEV by copying.
	defineRename = `rename() { perl -e 'print rename($ARGV[0], $ARGV[1]) ? "ok\n" : "$!\n"' "$@"; }; `
	makeTree     = `mkdir -p a/b/c a/empty d/b e && echo 1 >a/f && echo 2 >a/b/c/f && echo 3 >d/b/f && echo 4 >f &&
		ln -s f a/link && ln -s /etc a/b/out && ln -s a to-a && mkfifo a/b/fifo && echo 5 >$'a/odd \n\xff' &&
		chmod 640 a/f && chmod 2750 a/b && find . -exec touch -hd @1000000000.5 {} +`
	listTree = `; find . -mindepth 1 -printf '%p %y %m %l\n' | LC_ALL=C sort; find . -type f | LC_ALL=C sort | xargs -d '\n' grep -Hs .; true`
)

func renameFixture(t testing.TB, backend sandbox.Backend) *sandboxtest.Fixture {
	f := defaultSuite().Fixture(t)
	f.Backend = backend
	if got := sandboxtest.OnHost(t, f.Spec.Workspace, sandbox.Command{Script: makeTree}); got != (sandboxtest.Result{}) {
		t.Fatalf("%#v", got)
	}
	return f.Writable()
}

func TestRenameFolder(t *testing.T) {
	testenv.Need(t, "perl")
	f := renameFixture(t, defaultSuite().Open(t))
	f.Must(os.Chmod(f.Path("a/b/c"), 0o555))
	f.Expect(defineRename+`rename a/ d/new; cd d/new; stat -c '%n %a %.1Y' . b b/c b/c/f empty; cat link b/c/f; ls -A /workspace`,
		"ok\n. 755 1000000000.5\nb 2750 1000000000.5\nb/c 555 1000000000.5\nb/c/f 644 1000000000.5\nempty 755 1000000000.5\n1\n2\nd\ne\nf\nto-a\n")
	f.Expect(defineRename+`cd d; rename /workspace/to-a/b ../e; cat ../e/c/f`, "ok\n2\n")
	f.Expect(defineRename+`rename a /tmp/a; mkdir /tmp/x; rename /tmp/x /tmp/y`, "Invalid cross-device link\nok\n")
	f.Expect(defineRename+`chmod 555 d; rename a d/new; rename d/b b; cat a/f d/b/f`, "Permission denied\nPermission denied\n1\n3\n")
	f.Expect(fmt.Sprintf(`perl -e 'syscall(%d, -100, $a = "a", -100, $d = "d", 2) == 0 or die $!'; cat d/f a/b/f`, unix.SYS_RENAMEAT2), "1\n3\n")
}

func TestRenameStopsAtHiddenFolder(t *testing.T) {
	testenv.Need(t, "perl")
	f := renameFixture(t, nil)
	f.Backend = defaultSuite().Open(t, f.Path("a/b/c"))
	before := f.Run(sandbox.Command{Script: ":" + listTree}).Stdout
	f.Expect(defineRename+"rename a new"+listTree, "Invalid cross-device link\n"+before)
}

func TestRenamesMatchPlainFolder(t *testing.T) {
	testenv.Need(t, "perl")
	backend := defaultSuite().Open(t)
	path := rapid.SampledFrom([]string{"a", "a/b", "a/b/c", "a/empty", "a/f", "d", "d/b", "d/a", "e", "e/b", "f", "new", "new/b", "to-a", "to-a/b", "a/", "./d/../a"})
	step := rapid.Custom(func(t *rapid.T) string {
		from, to := path.Draw(t, "from"), path.Draw(t, "to")
		return rapid.SampledFrom([]string{"rename " + from + " " + to, "rename " + to + " " + from, "mkdir " + to, "rm -r " + to}).Draw(t, "step")
	})
	for seed := range 15 {
		f := renameFixture(t, backend)
		cmd := sandbox.Command{Script: defineRename + strings.Join(rapid.SliceOfN(step, 12, 12).Example(seed), "; ") + listTree}
		if got, want := f.Run(cmd), sandboxtest.OnHost(t, f.Spec.Workspace, cmd); got != want {
			t.Errorf("%s\n got %+v\nwant %+v", cmd.Script, got, want)
		}
	}
}
