package e2e

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

// fleet is the separate services on a NATS server that is set up as the manual says.
type fleet struct {
	*stacktest.Stack
	nats       *server.Server
	natsConfig string
}

func newFleet(t *testing.T, o stacktest.Options) *fleet {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	stacktest.Must(t, err)
	address := listener.Addr().String()
	o.Env = append(o.Env, "SLUICE_NATS_URL=nats://"+address)
	f := &fleet{Stack: stacktest.New(t, o)}
	f.Write("../sluice.conf", f.Sluice("nats-config"))
	f.natsConfig = f.Write("../nats.conf", fmt.Sprintf("listen: %q\njetstream {store_dir: %q, sync_interval: always}\ninclude sluice.conf\n", address, f.Dir))
	listener.Close()
	f.startNATS()
	t.Cleanup(f.stopNATS)
	return f
}

func (f *fleet) startNATS() {
	options, err := server.ProcessConfigFile(f.natsConfig)
	stacktest.Must(f.T, err)
	options.NoSigs = true
	f.nats, err = server.NewServer(options)
	stacktest.Must(f.T, err)
	f.nats.Start()
	stacktest.Eventually(f.T, "NATS is ready", func() bool { return f.nats.ReadyForConnections(time.Second) })
}

func (f *fleet) stopNATS() {
	f.nats.Shutdown()
	f.nats.WaitForShutdown()
}

func (f *fleet) service(program string, args ...string) *stacktest.Process {
	return stacktest.Launch(f.T, f.Exec(stacktest.Program(f.T, program), args...), program+" ready")
}

func TestSeparateServices(t *testing.T) {
	f := newFleet(t, stacktest.Options{})
	first := f.service("dispatcher")
	f.Expect(f.Do(wire.Intent{Command: "true"}), wire.StatusFailed, "no worker")
	f.service("dispatcher")
	f.service("worker", "--name", "a")
	f.service("worker", "--name", "b")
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
	f.stopNATS()
	f.Write("go", "")
	f.startNATS()
	equal(t, f.Result(streaming).Stdout, "before\nafter\n")
	equal(t, f.Run("cat f").Stdout, "1\n")
}

func TestAStalledWorkerCommitsNothingThatItHasLost(t *testing.T) {
	f := newFleet(t, stacktest.Options{})
	f.service("dispatcher")
	worker := f.service("worker", "--name", "a")
	f.Sluice("workspace", "add", "project", f.Workspace)
	job := f.Submit(wire.Intent{ID: "lost", Command: "echo begun; touch f; sleep 5"})
	stacktest.Eventually(t, "it streams", func() bool { return strings.Contains(steps(f.Stack, "lost"), "streaming") })
	worker.Signal(syscall.SIGSTOP)
	f.Expect(f.Result(job), wire.StatusInterrupted, "")
	worker.Signal(syscall.SIGCONT)
	equal(t, f.Run("touch g; ls").Stdout, "g\n")
}

func TestNothingRunsWithoutTheLedger(t *testing.T) {
	f := newFleet(t, stacktest.Options{})
	f.service("dispatcher")
	f.service("worker", "--name", "a")
	f.Sluice("workspace", "add", "project", f.Workspace)
	js, err := jetstream.New(f.Conn(keyring.Services, keyring.Dispatcher))
	stacktest.Must(t, err)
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
