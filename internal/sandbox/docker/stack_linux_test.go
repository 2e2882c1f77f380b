package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/sandbox/sandboxtest"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// config serves tiers with the daemon at host. With no sandboxes built ahead, none is wasted.
func config(host, tiers string, warm int) string {
	return fmt.Sprintf("docker: {host: %q, tiers: [%s]}\nworker: {warm: %d}\n", host, tiers, warm)
}

const allTiers = "low, medium, high"

// approved starts a job of tier high.
func approved(s *stacktest.Stack, command string, hosts ...string) string {
	id := s.Submit(wire.Intent{Command: command, Hosts: hosts, RiskLevel: wire.RiskHigh}).ID()
	s.AwaitStatus(id, wire.StatusAwaitingApproval)
	s.Call(ops.Approve, ops.Ruling{Agent: keyring.DefaultAgent, ID: id})
	return id
}

func expectBackend(t *testing.T, result wire.Result, backend string) {
	t.Helper()
	if result.Backend != backend {
		t.Errorf("a job of tier %s ran in %q, want %s", result.Tier, result.Backend, backend)
	}
}

// leftovers lists what the daemon has of a stack's.
func leftovers(t *testing.T, host, owner string) string {
	var all string
	for _, list := range [][]string{{"ps", "--all"}, {"volume", "ls"}, {"images"}} {
		all += stacktest.Succeed(t, dockertest.Command(host, append(list, "--quiet", "--filter", "label="+ownerLabel+"="+owner)...))
	}
	return all
}

func ownerOf(s *stacktest.Stack) string { return s.Read("../state/worker/docker/" + ownerFile) }

func TestExecCasesAndACrash(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{Config: config(shared(t), allTiers, 0)})
	stacktest.ExecCases(t, s)
	expectASweepAfterAKill(t, s)
}

func expectCommitsAndNoLeftovers(t *testing.T, s *stacktest.Stack) {
	s.Write("dir/old", "old\n")
	changed := s.Run("rm -r dir && mkdir dir && echo new >dir/new")
	if s.Read("dir/old") != stacktest.Absent || s.Read("dir/new") != "new\n" {
		t.Error("the change was not applied")
	}
	if s.Undo(changed.ID); s.Read("dir/old") != "old\n" || s.Read("dir/new") != stacktest.Absent {
		t.Error("the change was not undone")
	}
	s.Stop(syscall.SIGTERM)
	if left := leftovers(t, shared(t), ownerOf(s)) + s.Bash(`find ../state ! -user $UID ! -name supervisor`); left != "" {
		t.Errorf("left behind:\n%s", left)
	}
}

func TestDaemonGoesAndComesBack(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	testenv.Need(t, "curl")
	daemon := dockertest.Start(t, 0)
	s := stacktest.Start(t, stacktest.Options{Config: config(daemon.Host, "", 1), Args: []string{"--docker"}})
	s.Await("jobs of tier high run in Docker")
	ready := func() bool {
		response, err := http.Get(regexp.MustCompile(`console: (\S+)`).FindStringSubmatch(s.Output())[1] + "/readyz")
		stacktest.Must(t, err)
		response.Body.Close()
		return response.StatusCode == http.StatusOK
	}
	var reached atomic.Bool
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer site.Close()
	cut := approved(s, "echo 1 >first; curl -sS "+site.URL+"; sleep 600", site.Listener.Addr().String())
	if stacktest.Eventually(t, "a container has used the proxy", reached.Load); !ready() {
		t.Error("not ready with a daemon")
	}

	daemon.Stop(syscall.SIGTERM)
	if s.AwaitStatus(cut, wire.StatusFailed); s.Read("first") != stacktest.Absent {
		t.Error("the changes of a job that was cut off were applied")
	}
	stacktest.Eventually(t, "the worker is unhealthy", func() bool { return !ready() })
	stacktest.Eventually(t, "operators are told", func() bool { return strings.Contains(s.Sluice("status"), "unhealthy") })
	waiting := approved(s, "echo 2 >second")
	expectBackend(t, s.Run("echo 3 >third"), "native")
	if result := s.AwaitStatus(waiting, wire.StatusQueued); !strings.Contains(result.Message, "Docker daemon") || ready() {
		t.Errorf("the job waits with the message %q; ready: %t", result.Message, ready())
	}

	daemon.Up()
	if expectBackend(t, s.AwaitStatus(waiting, wire.StatusCompleted), "docker"); s.Read("second") != "2\n" || !ready() {
		t.Errorf("second holds %q; ready: %t", s.Read("second"), ready())
	}
	s.Stop(syscall.SIGTERM)
	if left := leftovers(t, daemon.Host, ownerOf(s)); left != "" {
		t.Errorf("left behind:\n%s", left)
	}
}

func expectASweepAfterAKill(t *testing.T, s *stacktest.Stack) {
	host := shared(t)
	neighbour := fixture(t).Prepare()
	script, alive := sandboxtest.Tree()
	job := s.Submit(wire.Intent{Command: script})
	stacktest.Eventually(t, "the command runs", alive)
	s.Stop(syscall.SIGKILL)
	stacktest.Eventually(t, "the command has ended", func() bool { return !alive() })
	container, _, _ := strings.Cut(leftovers(t, host, ownerOf(s)), "\n")
	stacktest.Succeed(t, dockertest.Command(host, "container", "inspect", container))

	s.Up()
	s.Try("cancel", job.ID()) // it may be tried again
	if strings.Contains(leftovers(t, host, ownerOf(s)), container) || !neighbour.Usable() {
		t.Errorf("the sweep left %s, or took another worker's container", container)
	}
	if s.Stop(syscall.SIGTERM); leftovers(t, host, ownerOf(s)) != "" {
		t.Errorf("left behind:\n%s", leftovers(t, host, ownerOf(s)))
	}
}

func TestRefusesToStart(t *testing.T) {
	t.Parallel()
	for want, settings := range map[string]string{
		"no Docker daemon answers": config("unix://"+t.TempDir()+"/none.sock", "high", 0),
		`no runtime "missing"`:     fmt.Sprintf("docker: {host: %q, tiers: [high], runtime: missing}", shared(t)),
	} {
		s := stacktest.New(t, stacktest.Options{Config: settings})
		for _, command := range []string{"up", "doctor"} {
			if got := s.Try(command); got.Code != 1 || !strings.Contains(got.Stdout+got.Stderr, want) {
				t.Errorf("%s gave %+v, want %q", command, got, want)
			}
		}
	}
}

// TestHostWithoutUserNamespaces runs Sluice without root, in a user namespace of the test's own with every
// id of the host's, in which no further one may be made.
func TestHostWithoutUserNamespaces(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	s := stacktest.New(t, stacktest.Options{Config: "worker: {warm: 0}", Env: []string{"DOCKER_HOST=" + shared(t)}, UID: sandboxtest.UnprivilegedID})
	forbidding := func(args ...string) *exec.Cmd {
		cmd := s.Exec("bash", append([]string{"-ec", `echo 0 >/proc/sys/user/max_user_namespaces
			exec setpriv --reuid $0 --regid $0 --clear-groups ../sluice "$@"`, fmt.Sprint(s.UID)}, args...)...)
		all := []syscall.SysProcIDMap{{Size: 1 << 16}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: all, GidMappings: all, GidMappingsEnableSetgroups: true}
		return cmd
	}
	if report := stacktest.Succeed(t, forbidding("doctor")); !strings.Contains(report, "will use it for every tier") {
		t.Errorf("doctor says:\n%s", report)
	}
	got := stacktest.Capture(t, forbidding("run", "--json", "--", "echo made >file"))
	if !strings.Contains(got.Stdout, `"backend":"docker"`) || !strings.Contains(got.Stderr, "every tier runs in Docker") || s.Read("file") != "made\n" {
		t.Errorf("got %+v", got)
	}
	// The stack that the command started makes way for this one.
	s.Process = stacktest.Launch(t, forbidding("up"), "ready")
	s.Await("every tier runs in Docker")
	expectCommitsAndNoLeftovers(t, s)
}

func TestWorkerInContainer(t *testing.T) {
	t.Parallel()
	needOwnDaemon(t)
	host, image := shared(t), newName()
	// The worker's image has its own root, and its folders have other paths than on the host.
	root, data := dockertest.Root(t, "cat", "ls"), stacktest.TempDir(t)
	stacktest.Succeed(t, exec.Command("bash", "-ec", `cp "$1" "$0"/usr/bin; echo inner >"$0"/etc/marker; touch "$0"/etc/{passwd,group}
		mkdir "$2"/project; chown -R $3:$3 "$2"`, root, stacktest.Program(t, "sluice"), data, fmt.Sprint(sandboxtest.UnprivilegedID)))
	dockertest.Import(t, host, root, image)
	t.Cleanup(func() { stacktest.Succeed(t, dockertest.Command(host, "rmi", "--force", image)) })
	up := stacktest.Launch(t, dockertest.Command(host, "run", "--rm", "--name", image, "--network=none", "--cap-drop=ALL",
		fmt.Sprintf("--user=%d:%[1]d", sandboxtest.UnprivilegedID), "--volume", data+":/data", "--workdir=/data/project",
		"--volume", strings.TrimPrefix(host, "unix://")+":/docker.sock", "--env=DOCKER_HOST=unix:///docker.sock",
		"--env=SLUICE_STATE=/data/state", "--env=SLUICE_WORKER_WARM=0", image, "sluice", "up"), "ready")
	up.Await("every tier runs in Docker")
	run := func(command string) string {
		return stacktest.Succeed(t, dockertest.Command(host, "exec", image, "sluice", "run", "--", command))
	}
	if got := run("cat /etc/marker >/data/project/copy; cat /workspace/copy; ls /data"); got != "inner\nproject\n" {
		t.Errorf("got %q", got)
	}
	if got, err := os.ReadFile(filepath.Join(data, "project", "copy")); string(got) != "inner\n" {
		t.Errorf("the host has %q, %v", got, err)
	}
	up.Stop(syscall.SIGTERM)
}

func TestProfileWithImage(t *testing.T) {
	t.Parallel()
	host, name, root := shared(t), newName(), dockertest.Root(t)
	stacktest.Must(t, os.WriteFile(root+"/etc/marker", []byte("from the image"), 0o600))
	dockertest.Import(t, host, root, name)
	s := stacktest.New(t, stacktest.Options{Config: config(host, "medium", 0) + "profiles: {tiny: {image: ./tiny.tar}}"})
	stacktest.Succeed(t, dockertest.Command(host, "save", "--output", s.Dir+"/tiny.tar", name))
	stacktest.Succeed(t, dockertest.Command(host, "rmi", name))
	if got := s.Try("pull"); got.Code != 0 || !strings.Contains(got.Stderr, "layer 1 of 1") {
		t.Errorf("pull gave %+v", got)
	}
	if s.Up(); strings.Contains(s.Output(), "layer 1") {
		t.Error("the image was unpacked again")
	}
	for backend, command := range map[string]string{"native": "echo $(</etc/marker)", "docker": "echo $(</etc/marker) >file; echo $(<file)"} {
		result := s.Expect(s.Do(wire.Intent{Command: command, Profile: "tiny"}), wire.StatusCompleted, "")
		if expectBackend(t, result, backend); result.Stdout != "from the image\n" {
			t.Errorf("%s printed %q", backend, result.Stdout)
		}
	}
	s.Run("test ! -e /etc/marker")
}
