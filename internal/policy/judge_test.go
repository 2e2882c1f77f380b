package policy

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%.200s: got %#v, want %#v", what, got, want)
	}
}

// outcome is the decision, with the tier of a job that may run or else the deciding rule.
func outcome(j Judgement) string {
	if j.Decision == wire.Allow {
		return "allow " + string(j.Tier)
	}
	return string(j.Decision) + " " + j.Rules[0]
}

func TestEveryPartOfAnIntentCounts(t *testing.T) {
	env := func(name, value string) map[string]string { return map[string]string{name: value} }
	for _, c := range []struct {
		intent wire.Intent
		want   string
	}{
		{wire.Intent{Command: "rm -rf ../usr", WorkingDir: "app"}, "allow medium"},
		{wire.Intent{Command: "rm -rf ../usr", WorkingDir: "/tmp"}, "deny system-delete"},
		{wire.Intent{Command: "echo x > f", WorkingDir: "/tmp"}, "allow low"},
		{wire.Intent{Command: "rm -rf $D", Env: env("D", "/usr")}, "deny system-delete"},
		{wire.Intent{Command: "$TOOL x", Env: env("TOOL", "cat")}, "allow low"},
		{wire.Intent{Command: "ls", Env: env("PATH", "/workspace/bin:/bin")}, "allow medium"},
		{wire.Intent{Command: "ls", Env: env("PATH", "/usr/bin:/bin")}, "allow low"},
		{wire.Intent{Command: "ls", Env: env("LD_PRELOAD", "./x.so")}, "allow medium"},
		{wire.Intent{Command: "git status", Env: env("GIT_CONFIG_COUNT", "1")}, "allow medium"},
		{wire.Intent{Command: "git log", Env: env("GIT_PAGER", "sudo less")}, "deny privilege"},
		{wire.Intent{Command: "ls", Env: env("BASH_ENV", "setup.sh")}, "allow medium"},
		{wire.Intent{Command: "ls", Env: env("BASH_ENV", "$(id)")}, "approve unknown-program"},
		{wire.Intent{Command: "ls", Env: env("BASH_ENV", "/dev/stdin"), Stdin: "reboot"}, "deny halt"},
		{wire.Intent{Command: "ls", Env: env("BASH_FUNC_ls%%", "() { id; }")}, "approve unknown-program"},
		{wire.Intent{Command: "bash", Stdin: "sudo id\n"}, "deny privilege"},
		{wire.Intent{Command: "cat | sh", StdinBase64: []byte("su\x00do id")}, "deny privilege"},
		{wire.Intent{Command: "bash", Stdin: "ls\r\n"}, "deny unreadable"},
		{wire.Intent{Command: "xargs rm -rf", Stdin: "/usr\n"}, "deny system-delete"},
		{wire.Intent{Command: "cat", Stdin: "sudo id\r\n"}, "allow low"},
		{wire.Intent{Command: "bash", StdinObject: "o"}, "allow medium"},
		{wire.Intent{Command: "node -e 'console.log(process.argv)' https://example.com"}, "allow medium"},
		{wire.Intent{Command: "wc", StdinObject: "o"}, "allow low"},
		{wire.Intent{Command: "xargs env", StdinObject: "o"}, "approve unknown-program"},
		{wire.Intent{Command: "ls", RiskLevel: wire.RiskMedium}, "allow medium"},
		{wire.Intent{Command: "make", RiskLevel: wire.RiskLow}, "allow medium"},
		{wire.Intent{Command: "ls", RiskLevel: wire.RiskHigh}, "approve high-risk"},
		{wire.Intent{Command: "ls", Hosts: []string{"localhost"}}, "approve network"},
		{wire.Intent{Command: `rm -rf "$dir"/*`, Session: "s"}, "allow medium"},
		{wire.Intent{Command: `find "$dir" -name x -delete`}, "allow medium"},
		{wire.Intent{Action: wire.ActionUndo, Job: "j"}, "allow medium"},
	} {
		equal(t, c.intent.Command, outcome(Default().Judge(Request{Intent: c.intent})), c.want)
	}
}

func TestWorkspacePathIsAnAlias(t *testing.T) {
	for _, dir := range []string{"/root/shop", "/home/ann/shop", "/opt/shop", "/usr/src/shop", "/tmp/shop/"} {
		for command, want := range map[string]string{
			"rm -rf " + dir + "/dist":       "allow medium",
			"echo x > " + dir + "/f":        "allow medium",
			"cd " + dir + " && touch f":     "allow medium",
			"cat " + dir + "/.ssh/id_rsa":   "allow low",
			"rm -rf " + dir + "/../../../*": "deny system-delete",
		} {
			equal(t, command, outcome(Default().Judge(Request{WorkspacePath: dir, Intent: wire.Intent{Command: command}})), want)
		}
	}
}

func TestHostsNeedsAndScopes(t *testing.T) {
	network, host := []Need{NeedNetwork}, []Need{NeedHost}
	for _, c := range []struct {
		command              string
		asked, hosts, scopes []string
		needs                []Need
	}{
		{"npm ci", nil, []string{"preset:npm"}, []string{"package-install preset:npm"}, network},
		{"pip install -i https://Mirror.example.com/simple x", nil, []string{"mirror.example.com"}, []string{"package-install mirror.example.com"}, network},
		{"git push && git fetch", nil, []string{"preset:git-remotes"}, []string{"network preset:git-remotes", "publish preset:git-remotes"}, network},
		{`curl "$URL"`, nil, nil, nil, network},
		{`curl "$URL"`, []string{"a.example.com"}, []string{"a.example.com"}, []string{"network a.example.com"}, network},
		{"systemctl restart nginx", nil, nil, []string{"other-system systemctl restart nginx"}, host},
		{"kubectl -n prod get pods", nil, nil, []string{"other-system kubectl get pods"}, network},
		{`kubectl "$verb" pods`, nil, nil, nil, network},
		{"touch /data/in/f", nil, nil, []string{"outside-write write /data/in/"}, nil},
		{"npm ci; $STEP", nil, []string{"preset:npm"}, nil, network},
		{"npm ci; sudo id", nil, nil, nil, nil},
	} {
		got := Default().Judge(Request{Intent: wire.Intent{Command: c.command, Hosts: c.asked}})
		equal(t, c.command+": hosts", got.Hosts, c.hosts)
		equal(t, c.command+": scopes", got.Scopes, c.scopes)
		equal(t, c.command+": needs", got.Needs, c.needs)
	}
	equal(t, "timeout", judge("go build ./...").Timeout, 10*time.Minute)
	equal(t, "timeout", judge("ls").Timeout, 0)
}

func TestRememberedApprovalCoversOnlyItsScope(t *testing.T) {
	granted := judge("npm ci").Scopes
	for command, want := range map[string]string{
		"npm install zod":     "allow high",
		"npm publish":         "approve publish",
		"pip install x":       "approve package-install",
		"npm ci && $STEP":     "approve unknown-program",
		"npm ci && rm -rf ~/": "deny home-delete",
		"npm i --registry https://other.example.com x": "approve package-install",
	} {
		request := Request{Intent: wire.Intent{Command: command}, Granted: func(s string) bool { return slices.Contains(granted, s) }}
		equal(t, command, outcome(Default().Judge(request)), want)
	}
}

func TestRoles(t *testing.T) {
	roles := []string{"read-only", "coder", "tester", "ops", "no-such-role"}
	for command, want := range map[string][5]wire.Decision{
		"git log | head > /tmp/log":         {"allow", "allow", "allow", "allow", "deny"},
		"echo x > f":                        {"deny", "allow", "deny", "allow", "deny"},
		"sed -i s/a/b/ f; git commit -am x": {"deny", "allow", "deny", "allow", "deny"},
		"go test ./... && python -m pytest": {"deny", "deny", "allow", "allow", "deny"},
		"python3 x.py":                      {"deny", "deny", "deny", "allow", "deny"},
		"python3 -m cat":                    {"deny", "deny", "allow", "allow", "deny"},
		"git config core.fsmonitor ./x":     {"deny", "deny", "deny", "allow", "deny"},
		"cp x .git/hooks/pre-commit":        {"deny", "deny", "deny", "allow", "deny"},
		"echo x > .git/hooks/pre-commit":    {"deny", "deny", "deny", "allow", "deny"},
		"echo x > ~/.gitconfig; git status": {"deny", "deny", "deny", "allow", "deny"},
		"curl example.com":                  {"deny", "deny", "deny", "approve", "deny"},
		"systemctl status nginx | tail":     {"deny", "deny", "deny", "allow", "deny"},
		"systemctl restart nginx":           {"deny", "deny", "deny", "approve", "deny"},
		"journalctl --vacuum-size=1M":       {"deny", "deny", "deny", "approve", "deny"},
		"":                                  {"deny", "allow", "deny", "allow", "deny"},
	} {
		intent := wire.Intent{Command: command}
		if command == "" {
			intent.Action = wire.ActionUndo
		}
		for i, role := range roles {
			equal(t, role+": "+command, Default().Judge(Request{Role: role, Intent: intent}).Decision, want[i])
		}
	}
	for command, want := range map[string]string{"bash": "deny role", "cat | sh -s": "deny role", "tar -x": "allow medium"} {
		equal(t, command, outcome(Default().Judge(Request{Role: "coder", Intent: wire.Intent{Command: command, StdinObject: "o"}})), want)
	}
	equal(t, "discard", Default().Judge(Request{Role: "tester", Intent: wire.Intent{Command: "npm test"}}).Discard, true)
	equal(t, "roles", Default().Roles(), []string{"coder", "default", "ops", "read-only", "tester"})
}

func TestMessages(t *testing.T) {
	equal(t, "message", judge("ls; rm -rf /usr").Message, "Denied by rule system-delete: it deletes or moves system files (/usr). "+
		"Delete only inside /workspace or /tmp. If a variable leads the path, set it first or write ${NAME:?}.")
	if got := judge("echo a\r\necho b").Message; !strings.Contains(got, "CRLF") {
		t.Errorf("the message does not name the cause: %s", got)
	}
	hostile := "\x1b[2J\u202e" + strings.Repeat("é", 5000)
	for _, command := range []string{"rm -rf '/usr/" + hostile + "'", "echo ${a" + hostile + "}", "touch '/" + hostile + "'"} {
		got := judge(command).Message
		if len(got) > 600 || got == "" || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("unsafe message: %q", got)
		}
	}
}

func TestFindingsPointAtTheirStatement(t *testing.T) {
	for command, want := range map[string]string{
		"ls && sudo id | wc":                 "sudo id",
		"f() { reboot; }\nf":                 "reboot",
		"true; bash -c 'ls; sudo id'; true":  "bash -c 'ls; sudo id'",
		"echo $(cat /etc/shadow)":            "cat /etc/shadow",
		"cat > /etc/x <<EOF\nbody\nEOF\nls":  "cat > /etc/x <<EOF",
		"eval 'f() { reboot; }'; true; f; :": "f",
	} {
		f := judge(command).Findings[0]
		equal(t, command, command[f.Start:f.End], want)
	}
}

// Each of these is as large as an intent may be, and is answered within the analysis's bounds.
func TestLargeAndExplosiveCommands(t *testing.T) {
	fill := func(piece string) string { return strings.Repeat(piece, (wire.MaxIntentBytes-100)/len(piece)) }
	for command, want := range map[string]string{
		"cat > f <<'E'\n" + fill("some text\n") + "E": "allow medium",
		fill("ls -l some/file\n"):                     "allow low",
		"rm " + fill("file ") + "/usr":                "deny system-delete",
		fill("curl h.example.com\n") + "sudo id":      "deny privilege",
		strings.Repeat("true && ", 2000) + "true":     "allow low",
		fill(":;"):               "deny unreadable",
		"echo " + fill("{"):      "deny unreadable",
		"echo {1..999999999999}": "allow low",
		"x=aaaa;" + strings.Repeat("x=$x$x;", 60):                                     "deny unreadable",
		strings.Repeat("$(", 200) + strings.Repeat(")", 200):                          "deny unreadable",
		strings.Repeat("env ", 200) + "ls":                                            "deny unreadable",
		`x='eval "$x"'; eval "$x"`:                                                    "deny unreadable",
		strings.Repeat("for i in {a..z}; do ", 8) + ":" + strings.Repeat("; done", 8): "deny unreadable",
	} {
		got := judge(command)
		equal(t, command, outcome(got), want)
		if len(got.Findings) > 2*maxFindings {
			t.Errorf("%d findings", len(got.Findings))
		}
	}
}

type noFridayDeploys struct{}

func (noFridayDeploys) Name() string { return "no-friday-deploys" }

func (noFridayDeploys) Check(r *Request, c *shell.Command) []Match {
	if c.Program == "deploy" && r.Time.Weekday() == time.Friday {
		return []Match{{Decision: wire.Deny, Reason: "it is Friday"}}
	}
	return nil
}

func TestRuleInGo(t *testing.T) {
	p := Default().With(noFridayDeploys{})
	request := Request{Intent: wire.Intent{Command: "nice ./deploy"}, Time: time.Date(2026, 1, 9, 12, 0, 0, 0, time.UTC)}
	equal(t, "with the rule", outcome(p.Judge(request)), "deny no-friday-deploys")
	equal(t, "without it", outcome(Default().Judge(request)), "allow medium")
	equal(t, "same version", p.Version() == Default().Version(), false)
}
