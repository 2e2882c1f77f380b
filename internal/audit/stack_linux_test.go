package audit_test

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

const briefKeep = "worker: {warm: 0}\nundo: {max_age: 1s}\naudit: {keep: 1s}\n"

func logged(s *stacktest.Stack, flags ...string) (ids []string) {
	s.T.Helper()
	for line := range strings.Lines(s.Sluice(append([]string{"log", "--json"}, flags...)...)) {
		var job struct {
			ID string `json:"id"`
		}
		stacktest.Must(s.T, json.Unmarshal([]byte(line), &job))
		ids = append(ids, job.ID)
	}
	return ids
}

func expectLogged(t *testing.T, s *stacktest.Stack, want string, flags ...string) {
	t.Helper()
	if got := strings.Join(logged(s, flags...), " "); got != want {
		t.Errorf("log %v lists %q, want %q", flags, got, want)
	}
}

func expectText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in:\n%s", part, got)
		}
	}
}

func awaitMove(s *stacktest.Stack) {
	s.T.Helper()
	sealed := s.Call(ops.Seal, ops.None{}).Through
	stacktest.Eventually(s.T, "the records have left the ledger", func() bool {
		time.Sleep(200 * time.Millisecond)
		return s.Call(ops.AuditStatus, ops.None{}).Moved >= sealed
	})
}

func TestWhoDeletedThisFile(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"archive", "clickhouse"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			options, database := stacktest.Options{Config: briefKeep}, clickhousetest.NewDatabase()
			var server *clickhousetest.Server
			if store == "clickhouse" {
				server = clickhousetest.Start(t)
				options.Env = []string{"SLUICE_AUDIT_CLICKHOUSE_URL=" + server.URL(database)}
			}
			s := stacktest.Start(t, options)
			s.Bash("mkdir big && cd big && touch $(seq -f f%g 300) && cd .. && touch kept")
			const secret = "ghp_" + "0123456789abcdefghijABCDEFGHIJ012345"
			echo := s.Run("echo " + secret + " said; exit 0")
			if server != nil {
				server.Kill()
			}
			remove := s.Expect(s.Do(wire.Intent{Command: "rm -r big", Session: "tidy"}), wire.StatusCompleted, "")
			denied := s.Do(wire.Intent{Command: "sudo true"})
			expectLogged(t, s, remove.ID, "--path", "big/f99", "--change", "deleted")
			if server != nil {
				stacktest.Must(t, server.Restart())
			}
			awaitMove(s)

			if slices.Contains(remove.Changes, wire.Change{Path: "big/f99", Change: wire.Deleted}) {
				t.Fatal("the result lists the file, so this tests nothing")
			}
			expectLogged(t, s, remove.ID, "--path", filepath.Join(s.Workspace, "big/f99"), "--change", "deleted")
			expectLogged(t, s, "", "--path", "big/f301")
			expectLogged(t, s, remove.ID, "--session", "tidy")
			expectLogged(t, s, remove.ID, "--session", remove.Session)
			expectLogged(t, s, denied.ID, "--rule", "privilege")
			expectLogged(t, s, echo.ID, "--trace", echo.TraceID, "--command", "SAID")
			expectText(t, s.Try("log", "--path", "/elsewhere").Stderr, "in no workspace")
			expectText(t, s.Sluice("show", echo.ID), "completed", " said")
			expectText(t, s.Sluice("audit", "verify"), "the record is whole")

			export, key := s.Sluice("audit", "export"), s.Call(ops.AuditStatus, ops.None{}).Keys[0]
			if strings.Contains(export, secret) {
				t.Error("the export holds a secret")
			}
			if server != nil {
				row, err := server.Query(database, "SELECT agent, decision, worker, backend, exit_code, applied, deleted, length(change_paths), "+
					"policy != '', total_ms > 0, intent LIKE '%rm -r big%', trace_id FROM jobs WHERE id = '"+remove.ID+"'")
				if want := "default allow worker-1 native 0 1 300 300 1 1 1 " + remove.TraceID; err != nil || strings.ReplaceAll(row, "\t", " ") != want {
					t.Errorf("the row is %q (%v), want %q", row, err, want)
				}
				if charts := s.Call(ops.Charts, audit.ChartQuery{}); !slices.Equal(charts.Denials, []audit.Count{{Name: "privilege", Jobs: 1}}) {
					t.Errorf("%+v", charts)
				}
			}
			s.Stop(syscall.SIGTERM)
			expectText(t, s.Sluice("audit", "verify", "--key", key, s.Write("export", export)), "the record is whole")
			forged := s.Try("audit", "verify", "--key", key, s.Write("export", strings.Replace(export, "rm -r big", "ls -l big", 1)))
			if expectText(t, forged.Stdout, "edited: record", "job "+remove.ID+" of agent default"); forged.Code != 1 {
				t.Errorf("verify exits with %d", forged.Code)
			}
		})
	}
}

func TestAFullLedgerRefusesNewIntentsAndFinishesOldOnes(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{Config: "audit: {max_size: 20KiB}\n"})
	first := s.Run("echo first")
	s.Sluice("pause")
	waiting := s.Submit(wire.Intent{Command: "echo done > file # " + strings.Repeat("x", 30<<10)})
	stacktest.Eventually(t, "the ledger is full", func() bool { return s.Call(ops.AuditStatus, ops.None{}).Full })

	for _, flags := range [][]string{{"run"}, {"run", "--id", "chosen"}} {
		refused := s.Try(append(flags, "--", "touch never")...)
		if expectText(t, refused.Stderr, "the ledger is full"); refused.Code == 0 {
			t.Errorf("%v exits with 0", flags)
		}
	}
	expectText(t, s.Sluice("audit", "status"), "new intents are refused")
	s.Sluice("resume")
	s.Expect(s.Result(waiting), wire.StatusCompleted, "")
	again, err := s.Client(keyring.DefaultAgent).Run(s.Context(), wire.Intent{ID: first.ID, Command: "echo first"})
	if err != nil || again.TraceID != first.TraceID {
		t.Errorf("a repeated id gives %+v, %v", again, err)
	}

	s.Stop(syscall.SIGTERM)
	s.Write("../sluice.yaml", "")
	s.Up()
	if s.Run("true"); s.Read("never") != stacktest.Absent || s.Read("file") != "done\n" {
		t.Errorf("never is %q and file is %q", s.Read("never"), s.Read("file"))
	}
}

func TestAWaitingJobOutlastsTheLedgersKeep(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{Config: briefKeep})
	old := s.Run("echo old")
	waiting := s.Submit(wire.Intent{Command: "echo ran >> file", RiskLevel: wire.RiskHigh})
	s.AwaitStatus(waiting.ID(), wire.StatusAwaitingApproval)
	awaitMove(s)
	s.Stop(syscall.SIGKILL)
	s.Up()
	s.Sluice("approve", waiting.ID())
	s.AwaitStatus(waiting.ID(), wire.StatusCompleted)
	if expectLogged(t, s, waiting.ID()+" "+old.ID); s.Read("file") != "ran\n" {
		t.Errorf("the file holds %q", s.Read("file"))
	}
	expectADispatcherWithoutTheArchiveToFind(t, s, old)
}

func TestASuggestionIsAPatchThatReplayAgreesWith(t *testing.T) {
	testenv.Need(t, "git")
	t.Parallel()
	const rules = "version: 1\nrules:\n  - {name: careful, decision: approve, reason: it is new, match: {programs: [git]}}\n"
	s := stacktest.Start(t, stacktest.Options{Config: briefKeep, Policy: rules})
	decide := func(command, verb string) {
		job := s.Submit(wire.Intent{Command: command})
		s.AwaitStatus(job.ID(), wire.StatusAwaitingApproval)
		s.Sluice(verb, job.ID())
		s.Result(job)
	}
	for range 2 {
		decide("git version", "approve")
		decide("git gc", "reject")
	}
	// The last job waits for the first, and is judged with the variable that this leaves.
	s.Submit(wire.Intent{Command: "export TARGET=notes.txt; echo 1 > notes.txt; sleep 0.5", Session: "s"})
	s.Expect(s.Do(wire.Intent{Command: "echo 2 > $TARGET", Session: "s"}), wire.StatusCompleted, "")
	awaitMove(s)

	file := s.Write("policy.yaml", rules)
	expectText(t, s.Try("policy", "replay", file).Stderr, "0 of 6 decisions flip")
	expectText(t, s.Try("policy", "suggest").Stderr, "suggests no rule")
	patch := s.Sluice("policy", "suggest", "--min", "2")
	expectText(t, patch, "allow-git-version", "approved by admin: git version", "deny-git-gc", "rejected 2 times")
	if s.Sluice("policy", "show") != rules {
		t.Error("a suggestion was applied")
	}
	s.Bash("git apply " + s.Write("rules.patch", patch))
	text, err := os.ReadFile(file)
	stacktest.Must(t, err)
	s.Write("policy.yaml", string(text)+"effects:\n  - {name: notes, decision: deny, reason: no, match: {paths: [notes.txt]}}\n")
	expectText(t, s.Try("policy", "replay", file).Stderr, "6 of 6", "2 from approve to allow (was careful)", "2 from approve to deny (deny-git-gc)", "2 from allow to deny (notes)")
	expectText(t, s.Try("policy", "replay", "--since", "2099-01-01", file).Stderr, "0 of 0")
}

func expectADispatcherWithoutTheArchiveToFind(t *testing.T, s *stacktest.Stack, old wire.Result) {
	cmd := s.Exec(stacktest.Program(t, "dispatcher"), "--nats", s.Conn(keyring.Services, keyring.Dispatcher).ConnectedUrl())
	cmd.Env = append(cmd.Env, "SLUICE_AUDIT_ARCHIVE="+t.TempDir(), "SLUICE_AUDIT_MAX_SIZE=1GiB")
	stacktest.Launch(t, cmd, "")
	stacktest.Eventually(t, "the second dispatcher answers", func() bool { return s.Call(ops.AuditStatus, ops.None{}).LedgerLimit == 1<<30 })
	for range 12 { // NATS picks a dispatcher at random
		page, events := s.Call(ops.Log, ledger.Query{}), s.Call(ops.History, ops.Job{Agent: old.Agent, ID: old.ID})
		if len(page.Jobs) != 2 || page.Next != 0 || events[len(events)-1].Outcome.Stdout != "old\n" {
			t.Fatalf("%+v\n%+v", page, events)
		}
	}
	expectText(t, s.Sluice("audit", "verify"), "the record is whole")
}
