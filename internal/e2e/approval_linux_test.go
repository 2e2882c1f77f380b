package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

const askingPolicy = `
rules:
  - {name: ask-first, decision: approve, reason: the test wants to be asked, match: {programs: [rev]}}
effects:
  - {name: protected, decision: deny, reason: it is protected, match: {paths: [prod.env]}}
  - {name: mass-delete, decision: approve, reason: it deletes many files, match: {changes: [deleted], more_than: 3}}
`

func hold(s *stacktest.Stack, id, command string) *client.Job {
	s.T.Helper()
	job := s.Submit(wire.Intent{ID: id, Command: command, Reason: "to see it \033[2Jreversed"})
	s.AwaitStatus(id, wire.StatusAwaitingApproval)
	return job
}

func TestApproveAndReject(t *testing.T) {
	s := start(t, stacktest.Options{Policy: askingPolicy, Config: "worker: {slots: 1}"})
	s.Sluice("operator", "add", "second")
	yes, no := hold(s, "yes", "echo 'a\033b' | rev"), hold(s, "no", "rev <<< x > f")
	s.Run("touch free")
	shown := s.Sluice("approvals")
	holds(t, shown, "| rev", "ask-first", "the test wants to be asked", "reversed")
	lacks(t, shown, "\033")
	equal(t, ids(t, s.Sluice("approvals", "--json")), "yes no")

	s.Sluice("approve", "yes", "--operator", "second")
	s.Sluice("reject", "no", "--note", "not today")
	result := s.Result(yes)
	equal(t, fmt.Sprint(result.Stdout, result.Tier, result.Rules), "b\033a\nhigh[ask-first]")
	s.Expect(s.Result(no), wire.StatusRejected, "operator admin: not today")
	holds(t, s.Sluice("show", "--json", "yes"), `"approver":"second"`, `"policy":"`)
	holds(t, s.Try("approve", "no").Stderr, "admin has already decided")
	equal(t, s.Read("f"), stacktest.Absent)

	for round := range 5 {
		id := fmt.Sprint("race", round)
		job, api, ctx := hold(s, id, "rev <<< x"), s.Operator(), s.Context()
		var won atomic.Int32
		var group sync.WaitGroup
		for _, verb := range []ops.Verb[ops.Ruling, wire.Result]{ops.Approve, ops.Reject, ops.Approve} {
			group.Go(func() {
				if _, err := api.Call(ctx, verb, ops.Ruling{Agent: "default", ID: id}); err == nil {
					won.Add(1)
				}
			})
		}
		group.Wait()
		s.Result(job)
		equal(t, won.Load(), 1)
	}
}

func TestApproveHere(t *testing.T) {
	s := start(t, stacktest.Options{Policy: askingPolicy})
	for answer, want := range map[string]string{"y\n": "0 ba\n", "\n": "126 "} {
		cmd := s.Command("run", "--approve-here", "--", "rev <<< ab")
		cmd.Stdin, cmd.SysProcAttr = strings.NewReader(answer), &syscall.SysProcAttr{Setsid: true}
		output := stacktest.Capture(t, cmd)
		holds(t, output.Stderr, "approve? [y/N]")
		equal(t, fmt.Sprint(output.Code, " ", output.Stdout), want)
	}
	cmd := s.Command("run", "--id", "unasked", "--", "rev <<< ab")
	cmd.Stdin = strings.NewReader("y\n")
	run := stacktest.Launch(t, cmd, "awaits approval")
	s.Sluice("reject", "unasked")
	equal(t, run.Wait(), 126)
	lacks(t, run.Output(), "approve?")
}

func TestRememberedApprovals(t *testing.T) {
	s := start(t, stacktest.Options{Policy: askingPolicy})
	s.Sluice("agent", "add", "other")
	job := hold(s, "first", "rev <<< a")
	s.Sluice("approve", "first", "--remember", "8h")
	s.Result(job)
	s.Run("rev <<< b")
	hold(s.AddWorkspace(t), "elsewhere", "rev <<< c").Close()
	equal(t, s.Try("run", "--no-wait", "--agent", "other", "--", "rev <<< d").Code, 126)

	s.Sluice("grant", "revoke", ids(t, s.Sluice("grant", "list", "--json")))
	job = hold(s, "again", "rev <<< e")
	s.Sluice("approve", "again", "--remember=1ms")
	s.Result(job)
	hold(s, "expired", "rev <<< f").Close()
	holds(t, s.Sluice("log", "--operations"), "grant", "revoke-grant")
}

func TestRulesOnEffects(t *testing.T) {
	s := start(t, stacktest.Options{Policy: askingPolicy})
	s.Bash("echo old > prod.env; touch f{1..9}; mkdir -p .git/hooks")
	s.Expect(s.Do(wire.Intent{Command: `touch beside; perl -e 'open F, ">", reverse("vne.dorp").""'`}), wire.StatusDenied, "it is protected")
	equal(t, s.Read("prod.env")+s.Read("beside"), "old\n"+stacktest.Absent)

	approved := hold(s, "approved", `perl -e 'unlink <f[1-4]>'; echo $RANDOM$RANDOM | tee once`)
	clashing, hook := hold(s, "clashing", "rm f[5-9]"), hold(s, "hook", "echo 'echo hi' > .git/hooks/pre-commit; chmod +x .git/hooks/*")
	s.Run("touch meanwhile")
	holds(t, s.Sluice("approvals"), "mass-delete", "4 deleted", "diff --git a/once", "git-code", "echo hi")
	equal(t, s.Read("f1"), "")

	s.Stop(syscall.SIGKILL)
	s.Write("f9", "by a person")
	s.Up()
	s.Sluice("approve", "approved")
	s.Sluice("approve", "clashing")
	s.Sluice("reject", "hook")
	equal(t, s.Expect(s.Result(approved), wire.StatusCompleted, "").Stdout, s.Read("once"))
	s.Expect(s.Result(clashing), wire.StatusConflict, "f9")
	s.Expect(s.Result(hook), wire.StatusRejected, "")
	equal(t, s.Bash("echo f*; ls .git/hooks"), "f5 f6 f7 f8 f9\n")

	// Approving a command does not approve what it then turns out to do.
	twice := hold(s, "twice", "rev <<< x; rm f*")
	s.Sluice("approve", "twice")
	stacktest.Eventually(t, "it asks again", func() bool { return strings.Count(steps(s, "twice"), "held") == 2 })
	holds(t, s.Try("approve", "twice").Stderr, "--request")
	s.Sluice("approve", "twice", "--request", fmt.Sprint(s.Call(ops.Approvals, ops.Name{})[0].Request))
	equal(t, s.Result(twice).ChangeTotals.Deleted, 5)
}

func TestWebhook(t *testing.T) {
	const secret = "a-key-for-this-test-only"
	var calls atomic.Int32
	notices := make(chan string, 8)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte(secret))
		fmt.Fprintf(mac, "%s.%s", r.Header.Get("Sluice-Timestamp"), body)
		if calls.Add(1) == 1 || r.Header.Get("Sluice-Signature") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		notices <- string(body)
	}))
	t.Cleanup(receiver.Close)
	t.Parallel()
	s := stacktest.New(t, stacktest.Options{Policy: askingPolicy, Config: "dispatcher: {webhook: {secret_file: key, url: '" + receiver.URL + "'}}"})
	s.Write("../key", secret+"\r\n")
	s.Up()
	hold(s, "waiting", "rev <<< "+token).Close()
	stacktest.Eventually(t, "the second call is on record", func() bool { return steps(s, "waiting") == "held announced" })
	notice := <-notices
	holds(t, notice, `"event":"awaiting_approval"`, `"id":"waiting"`, "rev <<< [redacted:")
	lacks(t, notice, token)
}

func TestPolicyApply(t *testing.T) {
	s := start(t, stacktest.Options{})
	s.Run("rev <<< a")
	version := decode[struct {
		Version string `json:"version"`
	}](t, s.Sluice("policy", "apply", "--json", s.Write("../good.yaml", askingPolicy))).Version
	holds(t, s.Try("policy", "apply", s.Write("../bad.yaml", "rules:\n  - name: x\n    decisoin: deny\n")).Stderr, "bad.yaml:3", "decision")
	s.Stop(syscall.SIGTERM)
	holds(t, s.Sluice("policy", "check", "rev"), "ask-first")
	s.Up()
	hold(s, "asked", "rev <<< a").Close()
	holds(t, s.Sluice("show", "asked"), version)
}

func TestRolesAndLimits(t *testing.T) {
	s := start(t, stacktest.Options{Policy: "agents: {hasty: {limits: {rate: 2, per: 1h}}, default: {limits: {concurrency: 1}}}"})
	as := func(agent, command string) wire.Result {
		return decode[wire.Result](t, s.Try("run", "--json", "--agent", agent, "--", command).Stdout)
	}
	for _, role := range []string{"read-only", "coder", "tester"} {
		s.Sluice("agent", "add", role, "--role", role)
	}
	holds(t, s.Try("agent", "add", "x", "--role", "wizard").Stderr, "no role")
	s.Expect(as("read-only", "touch f"), wire.StatusDenied, "read-only")
	s.Expect(as("coder", `printf 'test:\n\ttouch made\n' > Makefile`), wire.StatusCompleted, "")
	s.Expect(as("coder", "make test"), wire.StatusDenied, "coder")
	s.Expect(as("tester", "make test"), wire.StatusCompleted, "not applied")
	equal(t, s.Bash("ls"), "Makefile\n")

	s.Sluice("agent", "add", "hasty")
	for _, want := range []wire.Status{wire.StatusCompleted, wire.StatusCompleted, wire.StatusDenied} {
		s.Expect(as("hasty", "true"), want, "")
	}

	first, second := s.Submit(wire.Intent{ID: "first", Command: "sleep 60"}), s.Submit(wire.Intent{ID: "second", Command: "true"})
	s.AwaitStatus("first", wire.StatusRunning)
	s.Expect(as("coder", "true"), wire.StatusCompleted, "")
	equal(t, steps(s, "second"), "queued")
	s.Sluice("cancel", "first")
	s.Expect(s.Result(first), wire.StatusCancelled, "")
	s.Expect(s.Result(second), wire.StatusCompleted, "")
}

func TestIncident(t *testing.T) {
	s := start(t, stacktest.Options{Policy: askingPolicy})
	s.Sluice("agent", "add", "other")
	beside := s.AddWorkspace(t)
	for _, scope := range [][]string{{"--agent", "default"}, {"--workspace", "project"}, {}} {
		s.Sluice(append([]string{"pause", "--reason", "looking into it"}, scope...)...)
		job := s.Submit(wire.Intent{ID: client.NewID(), Command: "true"})
		if holds(t, s.Sluice("status"), "looking into it"); len(scope) > 0 {
			beside.Sluice("run", "--agent", "other", "--", "true")
		}
		holds(t, s.AwaitStatus(job.ID(), wire.StatusQueued).Message, "looking into it")
		s.Sluice(append([]string{"resume"}, scope...)...)
		s.Expect(s.Result(job), wire.StatusCompleted, "")
	}
	holds(t, s.Try("pause", "--agent", "defautt").Stderr, "no agent")

	damage := s.Run("touch damage")
	busy := func(round string) []string {
		s.Submit(wire.Intent{ID: "running" + round, Command: "touch f; sleep 60"}).Close()
		s.Submit(wire.Intent{ID: "queued" + round, Command: "touch g"}).Close()
		hold(s, "held"+round, "eval $UNKNOWN").Close()
		s.AwaitStatus("running"+round, wire.StatusRunning)
		return []string{"running" + round, "queued" + round, "held" + round}
	}
	jobs := busy("1")
	holds(t, s.Sluice("cancel", "--all"), "cancelled 3 jobs")

	remembered := hold(s, "remembered", "rev <<< x")
	s.Sluice("approve", "remembered", "--remember")
	s.Result(remembered)
	jobs = append(jobs, busy("2")...)
	conn := s.Conn("agents", "default")
	s.Sluice("agent", "revoke", "default")
	for _, id := range jobs {
		equal(t, decode[wire.Result](t, s.Sluice("show", "--json", id)).Status, wire.StatusCancelled)
	}
	stacktest.Eventually(t, "the agent is disconnected", func() bool { return !conn.IsConnected() })
	s.Sluice("pause")
	s.Sluice("workspace", "remove", "project", "--agents", "default")
	s.Sluice("undo", "--operator", "admin", "--since", damage.ID)
	equal(t, s.Sluice("grant", "list", "--json")+s.Bash("ls"), "")
	holds(t, s.Try("run", "--", "true").Stderr, "revoked")
	holds(t, s.Sluice("log", "--operations"), "pause", "resume", "cancel-all", "revoke-agent")
}
