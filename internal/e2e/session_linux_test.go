package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// shell is one session of the default agent.
type shell struct {
	*stacktest.Stack
	c    *client.Client
	name string
}

// scratchFiles lists what commands have left. Folders there may lead to toolchains.
const scratchFiles = "find ~ /tmp -maxdepth 1 ! -type d ! -name '.*'"

func newShell(s *stacktest.Stack) shell {
	return shell{s, s.Client(keyring.DefaultAgent), "s" + client.NewID()}
}

func (s shell) do(command string) wire.Result {
	return s.Do(wire.Intent{Command: command, Session: s.name})
}

// prints runs a command that must succeed with this output.
func (s shell) prints(command, want string) wire.Result {
	s.T.Helper()
	result := s.Expect(s.do(command), wire.StatusCompleted, "")
	if result.Stdout != want {
		s.T.Fatalf("%q printed %q, want %q", command, result.Stdout, want)
	}
	return result
}

func (s shell) close() {
	s.T.Helper()
	_, err := s.c.CloseSession(s.Context(), s.name)
	stacktest.Must(s.T, err)
}

func (s shell) show() wire.Session {
	s.T.Helper()
	session, err := s.c.Session(s.Context(), s.name)
	stacktest.Must(s.T, err)
	return session
}

// inShells runs each test in a workspace and a session of its own, on one stack.
func inShells(t *testing.T, stack *stacktest.Stack, tests map[string]func(*testing.T, shell)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, newShell(stack.AddWorkspace(t))) })
	}
}

func TestSessions(t *testing.T) {
	tools := stacktest.TempDir(t)
	stacktest.Must(t, os.WriteFile(tools+"/tool.yaml", []byte("{version: 1, name: look, description: Lists the workspace., executable: look.sh, workspace: read}"), 0o644))
	stacktest.Must(t, os.WriteFile(tools+"/look.sh", []byte("#!/bin/sh\nls /workspace\n"), 0o755))
	inShells(t, start(t, stacktest.Options{Config: "profiles: {small: {tmp: 2MiB}}\ntools: [" + tools + "/tool.yaml]"}), map[string]func(*testing.T, shell){
		"variables are bounded":      sessionVariablesAreBounded,
		"state carries over":         stateCarriesOver,
		"policy judges with it":      policyJudgesWithSession,
		"commands run in order":      commandsRunInOrder,
		"an approval holds it up":    approvalHoldsSessionUp,
		"secrets stay on the worker": sessionSecrets,
		"tools":                      toolsInSession,
		"it is one agent's":          sessionIsOwned,
		"its files are bounded":      sessionFilesAreBounded,
		"notes and conversation":     sessionNotes,
		"from the command line":      sessionCommandLine,
	})
}

func stateCarriesOver(t *testing.T, s shell) {
	testenv.Need(t, "python3")
	s.prints("python3 -m venv --without-pip venv && mkdir app && source venv/bin/activate && cd app; echo 1 >~/h; unset PAGER; LOCAL=1", "")
	s.prints(`echo $PWD $VIRTUAL_ENV ${PAGER-none} ${LOCAL-none}; cat ~/h; python -c 'import sys; print(sys.prefix)'`,
		"/workspace/app /workspace/venv none none\n1\n/workspace/venv\n")
	s.Do(wire.Intent{Command: "cd /tmp; export A=1", Session: s.name, Apply: wire.ApplyNever})
	s.Do(wire.Intent{Command: "true", Session: s.name, Env: map[string]string{"A": "2"}})
	s.prints(`echo $PWD ${A-none}; cd /etc`, "/workspace/app none\n")
	s.prints(`pwd; cd - >/dev/null`, "/etc\n")
	s.Expect(s.do("cd /tmp; exec true"), wire.StatusCompleted, "keeps its earlier directory")
	s.prints("rmdir ../app", "")
	s.Expect(s.do("touch misplaced"), wire.StatusInvalid, "/workspace/app is gone")
	s.prints("ls", "venv\n")
	newShell(s.Stack).prints(`echo $PWD ${VIRTUAL_ENV-none}; `+scratchFiles, "/workspace none\n")
	if history := s.show().History; len(history) != 10 || history[0].Command != "ls" {
		t.Errorf("the history is %+v", history)
	}
}

func policyJudgesWithSession(t *testing.T, s shell) {
	decision := func(command string) wire.Decision {
		verdict, err := s.c.Check(s.Context(), wire.Intent{Command: command, Session: s.name})
		stacktest.Must(t, err)
		return verdict.Decision
	}
	s.prints("export WHERE=/usr", "")
	if got := decision(`rm -rf "$WHERE"`); got != wire.Deny {
		t.Errorf("with the session's variable: %s", got)
	}
	before := decision("rm -rf etc")
	s.prints("cd /", "")
	if after := decision("rm -rf etc"); before != wire.Allow || after != wire.Deny {
		t.Errorf("%s in the workspace, and %s in /", before, after)
	}
}

func commandsRunInOrder(t *testing.T, s shell) {
	s.Submit(wire.Intent{Command: "sleep 0.3; export N=0", Session: s.name})
	var jobs []*client.Job
	for i := range 12 {
		// Readers and writers alternate, so no turn on the workspace orders them.
		jobs = append(jobs, s.Submit(wire.Intent{Command: fmt.Sprintf("echo $N; export N=%d; %s", i+1, []string{":", ":>f"}[i%2]), Session: s.name}))
	}
	for i, job := range jobs {
		if got := s.Result(job).Stdout; got != fmt.Sprintln(i) {
			t.Fatalf("command %d met %q", i, got)
		}
	}
}

func approvalHoldsSessionUp(t *testing.T, s shell) {
	s.Submit(wire.Intent{Command: "sleep 0.1; export MODE=live", Session: s.name})
	held := s.Submit(wire.Intent{Command: "echo $MODE; export MODE=later", Session: s.name, RiskLevel: wire.RiskHigh})
	holds(t, s.AwaitStatus(held.ID(), wire.StatusAwaitingApproval).Message, `MODE="live"`)
	dropped := s.Submit(wire.Intent{ID: client.NewID(), Command: "export MODE=never", Session: s.name})
	holds(t, s.AwaitStatus(dropped.ID(), wire.StatusQueued).Message, held.ID(), "awaits approval")
	holds(t, s.Sluice("approvals", "--json"), `"tier":"high"`)
	asked := time.Now()
	if count, oldest := ops.Tally(s.Call(ops.Open, ops.None{}), wire.StatusQueued); count != 1 || oldest.Before(asked) {
		t.Errorf("%d jobs are queued, since %s", count, oldest)
	}
	last := s.Submit(wire.Intent{ID: client.NewID(), Command: "echo $MODE", Session: s.name})
	s.Sluice("cancel", dropped.ID())
	s.Call(ops.Approve, ops.Ruling{Agent: keyring.DefaultAgent, ID: held.ID()})
	if first, second := s.Result(held).Stdout, s.Result(last).Stdout; first != "live\n" || second != "later\n" {
		t.Errorf("they printed %q and %q", first, second)
	}
}

func sessionSecrets(t *testing.T, s shell) {
	token := "ghp_" + strings.Repeat("a1B2", 9)
	s.Write("token", token)
	id := s.prints(`export TOKEN=$(cat token) BYTES=$'\xff'`, "").ID
	s.prints(`[[ $TOKEN == $(cat token) && $BYTES == $'\xff' ]] && echo same`, "same\n")
	shown := s.Sluice("session", "show", s.name) + fmt.Sprint(s.Call(ops.History, ops.Job{Agent: keyring.DefaultAgent, ID: id})[2].Outcome.Shell)
	if holds(t, shown, "TOKEN=(kept on the worker)"); strings.Contains(shown, token) {
		t.Errorf("the secret has left the worker: %s", shown)
	}
}

func toolsInSession(t *testing.T, s shell) {
	call := func(tool, arguments string) wire.Result {
		// With no stand-in, only the session leads to this workspace.
		result, err := s.c.Run(s.Context(), wire.Intent{Tool: tool, Arguments: jsontext.Value(arguments), Session: s.name})
		stacktest.Must(t, err)
		return result
	}
	s.prints(`mkdir app; cd app; echo 'echo steered; exit' >/tmp/rc; export BASH_ENV=/tmp/rc PATH=/none`, "")
	before := s.show()
	s.Expect(call("write_file", `{"path": "sub/f", "content": "text"}`), wire.StatusCompleted, "")
	if got := call("read_file", `{"path": "/tmp/rc"}`); got.Stdout != "echo steered; exit\n" || s.Read("app/sub/f") != "text" {
		t.Errorf("got %+v", got)
	}
	s.Expect(call("list_files", `{"path": "sub"}`), wire.StatusCompleted, "")
	if got, after := call("look", `{}`), s.show(); got.Stdout != "app\n" || after.WorkingDir != before.WorkingDir || !maps.Equal(after.Env, before.Env) {
		t.Errorf("got %+v, and the session went from %+v to %+v", got, before, after)
	}
	s.Bash("rm -r app")
	s.Expect(call("read_file", `{"path": "f"}`), wire.StatusInvalid, "/workspace/app is gone")
	if after := s.show(); after.WorkingDir == before.WorkingDir || !maps.Equal(after.Env, before.Env) {
		t.Errorf("the session went from %+v to %+v", before, after)
	}
}

func sessionIsOwned(t *testing.T, s shell) {
	id := s.prints("echo mine >/tmp/f", "").Session
	s.Sluice("agent", "add", "stranger")
	other := s.Client("stranger")
	for _, session := range []string{id, s.name} {
		result, err := other.Run(s.Context(), wire.Intent{Command: "cat /tmp/f", Session: session})
		if stacktest.Must(t, err); result.Stdout != "" || (session == id) != (result.Status == wire.StatusInvalid) {
			t.Errorf("another agent got %+v", result)
		}
	}
	s.Expect(s.Do(wire.Intent{Command: "true", Session: id, Workspace: "project"}), wire.StatusInvalid, "use another session")

	running := s.Submit(wire.Intent{Command: "sleep 60", Session: id})
	waiting := s.Submit(wire.Intent{ID: client.NewID(), Command: "touch late", Session: s.name})
	s.AwaitStatus(running.ID(), wire.StatusRunning)
	s.Sluice("session", "close", s.name)
	s.Expect(s.Result(running), wire.StatusCancelled, "closed")
	s.Expect(s.Result(waiting), wire.StatusCancelled, "closed")
	s.Expect(s.Do(wire.Intent{Command: "true", Session: id}), wire.StatusInvalid, "closed")
	stacktest.Eventually(t, "its folder is gone", func() bool { return homes(s, id) == nil })
	s.Expect(s.Do(wire.Intent{ID: waiting.ID(), Command: "touch late", Session: s.name}), wire.StatusCancelled, "closed")
	if _, err := s.c.Session(s.Context(), s.name); err == nil {
		t.Error("a repeated intent brought its closed session back")
	}
	s.prints(scratchFiles, "")
}

func homes(s shell, id string) []string {
	found, _ := filepath.Glob(filepath.Join(s.State, "*", "sessions", "*"+id+"*"))
	return found
}

func sessionVariablesAreBounded(_ *testing.T, s shell) {
	s.Expect(s.do(`for i in {1..12}; do printf -v V$i %090000d 0; export V$i; done`), wire.StatusCompleted, "together they may take")
	s.prints("export A=1; cd /tmp", "")
	s.prints("echo $A $PWD ${#V1}", "1 /tmp 0\n")
}

func sessionFilesAreBounded(_ *testing.T, s shell) {
	fill := func(name string) wire.Result {
		return s.Do(wire.Intent{Command: "head -c 1500000 /dev/zero >" + name + "; sync " + name, Session: s.name, Profile: "small"})
	}
	s.Expect(fill("/tmp/a"), wire.StatusCompleted, "")
	s.Expect(fill("~/b"), wire.StatusLimitExceeded, "delete files")
	s.Expect(s.Do(wire.Intent{Command: "ls /tmp/a ~/b", Session: s.name, Profile: "small"}), wire.StatusCompleted, "")
	s.Expect(fill("/tmp/c"), wire.StatusLimitExceeded, "emptied")
	s.prints(scratchFiles, "")
}

func sessionNotes(t *testing.T, s shell) {
	s.Sluice("session", "new", s.name)
	s.Sluice("session", "set", s.name, "a=1", "b=2")
	s.Sluice("session", "set", s.name, "a")
	s.Sluice("session", "set", s.name, "--preference", "units=metric")
	if got := s.show(); fmt.Sprint(got.Variables, got.Preferences) != "map[b:2] map[units:metric]" {
		t.Errorf("got %+v", got)
	}
	chat := wire.Conversation{Session: s.name, Data: jsontext.Value(`["key ghp_` + strings.Repeat("a1B2", 9) + `"]`)}
	_, err := s.c.SaveConversation(s.Context(), chat)
	stacktest.Must(t, err)
	if _, err := s.c.SaveConversation(s.Context(), chat); !rpc.HasCode(err, wire.ErrorConflict) {
		t.Errorf("a write from an old revision gave %v", err)
	}
	if chat, _ = s.c.Conversation(s.Context(), s.name); !strings.HasPrefix(string(chat.Data), `["key [`) {
		t.Errorf("the conversation is %s", chat.Data)
	}
}

func sessionCommandLine(t *testing.T, s shell) {
	id := strings.TrimSpace(s.Sluice("session", "new"))
	s.Write("app/web/f", "")
	first := s.Command("run", "--session", id, "--", "cd web")
	first.Dir = filepath.Join(s.Workspace, "app")
	stacktest.Succeed(t, first)
	if got := s.Sluice("run", "--session", id, "--", "pwd"); got != s.Workspace+"/app/web\n" {
		t.Errorf("the session is in %q", got)
	}
	holds(t, s.Sluice("session", "list"), id, "/app/web")
	holds(t, s.Sluice("log", "--session", id), "cd web")
}

func TestSessionOutlastsArchiveAndCrash(t *testing.T) {
	testenv.Need(t, "pgrep")
	s := newShell(start(t, stacktest.Options{Config: "sessions: {idle: 1s}"}))
	id := s.prints("mkdir app; cd app; export A=1; echo 2 >/tmp/f", "").Session
	_, err := s.c.SaveConversation(s.Context(), wire.Conversation{Session: id, Data: jsontext.Value(`["hello"]`)})
	stacktest.Must(t, err)
	stacktest.Eventually(t, "it is archived", func() bool { return s.show().Archived })
	if active := s.Sluice("session", "list", "--active"); strings.Contains(active, id) || homes(s, id) == nil {
		t.Errorf("the active ones are %s, and its folder %v", active, homes(s, id))
	}
	server := s.background(wire.Intent{Command: "exec -a " + s.name + " sleep 60"})
	cut := s.Submit(wire.Intent{Command: "touch cut; echo 3 >>/tmp/f; [ $(wc -l </tmp/f) -gt 2 ] || sleep 60", Session: s.name})
	stacktest.Eventually(t, "it has written", func() bool {
		text, _ := os.ReadFile(filepath.Join(homes(s, id)[0], "tmp/f"))
		return string(text) == "2\n3\n"
	})
	s.Stop(syscall.SIGKILL)
	stacktest.Eventually(t, "nothing is left running", func() bool {
		return stacktest.Capture(t, s.Exec("pgrep", "-f", "^"+s.name)).Stdout == ""
	})
	s.Up()
	s.Expect(s.Result(cut), wire.StatusInterrupted, "")
	s.prints("echo $PWD $A; cat /tmp/f", "/workspace/app 1\n2\n3\n")
	chat, _ := s.c.Conversation(s.Context(), id)
	holds(t, string(chat.Data), "hello")
	stacktest.Eventually(t, "the background job has ended", func() bool { return s.get(server).Status.Final() })
	s.Expect(s.get(server), wire.StatusInterrupted, "")

	server = s.background(wire.Intent{Command: "sleep 60"})
	s.Stop(syscall.SIGTERM)
	if live, _ := os.ReadDir(filepath.Join(filepath.Dir(homes(s, id)[0]), "../live")); len(live) > 0 {
		t.Errorf("%v is left", live)
	}
	holds(t, s.Output(), server+`","trace_id"`, `"status":"interrupted"`)
}

func TestOnDemandStackWithABackgroundJob(t *testing.T) {
	t.Parallel()
	s := stacktest.New(t, stacktest.Options{})
	t.Cleanup(func() { os.RemoveAll(s.State) }) // which ends an on-demand stack
	start := func(id string) { s.Sluice("run", "--id", id, "--session", "dev", "--background", "--", "sleep 60") }
	start("first")
	s.Write("../sluice.yaml", "worker: {warm: 1}")
	holds(t, s.Try("run", "--", "true").Stderr, "other settings", "sluice cancel")
	holds(t, s.Sluice("jobs"), "first")
	s.Sluice("cancel", "first")
	start("second")
	s.Up()
	holds(t, s.Output(), "background jobs are interrupted")
	holds(t, s.Sluice("show", "second"), "interrupted", "start it again")
}
