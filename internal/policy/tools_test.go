package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/wire"
)

func verdict(j Judgement) string {
	return strings.TrimSpace(fmt.Sprint(j.Decision, " ", j.Tier, " ", strings.Join(j.Rules, " ")))
}

func TestBackground(t *testing.T) {
	for command, want := range map[string]string{
		"bash":                 "approve high unknown-program",
		"cat | sh":             "approve high unknown-program",
		"read -r x; eval $x":   "approve high unknown-program",
		"bash serve.sh":        "allow medium",
		"bash </dev/null":      "allow low",
		"python3 -i":           "allow medium",
		"tail -f log/serv.log": "allow low",
	} {
		equal(t, command, verdict(Default().Judge(Request{Intent: wire.Intent{Command: command, Background: true}})), want)
	}
	judge := func(role string, in wire.Intent) Judgement {
		in.Background = true
		return Default().Judge(Request{Role: role, Intent: in})
	}
	equal(t, "first input", judge("", wire.Intent{Command: "bash", Stdin: "ls"}).Decision, wire.Approve)
	equal(t, "first input is judged", judge("", wire.Intent{Command: "bash", Stdin: "sudo ls"}).Decision, wire.Deny)
	equal(t, "lifetime", judge("", wire.Intent{Command: "npm run build"}).Timeout, time.Hour)
	equal(t, "nothing to discard", judge("tester", wire.Intent{Command: "go test"}).Discard, false)
	equal(t, "host only", strings.Contains(judge("ops", wire.Intent{Command: "journalctl -f"}).Impossible, "background job"), true)
	equal(t, "host or sandbox", judge("ops", wire.Intent{Command: "ps"}).Tier, wire.TierLow)
}

func TestSessionVariables(t *testing.T) {
	venv := map[string]string{
		"VIRTUAL_ENV": "/workspace/.venv", "PATH": "/workspace/.venv/bin:/usr/bin:/bin", "PS1": "(.venv) ", "VIRTUAL_ENV_PROMPT": ".venv",
	}
	for command, want := range map[string]wire.Decision{
		"python -m pytest": wire.Allow, `"$VIRTUAL_ENV/bin/python" x.py`: wire.Allow, "deactivate": wire.Allow,
		`curl -H "Authorization: $TOKEN" localhost:80`: wire.Allow, `eval "$TOKEN"`: wire.Approve, "$TOKEN ls": wire.Approve,
	} {
		in := wire.Intent{Command: command, Env: venv, Session: "s"}
		equal(t, command, Default().Judge(Request{Intent: in, UnknownEnv: []string{"TOKEN"}}).Decision, want)
	}
	hidden := Request{Intent: wire.Intent{Command: "ls"}, UnknownEnv: []string{"LD_PRELOAD"}}
	equal(t, "a hidden variable that loads code", Default().Judge(hidden).Tier, wire.TierMedium)
}

func TestToolsOfRoles(t *testing.T) {
	p, err := Parse("p.yaml", []byte(`
roles:
  desk: {tools: [read_file], groups: [web], limits: {background: 1}}
agents:
  station: {provides: [weather]}
rules:
  - {name: forecast, decision: allow, match: {tools: [weather], reaches: [api.example.com]}}
  - {name: no-mail, decision: deny, reason: it sends mail, match: {tools: [mail]}}
`))
	if err != nil {
		t.Fatal(err)
	}
	tools := []wire.Tool{
		{Name: "execute_command", Group: wire.GroupShell}, {Name: "read_file", Group: wire.GroupFiles, ReadOnly: true},
		{Name: "write_file", Group: wire.GroupFiles}, {Name: "weather", Group: "web", ReadOnly: true},
	}
	for role, want := range map[string]string{
		"default": "execute_command read_file write_file weather", "coder": "execute_command read_file write_file",
		"read-only": "execute_command read_file", "desk": "read_file weather", "nobody": "",
	} {
		var seen []string
		for _, tool := range tools {
			if p.MayCall(role, tool) {
				seen = append(seen, tool.Name)
			}
		}
		equal(t, role, strings.Join(seen, " "), want)
	}
	call := func(tool string, hosts ...string) wire.Intent {
		return wire.Intent{Action: wire.ActionCallTool, Tool: tool, Hosts: hosts}
	}
	undo := wire.Intent{Action: wire.ActionUndo, Job: "j"}
	for i, c := range []struct {
		Request
		want string
	}{
		{Request{Role: "desk", Intent: wire.Intent{Command: "ls"}}, "deny low role"},
		{Request{Role: "desk", Intent: undo}, "deny medium role"},
		{Request{Role: "desk", Intent: undo, ByOperator: true}, "allow medium"},
		{Request{Intent: call("calculator")}, "allow low"},
		{Request{Intent: call("mail")}, "deny low no-mail"},
		{Request{Intent: call("notes"), ToolWrites: true}, "allow medium"},
		{Request{Role: "read-only", Intent: call("notes"), ToolWrites: true}, "deny medium role"},
		{Request{Intent: call("weather", "api.example.com")}, "allow high forecast"},
		{Request{Intent: call("other", "api.example.com")}, "approve high network"},
	} {
		equal(t, fmt.Sprint("case ", i), verdict(p.Judge(c.Request)), c.want)
	}
	equal(t, "provider", p.MayProvide("station", "weather"), true)
	equal(t, "another agent", p.MayProvide("default", "weather"), false)
	equal(t, "background jobs", p.Limits("a", "desk").Background, 1)
}

func TestOnlyReads(t *testing.T) {
	for command, want := range map[string]bool{
		"cat a /tmp/b 2>/dev/null | grep x >&2": true,
		"cd src && ls":                          true,
		"echo x >> /tmp/log":                    false,
		"sort -o ~/sorted a":                    false,
		"cat a | tee -a /tmp/log":               false,
		"rm /tmp/log":                           false,
		"echo x > a":                            false,
		"./script":                              false,
	} {
		equal(t, command, judge(command).OnlyReads, want)
	}
}
