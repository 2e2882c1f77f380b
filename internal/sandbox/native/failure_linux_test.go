package native

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for " + what)
		}
	}
}

func TestZygoteIsReplaced(t *testing.T) {
	f := fixture(t)
	idle := f.Prepare()
	f.Must(f.Backend.(*Backend).zygote.process.Kill())
	f.Expect("echo again", "again\n")
	if _, err := f.RunIn(idle, sandbox.Command{Script: "true"}); err == nil {
		t.Error("a sandbox outlived its zygote")
	}
}

func TestTimeoutHoldsWhileZygoteIsStopped(t *testing.T) {
	f := fixture(t)
	box, zygote := f.Prepare(), f.Backend.(*Backend).zygote.process
	script, alive := sandboxtest.Tree()
	// Run's only timer is the one inside the sandbox.
	exit, err := box.Run(t.Context(), sandbox.Command{Script: script, Timeout: time.Second,
		Stdout: sandboxtest.WriterFunc(func(p []byte) (int, error) {
			stopErr := zygote.Signal(unix.SIGSTOP)
			for alive() {
				time.Sleep(10 * time.Millisecond)
			}
			if err := errors.Join(stopErr, zygote.Signal(unix.SIGCONT)); err != nil {
				t.Error(err)
			}
			return len(p), nil
		})})
	if err != nil || !exit.TimedOut {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestKilledWorkerLeavesNothing(t *testing.T) {
	if script := os.Getenv("WORKER_SCRIPT"); script != "" {
		f := fixture(t)
		fmt.Print(f.Spec.Workspace)
		for _, h := range f.Backend.(*Backend).cgroups.Hierarchies {
			fmt.Print(" ", h.Dir)
		}
		fmt.Print(" ")
		_, err := f.Prepare().Run(t.Context(), sandbox.Command{Script: script, Stdout: os.Stdout})
		t.Fatal(err)
	}
	f := fixture(t)
	script, alive := sandboxtest.Tree()
	worker := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	worker.Env = append(os.Environ(), "WORKER_SCRIPT="+script)
	stdout, err := worker.StdoutPipe()
	f.Must(err)
	f.Must(worker.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	f.Must(worker.Process.Kill())
	_ = worker.Wait() // reports the kill
	paths, ok := strings.CutSuffix(line, " begun\n")
	if !ok {
		t.Fatalf("the worker said %q", line)
	}
	dirs := strings.Fields(paths)
	f.Must(os.Remove(dirs[0]))
	eventually(t, "the command's end", func() bool { return !alive() })
	for _, dir := range dirs[1:] {
		eventually(t, "the sweep of "+dir, func() bool {
			f.Must(cgroup.Open().Close())
			return unix.Access(dir, unix.F_OK) != nil
		})
	}
	f.Expect("echo a live worker keeps its cgroups", "a live worker keeps its cgroups\n")
}

func TestNothingLeaks(t *testing.T) {
	f := fixture(t)
	b := f.Backend.(*Backend)
	count := func(pattern string) int {
		paths, _ := filepath.Glob(pattern)
		return len(paths)
	}
	ours, zygotes := "/proc/self/fd/*", fmt.Sprintf("/proc/%d/fd/*", b.zygote.process.Pid)
	f.Spec.Profile = sandbox.Profile{} // idle cgroups hold descriptors
	f.Expect("true", "")
	oursBefore, zygotesBefore := count(ours), count(zygotes)
	var all sync.WaitGroup
	for i := range 8 {
		g := defaultSuite().Fixture(t)
		if g.Backend, g.Spec.Profile = b, f.Spec.Profile; i%2 == 0 {
			g.Writable()
		}
		all.Go(func() {
			for j := range 5 {
				g.Expect(fmt.Sprint("echo ", i, j), fmt.Sprintln(i, j))
				g.Must(g.Prepare().Close())
			}
			g.Spec.Cache = g.Write("not a folder", "")
			if _, err := b.Prepare(t.Context(), g.Spec); err == nil {
				t.Error("a file served as the cache")
			}
		})
	}
	all.Wait()
	// Each of the 8 may have left a spare network namespace.
	eventually(t, "descriptors to close", func() bool { return count(ours) <= oursBefore && count(zygotes) <= zygotesBefore+8 })

	f.Spec.Profile.Tasks = 8
	f.Expect("true", "")
	f.Must(b.Close())
	for _, h := range b.cgroups.Hierarchies {
		if count(h.Dir) > 0 {
			t.Errorf("%s is left", h.Dir)
		}
	}
}

func TestRefusedSpecs(t *testing.T) {
	f := fixture(t)
	ws := f.Spec.Workspace
	f.Must(os.Symlink(".", f.Path("link")))
	for want, spec := range map[string]sandbox.Spec{
		"not an absolute path": {Workspace: "relative"},
		"below /":              {Workspace: "/"},
		"no such file":         {Workspace: f.Path("missing")},
		"not a directory":      {Workspace: f.Write("file", "")},
		"has a symlink":        {Workspace: f.Path("link")},
		"siblings":             {Workspace: ws, Upper: f.Dir("")},
		"at least 8 MiB":       {Workspace: ws, Profile: sandbox.Profile{Memory: 4096}},
		"would cover":          {Workspace: "/tmp", AtOwnPath: true},
		"cannot show /tmp":     {Workspace: ws, Profile: sandbox.Profile{ReadOnly: []string{"/tmp"}}},
	} {
		if _, err := f.Backend.Prepare(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", spec, err, want)
		}
	}
}

func TestDiagnose(t *testing.T) {
	fixture(t) // skips where namespaces are refused
	passed := map[string]bool{}
	for _, c := range Diagnose() {
		if passed[c.Name] = c.OK; c.OK != (c.Fix == "") || c.Detail == "" {
			t.Errorf("%+v", c)
		}
	}
	for _, name := range []string{"bash", "user namespaces", "overlay", "seccomp"} {
		if !passed[name] {
			t.Errorf("%s did not pass", name)
		}
	}
}

// TestBlockedHost forbids namespaces inside a user namespace of the test's own.
func TestBlockedHost(t *testing.T) {
	const limit = "/proc/sys/user/max_user_namespaces"
	if os.Getenv("IN_OWN_NAMESPACE") == "" {
		fixture(t)
		cmd := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), "IN_OWN_NAMESPACE=1"), asNamespaceRoot()
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	if idmap.Available() > 0 {
		t.Fatal("not in a namespace of its own")
	}
	if err := os.WriteFile(limit, []byte("0"), 0); err != nil {
		t.Fatal(err)
	}
	const fix = "sysctl -w user.max_user_namespaces="
	if _, err := New(Options{}); err == nil || !strings.Contains(err.Error(), fix) {
		t.Errorf("New gave %v", err)
	}
	if c := Diagnose()[1]; c.OK || !c.Required || !strings.Contains(c.Fix, fix) || strings.Contains(c.Detail, fix) {
		t.Errorf("%+v", c)
	}
}

func TestNamespaceAdvice(t *testing.T) {
	for setting, want := range map[string]string{
		"/proc/sys/user/max_net_namespaces=0":                      "user.max_net_namespaces=",
		"/proc/sys/kernel/unprivileged_userns_clone=0":             "unprivileged_userns_clone=1",
		"/proc/sys/kernel/apparmor_restrict_unprivileged_userns=1": "AppArmor",
		"/.dockerenv=": "--privileged",
		"=":            "Linux 5.12",
	} {
		file, value, _ := strings.Cut(setting, "=")
		got := namespaceAdvice(func(path string) (string, bool) { return map[string]string{file: value}[path], path == file }, false)
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", setting, got, want)
		}
	}
}
