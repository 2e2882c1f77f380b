//go:build linux

package workspace

import (
	"bufio"
	"encoding/gob"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	"golang.org/x/sys/unix"
)

// The test binary runs itself in several roles. The suite has a mount namespace of its own, for
// small file systems. An unprivileged suite has no power over file modes; its helpers, which
// mount overlays and take snapshots, have it in a user namespace.
const (
	roleVariable = "WORKSPACE_TEST_ROLE"
	self         = "/proc/self/exe"
	otherUser    = 54321
)

var noNamespaces error

func init() {
	if os.Getenv(roleVariable) == "victim" {
		runtime.LockOSThread() // the tracer follows the main thread
	}
}

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		suite := suiteCommand(os.Geteuid(), os.Getegid(), os.Args[1:]...)
		suite.Stdout, suite.Stderr = os.Stdout, os.Stderr
		if noNamespaces = suite.Start(); noNamespaces != nil {
			os.Exit(m.Run())
		}
		err = suite.Wait()
	case "suite":
		unix.Umask(0o022)
		os.Exit(m.Run())
	case "helper":
		err = serveHelper()
	case "victim":
		err = victim(os.Args[1], os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func inRole(role string, args ...string) *exec.Cmd {
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	return cmd
}

func unshare(cmd *exec.Cmd, uid, gid, insideUID, insideGID int) {
	if uid == 0 {
		cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS
		return
	}
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: insideUID, HostID: uid, Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: insideGID, HostID: gid, Size: 1}}
}

func suiteCommand(uid, gid int, args ...string) *exec.Cmd {
	cmd := inRole("suite", args...)
	unshare(cmd, uid, gid, uid, gid)
	if uid != 0 {
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return cmd
}

func TestWholeSuiteUnprivileged(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this run is the unprivileged one")
	}
	t.Parallel()
	cmd := suiteCommand(otherUser, otherUser, "-test.skip="+t.Name(), "-seeds="+strconv.Itoa(*seeds), "-thorough="+strconv.FormatBool(*thorough))
	if pattern := flag.Lookup("unprivileged").Value.String(); pattern != "" {
		cmd.Args = append(cmd.Args, "-test.run="+pattern)
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: otherUser, Gid: otherUser, NoSetGroups: true}
	cmd.Dir = "/"
	cmd.Env = append(cmd.Env, "TMPDIR=/tmp", "GOTMPDIR=", "HOME=/nonexistent")
	out, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState == nil {
		testenv.Unavailable(t, "no user namespace: "+err.Error())
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

var thorough = flag.Bool("thorough", false, "work on a disk, and try every point of a commit to crash at")

var _ = flag.String("unprivileged", "", "the tests that the unprivileged suite runs")

type request struct {
	Dir          string
	Upper, Work  string // mount an overlay on Dir
	Script       string
	Seed         uint64 // do random operations
	TakeSnapshot bool
	Unmount      bool
}

type response struct {
	Failure  string
	Snapshot snapshot
}

func serveHelper() error {
	in, out := gob.NewDecoder(bufio.NewReader(os.Stdin)), gob.NewEncoder(os.Stdout)
	for {
		var req request
		if err := in.Decode(&req); err != nil {
			return ignore(err, io.EOF)
		}
		var res response
		var err error
		switch {
		case req.Upper != "":
			options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile,index=off", req.Script, req.Upper, req.Work)
			err = unix.Mount("overlay", req.Dir, "overlay", 0, options)
		case req.Unmount:
			err = unix.Unmount(req.Dir, 0)
		case req.TakeSnapshot:
			res.Snapshot, err = takeSnapshot(req.Dir)
		case req.Seed != 0:
			err = randomOperations(req.Dir, req.Seed)
		default:
			cmd := exec.Command("bash", "-ec", req.Script)
			cmd.Dir, cmd.Env = req.Dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
			if output, failure := cmd.CombinedOutput(); failure != nil {
				err = fmt.Errorf("%s: %w\n%s", req.Script, failure, output)
			}
		}
		if err != nil {
			res.Failure = err.Error()
		}
		if err := out.Encode(res); err != nil {
			return err
		}
	}
}

// startHelper returns a function that has the helper carry out a request.
func startHelper(t testing.TB) func(request) response {
	cmd := inRole("helper")
	unshare(cmd, os.Geteuid(), os.Getegid(), 0, 0)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	if err := cmd.Start(); err != nil {
		testenv.Unavailable(t, "no namespaces: "+err.Error())
	}
	t.Cleanup(func() {
		stdin.Close()
		check(t, cmd.Wait())
	})
	in, out := gob.NewEncoder(stdin), gob.NewDecoder(stdout)
	return func(req request) (res response) {
		check(t, in.Encode(req))
		check(t, out.Decode(&res))
		return res
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
