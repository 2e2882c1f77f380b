package hindsight

import (
	"io"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

// Stage is one of the two times that policy judges a job.
type Stage string

// The stages.
const (
	OnCommand Stage = "command"
	OnChanges Stage = "changes"
)

// contentRules read files, and the record holds only their names.
var contentRules = []string{"git-code", "git-removal"}

// Flip is a decision that a draft policy would make otherwise.
type Flip struct {
	ID      string        `json:"id"`
	Agent   string        `json:"agent"`
	Time    time.Time     `json:"time"`
	Command string        `json:"command"`
	Stage   Stage         `json:"stage"`
	Was     wire.Decision `json:"was"`
	Now     wire.Decision `json:"now"`
	// WasRules and Rules are all that matched, then and under the draft.
	WasRules []string `json:"was_rules"`
	Rules    []string `json:"rules"`
	Message  string   `json:"message"`
}

// Replay judges jobs under a draft policy.
type Replay struct {
	Draft   *policy.Policy
	Folders Folders
	// Judged counts the jobs judged again. Unseen counts those that policy never saw, such as
	// invalid ones, Skipped those of which the record lacks something that it saw, and Partly
	// those whose changes the record does not tell enough of.
	Judged, Unseen, Skipped, Partly int
}

// Judge returns how the draft would decide on the job, if that differs from the record.
func (r *Replay) Judge(job Job) (Flip, bool) {
	if !job.judged() {
		r.Unseen++
		return Flip{}, false
	}
	request, whole := job.request(r.Folders)
	if !whole {
		r.Skipped++
		return Flip{}, false
	}
	r.Judged++
	first := job.Decided
	now := r.Draft.Judge(request)
	if called, builtIn := tool.Builtin(first.Tool); builtIn && !r.Draft.MayCall(first.Role, called) {
		now.Decision, now.Rules, now.Message = wire.Deny, []string{policy.RuleRole}, "the role does not have the tool "+first.Tool
	}
	flip := Flip{first.ID, first.Agent, first.Submitted, first.Summary, OnCommand, first.Decision, now.Decision, first.Rules, now.Rules, now.Message}
	if flip.Was != flip.Now {
		return flip, true
	}
	last := job.Last
	flip.Stage, flip.WasRules = OnChanges, last.Rules[min(len(first.Rules), len(last.Rules)):]
	switch {
	case last.Outcome == nil || request.Intent.Action == wire.ActionUndo:
		return Flip{}, false
	case job.ChangesHeld:
		flip.Was = wire.Approve
	case last.Status == wire.StatusDenied:
		flip.Was = wire.Deny
	case last.Applied():
		flip.Was = wire.Allow
	default: // its changes were not to be applied, so they were not judged
		return Flip{}, false
	}
	request.Granted, request.Time, request.Target = nil, last.Time, last.Worker
	changes, exact := changesOf(last)
	unread := func(string) (io.ReadCloser, error) { return nil, fs.ErrNotExist }
	now = r.Draft.JudgeEffects(request, policy.Effects{Changes: changes, Totals: last.Outcome.Totals, Before: unread, After: unread})
	flip.Now, flip.Rules, flip.Message = wire.Allow, nil, now.Message
	for _, finding := range slices.Backward(now.Findings) { // the strictest is first
		if !slices.Contains(contentRules, finding.Rule) {
			flip.Now, flip.Rules = finding.Decision, slices.Compact(slices.Insert(flip.Rules, 0, finding.Rule))
		}
	}
	byContent := slices.ContainsFunc(flip.WasRules, func(rule string) bool { return slices.Contains(contentRules, rule) })
	if byContent && flip.Now == wire.Allow {
		flip.Now = wire.Approve
	}
	if byContent || !exact {
		r.Partly++
	}
	return flip, flip.Was != flip.Now
}

// changesOf returns as many changes as the job made. Where the record has only "folder/**", that
// is repeated, so that rules which count still can.
func changesOf(e ledger.Event) (changes iter.Seq[wire.Change], exact bool) {
	totals, listed := e.Outcome.Totals, e.AllChanges()
	lacking := map[wire.ChangeKind]int{wire.Added: totals.Added, wire.Modified: totals.Modified, wire.Deleted: totals.Deleted}
	folders := map[wire.ChangeKind][]wire.Change{}
	for _, change := range listed {
		if lacking[change.Change]--; strings.HasSuffix(change.Path, ledger.Many) {
			folders[change.Change] = append(folders[change.Change], change)
		}
	}
	return func(yield func(wire.Change) bool) {
		for _, change := range listed {
			if !yield(change) {
				return
			}
		}
		for kind, among := range folders {
			for i := range lacking[kind] {
				if !yield(among[i%len(among)]) {
					return
				}
			}
		}
	}, len(folders) == 0
}
