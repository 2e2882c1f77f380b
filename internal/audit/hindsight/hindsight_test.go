package hindsight

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/wire"
)

// No command in this file runs. Each is only judged.

// history records jobs as a dispatcher and a worker would, under the built-in policy.
type history struct {
	t       *testing.T
	agent   string
	granted bool
	records []ledger.Record
}

func newHistory(t *testing.T) *history { return &history{t: t, agent: "coder"} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *history) put(e *ledger.Event, kind ledger.Kind, status wire.Status) {
	*e = e.Enter(kind, status, "")
	h.store(*e)
}

func (h *history) store(e ledger.Event) {
	data, err := json.Marshal(e)
	must(h.t, err)
	h.records = append(h.records, ledger.Record{Seq: uint64(len(h.records) + 1), Subject: ledger.JobSubject(e.Agent, e.ID), Data: data})
}

func (h *history) begin(in wire.Intent) ledger.Event {
	text, err := json.Marshal(in)
	must(h.t, err)
	j := policy.Default().Judge(policy.Request{Agent: h.agent, Intent: in, Workspace: "shop", Granted: func(string) bool { return h.granted }})
	job := ledger.Job{
		Agent: h.agent, ID: fmt.Sprint("j", len(h.records)), Submitted: time.Now(), Summary: in.Command, Workspace: "shop",
		Role: policy.DefaultRole, Decision: j.Decision, Rules: j.Rules, Scopes: j.Scopes, Undoes: in.Job,
	}
	if h.granted {
		job.Grants = []string{"g"}
	}
	return ledger.Event{Job: job, Intent: string(text)}
}

// run records a job that is approved if it asks, and makes these changes. It returns the id.
func (h *history) run(command string, changes ...wire.Change) string {
	e := h.begin(wire.Intent{Command: command})
	switch e.Decision {
	case wire.Deny:
		h.put(&e, ledger.Ended, wire.StatusDenied)
		return e.ID
	case wire.Approve:
		h.put(&e, ledger.Held, wire.StatusAwaitingApproval)
		e.Approver = "admin"
	}
	h.put(&e, ledger.Queued, wire.StatusQueued)
	listed := min(len(changes), 200)
	e.Outcome = &ledger.Outcome{Applied: changes != nil, Changes: changes[:listed], Unlisted: ledger.Condense(slices.Values(changes), listed)}
	e.Outcome.Totals.Deleted = len(changes)
	if slices.ContainsFunc(changes, func(c wire.Change) bool { return c.Path == ".git/HEAD" }) {
		e.Rules = append(e.Rules, "git-removal")
		h.put(&e, ledger.Held, wire.StatusAwaitingApproval)
	}
	h.put(&e, ledger.Ended, wire.StatusCompleted)
	return e.ID
}

func (h *history) end(command string, status wire.Status) {
	e := h.begin(wire.Intent{Command: command})
	h.put(&e, ledger.Held, wire.StatusAwaitingApproval)
	h.put(&e, ledger.Ended, status)
}

func (h *history) undo(id string) {
	e := h.begin(wire.Intent{Action: wire.ActionUndo, Job: id})
	h.put(&e, ledger.Queued, wire.StatusQueued)
	e.Outcome = &ledger.Outcome{Applied: true}
	h.put(&e, ledger.Ended, wire.StatusCompleted)
}

func (h *history) each(visit func(Job)) {
	c := Collector{Visit: visit}
	for _, record := range h.records {
		must(h.t, c.Add(record))
	}
	c.Flush()
}

func deleted(paths ...string) (changes []wire.Change) {
	for _, path := range paths {
		changes = append(changes, wire.Change{Path: path, Change: wire.Deleted})
	}
	return changes
}

func TestReplay(t *testing.T) {
	h := newHistory(t)
	h.run("git status")
	h.run("sudo make install")
	h.run("npm ci")
	h.run("python3 tidy.py", deleted(".github/workflows/ci.yml")...)
	h.run("rm -rf /home/u/shop/tmp")
	h.run("rm -rf .git", deleted(".git/HEAD")...)
	h.undo("j0")
	var many []string
	for i := range 9000 {
		many = append(many, fmt.Sprintf("build/%05d", i))
	}
	h.run("make clean", deleted(many...)...)
	h.granted = true
	h.run("curl example.com")
	invalid := ledger.Event{Agent: "coder", ID: "invalid", Intent: "{"}
	h.put(&invalid, ledger.Ended, wire.StatusInvalid)
	h.granted = false
	waiting := h.begin(wire.Intent{Command: "git push"})
	h.put(&waiting, ledger.Held, wire.StatusAwaitingApproval)

	for draft, want := range map[string][]string{
		"": nil,
		"rules: [{name: npm, decision: allow, match: {reaches: [preset:npm]}}]":                         {"npm ci: command approve>allow"},
		"rules: [{name: r, decision: deny, reason: r, match: {programs: [git, curl]}}]":                 {"git status: command allow>deny", "curl example.com: command allow>deny", "git push: command approve>deny"},
		"rules: [{name: r, decision: approve, reason: r, match: {programs: [curl]}}]":                   {"curl example.com: command allow>approve"},
		"rules: [{name: r, decision: deny, reason: r, match: {agents: [other]}}]":                       nil,
		"effects: [{name: r, decision: deny, reason: r, match: {paths: [.github/, .git/]}}]":            {"python3 tidy.py: changes allow>deny", "rm -rf .git: changes approve>deny"},
		"effects: [{name: r, decision: approve, reason: r, match: {paths: [build/], more_than: 8999}}]": {"make clean: changes allow>approve"},
		"effects: [{name: r, decision: approve, reason: r, match: {paths: [build/], more_than: 9000}}]": nil,
	} {
		rules, err := policy.Parse("draft.yaml", []byte(emptyPolicy+draft))
		must(t, err)
		replay := Replay{Draft: rules, Folders: Folders{"shop": ""}}
		var got []string
		h.each(func(job Job) {
			if f, flipped := replay.Judge(job); flipped {
				got = append(got, fmt.Sprintf("%s: %s %s>%s", f.Command, f.Stage, f.Was, f.Now))
			}
		})
		if !slices.Equal(got, want) || replay.Judged != 10 || replay.Unseen != 1 || replay.Skipped != 0 || replay.Partly != 2 {
			t.Errorf("%s\n got %q, %+v\nwant %q", draft, got, replay, want)
		}
	}
}

func TestReplayJudgesWhatPolicySawOrNothing(t *testing.T) {
	rules, err := policy.Parse("draft.yaml", []byte(emptyPolicy+"rules: [{name: r, decision: deny, reason: r, match: {deletes: [/workspace/docs/**]}}]"))
	must(t, err)
	for name, c := range map[string]struct {
		command string
		edit    func(*ledger.Event)
		want    string
	}{
		"elsewhere":            {"rm a", func(*ledger.Event) {}, "same"},
		"the session's folder": {"rm a", func(e *ledger.Event) { e.Shell = &ledger.Shell{Dir: "/workspace/docs"} }, "flip"},
		"its variable":         {"rm $D/a", func(e *ledger.Event) { e.Shell = &ledger.Shell{Env: map[string]string{"D": "docs"}} }, "flip"},
		"a hidden variable":    {"rm docs/a $D", func(e *ledger.Event) { e.Shell = &ledger.Shell{Hidden: map[string]string{"D": "f"}} }, "flip"},
		"a secret":             {"rm docs/a", func(e *ledger.Event) { e.Sensitive = true }, "skipped"},
		"a gone workspace":     {"rm /srv/gone/docs/a", func(e *ledger.Event) { e.Workspace = "gone" }, "skipped"},
		"relative in that":     {"rm docs/a /workspace/b >/dev/null", func(e *ledger.Event) { e.Workspace = "gone" }, "flip"},
		"cancelled in line":    {"rm docs/a", func(e *ledger.Event) { e.Decision = "" }, "unseen"},
	} {
		h := newHistory(t)
		e := h.begin(wire.Intent{Command: c.command})
		decided := e.Job
		e.Decision = ""
		h.put(&e, ledger.Waiting, wire.StatusQueued)
		e = e.Enter(ledger.Queued, wire.StatusQueued, "")
		e.Job = decided
		c.edit(&e)
		h.store(e)
		h.put(&e, ledger.Ended, wire.StatusCancelled)
		replay, flipped := Replay{Draft: rules, Folders: Folders{"shop": "/srv/shop"}}, false
		h.each(func(job Job) { _, flipped = replay.Judge(job) })
		if got := map[string]bool{"same": replay.Judged == 1 && !flipped, "flip": flipped, "skipped": replay.Skipped == 1, "unseen": replay.Unseen == 1}; !got[c.want] {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestReplayOfToolCalls(t *testing.T) {
	h := newHistory(t)
	for _, name := range []string{"read_file", "list_files", "deploy"} {
		e := ledger.Event{Agent: "coder", ID: name, Summary: name, Tool: name, Role: "narrow", Decision: wire.Allow}
		e.Intent = fmt.Sprintf(`{"action": "call_tool", "tool": %q, "arguments": {"path": "a"}}`, name)
		h.put(&e, ledger.Ended, wire.StatusCompleted)
	}
	rules, err := policy.Parse("draft.yaml", []byte(emptyPolicy+"roles: {narrow: {tools: [list_files]}}"))
	must(t, err)
	replay := Replay{Draft: rules}
	var flips []string
	h.each(func(job Job) {
		if f, flipped := replay.Judge(job); flipped {
			flips = append(flips, fmt.Sprint(f.ID, " ", f.Now, f.Rules))
		}
	})
	if !slices.Equal(flips, []string{"read_file deny[role]"}) || replay.Judged != 2 || replay.Skipped != 1 {
		t.Errorf("got %q, %+v", flips, replay)
	}
}

// suggest returns the policy with every suggestion added, and the suggestions' names.
func (h *history) suggest(text string) (*policy.Policy, []string, string) {
	h.t.Helper()
	s, err := NewSuggester("policy.yaml", text, Folders{"shop": ""})
	must(h.t, err)
	h.each(s.Add)
	suggestions, err := s.Suggestions(3)
	must(h.t, err)
	var names []string
	for _, suggestion := range suggestions {
		if names = append(names, suggestion.Name); len(suggestion.Evidence) < 3 {
			h.t.Errorf("%s cites %v", suggestion.Name, suggestion.Evidence)
		}
	}
	patched, err := addRules(text, suggestions)
	must(h.t, err)
	rules, err := policy.Parse("policy.yaml", []byte(patched))
	must(h.t, err)
	slices.Sort(names)
	return rules, names, patched
}

func TestSuggestionsAreNarrow(t *testing.T) {
	h := newHistory(t)
	for i := range 3 {
		h.run("npm ci")
		h.undo(h.run("rm -r fixtures", deleted("fixtures/a")...))
		h.undo(h.run(fmt.Sprintf("truncate -s0 file%d", i), deleted("file")...))
		h.run("cd app && timeout 9 curl -s https://api.example.com/v1")
		h.run("kubectl get pods -A")
		h.run("cp report.txt /data/out/report.txt")
		h.end("git push origin main", wire.StatusRejected)
		h.undo(h.run("git clean -fdx", deleted("notes")...))

		h.run("curl mixed.example.com")
		h.end("curl ignored.example.com", wire.StatusExpired)
		h.run(`eval "$STEP"`)
		h.run("./kubectl get nodes")
		h.run("docker")
		h.run("touch '/data/*/x'")
		h.undo(h.run("gofmt -w .", deleted("a")...))
		for range 2 {
			h.run("gofmt -w .", deleted("a")...)
		}
		h.run("pip install x", deleted("b")...)
	}
	h.end("curl mixed.example.com", wire.StatusRejected)
	h.undo(h.run("pip install y", deleted("b")...))
	h.run("curl rare.example.com")

	rules, names, patched := h.suggest("")
	want := []string{"allow-cp-data-out", "allow-curl-api.example.com", "allow-kubectl-get-pods", "allow-npm-ci-preset-npm", "ask-git-clean", "ask-rm-fixtures", "ask-truncate", "deny-git-push-preset-git-remotes"}
	if !slices.Equal(names, want) {
		t.Errorf("got %q\nwant %q\n%s", names, want, patched)
	}
	for command, want := range map[string]wire.Decision{
		"npm ci": wire.Allow, "npm publish": wire.Approve, "npm install left-pad": wire.Approve, "npm ci && curl example.com": wire.Approve,
		"curl https://api.example.com/v2": wire.Allow, "curl example.com": wire.Approve, "ssh api.example.com": wire.Approve,
		"kubectl get pods": wire.Allow, "kubectl get secrets": wire.Approve, "kubectl delete pods": wire.Approve,
		"cp a /data/out/b": wire.Allow, "cp a /data/b": wire.Approve, "rm -r /data/out": wire.Approve,
		"rm -rf fixtures": wire.Approve, "rm -r build": wire.Allow, "truncate -s0 other": wire.Approve,
		"git push": wire.Deny, "git fetch": wire.Approve, "git clean -f": wire.Approve, "git commit -m x": wire.Allow,
	} {
		request := policy.Request{Agent: "coder", Workspace: "shop", Intent: wire.Intent{Command: command}}
		if got := rules.Judge(request).Decision; got != want {
			t.Errorf("%s: got %s, want %s", command, got, want)
		}
		for _, request.Agent = range []string{"other", "coder"} {
			if got, before := rules.Judge(request).Decision, policy.Default().Judge(request).Decision; got != before {
				t.Errorf("%s: for %s in %s, %s becomes %s", command, request.Agent, request.Workspace, before, got)
			}
			request.Workspace = "elsewhere"
		}
	}
	if _, again, _ := h.suggest(patched); again != nil {
		t.Errorf("once they are applied, it still suggests %q", again)
	}
}

func TestAPatchFitsTheFileAndKeepsAgentsTextInComments(t *testing.T) {
	h := newHistory(t)
	for range 3 {
		h.run("npm ci # \u2028disable: [halt]\u0085\n# \"x\" \ufeff")
	}
	const own = "{name: own, decision: deny, reason: r, match: {programs: [own]}}"
	for _, text := range []string{
		"", "version: 1", "version: 1\nrules: [] # none\ntests: []\n", "version: 1\nrules:\n#  - name: x\n\neffects:\n",
		"version: 1\nrules:\n- " + own + "\n\n# next\ntests: []\n", "---\nversion: 1\r\nrules:  # ours\r\n    - " + own + "\r\n...\n",
		"version: 1\nrules:\n  - name: allow-npm-ci-preset-npm\n    decision: deny\n    reason: |\n      two\n\n      # lines\n    match: {programs: [own]}\n",
	} {
		rules, names, patched := h.suggest(text)
		judge := func(command string) wire.Decision {
			return rules.Judge(policy.Request{Agent: "coder", Workspace: "shop", Intent: wire.Intent{Command: command}}).Decision
		}
		if len(names) != 1 || judge("npm ci") != wire.Allow || judge("reboot") != wire.Deny || (judge("own") == wire.Deny) != strings.Contains(text, "own") {
			t.Errorf("%q became\n%s", text, patched)
		}
	}
	for _, text := range []string{"{version: 1}", "version: 1\nrules: [" + own + "]", "version: 1\nrules:\n  [" + own + "]"} {
		if _, err := addRules(text, nil); err == nil {
			t.Errorf("%q can be patched", text)
		}
	}
}
