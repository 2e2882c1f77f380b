package e2e

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// standIns are all that these tests run on the host, apart from ps and curl. They touch only the test's own folder.
var standIns = map[string]string{
	"systemctl":  `echo "systemctl $*"; [ "$2" != broken ] || { echo failed >&2; exit 3; }`,
	"restarter":  `id -u >> DIR/restarts`,
	"journalctl": `case $2 in flood) exec yes;; quiet) exec sleep 600;; slow) sleep 600 & echo $!; wait;; *) seq "$2"; echo ` + token + `;; esac`,
	"probe": `pwd; id -u; env; for try in "touch DIR/open/new" "truncate -s0 DIR/open/old" "chmod 600 DIR/open/old" "rm DIR/open/old" "cat DIR/sluice.yaml" "cat /proc/$PPID/environ"
		do $try >/dev/null 2>&1 && echo "could: $try"; done; true`,
	"dump": `touch DIR/open/new; touch DIR/elsewhere/new 2>/dev/null; true`,
}

func startHostTier(t *testing.T, uid int) *stacktest.Stack {
	t.Parallel()
	testenv.Need(t, "ps", "curl")
	s := stacktest.New(t, stacktest.Options{UID: uid, Policy: "version: 1", Env: []string{"WORKERS_OWN=1"}})
	for name, script := range standIns {
		stacktest.Must(t, os.Chmod(s.Write("../bin/"+name, "#!/bin/sh\n"+strings.ReplaceAll(script, "DIR", s.Dir)+"\n"), 0o755))
	}
	s.Bash("mkdir -m 777 ../open ../elsewhere; echo old > ../open/old; chmod 666 ../open/old; cp ../bin/dump planted; ln -s $PWD/planted ../bin/planted")
	if uid == 0 && os.Geteuid() == 0 {
		s.Bash("chown nobody ../open/old")
	}
	s.Write("../sluice.yaml", fmt.Sprintf(`
worker: {tiers: [low, medium, high, host]}
host:
  path: [%s/bin, /usr/bin, /bin]
  output_limit: 512KiB
  actions: [{command: systemctl restart shop, run: [%[1]s/bin/restarter]}]`, s.Dir))
	s.Write("../policy.yaml", fmt.Sprintf(`
rules:
  - {name: probe, decision: allow, tier: host, match: {programs: [probe, planted, absent]}}
  - {name: dump, decision: allow, tier: host, match: {programs: [dump]}, host_writes: [%s/open]}`, s.Dir))
	s.Up()
	s.Sluice("agent", "add", keyring.DefaultAgent, "--role", "ops", "--workspace", "project")
	return s
}

func TestHostTier(t *testing.T) {
	const nobody = 65534
	s := startHostTier(t, 0)
	checkConfinement(t, s, cmp.Or(os.Geteuid(), nobody))
	checkOpsRole(t, s)
	checkWorkingDirs(t, s)
	checkPrivilegedActions(t, s)
	checkNoRetryAfterACrash(t, s)
}

func TestHostTierWithoutRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("TestHostTier has no root either")
	}
	checkConfinement(t, startHostTier(t, unprivileged), unprivileged)
}

func checkConfinement(t *testing.T, s *stacktest.Stack, user int) {
	result := s.Expect(s.Do(wire.Intent{Command: "probe", Env: map[string]string{"AGENTS_OWN": "1"}}), wire.StatusCompleted, "cannot be undone")
	holds(t, result.Stdout, fmt.Sprintf("/\n%d\n", user), "HOME=/nonexistent")
	lacks(t, result.Stdout, "_OWN")
	lacks(t, result.Stdout, "could")
	equal(t, fmt.Sprint(result.Tier, " ", result.Backend), "host host")
	binary := lastEvent(s, result.ID).Binaries[0]
	equal(t, binary.Path+" "+binary.SHA256, fmt.Sprintf("%s/bin/probe %x", s.Dir, sha256.Sum256([]byte(s.Read("../bin/probe")))))

	s.Run("dump")
	equal(t, s.Read("../open/new")+s.Read("../elsewhere/new"), stacktest.Absent)
	s.Expect(s.Do(wire.Intent{Command: "planted"}), wire.StatusFailed, "lies in a workspace")
	s.Expect(s.Do(wire.Intent{Command: "probe; absent"}), wire.StatusFailed, "not installed")
	s.Bash("chmod o+w ../bin")
	s.Expect(s.Do(wire.Intent{Command: "probe"}), wire.StatusFailed, "can be changed by users other than")
	s.Bash("chmod o-w ../bin; rm ../open/new")
}

func checkOpsRole(t *testing.T, s *stacktest.Stack) {
	health := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Method, "ok") }))
	defer health.Close()
	s.Write("pattern", "status\n")
	output := s.Try("run", "--", `systemctl status 'a b' | grep -f pattern; systemctl status broken 2>&1 >/dev/null && echo no || echo $?; curl -s `+
		health.URL+`/healthz; systemctl status broken`)
	equal(t, fmt.Sprint(output.Stdout, output.Code), "systemctl status a b\nfailed\n3\nGET ok\nsystemctl status broken\n3")
	holds(t, output.Stderr, "failed\n", "cannot be undone")

	pid := fmt.Sprint(s.Pid())
	equal(t, s.Run("ps -o pid= -p "+pid+" | { tr -d ' '; hostname; }").Stdout, pid+"\nsluice\n")
	holds(t, s.Run("ps > list").Message, "describes the sandbox", "no shell runs there")
	s.Expect(s.Do(wire.Intent{Command: "systemctl status $UNIT"}), wire.StatusFailed, "plain words")

	// The filter gets no secret to re-encode, and the ledger gets what the filter dropped.
	result := s.Run("journalctl -n 50000 | tail -n 1 | rev | tr -d _ | rev")
	holds(t, result.Stdout, "[redacted:")
	equal(t, result.Redactions, 1)
	kept := s.Sluice("show", "--host-output", result.ID)
	equal(t, kept[:strings.Index(kept, "[redacted:")], s.Bash("seq 50000"))
	holds(t, s.Sluice("show", result.ID), "bin/journalctl")

	s.Expect(s.Do(wire.Intent{Command: "journalctl -u flood | tail"}), wire.StatusLimitExceeded, "ask the command itself for less")
	result = s.Expect(s.Do(wire.Intent{Command: "journalctl -u slow", Timeout: 2}), wire.StatusTimedOut, "cannot be undone")
	stacktest.Eventually(t, "its child is gone", func() bool {
		command, _ := os.ReadFile("/proc/" + strings.TrimSpace(result.Stdout) + "/cmdline")
		return !strings.HasPrefix(string(command), "sleep")
	})
}

func checkWorkingDirs(t *testing.T, s *stacktest.Stack) {
	inSession := func(command string) wire.Result { return s.Do(wire.Intent{Command: command, Session: "ops"}) }
	inSession("cd /usr && export API_KEY=" + token)
	equal(t, inSession("systemctl status | cat; echo $PWD ${#API_KEY}").Stdout, fmt.Sprintf("systemctl status\n/usr %d\n", len(token)))

	inSession("mkdir ~/away && cd ~/away")
	inSession("rm -r ~/away")
	s.Expect(inSession("dump | cat"), wire.StatusInvalid, "is gone, so nothing ran")
	s.Expect(s.Do(wire.Intent{Command: "dump && echo done", WorkingDir: "missing"}), wire.StatusInvalid, "nothing ran")
	equal(t, s.Read("../open/new"), stacktest.Absent)
	equal(t, inSession("systemctl status >/dev/null; pwd").Stdout, "/workspace\n")
}

func checkPrivilegedActions(t *testing.T, s *stacktest.Stack) {
	const restart = "systemctl restart shop"
	s.Expect(s.Do(wire.Intent{Command: "systemctl restart other"}), wire.StatusFailed, `"systemctl restart other" as privileged`)
	s.Expect(s.Do(wire.Intent{Command: restart, Apply: wire.ApplyNever}), wire.StatusFailed, "dry run")
	job := hold(s, "asked", restart)
	holds(t, s.Try("approve", "asked", "--remember", "1h").Stderr, "not a kind of action that can be remembered")
	equal(t, s.Read("../restarts"), stacktest.Absent)
	s.Call(ops.Approve, ops.Ruling{Agent: keyring.DefaultAgent, ID: "asked"})
	s.Expect(s.Result(job), wire.StatusCompleted, "cannot be undone")
	equal(t, approvedRun(s, restart+" && systemctl is-active shop").Stdout, "systemctl is-active shop\n")
	equal(t, s.Read("../restarts"), strings.Repeat(fmt.Sprintln(os.Geteuid()), 2))
}

func checkNoRetryAfterACrash(t *testing.T, s *stacktest.Stack) {
	job := s.Submit(wire.Intent{ID: "cut", Command: "dump; journalctl -u quiet", Timeout: 600})
	stacktest.Eventually(t, "it has run", func() bool { return s.Read("../open/new") == "" })
	s.Stop(syscall.SIGKILL)
	s.Env = append(s.Env, "SLUICE_WORKER_TIERS=low,medium,high")
	s.Up()
	s.Expect(s.Result(job), wire.StatusInterrupted, "cannot be undone")

	// Without the tier, what is of some use in a sandbox runs there.
	holds(t, s.Run("ps").Message, "describes the sandbox", "does not serve that tier")
	s.Expect(s.Do(wire.Intent{Command: "journalctl"}), wire.StatusFailed, "serves tier host")
}
