package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/wire"
)

// startFleet starts one dispatcher, and a worker named a that serves the workspace.
func startFleet(t *testing.T, o fleet.Options) (*fleet.Fleet, *fleet.Service) {
	t.Parallel()
	f := fleet.Start(t, o)
	f.Dispatcher("dispatcher")
	worker := f.Worker("a")
	f.Sluice("workspace", "add", "project", f.Workspace)
	return f, worker
}

func TestSeparateServices(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Options{})
	first := f.Dispatcher("first")
	f.Expect(f.Do(wire.Intent{Command: "true"}), wire.StatusFailed, "no worker")
	f.Dispatcher("second")
	f.Worker("a")
	f.Worker("b")
	holds(t, stacktest.Capture(t, f.Exec(stacktest.Program(t, "worker"), "--name", "a")).Stderr, "already running")

	holds(t, f.Sluice("run", "--json", "--target", "b", "--", "touch f; ls"), `"stdout":"f\n"`, `"worker":"b"`, `"applied":false`, "scratch")
	f.Sluice("workspace", "add", "project", f.Workspace, "--worker", "a")
	equal(t, f.Run("echo 1 > f").Worker, "a")

	f.Sluice("policy", "apply", f.Write("../p.yaml", "rules: [{name: no-sort, decision: deny, reason: a test, match: {programs: [sort]}}]"))
	for range 8 {
		f.Expect(f.Do(wire.Intent{Command: "sort f"}), wire.StatusDenied, "a test")
	}

	first.Stop(syscall.SIGKILL)
	streaming := f.Submit(wire.Intent{ID: "streaming", Command: "echo before; until test -e go; do sleep 0.05; done; echo after"})
	f.AwaitStatus("streaming", wire.StatusRunning)
	f.Nodes[0].Stop(syscall.SIGINT)
	f.Write("go", "")
	f.StartNATS()
	equal(t, f.Result(streaming).Stdout, "before\nafter\n")
	equal(t, f.Run("cat f").Stdout, "1\n")
}

func TestAStalledWorkerCommitsNothingThatItHasLost(t *testing.T) {
	f, worker := startFleet(t, fleet.Options{})
	job := f.Submit(wire.Intent{ID: "lost", Command: "echo begun; touch f; sleep 5"})
	stacktest.Eventually(t, "it streams", func() bool { return strings.Contains(steps(f.Stack, "lost"), "streaming") })
	worker.Signal(syscall.SIGSTOP)
	f.Expect(f.Result(job), wire.StatusInterrupted, "")
	worker.Signal(syscall.SIGCONT)
	equal(t, f.Run("touch g; ls").Stdout, "g\n")
}

func TestNothingRunsWithoutTheLedger(t *testing.T) {
	f, _ := startFleet(t, fleet.Options{})
	js := f.JS
	stream, err := js.Stream(f.Context(), "SLUICE_LEDGER")
	stacktest.Must(t, err)
	usual := stream.CachedInfo().Config
	broken := usual
	broken.MaxMsgSize = 1
	_, err = js.UpdateStream(f.Context(), broken)
	stacktest.Must(t, err)

	// The cache is the one thing that a command could change without a commit.
	job := f.Submit(wire.Intent{Command: "echo ran >> ~/.cache/runs; cat ~/.cache/runs"})
	time.Sleep(time.Second)
	equal(t, f.Bash("find ../state -name runs"), "")
	_, err = js.UpdateStream(f.Context(), usual)
	stacktest.Must(t, err)
	equal(t, f.Result(job).Stdout, "ran\n")
}

func TestLostFramesBecomeAGap(t *testing.T) {
	s := start(t, stacktest.Options{})
	s.Sluice("run", "--id", "old", "--", "echo kept")
	js, err := jetstream.New(s.Conn(keyring.Services, keyring.Dispatcher))
	stacktest.Must(t, err)
	frames, err := js.Stream(s.Context(), "SLUICE_FRAMES")
	stacktest.Must(t, err)
	stacktest.Eventually(t, "the frames are stored", func() bool {
		info, err := frames.Info(s.Context())
		return err == nil && info.State.Msgs == 4
	})
	stacktest.Must(t, frames.Purge(s.Context()))

	job, err := s.Client("default").Attach(s.Context(), "old", 1)
	stacktest.Must(t, err)
	var seen []any
	for _, frame := range collect(t, s, job) {
		seen = append(seen, frame.Seq, frame.Type)
	}
	equal(t, fmt.Sprint(seen), "[1 status 2 status 3 gap 4 result]")
	equal(t, s.Sluice("run", "--id", "old", "--", "echo kept"), "kept\n")
}

func TestTLSAndCredentialsFiles(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Options{Secure: true, Agents: []string{"coder"}})
	contextOf := func(kind keyring.Kind, name string) []string {
		c, err := f.Keys().Load(kind, name)
		stacktest.Must(t, err)
		return []string{
			"SLUICE_STATE=" + stacktest.TempDir(t), "SLUICE_NATS_CONTEXT=", "SLUICE_NATS_CREDENTIALS=" + c.Creds,
			"SLUICE_NATS_CA=" + c.CA, "SLUICE_NATS_CERT=" + c.Cert, "SLUICE_NATS_KEY=" + c.Key,
		}
	}
	elsewhere := func(env []string, args ...string) stacktest.Output {
		cmd := f.Command(args...)
		cmd.Env = append(cmd.Env, env...)
		return stacktest.Capture(t, cmd)
	}
	// The worker's credentials lie in the workspace, and only its context names them.
	own, err := f.Keys().Load(keyring.Services, keyring.Worker)
	stacktest.Must(t, err)
	inside := filepath.Join(f.Workspace, "worker.creds")
	stacktest.Must(t, os.Rename(own.Creds, inside))
	f.Write("../state/services/worker.json", strings.Replace(f.Read("../state/services/worker.json"), own.Creds, inside, 1))
	f.Dispatcher("dispatcher", contextOf(keyring.Services, keyring.Dispatcher)...)
	f.Worker("a")

	equal(t, elsewhere(contextOf(keyring.Operators, "admin"), "agent", "add", "coder", "--workspace", "project").Code, 0)
	f.Sluice("workspace", "add", "project", f.Workspace)
	coder := contextOf(keyring.Agents, "coder")
	equal(t, elsewhere(coder, "run", "--agent", "coder", "--id", "one", "--", "echo hi | tee f").Stdout, "hi\n")
	holds(t, elsewhere(coder, "diff", "--agent", "coder", "one").Stdout, "+hi")
	equal(t, elsewhere(coder, "undo", "--agent", "coder", "one").Code, 0)
	holds(t, f.Sluice("log", "--agent", "coder"), "one")
	equal(t, f.Run("cat worker.creds 2>/dev/null | wc -c").Stdout, "0\n")

	holds(t, elsewhere(append(coder, "SLUICE_NATS_CA="), "run", "--", "true").Stderr, "certificate")
	holds(t, elsewhere(append(coder, "SLUICE_NATS_CREDENTIALS="), "run", "--", "true").Stderr, "uthorization")
}

func TestAPauseArrivesThoughItsAnnouncementIsLost(t *testing.T) {
	f, _ := startFleet(t, fleet.Options{})
	control, err := f.JS.Stream(f.Context(), "KV_SLUICE_CONTROL")
	stacktest.Must(t, err)
	silent := control.CachedInfo().Config
	silent.RePublish.Destination = bus.ChangeSubject("elsewhere", ">")
	_, err = f.JS.UpdateStream(f.Context(), silent)
	stacktest.Must(t, err)
	f.Sluice("pause")
	time.Sleep(4 * time.Second) // twice the longest that a service may take
	job := f.Submit(wire.Intent{ID: "held", Command: "true"})
	time.Sleep(200 * time.Millisecond)
	f.AwaitStatus("held", wire.StatusQueued)
	f.Sluice("resume")
	f.Expect(f.Result(job), wire.StatusCompleted, "")
}
