package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/internal/testenv"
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
	testenv.Need(t, "python3", "curl")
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

	session := newShell(f.Stack)
	server := session.background(wire.Intent{Command: "python3 -um http.server 8000 --bind 127.0.0.1"})
	session.await(wire.WaitRequest{ID: server, Port: 8000})
	equal(t, f.Bash("curl -sS "+forwarded(stacktest.Launch(t, f.Command("forward", server, "0:8000"), "ready"))+"/f"), "1\n")
	session.close()

	f.Sluice("policy", "apply", f.Write("../p.yaml", "rules: [{name: no-sort, decision: deny, reason: a test, match: {programs: [sort]}}]"))
	for range 8 {
		f.Expect(f.Do(wire.Intent{Command: "sort f"}), wire.StatusDenied, "a test")
	}

	first.Stop(syscall.SIGKILL) // NATS may yet hand it the next request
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

// closeLedger has the ledger refuse every write, until reopen.
func closeLedger(t *testing.T, f *fleet.Fleet) (reopen func()) {
	stream, err := f.JS.Stream(f.Context(), "SLUICE_LEDGER")
	stacktest.Must(t, err)
	limit := func(size int32) {
		config := stream.CachedInfo().Config
		config.MaxMsgSize = size
		_, err := f.JS.UpdateStream(f.Context(), config)
		stacktest.Must(t, err)
	}
	limit(1)
	return func() { limit(-1) }
}

func TestNothingRunsWithoutTheLedger(t *testing.T) {
	f, _ := startFleet(t, fleet.Options{})
	reopen := closeLedger(t, f)

	// The cache is the one thing that a command could change without a commit.
	job := f.Submit(wire.Intent{Command: "echo ran >> ~/.cache/runs; cat ~/.cache/runs"})
	time.Sleep(time.Second)
	equal(t, f.Bash("find ../state -name runs"), "")
	reopen()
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

	fresh := append(contextOf(keyring.Operators, "admin"), "SLUICE_STATE="+filepath.Join(f.Dir, "fresh"))
	equal(t, elsewhere(fresh, "nats-config").Code, 0)
	holds(t, f.Read("../fresh/agents/default.json"), own.CA)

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

// The worker dies while its committing event is on its way to the ledger.
func TestACommitThatOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Options{})
	dispatcher, worker := f.Dispatcher("dispatcher"), f.Worker("a")
	f.Sluice("workspace", "add", "project", f.Workspace)
	f.Write("gate", "")
	crash := func(id string) (job *client.Job, deliver func() error) {
		job = f.Submit(wire.Intent{ID: id, Command: "until grep -q " + id + " gate; do sleep 0.02; done; echo " + id + " >> log"})
		f.AwaitStatus(id, wire.StatusRunning)
		writes, err := f.JS.Conn().SubscribeSync(ledger.JobSubject("default", id))
		stacktest.Must(t, err)
		reopen := closeLedger(t, f)
		f.Write("gate", id)
		committing, err := writes.NextMsgWithContext(f.Context())
		stacktest.Must(t, err)
		holds(t, string(committing.Data), `"kind":"committing"`)
		dispatcher.Stop(syscall.SIGKILL)
		worker.Stop(syscall.SIGKILL)
		reopen()
		return job, func() error {
			_, err := f.JS.PublishMsg(f.Context(), &nats.Msg{Subject: committing.Subject, Header: committing.Header, Data: committing.Data})
			return err
		}
	}

	// It arrives after the next process has dropped the changes.
	job, deliver := crash("late")
	worker.Start()
	equal(t, bus.LostRace(deliver()), true)
	dispatcher.Start()
	equal(t, f.Result(job).Applied, true)
	equal(t, steps(f.Stack, "late"), "queued started queued started committing ended")

	// It arrives in time, but the workspace is away when the worker returns.
	job, deliver = crash("stranded")
	stacktest.Must(t, deliver())
	stacktest.Must(t, os.Rename(f.Workspace, f.Workspace+".away"))
	workspace := f.Workspace
	f.Workspace = f.Dir // where the programs start
	worker.Start()
	dispatcher.Start()
	holds(t, f.Sluice("cancel", "stranded"), "too late", "completed", "was lost")
	equal(t, f.Result(job).Applied, true)
	f.Workspace = workspace
	stacktest.Must(t, os.Rename(workspace+".away", workspace))
	worker.Await("serving a workspace again")
	equal(t, f.Read("log"), "late\nstranded\n")
	f.Undo("stranded")
	equal(t, f.Read("log"), "late\n")
}

func TestRaisingReplicasCopiesEveryStream(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Options{Nodes: 3})
	single := f.Dispatcher("single", "SLUICE_NATS_REPLICAS=1")
	job := wire.Intent{ID: "before", Command: "sudo true"}
	f.Expect(f.Do(job), wire.StatusDenied, "")
	single.Stop(syscall.SIGTERM)
	f.Dispatcher("triple")
	f.Expect(f.Do(job), wire.StatusDenied, "")
	copies := map[int]int{}
	for stream := range f.JS.ListStreams(f.Context()).Info() {
		copies[stream.Config.Replicas]++
	}
	if len(copies) != 1 || copies[3] == 0 {
		t.Fatalf("streams by their number of replicas: %v", copies)
	}
}

func TestAServerWithSmallMessagesIsRefused(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.Options{})
	f.Nodes[0].Stop(syscall.SIGINT)
	f.Bash("sed -i /^max_payload/d ../sluice.conf")
	f.StartNATS()
	holds(t, stacktest.Capture(t, f.Exec(stacktest.Program(t, "dispatcher"))).Stderr, "set `max_payload: 8388608`")
}
