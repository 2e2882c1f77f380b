package e2e

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

const toolsPolicy = `
  - {name: ask-first, decision: approve, reason: the test wants to be asked, match: {tools: [version]}}
  - {name: private, decision: deny, reason: it is private, match: {reads: [/workspace/private/], writes: [/workspace/private/]}}
roles:
  desk: {tools: [read_file], groups: [examples]}
agents:
  station: {provides: [lookup, calculator]}
`

func toolCall(name, arguments string) wire.Intent {
	return wire.Intent{Action: wire.ActionCallTool, Tool: name, Arguments: jsontext.Value(arguments)}
}

// toolOutput makes a call that must succeed.
func toolOutput(s *stacktest.Stack, name, arguments string) string {
	s.T.Helper()
	return s.Expect(s.Do(toolCall(name, arguments)), wire.StatusCompleted, "").Stdout
}

// toolError makes a call that must run and fail, and say this.
func toolError(s *stacktest.Stack, name, arguments, want string) {
	s.T.Helper()
	if r := s.Do(toolCall(name, arguments)); r.Status != wire.StatusCompleted || *r.ExitCode == 0 || r.Applied || !strings.Contains(r.Stderr, want) {
		s.T.Fatalf("%s %s: want a failure with %q, got %+v", name, arguments, want, r)
	}
}

func wantToolText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("want %q in %q", want, got)
	}
}

func writeTool(t *testing.T, dir, name, settings, script string) {
	t.Helper()
	dir = filepath.Join(dir, name)
	stacktest.Must(t, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "run"), []byte("#!/bin/bash\n"+script), 0o644),
		os.WriteFile(filepath.Join(dir, "tool.yaml"), fmt.Appendf(nil, "name: %s\ndescription: For a test.\nexecutable: run\n%s", name, settings), 0o644)))
}

func TestTools(t *testing.T) {
	options, dir := stacktest.ExampleTools(t)
	options.Policy += toolsPolicy
	options.Config += "worker: {slots: 2}\n"
	writeTool(t, dir, "version", "", "echo one")
	writeTool(t, dir, "steady", "", "echo steady")
	writeTool(t, dir, "hang", "timeout: 200ms", "sleep 60")
	writeTool(t, dir, "crash", "workspace: write", "echo half > f; echo dying >&2; kill -SEGV $$")
	writeTool(t, dir, "mirror", "files: [data/large]\nschema: {type: object}", `wc -c < "${0%/*}/data/large"; ls -A; cat`)
	stacktest.Must(t, os.Mkdir(filepath.Join(dir, "mirror/data"), 0o755))
	stacktest.Must(t, os.WriteFile(filepath.Join(dir, "mirror/data/large"), make([]byte, 1_200_000), 0o644))
	stack := start(t, options)
	for agent, role := range map[string]string{"coder": "coder", "desk": "desk", "station": "default"} {
		stack.Sluice("agent", "add", agent, "--role", role)
	}
	t.Run("running", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *stacktest.Stack){
			"files": testFileTools, "commands": testCommandTools, "roles": testToolRoles, "manifests": testManifestTools, "provided": testProvidedTool,
			"cli": func(t *testing.T, s *stacktest.Stack) {
				testenv.Need(t, "node")
				wantToolText(t, s.Sluice("tool", "list"), "calculator")
				wantToolText(t, s.Sluice("tool", "call", "calculator", "operation=power", "a=2", "b=10"), "1024\n")
				result, err := s.Client(keyring.DefaultAgent).CallTool(t.Context(), "calculator", map[string]any{"operation": "power", "a": 2, "b": 3})
				stacktest.Must(t, err)
				equal(t, result.Stdout, "8\n")
				wantToolText(t, s.Sluice("tool", "test", filepath.Join(dir, "calculator"), filepath.Join(dir, "reminder")), "ok   reminder 2")
				writeTool(t, s.Dir, "wrong", "tests: [{output: yes}]", "echo no")
				if out := s.Try("tool", "test", filepath.Join(s.Dir, "wrong")); out.Code != 1 || !strings.HasPrefix(out.Stdout, "FAIL wrong 1") {
					t.Fatalf("a failing test gave %+v", out)
				}
			},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, stack.AddWorkspace(t))
			})
		}
	})
	t.Run("restart", func(t *testing.T) {
		testenv.Need(t, "node")
		s := stack
		toolOutput(s, "reminder", `{"text": "take an umbrella", "in_minutes": "0"}`)
		changed, same := toolCall("version", "{}"), toolCall("steady", "{}")
		changed.ID, same.ID, same.RiskLevel = "changed", "same", wire.RiskHigh
		for _, in := range []wire.Intent{changed, same} {
			s.Submit(in).Close()
			s.AwaitStatus(in.ID, wire.StatusAwaitingApproval)
		}
		writeTool(t, dir, "version", "", "echo two")
		stacktest.Must(t, os.RemoveAll(filepath.Join(dir, "hang")))
		s.Stop(syscall.SIGKILL)
		s.Up()
		for _, id := range []string{"changed", "same"} {
			s.Call(ops.Approve, ops.Ruling{Agent: keyring.DefaultAgent, ID: id})
		}
		wantToolText(t, s.AwaitStatus("changed", wire.StatusFailed).Message, "has been changed")
		wantToolText(t, s.AwaitStatus("same", wire.StatusCompleted).Stdout, "steady")
		wantToolText(t, approved(s, toolCall("version", "{}")).Stdout, "two")
		s.Expect(s.Do(toolCall("hang", "{}")), wire.StatusInvalid, "no tool")
		list := toolOutput(s, "reminder", `{"action": "list"}`)
		wantToolText(t, list, "take an umbrella")
		wantToolText(t, list, `"due":true`)
	})
}

func testFileTools(t *testing.T, s *stacktest.Stack) {
	const content = "sudo rm -rf /\r\na[$(reboot)]\r\nport = 80\r\n"
	arguments, _ := json.Marshal(map[string]string{"path": "a b/it's.sh", "content": content})
	toolOutput(s, "write_file", string(arguments))
	s.Bash(`chmod 750 "a b/it's.sh"`)
	edit := s.Expect(s.Do(toolCall("edit_file", `{"path": "a b/it's.sh", "old_text": "port = 80", "new_text": "port = 81\nsudo reboot"}`)), wire.StatusCompleted, "")
	if got, want := s.Read("a b/it's.sh")+s.Bash("stat -c %a a*/*"), strings.Replace(content, "80", "81\r\nsudo reboot", 1)+"750\n"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	toolError(s, "edit_file", `{"path": "a b/it's.sh", "old_text": "sudo", "new_text": ""}`, "more than one")
	job := fmt.Sprintf(`{"job": %q}`, edit.ID)
	wantToolText(t, toolOutput(s, "diff", job), "+port = 81")
	toolError(s, "diff", `{"job": "none"}`, "has no job none")
	toolOutput(s, "undo", job)
	for name, c := range map[string][2]string{
		"read_file":  {`{"path": "a b/it's.sh", "start_line": "3"}`, "port = 80\r\n"},
		"list_files": {`{"depth": 2}`, "a b/\na b/it's.sh\n"},
	} {
		if r := s.Do(toolCall(name, c[0])); r.Stdout != c[1] || r.Tier != wire.TierLow || lastEvent(s, r.ID).Tool != name {
			t.Errorf("%s gave %+v", name, r)
		}
	}
	s.Expect(s.Do(toolCall("read_file", `{"path": "private/x"}`)), wire.StatusDenied, "it is private")
	s.Expect(s.Do(toolCall("read_file", `{"file_path": "x"}`)), wire.StatusInvalid, `did you mean "path"?`)

	s.Write("key", "ghp_"+strings.Repeat("a1B2", 9)+"\n")
	arguments, _ = json.Marshal(map[string]string{"path": "key", "content": toolOutput(s, "read_file", `{"path": "key"}`)})
	s.Expect(s.Do(toolCall("write_file", string(arguments))), wire.StatusDenied, "marker")
}

func testCommandTools(t *testing.T, s *stacktest.Stack) {
	in := toolCall("execute_command", `{"command": "cat; echo $N | tee f", "stdin": "in ", "env": {"N": 1}, "apply": " Never"}`)
	in.ID = "once"
	for range 2 {
		if r := s.Do(in); r.Stdout != "in 1\n" || r.Applied || len(r.Changes) != 1 {
			t.Fatalf("got %+v", r)
		}
	}
	wantToolText(t, lastEvent(s, "once").Summary, "cat; echo $N")
	s.Expect(s.Do(toolCall("execute_command", `{"command": "sudo ls"}`)), wire.StatusDenied, "privilege")
	s.Expect(s.Do(toolCall("execute", `{}`)), wire.StatusInvalid, `did you mean "execute_command"?`)
}

func testToolRoles(t *testing.T, s *stacktest.Stack) {
	do := func(agent string, in wire.Intent) wire.Result {
		in.Workspace = filepath.Base(s.Workspace)
		result, err := s.Client(agent).Run(s.Context(), in)
		stacktest.Must(t, err)
		return result
	}
	tools, err := s.Client("desk").Tools(s.Context())
	stacktest.Must(t, err)
	var names []string
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	if got := strings.Join(names, " "); got != "read_file calculator reminder weather" {
		t.Errorf("the role sees %s", got)
	}
	write := toolCall("write_file", `{"path": "src/f", "content": "one"}`)
	s.Expect(do("desk", write), wire.StatusDenied, "does not have the tool write_file")
	s.Expect(do("desk", wire.Intent{Command: "ls"}), wire.StatusDenied, "does not have this tool")
	s.Expect(do("coder", toolCall("steady", "{}")), wire.StatusDenied, "does not have the tool")
	s.Expect(do("coder", write), wire.StatusCompleted, "")
	edit := s.Expect(do("coder", toolCall("edit_file", `{"path": "src/f", "old_text": "one", "new_text": "two"}`)), wire.StatusCompleted, "")
	wantToolText(t, do("desk", toolCall("read_file", `{"path": "src/f"}`)).Stdout, "two")
	toolError(s, "diff", fmt.Sprintf(`{"job": %q}`, edit.ID), "has no job")
}

func testManifestTools(t *testing.T, s *stacktest.Stack) {
	testenv.Need(t, "node")
	s.Write("unseen", "")
	const arguments = `{"text":"'; touch pwned; $(reboot) \n"}`
	if got := toolOutput(s, "mirror", arguments); got != "1200000\n"+arguments+"\n" {
		t.Errorf("the tool got %q", got)
	}
	s.Expect(s.Do(toolCall("hang", "{}")), wire.StatusTimedOut, "200ms")
	toolError(s, "crash", "{}", "dying")
	weather := s.Expect(s.Do(toolCall("weather", `{"city": " “Bergen” "}`)), wire.StatusCompleted, "")
	wantToolText(t, weather.Stdout, `"conditions":"rain"`)
	wantToolText(t, connections(s, weather.ID), "weather.test true")
	toolError(s, "weather", `{"city": "Atlantis"}`, "no city is named")
}

func testProvidedTool(t *testing.T, s *stacktest.Stack) {
	tool := wire.ProvidedTool{Name: "lookup", Description: "For a test.", Timeout: 30,
		Schema: jsontext.Value(`{"type": "object", "properties": {"n": {"type": "integer"}}}`)}
	arrived, release := make(chan bool, 8), make(chan bool)
	handle := func(_ context.Context, call wire.ToolCall) (string, error) {
		switch string(call.Arguments) {
		case `{"n":1}`:
			return "", errors.New("one is not allowed")
		case `{"n":2}`:
			panic("two")
		case `{"n":3}`:
			arrived <- true
			<-release
		}
		return call.Agent + " " + string(call.Arguments), nil
	}
	_, err := s.Client(keyring.DefaultAgent).Provide(s.Context(), tool, handle)
	wantToolText(t, fmt.Sprint(err), "may not provide")
	_, err = s.Client("station").Provide(s.Context(), wire.ProvidedTool{Name: "calculator", Description: "Another."}, handle)
	wantToolText(t, fmt.Sprint(err), "already a tool")
	stop, err := s.Client("station").Provide(s.Context(), tool, handle)
	stacktest.Must(t, err)

	other := s.Conn(keyring.Agents, "coder")
	overheard, err := other.SubscribeSync("sluice.tools.>")
	stacktest.Must(t, errors.Join(err, other.Flush()))
	wantToolText(t, toolOutput(s, "lookup", `{"n": "7"}`), `default {"n":7}`)
	if msg, _ := overheard.NextMsg(time.Millisecond); msg != nil {
		t.Error("another agent heard the call")
	}
	if _, err := other.Request(wire.ToolSubject("station", "lookup"), []byte(`{"timeout": 1}`), 100*time.Millisecond); !errors.Is(err, nats.ErrTimeout) {
		t.Errorf("another agent's direct call gave %v", err)
	}
	toolError(s, "lookup", `{"n": 1}`, "one is not allowed")
	toolError(s, "lookup", `{"n": 2}`, "crashed: two")

	// More calls wait than the worker has slots.
	var waiting []*client.Job
	for range 3 {
		waiting = append(waiting, s.Submit(toolCall("lookup", `{"n": 3}`)))
		<-arrived
	}
	brief := toolCall("lookup", `{"n": 3}`)
	brief.Timeout = 0.05
	s.Expect(s.Do(brief), wire.StatusTimedOut, "gave no answer")
	toolOutput(s, "stop_job", fmt.Sprintf(`{"job": %q}`, waiting[0].ID()))
	s.Expect(s.Result(waiting[0]), wire.StatusCancelled, "")
	close(release)
	s.Expect(s.Result(waiting[1]), wire.StatusCompleted, "")
	stop()
	toolError(s, "lookup", `{}`, "is not running")
}
