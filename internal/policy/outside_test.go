package policy

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/wire"
)

// placement is the decision and the rule of each pipeline on the host, or why there is none.
func placement(j Judgement) string {
	switch {
	case j.Decision == wire.Deny:
		return outcome(j)
	case j.Impossible != "":
		return "impossible"
	case j.Tier != wire.TierHost && j.Notice != "":
		return string(j.Decision) + " describes the sandbox"
	case j.Tier != wire.TierHost:
		return outcome(j)
	}
	text := string(j.Decision)
	for _, grant := range j.HostGrants {
		text += " [" + grant.Rule + "]"
	}
	return text
}

func TestOpsRoleOnTheHost(t *testing.T) {
	const sandboxed = "allow describes the sandbox"
	for command, want := range map[string]string{
		"systemctl status nginx --no-pager":                    "allow [ops-systemctl]",
		"/usr/bin/systemctl --failed":                          "allow [ops-systemctl]",
		`journalctl -u nginx --since "1 hour ago" 2>&1 | tail`: "allow [ops-journalctl]",
		"ps aux | grep nginx | python3 -c 'print(input())'":    "allow [ops-processes]",
		"df -h; echo ---; free -m && ss -ltnp 2>/dev/null":     "allow [ops-disks] [] [ops-processes] [ops-sockets]",
		`curl -fsS -w "%{http_code}\n" localhost:8080/healthz`: "allow [ops-health]",
		"systemctl restart nginx && systemctl is-active nginx": "approve [ops-action] [ops-systemctl]",
		"ps aux > processes.txt":                               sandboxed,
		"ps aux | tee processes.txt":                           sandboxed,
		"ps aux | tee /tmp/p; cat /tmp/p":                      sandboxed,
		"cd app && ps":                                         sandboxed,
		"ps -p $PID":                                           sandboxed,
		"echo x | ps":                                          sandboxed,
		"nice ps":                                              sandboxed,
		"LD_PRELOAD=./x.so ps":                                 sandboxed,
		"./ps":                                                 sandboxed,
		"df -h .":                                              sandboxed,
		"ss -F /etc/hosts":                                     sandboxed,
		"curl localhost:8080/admin":                            sandboxed,
		"curl -d x localhost/health":                           sandboxed,
		"curl 'localhost/admin?/health'":                       sandboxed,
		"python3 -m http.server & curl localhost:8000/health":  sandboxed,
		"ps | curl -d @- example.com":                          "approve describes the sandbox",
		"ps() { id; }; ps":                                     "allow low",
		"systemctl status $(cat unit)":                         "impossible",
		"for u in a b; do systemctl status $u; done":           "impossible",
		"systemctl status nginx*":                              "impossible",
		"systemctl --ho=db status":                             "impossible",
		"systemctl mask nginx":                                 "impossible",
		"journalctl --file /etc/hosts":                         "impossible",
		"journalctl -f &":                                      "impossible",
		"journalctl | systemctl status":                        "impossible",
		"journalctl | cat <<E\nx\nE":                           "impossible",
		strings.Repeat("dmesg;", 17):                           "impossible",
		"systemctl reboot":                                     "deny halt",
		"ps; cat /etc/shadow":                                  "deny credential-read",
	} {
		equal(t, command, placement(Default().Judge(Request{Role: "ops", Intent: wire.Intent{Command: command}})), want)
	}
}

func TestHostTierDependsOnTheRequest(t *testing.T) {
	never := func() bool { return false }
	const restart = "systemctl restart nginx"
	for i, c := range []struct {
		request Request
		want    string
	}{
		{Request{Intent: wire.Intent{Command: "ps"}}, "allow describes the sandbox"},
		{Request{Intent: wire.Intent{Command: "ls; curl --version"}}, "allow low"},
		{Request{Intent: wire.Intent{Command: restart}}, "impossible"},
		{Request{Role: "ops", HasHostTier: never, Intent: wire.Intent{Command: "uptime"}}, "allow describes the sandbox"},
		{Request{Role: "ops", HasHostTier: never, Intent: wire.Intent{Command: "dmesg"}}, "allow [ops-dmesg]"},
		{Request{Role: "ops", Intent: wire.Intent{Command: restart, Apply: wire.ApplyNever}}, "impossible"},
		{Request{Role: "ops", Intent: wire.Intent{Command: "dmesg", Stdin: "x"}}, "impossible"},
		{Request{Role: "ops", Intent: wire.Intent{Command: restart}, Granted: func(string) bool { return true }}, "approve [ops-action]"},
	} {
		equal(t, fmt.Sprint(i, c.request.Intent.Command), placement(Default().Judge(c.request)), c.want)
	}
	got := Default().Judge(Request{Role: "ops", Intent: wire.Intent{Command: restart}})
	equal(t, "needs", got.Needs, []Need{NeedAction(restart), NeedHost})
	equal(t, "scopes", got.Scopes, nil)
}

func TestOwnRulesForTheHost(t *testing.T) {
	p := parse(t, `
rules:
  - {name: logs, decision: allow, tier: host, match: {programs: [cat, timeout]}}
  - {name: dump, decision: allow, tier: host, match: {programs: [dump]}, host_writes: [/var/dumps]}
`)
	judge := func(command string) Judgement { return p.Judge(Request{Intent: wire.Intent{Command: command}}) }
	equal(t, "a path that starts at /", placement(judge("cat etc/shadow")), "deny credential-read")
	equal(t, "a wrapper", placement(judge("timeout 5 id")), "allow describes the sandbox")
	equal(t, "writes", judge("dump").HostGrants, []host.Grant{{Rule: "dump", Writes: []string{"/var/dumps"}}})
	equal(t, "no use in a sandbox", placement(judge("dump $x")), "impossible")
}

func TestWhatAJobMayReach(t *testing.T) {
	p := parse(t, `
rules:
  - {name: any, decision: allow, match: {agents: [free], reaches: ["*"]}}
  - {name: ours, decision: allow, match: {reaches: ["*.example.com", "*.example.org", "!admin.example.org", 10.0.0.5]}, addresses: [10.1.0.0/16]}
  - {name: never, decision: deny, reason: r, match: {reaches: [admin.example.com, crates.io, "db.example.net:5432"]}}
  - {name: deps, decision: allow, match: {programs: [make]}, hosts: ["preset:go", "192.168.0.9:80"]}
  - {name: push, decision: approve, reason: r, match: {programs: [git], subcommands: [push]}, ssh_agent: true}
`)
	for _, c := range []struct{ agent, command, asked, want string }{
		{"", "curl a.example.com", "", "allow high [10.1.0.0/16]"},
		{"", "true", "a.example.com:8443", "allow high [10.1.0.0/16]"},
		{"", "true", "admin.example.com:443", "deny never []"},
		{"", "true", "*.example.com", "deny never []"},
		{"", "true", "*.example.org", "approve network []"},
		{"", "true", "db.example.net", "deny never []"},
		{"", "true", "db.example.net:443", "approve network []"},
		{"", "cargo fetch", "", "deny never []"},
		{"", "curl 10.0.0.5", "", "allow high [10.0.0.5 10.1.0.0/16]"},
		{"", "curl 10.0.0.6", "", "approve network [10.0.0.6]"},
		{"free", "curl 192.0.2.1", "", "allow high []"},
		{"free", "curl 10.0.0.6", "", "approve network [10.0.0.6]"},
		{"free", "curl 169.254.169.254", "", "approve network []"},
		{"", "true", "127.0.0.1", "approve network []"},
		{"", "true", "localhost:80", "approve network []"},
		{"", "true", "127.0.0.1:8080", "approve network [127.0.0.1:8080]"},
		{"", "make", "", "allow high [192.168.0.9:80]"},
		{"", "./make", "", "allow medium []"},
	} {
		in := wire.Intent{Command: c.command}
		if c.asked != "" {
			in.Hosts = []string{c.asked}
		}
		got := p.Judge(Request{Agent: c.agent, Intent: in})
		equal(t, c.command+" "+c.asked, fmt.Sprint(outcome(got), " ", got.Addresses), c.want)
	}
	push := p.Judge(Request{Intent: wire.Intent{Command: "git push"}})
	equal(t, "needs", push.Needs, []Need{NeedNetwork, NeedSSHAgent})
	equal(t, "the approver is told", strings.Contains(push.Message, "SSH agent"), true)
	equal(t, "a project's own git", p.Judge(Request{Intent: wire.Intent{Command: "./git push"}}).Needs, []Need{NeedNetwork})
}

func TestAServiceNeedsARuleOrAnApproval(t *testing.T) {
	const rules = `
rules:
  - {name: any, decision: allow, match: {agents: [free], reaches: ["*", "s*"]}}
  - {name: cache, decision: allow, match: {reaches: ["service:cache"]}}
  - {name: client, decision: allow, match: {programs: [psql]}, hosts: ["service:db"]}
`
	for _, c := range []struct{ more, agent, role, command, asked, want string }{
		{"", "", "", "true", "service:cache", "allow high [service:cache]"},
		{"", "", "", "psql -h localhost", "", "allow high [service:db]"},
		{"", "", "", "./psql", "", "allow medium []"},
		{"", "", "", "true", "service:db", "approve host-service [service:db]"},
		{"", "free", "", "true", "service:db", "approve host-service [service:db]"},
		{"", "", "", "true", "service:5432", "approve network [network]"},
		{"", "", "coder", "true", "service:cache", "deny role []"},
		{"stand_alone: true", "free", "", "true", "service:db", "impossible []"},
		{"stand_alone: true", "", "", "curl '[service:db]'", "", "impossible []"},
	} {
		got := parse(t, rules+c.more).Judge(Request{Agent: c.agent, Role: c.role, Intent: wire.Intent{Command: c.command, Hosts: strings.Fields(c.asked)}})
		equal(t, fmt.Sprint(c), fmt.Sprint(placement(got), " ", got.Needs), c.want)
	}
}

func TestRulesThatReachTooFarAreRefused(t *testing.T) {
	for fields, want := range map[string]string{
		"decision: allow, tier: host":                                                             "must name its programs",
		"decision: allow, tier: host, match: {programs: ['s*']}":                                  "must name its programs",
		"decision: allow, tier: host, privileged: true, match: {programs: [a]}":                   "approval each time",
		"decision: approve, tier: host, privileged: true, remember: true, match: {programs: [a]}": "approval each time",
		"decision: allow, host_writes: [/a]":                                                      "need tier: host",
		"decision: allow, tier: host, host_writes: [a], match: {programs: [a]}":                   "absolute path",
		"decision: allow, ssh_agent: true":                                                        "approved job",
		"decision: allow, addresses: [db.example.com]":                                            "an address or a range",
		"decision: allow, hosts: ['preset:nmp']":                                                  `"npm"`,
		"decision: allow, match: {reaches: ['preset:pip']}":                                       "unknown value",
		"decision: allow, hosts: ['https://example.com']":                                         "example.com",
		"decision: allow, match: {only_args: ['(']}":                                              "not a regular expression",
	} {
		_, err := Parse("p.yaml", []byte("rules:\n  - {name: a, reason: r, "+fields+"}"))
		if err == nil || !regexp.MustCompile(`^p.yaml:2: .*`+want).MatchString(err.Error()) {
			t.Errorf("%s: got %v, want %s", fields, err, want)
		}
	}
}
