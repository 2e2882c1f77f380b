//go:build linux

package stacktest

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// Worker is the name of a stack's worker.
const Worker = "worker-1"

// Options set a stack up. The zero value is a plain `sluice up` in an empty workspace.
type Options struct {
	// Config and Policy are the text of those files.
	Config, Policy string
	// Env is added to the environment of every program, and Args to the flags of `sluice up`.
	Env, Args []string
	// UID, if set, is the user and group that owns the folders and runs the programs. It needs root.
	UID int
}

// Stack is a state folder and a workspace, and the means to run Sluice on them.
type Stack struct {
	Options
	// Process is the last `sluice up`.
	*Process
	T T
	// Dir holds State, Workspace and the config file.
	Dir, State, Workspace string

	sluice string
	conns  map[string]*nats.Conn
}

// Start is [New] and [Stack.Up].
func Start(t T, o Options) *Stack {
	t.Helper()
	s := New(t, o)
	s.Up()
	return s
}

// New makes the folders and files, and starts nothing.
func New(t T, o Options) *Stack {
	t.Helper()
	dir := TempDir(t)
	s := &Stack{
		Options: o, T: t, Dir: dir, State: filepath.Join(dir, "state"), Workspace: filepath.Join(dir, "project"),
		sluice: Program(t, "sluice"), conns: map[string]*nats.Conn{},
	}
	Must(t, os.Mkdir(s.Workspace, 0o755))
	Must(t, os.Mkdir(filepath.Join(dir, "home"), 0o755))
	s.Env = append([]string{
		"SLUICE_STATE=" + s.State, "SLUICE_CONFIG=" + s.Write("../sluice.yaml", o.Config), "GORACE=atexit_sleep_ms=0",
	}, o.Env...)
	if o.Policy != "" {
		s.Env = append(s.Env, "SLUICE_POLICY="+s.Write("../policy.yaml", o.Policy))
	}
	if o.UID != 0 { // the source tree may be closed to that user
		Succeed(t, exec.Command("cp", s.sluice, dir))
		s.sluice, s.Env = filepath.Join(dir, "sluice"), append(s.Env, "HOME="+filepath.Join(dir, "home"))
		for _, path := range []string{dir, s.Workspace, filepath.Join(dir, "home")} {
			Must(t, os.Chown(path, o.UID, o.UID))
		}
	}
	return s
}

// Up starts `sluice up`, for the first time or again.
func (s *Stack) Up() {
	s.T.Helper()
	s.Process = Launch(s.T, s.Command(append([]string{"up", "--name", Worker}, s.Args...)...), "ready")
	for _, conn := range s.conns {
		Eventually(s.T, "clients have reconnected", func() bool { return conn.IsClosed() || conn.IsConnected() && conn.Flush() == nil })
	}
}

// Exec prepares any program to run in the workspace, as the stack's user and with its environment.
func (s *Stack) Exec(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SLUICE_") })
	cmd.Dir, cmd.Env = s.Workspace, append(inherited, s.Env...)
	if s.UID != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(s.UID), Gid: uint32(s.UID)}}
	}
	return cmd
}

// Command prepares a sluice command line.
func (s *Stack) Command(args ...string) *exec.Cmd { return s.Exec(s.sluice, args...) }

// Try runs a sluice command line, however it ends.
func (s *Stack) Try(args ...string) Output {
	s.T.Helper()
	return Capture(s.T, s.Command(args...))
}

// Sluice runs a sluice command line that must succeed, and returns its stdout.
func (s *Stack) Sluice(args ...string) string {
	s.T.Helper()
	return Succeed(s.T, s.Command(args...))
}

// Bash runs a script in the workspace outside Sluice, as a person would, and returns its stdout.
func (s *Stack) Bash(script string) string {
	s.T.Helper()
	return Succeed(s.T, s.Exec("bash", "-ec", script))
}

// Write makes a file at a path relative to the workspace, and returns its full path.
func (s *Stack) Write(name, content string) string {
	s.T.Helper()
	path := filepath.Join(s.Workspace, name)
	Must(s.T, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(s.T, os.WriteFile(path, []byte(content), 0o644))
	for made := path; s.UID != 0 && made != s.Dir; made = filepath.Dir(made) {
		Must(s.T, os.Chown(made, s.UID, s.UID))
	}
	return path
}

// Absent is what [Stack.Read] returns for a missing file.
const Absent = "(absent)"

// Read returns the content of a file in the workspace, or [Absent].
func (s *Stack) Read(name string) string {
	s.T.Helper()
	data, err := os.ReadFile(filepath.Join(s.Workspace, name))
	if os.IsNotExist(err) {
		return Absent
	}
	Must(s.T, err)
	return string(data)
}

// Context returns a context that ends a wait which would never end.
func (s *Stack) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	s.T.Cleanup(cancel)
	return ctx
}

// Conn returns a user's connection over TCP, made on first use.
func (s *Stack) Conn(kind keyring.Kind, name string) *nats.Conn {
	s.T.Helper()
	path := keyring.Keyring{State: s.State}.Path(kind, name)
	if s.conns[path] == nil {
		natsContext, err := client.LoadContext(path)
		Must(s.T, err)
		s.conns[path], err = natsContext.Dial(nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		Must(s.T, err)
		s.T.Cleanup(s.conns[path].Close)
	}
	return s.conns[path]
}

// Client acts as an agent.
func (s *Stack) Client(agent string) *client.Client {
	s.T.Helper()
	c, err := client.New(s.Conn(keyring.Agents, agent), agent)
	Must(s.T, err)
	return c
}

// Operator acts as the first operator.
func (s *Stack) Operator() ops.Client {
	s.T.Helper()
	return ops.Client{Conn: s.Conn(keyring.Operators, keyring.DefaultOperator), Operator: keyring.DefaultOperator}
}

// Call sends a request that must succeed, as the first operator.
func (s *Stack) Call[Request, Reply any](verb ops.Verb[Request, Reply], request Request) Reply {
	s.T.Helper()
	reply, err := s.Operator().Call(s.Context(), verb, request)
	Must(s.T, err)
	return reply
}

// AddWorkspace serves a new, empty folder to every agent, and returns the stack as seen from there.
// Jobs reach it by [Stack.Submit] and its kin. Each parallel test needs its own.
func (s *Stack) AddWorkspace(t T) *Stack {
	t.Helper()
	view := *s
	view.T, view.conns = t, map[string]*nats.Conn{}
	view.Workspace = filepath.Join(s.Dir, "w"+client.NewID())
	Succeed(t, s.Exec("mkdir", view.Workspace))
	view.Call(ops.AddWorkspace, workorder.AddWorkspace{Path: view.Workspace, Agents: []string{registry.AnyAgent}})
	return &view
}

// Submit starts a job of the default agent, in this workspace unless the intent says otherwise.
func (s *Stack) Submit(in wire.Intent) *client.Job {
	s.T.Helper()
	job, err := s.Client(keyring.DefaultAgent).Submit(s.Context(), in, client.WithDefaultWorkspace(filepath.Base(s.Workspace)))
	Must(s.T, err)
	return job
}

// Result waits for a job's end.
func (s *Stack) Result(job *client.Job) wire.Result {
	s.T.Helper()
	result, err := job.Wait(s.Context())
	Must(s.T, err)
	return result
}

// Do runs an intent of the default agent, which must not ask for approval.
func (s *Stack) Do(in wire.Intent) (result wire.Result) {
	s.T.Helper()
	for frame, err := range s.Submit(in).Frames(s.Context()) {
		if Must(s.T, err); frame.Status == wire.StatusAwaitingApproval {
			s.T.Fatalf("%q awaits approval: %s", in.Command, frame.Message)
		}
		result = *cmp.Or(frame.Result, &result)
	}
	return result
}

// Run runs a command that must complete with exit code 0.
func (s *Stack) Run(command string) wire.Result {
	s.T.Helper()
	return s.Expect(s.Do(wire.Intent{Command: command}), wire.StatusCompleted, "")
}

// Undo takes a job back, which must work.
func (s *Stack) Undo(id string) wire.Result {
	s.T.Helper()
	return s.Expect(s.Do(wire.Intent{Action: wire.ActionUndo, Job: id}), wire.StatusCompleted, "")
}

// Expect checks a result's status and part of its message. Completed also means exit code 0.
func (s *Stack) Expect(result wire.Result, status wire.Status, message string) wire.Result {
	s.T.Helper()
	if result.Status != status || !strings.Contains(result.Message, message) || status == wire.StatusCompleted && *result.ExitCode != 0 {
		text, _ := json.Marshal(result)
		s.T.Fatalf("want %s with a message that holds %q, got %s", status, message, text)
	}
	return result
}

// AwaitStatus waits until a job of the default agent has a status.
func (s *Stack) AwaitStatus(id string, status wire.Status) (result wire.Result) {
	s.T.Helper()
	Eventually(s.T, "job "+id+" is "+string(status), func() bool {
		result, _ = s.Client(keyring.DefaultAgent).Get(s.Context(), id) // the services may be restarting
		return result.Status == status || result.Status.Final()
	})
	return s.Expect(result, status, "")
}
