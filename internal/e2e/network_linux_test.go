package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// withSites returns the options of a worker on which the sites' names lead to loopback, with no lookup.
func withSites(sites *sites, config, rules string) stacktest.Options {
	return stacktest.Options{
		Env: []string{"SLUICE_EGRESS_NO_PROXY=*"},
		Config: fmt.Sprintf(`
egress:
  ca: %[1]s/ca.pem
  resolve: {www.example.com: 127.0.0.1, git.example.com: 127.0.0.1, private.example.com: 127.0.0.1, packages.example.com: 127.0.0.1, other.example.com: 127.0.0.1}
  registries: {npm: %[2]s, pypi: %[2]s/simple, go: %[2]s}
  env: {GOSUMDB: "off"}
  credentials: [{name: site, hosts: ["private.example.com:%[3]s"], user: robot, secret_file: %[1]s/secret, env: [SITE_TOKEN]}]
%[4]s`, sites.dir, sites.url("packages"), sites.port, config),
		Policy: "rules:\n  - {name: lab, decision: allow, match: {risk: ['!medium']}, addresses: [127.0.0.1]}\n" + rules,
	}
}

// approved runs an intent that must first await approval.
func approved(s *stacktest.Stack, in wire.Intent) wire.Result {
	s.T.Helper()
	in.ID = client.NewID()
	job := s.Submit(in)
	s.AwaitStatus(in.ID, wire.StatusAwaitingApproval)
	s.Call(ops.Approve, ops.Ruling{Agent: keyring.DefaultAgent, ID: in.ID})
	return s.Result(job)
}

// approvedRun runs a command that must succeed once it is approved.
func approvedRun(s *stacktest.Stack, command string, hosts ...string) wire.Result {
	s.T.Helper()
	return s.Expect(approved(s, wire.Intent{Command: command, Hosts: hosts}), wire.StatusCompleted, "")
}

func lastEvent(s *stacktest.Stack, id string) ledger.Event {
	history := s.Call(ops.History, ops.Job{Agent: keyring.DefaultAgent, ID: id})
	return history[len(history)-1]
}

func connections(s *stacktest.Stack, id string) string {
	var rows []string
	for _, c := range lastEvent(s, id).Outcome.Connections {
		rows = append(rows, strings.TrimSpace(fmt.Sprint(c.Host, " ", c.Allowed, " ", c.BytesReceived > 0, " ", c.Credential)))
	}
	return strings.Join(rows, ", ")
}

func TestNetwork(t *testing.T) {
	sites := startSites(t)
	sshPort, agent := sites.startSSH(t)
	stack := start(t, withSites(sites, fmt.Sprintf("  ssh_agent: %s\n  known_hosts: %s/known_hosts\nprofiles: {default: {read_only: [%[2]s]}}", agent, sites.dir),
		"  - {name: lend, decision: approve, reason: it pushes, ssh_agent: true, match: {programs: [git], subcommands: [push], args: [lent]}}"))
	scenario := func(name string, test func(*testing.T, *stacktest.Stack)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, stack.AddWorkspace(t))
		})
	}
	scenario("curl", func(t *testing.T, s *stacktest.Stack) {
		hello := sites.url("www") + "/hello"
		result := approvedRun(s, fmt.Sprintf(`curl -sS %s; curl -sS -x "socks5h://${https_proxy#*//}" %[1]s; echo $0 $LINENO; find /tmp -maxdepth 1 \( ! -type d -o -name ".*" \)`, hello))
		equal(t, result.Stdout+result.Stderr+result.Message, "hello\nhello\nbash 1\n")
		equal(t, connections(s, result.ID), "www.example.com true true")

		s.Write("get.sh", "curl -sS "+sites.url("other"))
		result = approved(s, wire.Intent{Command: "bash get.sh", Hosts: []string{"www.example.com"}})
		holds(t, result.Message, `may not reach other.example.com`, `"hosts": ["other.example.com"]`)
		equal(t, connections(s, result.ID), "other.example.com false false")

		// Without the rule that names the address.
		result = approved(s, wire.Intent{Command: "curl -sS " + hello, RiskLevel: wire.RiskMedium})
		holds(t, result.Message, "private address (127.0.0.1)")
		result = approved(s, wire.Intent{Command: "curl -sS https://127.0.0.1:" + sites.port + "/hello", Hosts: []string{"127.0.0.1:" + sites.port}, RiskLevel: wire.RiskMedium})
		equal(t, result.Stdout, "hello\n")
	})
	scenario("without hosts", func(t *testing.T, s *stacktest.Stack) {
		testenv.Need(t, "python3")
		const fetch = `import urllib.request as r; print(r.urlopen("%s/hello").read())`
		in := wire.Intent{Command: "python3 -c '" + fmt.Sprintf(fetch, sites.url("www")) + "'"}
		holds(t, s.Do(in).Message, "tried the network", `"hosts"`)
		holds(t, approvedRun(s, in.Command, "www.example.com").Stdout, "hello")
	})
	scenario("credentials", func(t *testing.T, s *stacktest.Stack) {
		s.Run("echo planted > ~/.cache/left")
		result := approvedRun(s, fmt.Sprintf(`ls ~/.cache; echo $SITE_TOKEN; cat %s/secret; echo kept > ~/.cache/new
			curl -fsS %s/echo | tee seen; curl -fsS -u "x:$SITE_TOKEN" %s/echo`, sites.dir, sites.url("private"), sites.url("www")))
		holds(t, result.Stdout, "sluice-placeholder-site\nyou sent **************** Basic ****")
		lacks(t, result.Stdout, "left")
		lacks(t, s.Read("seen"), "sesame")
		holds(t, result.Stderr, "secret: ")
		equal(t, connections(s, result.ID), "private.example.com true true site, www.example.com true true")
		equal(t, s.Run("cat ~/.cache/left ~/.cache/new").Stdout, "planted\nkept\n")
		s.Write("leak", siteSecret)
		equal(t, s.Run("cat leak").Redactions, 1)
	})
	scenario("git over https", func(t *testing.T, s *stacktest.Stack) {
		approvedRun(s, "git clone -q "+sites.url("private")+"/repo.git app")
		equal(t, s.Read("app/README"), "hello\n")
		// The remote was written by a job, so the preset does not take it in.
		push := wire.Intent{Command: "git push -q origin HEAD:over-https", WorkingDir: "app"}
		holds(t, approved(s, push).Message, `"hosts": ["private.example.com"]`)
		push.Hosts = []string{"private.example.com"}
		s.Expect(approved(s, push), wire.StatusCompleted, "")
		holds(t, s.Bash("git -C "+sites.dir+"/repo.git branch"), "over-https")
	})
	scenario("git over ssh", func(t *testing.T, s *stacktest.Stack) {
		s.Bash(fmt.Sprintf("git clone -q %s/repo.git .; git remote set-url origin ssh://git@git.example.com:%s/repo.git", sites.dir, sshPort))
		holds(t, approved(s, wire.Intent{Command: "git push -q origin HEAD:unlent"}).Stderr, "Permission denied")
		s.Run("git branch lent")
		result := approvedRun(s, "git push -q origin lent && ssh-add -D; ssh-add -l; cat /dev/shm/.sluice/known_hosts")
		holds(t, result.Stdout, "(ED25519)", "git.example.com")
		lacks(t, result.Stdout, "unrelated")
		equal(t, result.Message, "")
		holds(t, s.Bash("git -C "+sites.dir+"/repo.git branch"), " lent")
		s.Run("git remote set-url origin ssh://other.example.com/a")
		holds(t, approved(s, wire.Intent{Command: "git fetch"}).Stderr, "may not reach other.example.com")
	})
	scenario("npm", func(t *testing.T, s *stacktest.Stack) {
		testenv.Need(t, "npm", "node")
		s.Write("package.json", "{}")
		s.Write(".npmrc", "registry="+sites.url("private"))
		result := approvedRun(s, `npm install --no-audit greeter && node -e 'require("greeter")
			fetch(process.argv[1]).then(r => r.text()).then(console.log)' `+sites.url("packages")+"/hello")
		holds(t, result.Stdout, "hello from npm\nhello\n")
		equal(t, connections(s, result.ID), "private.example.com true true site, packages.example.com true true")
	})
	scenario("pip", func(t *testing.T, s *stacktest.Stack) {
		testenv.Need(t, "pip3")
		holds(t, approvedRun(s, "pip3 install -q --disable-pip-version-check -t . greeter && python3 -c 'import greeter'").Stdout, "hello from pip")
	})
	scenario("go", func(t *testing.T, s *stacktest.Stack) {
		testenv.Need(t, "go")
		// One module comes from the site, and one is only in the host's cache.
		version := strings.Fields(s.Bash("grep 'cespare/xxhash/v2 ' " + stacktest.Root(t) + "/go.mod"))[1]
		s.Write("go.mod", "module app\ngo 1.27\nrequire example.com/lib v1.0.0\nrequire github.com/cespare/xxhash/v2 "+version+"\n")
		s.Write("app.go", `package app; import (_ "example.com/lib"; _ "github.com/cespare/xxhash/v2")`)
		result := approvedRun(s, "go mod download all")
		equal(t, connections(s, result.ID), "packages.example.com true true")
		holds(t, s.Run("go list -deps").Stdout, "example.com/lib\n", "xxhash/v2\n")
	})
}

func TestNetworkWithoutRootAndThroughACrash(t *testing.T) {
	sites := startSites(t)
	o := withSites(sites, "", "  - {name: ours, decision: allow, match: {reaches: ['*.example.com', 'preset:go']}}")
	if os.Geteuid() == 0 {
		o.UID = unprivileged
	}
	s := start(t, o)
	holds(t, s.Sluice("run", "--", "curl -fsS "+sites.url("private")+"/hello"), "hello")
	// The second download has a credential, and so a cache of its own, which joins the first.
	s.Write("go.mod", "module app\ngo 1.27\nrequire example.com/one v1.0.0\nrequire example.com/two v1.0.0\n")
	s.Write("app.go", `package app; import (_ "example.com/one"; _ "example.com/two")`)
	s.Run("GOPROXY=" + sites.url("www") + " go mod download example.com/one")
	s.Run("GOPROXY=" + sites.url("private") + " go mod download all")
	holds(t, s.Run("go list -deps").Stdout, "example.com/one\n", "example.com/two\n")

	job := s.Submit(wire.Intent{ID: "cut", Command: "curl -so /dev/null " + sites.url("www") + "; sleep 600"})
	s.AwaitStatus("cut", wire.StatusRunning)
	stacktest.Eventually(t, "the host is on record", func() bool { return lastEvent(s, "cut").Dialled != nil })
	s.Stop(syscall.SIGKILL)
	s.Env = append(s.Env, "SLUICE_EGRESS_DISABLED=true")
	s.Up()
	s.Expect(s.Result(job), wire.StatusInterrupted, "")
	equal(t, fmt.Sprint(lastEvent(s, "cut").Dialled), "[www.example.com:"+sites.port+"]")
	s.Expect(s.Do(wire.Intent{Command: "npm ci"}), wire.StatusFailed, "offers network access")
}
