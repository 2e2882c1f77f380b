package native

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/testenv"
)

// TestHostToolchains runs whichever of the usual tools this machine has.
func TestHostToolchains(t *testing.T) {
	f := fixture(t)
	for _, script := range []string{"go env GOVERSION", "node -p 1+1", "npm --version", "python3 -c 'import ssl, sys; print(sys.version)'",
		"cargo --version", "java -version", "git --version"} {
		host := exec.Command("bash", "-c", script)
		host.Dir = f.Spec.Workspace
		if want, err := host.Output(); err == nil {
			f.Expect(script, string(want))
		}
	}
}

func TestToolchainsInHome(t *testing.T) {
	f := fixture(t)
	home := f.Dir("")
	f.Write(home+"/.nvm/v1/lib/node_modules/tool/cli", "#!/bin/sh\necho installed")
	f.Write(home+"/.nvm/v1/bin/.env", "secret")
	f.Write(home+"/.nvm/v1/etc/npmrc", "secret")
	f.Must(os.Symlink("../lib/node_modules/tool/cli", home+"/.nvm/v1/bin/tool"))
	f.Write(home+"/project/bin/old", "")
	f.Write(home+"/private/key", "secret")
	f.Write("bin/local", "#!/bin/sh\necho local")
	b, err := New(Options{Environ: []string{"HOME=" + home, "PATH=/missing:" + home + "/.nvm/v1/bin:" + home + "/project/bin:" + f.Path("bin")}})
	f.Must(err)
	defer b.Close()
	f.Backend = b
	// A job in another workspace has put a symlink in a toolchain's place.
	f.Must(os.RemoveAll(home + "/project/bin"))
	f.Must(os.Symlink("../private", home+"/project/bin"))
	f.Views(func() {
		f.Expect("tool; env local; grep -Rs secret "+home+"; [[ $PATH != */missing* ]]", "installed\nlocal\n")
	})
}

func TestGitTrustsTheHostsIndex(t *testing.T) {
	testenv.Need(t, "git")
	f := fixture(t)
	if got := sandboxtest.OnHost(t, f.Spec.Workspace, sandbox.Command{Script: `git init -q . && echo a >a && touch -d @1000000000 a &&
		git add a && git -c user.name=a -c user.email=a@example.com commit -qm a`}); got.Code != 0 {
		t.Fatalf("%#v", got)
	}
	f.Views(func() { f.Expect("git diff-index HEAD && git status --short", "") })
}

func TestSystemCallFilter(t *testing.T) {
	testenv.Need(t, "perl")
	// Each call has arguments that make it fail, or do nothing, should the filter let it pass.
	var script, want strings.Builder
	for _, c := range []struct {
		errno unix.Errno
		call  []int64
	}{
		{0, []int64{unix.SYS_GETPID}},
		{0, []int64{unix.SYS_UNSHARE, unix.CLONE_FILES}},
		{0, []int64{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}},
		{unix.EPROTONOSUPPORT, []int64{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_GENERIC}},
		{unix.EAFNOSUPPORT, []int64{unix.SYS_SOCKET, unix.AF_VSOCK, -1}},
		{unix.EAFNOSUPPORT, []int64{unix.SYS_SOCKET, unix.AF_ALG, -1}},
		{unix.EPERM, []int64{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS}},
		{unix.EPERM, []int64{unix.SYS_SETNS, -1}},
		{unix.EPERM, []int64{unix.SYS_MOUNT}},
		{unix.EPERM, []int64{unix.SYS_BPF, -1}},
		{unix.EPERM, []int64{unix.SYS_PERF_EVENT_OPEN}},
		{unix.EPERM, []int64{unix.SYS_IOCTL, -1, unix.TIOCSTI}},
		{unix.EPERM, []int64{unix.SYS_IOCTL, -1, 1<<32 | unix.TIOCSTI}},
		{unix.EBADF, []int64{unix.SYS_IOCTL, -1, unix.TCGETS}},
		{unix.ENOSYS, []int64{unix.SYS_CLONE3}},
		{unix.ENOSYS, []int64{unix.SYS_IO_URING_SETUP}},
		{unix.ENOSYS, []int64{unix.SYS_KEYCTL, -1}},
		{unix.ENOSYS, []int64{unix.SYS_LISTNS}},
	} {
		fmt.Fprintf(&script, "print qq(%v ), syscall(qw%[1]v[0], map { 0+$_ } (qw%[1]v, 0, 0, 0, 0)[1..4]) < 0 ? 0+$! : 0, qq(\\n);", c.call)
		fmt.Fprintf(&want, "%v %d\n", c.call, c.errno)
	}
	f := fixture(t)
	f.Views(func() { f.Expect("perl -e '"+script.String()+"'", want.String()) })
}

func TestWithoutWritingTheShellsMemory(t *testing.T) {
	f := fixture(t)
	s, cmd := f.Prepare(), sandbox.Command{Script: "set -x; echo $0 $_ $SHLVL\nif"}
	s.(*box).shell.Argument = 0
	got, err := f.RunIn(s, cmd)
	if want := sandboxtest.OnHost(t, "/", cmd); err != nil || got != want {
		t.Errorf("got %#v, %v; want %#v", got, err, want)
	}
}
