package hindsight

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// maxEvidence is how many jobs a suggestion cites for each verdict, the newest.
const maxEvidence = 5

// Verdict is what people made of a job.
type Verdict string

// The verdicts.
const (
	Approved Verdict = "approved"
	Rejected Verdict = "rejected"
	Undone   Verdict = "undone"
	// applied is the count that Undone is held against.
	applied Verdict = "applied"
)

// Evidence is one job that speaks for a suggestion.
type Evidence struct {
	ID       string    `json:"id"`
	Agent    string    `json:"agent"`
	Time     time.Time `json:"time"`
	Command  string    `json:"command"`
	Verdict  Verdict   `json:"verdict"`
	Operator string    `json:"operator,omitzero"`
}

// Suggestion is a rule to review.
type Suggestion struct {
	Name     string        `json:"name"`
	Decision wire.Decision `json:"decision"`
	// Why sums up all of the evidence, of which Evidence is the newest.
	Why      string     `json:"why"`
	Evidence []Evidence `json:"evidence"`
	// Rule is an item for the policy file's list of rules.
	Rule string `json:"rule"`
}

// tally counts the jobs of one kind of action that met one verdict.
type tally struct {
	jobs               int
	agents, workspaces map[string]bool
	newest             []Evidence
	// sample is the newest job's request, on which a suggestion is tried.
	sample policy.Request
}

// change is a job that an undo may yet take back.
type change struct {
	evidence  Evidence
	workspace string
	actions   []action
}

// Suggester proposes rules from what operators and agents did with jobs.
type Suggester struct {
	name, text string
	policy     *policy.Policy
	folders    Folders
	spy        spy
	tallies    map[action]map[Verdict]*tally
	changes    map[string]change
}

// NewSuggester proposes additions to a policy file. Empty text is the built-in policy.
func NewSuggester(name, text string, folders Folders) (*Suggester, error) {
	s := &Suggester{name: name, text: text, folders: folders, tallies: map[action]map[Verdict]*tally{}, changes: map[string]change{}}
	base, err := policy.Parse(name, []byte(cmp.Or(text, emptyPolicy)))
	if err != nil {
		return nil, err
	}
	s.policy = base.With(&s.spy)
	return s, nil
}

// spy is a rule that matches nothing, and keeps the commands that policy finds in an intent.
type spy struct{ commands []shell.Command }

func (*spy) Name() string { return "suggest" }

func (s *spy) Check(_ *policy.Request, c *shell.Command) []policy.Match {
	s.commands = append(s.commands, *c)
	return nil
}

// Add takes the next job.
func (s *Suggester) Add(job Job) {
	first, last := job.Decided, job.Last
	if last.Undoes != "" {
		s.addUndo(last)
		return
	}
	rejected := last.Status == wire.StatusRejected
	request, whole := job.request(s.folders)
	// A rejection speaks against a rule even if only a part of the job can be read.
	if !job.judged() || !whole && !rejected || !job.Approved && !rejected && !last.Applied() {
		return
	}
	s.spy.commands, request.Granted = s.spy.commands[:0], nil
	questions := questionsOf(s.policy.Judge(request), s.spy.commands)
	evidence := Evidence{ID: first.ID, Agent: first.Agent, Time: first.Submitted, Command: first.Summary, Operator: last.Approver}
	switch {
	case rejected && last.Outcome == nil:
		s.count(questions, Rejected, evidence, request)
	case rejected: // it was its changes that were refused, which speaks against allowing it, and no more
		s.count(questions, Undone, evidence, request)
	case job.Approved:
		s.count(questions, Approved, evidence, request)
	}
	if last.Applied() {
		edits := editsOf(s.spy.commands)
		s.count(edits, applied, evidence, request)
		s.changes[ledger.JobSubject(first.Agent, first.ID)] = change{evidence, first.Workspace, append(edits, questions...)}
	}
}

func (s *Suggester) addUndo(undo ledger.Event) {
	subject := ledger.JobSubject(undo.Agent, undo.Undoes)
	if undone, known := s.changes[subject]; known && undo.Applied() {
		delete(s.changes, subject)
		undone.evidence.Operator = ""
		s.count(undone.actions, Undone, undone.evidence, policy.Request{Workspace: undone.workspace})
	}
}

func (s *Suggester) count(actions []action, verdict Verdict, evidence Evidence, request policy.Request) {
	evidence.Verdict = verdict
	for _, a := range actions {
		if s.tallies[a] == nil {
			s.tallies[a] = map[Verdict]*tally{}
			for _, verdict := range []Verdict{Approved, Rejected, Undone, applied} {
				s.tallies[a][verdict] = &tally{agents: map[string]bool{}, workspaces: map[string]bool{}}
			}
		}
		t := s.tallies[a][verdict]
		t.jobs, t.sample, t.agents[evidence.Agent], t.workspaces[request.Workspace] = t.jobs+1, request, true, true
		t.newest = append(t.newest[max(0, len(t.newest)+1-maxEvidence):], evidence)
	}
}

// Suggestions returns the rules that at least this many jobs speak for. Each has been tried: the
// policy loads with it, and it changes the decision on a job of its kind.
func (s *Suggester) Suggestions(least int) ([]Suggestion, error) {
	var suggestions []Suggestion
	names, regretted := map[string]bool{}, s.regretted(least)
	for _, a := range slices.SortedFunc(maps.Keys(s.tallies), func(a, b action) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		t := s.tallies[a]
		var suggestion Suggestion
		var basis *tally
		switch approved, rejected, undone := t[Approved].jobs, t[Rejected].jobs, t[Undone].jobs; {
		case approved >= least && rejected+undone == 0:
			basis, suggestion.Decision = t[Approved], wire.Allow
			suggestion.Why = fmt.Sprintf("approved %d times, and never rejected or undone", approved)
		case rejected >= least && approved == 0:
			basis, suggestion.Decision = t[Rejected], wire.Deny
			suggestion.Why = fmt.Sprintf("rejected %d times, and never approved", rejected)
		case regretted[a]:
			basis, suggestion.Decision = t[Undone], wire.Approve
			suggestion.Why = fmt.Sprintf("undone %d of the %d times that it changed files", undone, t[applied].jobs)
			basis.sample = t[applied].sample
			basis.sample.Agent, basis.sample.Workspace = basis.newest[0].Agent, sorted(basis.workspaces)[0]
		default:
			continue
		}
		stem := a.ruleName(suggestion.Decision)
		suggestion.Name = stem
		for n := 2; names[suggestion.Name] || strings.Contains(s.text, suggestion.Name); n++ {
			suggestion.Name = fmt.Sprintf("%s-%d", stem, n)
		}
		suggestion.Evidence, suggestion.Rule = basis.newest, a.rule(suggestion, sorted(basis.agents), sorted(basis.workspaces))
		works, err := s.try(suggestion, a, basis.sample)
		if err != nil {
			return nil, err
		}
		if works {
			suggestions, names[suggestion.Name] = append(suggestions, suggestion), true
		}
	}
	return suggestions, nil
}

// regretted returns the edits that were mostly undone. One operand is named if it accounts for
// all of a program's undone jobs, or if the program's other jobs were mostly kept.
func (s *Suggester) regretted(least int) map[action]bool {
	found := map[action]bool{}
	for a, t := range s.tallies {
		if a.asker == "" && t[Undone].jobs >= least && 2*t[Undone].jobs >= t[applied].jobs {
			found[a] = true
		}
	}
	specific := slices.DeleteFunc(slices.Collect(maps.Keys(found)), func(a action) bool { return a == a.general() })
	for _, a := range specific {
		if s.tallies[a][Undone].jobs == s.tallies[a.general()][Undone].jobs {
			delete(found, a.general())
		}
	}
	for _, a := range specific {
		if found[a.general()] {
			delete(found, a)
		}
	}
	return found
}

func sorted(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }

func (s *Suggester) try(suggestion Suggestion, a action, sample policy.Request) (bool, error) {
	text, err := addRules(s.text, []Suggestion{suggestion})
	if err != nil {
		return false, err
	}
	draft, broken := policy.Parse(s.name, []byte(text))
	if broken != nil { // as when one of the file's own tests expects the old decision
		return false, nil
	}
	before, after := s.policy.Judge(sample), draft.Judge(sample)
	if suggestion.Decision != wire.Allow {
		return after.Decision == suggestion.Decision && before.Decision != after.Decision, nil
	}
	asks := func(j policy.Judgement) int {
		return len(slices.DeleteFunc(j.Findings, func(f policy.Finding) bool { return f.Rule != a.asker || f.Decision != wire.Approve }))
	}
	return after.Decision != wire.Deny && asks(after) < asks(before), nil
}
