// Package hindsight judges recorded jobs again: under a draft policy, and to propose rules. It runs nothing.
package hindsight

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/wire"
)

// ruleMarker is the dispatcher's own check, which no policy can change.
const ruleMarker = "marker"

// Job is what the record says of one job.
type Job struct {
	First, Last ledger.Event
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

// request returns what policy was asked of the job, unless it was never asked.
func (j Job) request(folders Folders) (policy.Request, bool) {
	first := j.First
	in, _ := first.Sent()
	judged := first.Decision != "" && !slices.Contains(first.Rules, ruleMarker) && (in.Command != "" || in.Action != "")
	judged = judged && in.Action != wire.ActionCallTool // the record lacks what such a tool was given
	return policy.Request{
		Agent: first.Agent, Role: first.Role, Intent: in, Workspace: first.Workspace, WorkspacePath: folders[first.Workspace],
		Target: cmp.Or(first.Worker, in.Target), Time: first.Time,
		// Remembered approvals stand, for the rules that they answered then.
		Granted: func(scope string) bool {
			rule, _, _ := strings.Cut(scope, " ")
			if len(first.Grants) == 0 || !slices.Contains(first.Rules, rule) {
				return false
			}
			return first.Decision != wire.Approve || first.Scopes != nil && !slices.Contains(first.Scopes, scope)
		},
	}, judged
}
