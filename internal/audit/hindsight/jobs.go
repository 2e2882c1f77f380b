// Package hindsight judges recorded jobs again: under a draft policy, and to propose rules. It runs nothing.
package hindsight

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/wire"
)

// ruleMarker is the dispatcher's own check, which no policy can change.
const ruleMarker = "marker"

// Job is what the record says of one job.
type Job struct {
	// Decided is the event with the decision. It is First unless the job waited in its session.
	First, Decided, Last ledger.Event
	// Approved is set if an operator let the command run, and ChangesHeld if its changes then awaited one.
	Approved, ChangesHeld bool
}

// Collector puts events together into jobs. It holds only those that have not ended.
type Collector struct {
	// Visit is called with each job as it ends.
	Visit func(Job)
	open  map[string]*Job
}

// Add takes the next record.
func (c *Collector) Add(r ledger.Record) error {
	event, err := r.Event()
	if c.open == nil {
		c.open = map[string]*Job{}
	}
	if event.Step == 1 {
		c.open[r.Subject] = &Job{First: event}
	}
	job := c.open[r.Subject]
	if job == nil || event.Step == 0 {
		return err
	}
	if event.Step == 1 || job.Last.Kind == ledger.Waiting {
		job.Decided = event
	}
	job.Last = event
	job.Approved = job.Approved || event.Kind == ledger.Queued && event.Approver != "" && event.Outcome == nil
	job.ChangesHeld = job.ChangesHeld || event.Kind == ledger.Held && event.Outcome != nil
	if event.Status.Final() {
		delete(c.open, r.Subject)
		c.Visit(*job)
	}
	return nil
}

// Flush visits the jobs that have not ended.
func (c *Collector) Flush() {
	for _, job := range slices.SortedFunc(maps.Values(c.open), func(a, b *Job) int { return cmp.Compare(a.First.Revision, b.First.Revision) }) {
		c.Visit(*job)
	}
	clear(c.open)
}

// Folders maps a workspace's name to its folder, which commands may name in place of /workspace.
type Folders map[string]string

// judged reports whether policy was asked about the job.
func (j Job) judged() bool {
	return j.Decided.Decision != "" && !slices.Contains(j.Decided.Rules, ruleMarker)
}

var absolutePath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|[\s='"<>])/[^/\s]`) })

// request returns what policy was asked of a job that it judged, and whether the record tells all of that.
func (j Job) request(folders Folders) (request policy.Request, whole bool) {
	decided := j.Decided
	in, _ := j.First.Sent()
	in, unknown := decided.Shell.Start(in)
	folder, served := folders[decided.Workspace]
	whole = !decided.Sensitive && in.Action != wire.ActionCallTool && (in.Command != "" || in.Action == wire.ActionUndo)
	if !served && decided.Workspace != "" { // any absolute path may have been the workspace's own
		text := strings.NewReplacer("/workspace", ".", "/dev/", "").Replace(in.WorkingDir + " " + in.Command)
		whole = whole && !absolutePath().MatchString(text)
	}
	return policy.Request{
		Agent: decided.Agent, Role: decided.Role, Intent: in, Workspace: decided.Workspace, WorkspacePath: folder,
		Target: cmp.Or(decided.Worker, in.Target), Time: decided.Time, UnknownEnv: unknown, ByOperator: decided.Operator != "",
		// Remembered approvals stand, for the rules that they answered then.
		Granted: func(scope string) bool {
			rule, _, _ := strings.Cut(scope, " ")
			if len(decided.Grants) == 0 || !slices.Contains(decided.Rules, rule) {
				return false
			}
			return decided.Decision != wire.Approve || decided.Scopes != nil && !slices.Contains(decided.Scopes, scope)
		},
	}, whole
}
