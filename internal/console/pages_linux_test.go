package console_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

// loginLink returns the console's address, and a link that logs an operator in.
func loginLink(s *stacktest.Stack, operator string) (base, link string) {
	s.T.Helper()
	link = strings.TrimSpace(s.Sluice("console", "--operator", operator))
	base, _, _ = strings.Cut(link, "/login")
	return base, link
}

func (b *browser) logIn(s *stacktest.Stack, operator string) (base string) {
	b.t.Helper()
	base, link := loginLink(s, operator)
	b.open(link)
	b.awaitText(".who", operator)
	return base
}

// hold submits a job that policy holds for approval before it runs.
func hold(s *stacktest.Stack, in wire.Intent) string {
	s.T.Helper()
	in.RiskLevel = wire.RiskHigh
	id := s.Submit(in).ID()
	s.AwaitStatus(id, wire.StatusAwaitingApproval)
	return id
}

func hasOperation(s *stacktest.Stack, operator, action string) bool {
	return slices.ContainsFunc(s.Call(ops.Operations, ledger.Query{}), func(op ledger.Operation) bool {
		return op.Operator == operator && op.Action == action
	})
}

func testApprovalsInABrowser(t *testing.T, s *stacktest.Stack) {
	b := startBrowser(t)
	s.Bash("git init -q")
	s.Sluice("operator", "add", "oncall")
	base := b.logIn(s, "oncall")
	b.awaitText("main", "No jobs yet")
	b.photograph("no-jobs")
	b.click(`#nav [href="/approvals"]`)
	b.awaitText("main", "Nothing awaits approval")

	// A request appears by itself. Enter in the note decides nothing, and neither does another site.
	id := hold(s, wire.Intent{Command: `printf 'echo checked\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`,
		Env: map[string]string{"MODE": "fast"}, Stdin: "some input", Reason: "add a check"})
	b.awaitText("#command", "chmod +x .git/hooks/pre-commit")
	for _, want := range []string{"MODE=fast", "some input", "add a check", "high-risk", filepath.Base(s.Workspace)} {
		b.awaitText("article", want)
	}
	b.await(`document.title.startsWith("(1) ") && !document.querySelector("#redacted")`)
	page := b.eval[string](`location.href`)
	request := b.eval[string](`document.querySelector("[name=request]").value`)
	b.await(`!document.querySelector("[value=reject]").disabled`)
	b.click("[name=note]")
	b.press("x\r")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, `<form method=post action="%s"><input name=request value=%s><button name=verb value=approve>Go</button></form>`, html.EscapeString(page), request)
	}))
	defer other.Close()
	b.open(other.URL)
	b.click("button")
	b.awaitText("body", "cross-origin request")
	s.AwaitStatus(id, wire.StatusAwaitingApproval)

	// Once it has run, its changes wait in turn, with their patch.
	b.open(page)
	b.click("[value=approve]")
	b.awaitText(".diff .add", "+echo checked")
	b.awaitText(".file summary", ".git/hooks/pre-commit")
	if s.Read(".git/hooks/pre-commit") != stacktest.Absent {
		t.Fatal("the first approval applied the changes")
	}
	b.click("[value=approve]")
	s.AwaitStatus(id, wire.StatusCompleted)
	if got := s.Read(".git/hooks/pre-commit"); got != "echo checked\n" {
		t.Errorf("the hook holds %q", got)
	}
	b.open(base + "/jobs/default/" + id)
	b.awaitText("#approver", "oncall")

	// By keyboard alone, with a secret in the command.
	token := "ghp_" + strings.Repeat("aB3dE6gH9", 4)
	id = hold(s, wire.Intent{Command: "echo " + token + " > leaked"})
	b.open(base)
	b.awaitText("#redacted", "hidden")
	b.awaitText("#command mark", "github-token")
	if strings.Contains(b.eval[string](`document.documentElement.outerHTML`), token) {
		t.Error("the page holds the secret")
	}
	b.await(`!document.querySelector("[value=reject]").disabled`)
	for tabs := 0; !b.eval[bool](`document.activeElement.name == "note"`); tabs++ {
		if b.press("\t"); tabs > 30 {
			t.Fatal("Tab does not reach the note")
		}
	}
	b.press("just no\t\r")
	s.Expect(s.AwaitStatus(id, wire.StatusRejected), wire.StatusRejected, "rejected by operator oncall: just no")
	b.awaitText(".toast", "Rejected")

	// An open page notices that its operator has been revoked.
	s.Sluice("operator", "revoke", "oncall")
	b.awaitText("h1", "Log in")
	b.photograph("login")
}

func TestJobsAndFleetInABrowser(t *testing.T) {
	t.Parallel()
	s, b := stacktest.Start(t, stacktest.Options{}), startBrowser(t)
	s.Write("notes.txt", "one\ntwo\n")
	base := b.logIn(s, "admin")
	edit := s.Run("sed -i s/two/three/ notes.txt; echo edited; echo careful >&2")
	s.Expect(s.Do(wire.Intent{Command: "sudo true"}), wire.StatusDenied, "")
	b.await(`document.querySelectorAll("#jobs [data-row]").length == 2`)

	b.press("/NOTES.txt\r")
	b.await(`location.search.includes("NOTES") && document.querySelectorAll("#jobs [data-row]").length == 1`)
	b.press("j\r")
	b.awaitText("h1", edit.ID)
	for selector, want := range map[string]string{
		"#output": "stdout\nedited\n", "#output h3:last-of-type + pre": "careful", "#timeline": "on worker " + stacktest.Worker,
		".paths": "notes.txt", ".diff .remove": "2\t\t-two", ".diff .add": "2\t+three",
	} {
		b.awaitText(selector, want)
	}
	b.click("#undo")
	b.photograph("undo")
	b.click("#confirm .primary")
	b.awaitText("#command", "undo "+edit.ID)
	b.awaitText(".heading .pill", "completed")
	b.awaitText("#asker", "admin")
	if got := s.Read("notes.txt"); got != "one\ntwo\n" || !hasOperation(s, "admin", "undo") {
		t.Errorf("after the undo the file holds %q, or the ledger does not name the operator", got)
	}

	running := s.Submit(wire.Intent{Command: "echo '<b>so far</b>'; sleep 300", Timeout: 400})
	s.AwaitStatus(running.ID(), wire.StatusRunning)
	b.open(base + "/jobs/default/" + running.ID())
	b.awaitText("#tail", "<b>so far</b>")
	b.click("#cancel")
	s.Expect(s.Result(running), wire.StatusCancelled, "by operator admin")

	b.open(base + "/fleet")
	b.awaitText("#fleet", stacktest.Worker)
	b.click("#pause [name=reason]")
	b.press("looking into it\r")
	b.awaitText("#paused", "the fleet")
	queued := s.Submit(wire.Intent{Command: "true"})
	b.await(`document.querySelector("#queued").innerText.startsWith("1 ")`)
	s.Expect(s.AwaitStatus(queued.ID(), wire.StatusQueued), wire.StatusQueued, "looking into it")
	b.click("#resume-fleet")
	s.Expect(s.Result(queued), wire.StatusCompleted, "")

	b.open(base + "/charts")
	b.awaitText("main", "Charts need ClickHouse")
	b.photograph("no-clickhouse")
	const background = `getComputedStyle(document.body).backgroundColor`
	light := b.eval[string](background)
	b.click("#theme")
	b.open(base + "/fleet")
	b.await(background+` != %q`, light)

	// The page says when Sluice is down, and its login outlasts a restart.
	s.Stop(syscall.SIGTERM)
	b.await(`!document.querySelector("#offline").hidden`)
	s.Up()
	b.await(`document.querySelector("#offline").hidden`)
	b.click(`[aria-label="Log out"]`)
	b.awaitText("h1", "Log in")
	b.open(base + "/jobs")
	b.awaitText("h1", "Log in")
}
