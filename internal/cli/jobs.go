package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// shownJob is a result with what the ledger adds for operators.
type shownJob struct {
	wire.Result
	Command  string `json:"command,omitzero"`
	Intent   string `json:"intent,omitzero"`
	Policy   string `json:"policy,omitzero"`
	Approver string `json:"approver,omitzero"`
	outside
}

func newShowCommand(g *globals) *cobra.Command {
	var events, hostOutput bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a job's result, or its present status",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if hostOutput {
				return g.printHostOutput(cmd, args[0])
			}
			job, history, err := g.fetchJob(cmd.Context(), args[0], events)
			switch {
			case err != nil:
				return err
			case events:
				return g.table(cmd, history, "TIME STEP STATUS WORKER APPROVER MESSAGE", func(e ledger.Event) []any {
					return []any{e.Time, e.Kind, e.Status, e.Worker, e.Approver, e.Message}
				})
			case g.json:
				return g.printJSON(cmd, job)
			}
			printJob(cmd.OutOrStdout(), job)
			return nil
		},
	}
	cmd.Flags().BoolVar(&events, "events", false, "list the job's events in the ledger")
	cmd.Flags().BoolVar(&hostOutput, "host-output", false, "print all that its programs on the host wrote (operators only)")
	return cmd
}

func (g *globals) fetchJob(ctx context.Context, id string, needHistory bool) (job shownJob, history []ledger.Event, err error) {
	if !g.isOperator() && !needHistory {
		c, err := g.agentClient(ctx)
		if err == nil {
			job.Result, err = c.Get(ctx, id)
		}
		return job, nil, err
	}
	if history, err = g.call(ctx, ops.History, ops.Job{Agent: g.agent, ID: id}); err != nil {
		return job, nil, err
	}
	last := history[len(history)-1]
	return shownJob{last.Result(), last.Summary, history[0].Intent, last.Policy, last.Approver, outsideOf(last)}, history, nil
}

func printJob(w io.Writer, job shownJob) {
	var duration string
	if job.ExitCode != nil {
		duration = fmt.Sprintf("%d ms", job.DurationMS)
	}
	fields(w, "job", job.ID, "agent", job.Agent, "command", job.Command, "status", job.Status, "exit code", job.ExitCode,
		"message", job.Message, "tier", job.Tier, "worker", job.Worker, "workspace", job.Workspace, "rules", job.Rules,
		"policy", job.Policy, "approver", job.Approver, "duration", duration, "trace", job.TraceID)
	if job.Status == wire.StatusInvalid {
		printBlock(w, "intent", job.Intent)
	}
	job.print(w)
	printChanges(w, job.Result)
	printBlock(w, "stdout", job.Stdout)
	printBlock(w, "stderr", job.Stderr)
}

// printBlock indents untrusted text, so that none of its lines can pass for one of Sluice's.
func printBlock(w io.Writer, title, text string) {
	if text == "" {
		return
	}
	fmt.Fprintf(w, "%s:\n", title)
	for line := range strings.Lines(textsafe.Block(text)) {
		fmt.Fprintf(w, "  | %s\n", strings.TrimSuffix(line, "\n"))
	}
}

// summarise tells people a job's id and what it changed.
func (g *globals) summarise(cmd *cobra.Command, label string, result wire.Result) {
	if !g.json {
		fields(cmd.OutOrStdout(), label, result.ID)
		printChanges(cmd.OutOrStdout(), result)
	}
}

func printChanges(w io.Writer, result wire.Result) {
	totals := result.ChangeTotals
	total := totals.Added + totals.Modified + totals.Deleted
	if total == 0 {
		return
	}
	state := map[bool]string{true: "applied", false: "not applied"}[result.Applied]
	fmt.Fprintf(w, "changes (%s): %d added, %d modified, %d deleted\n", state, totals.Added, totals.Modified, totals.Deleted)
	for _, change := range result.Changes {
		fmt.Fprintf(w, "  %-9s %s\n", change.Change, textsafe.Visible(change.Path))
	}
	if more := total - len(result.Changes); more > 0 {
		fmt.Fprintf(w, "  and %d more\n", more)
	}
}

func newDiffCommand(g *globals) *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:     "diff ID",
		Short:   "Print a job's changes as a patch",
		Example: "  sluice diff --raw ID | git apply    # take the changes of a dry run or a conflict",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			out := cmd.OutOrStdout()
			if file, ok := out.(*os.File); !g.json && (!ok || !term.IsTerminal(int(file.Fd()))) {
				return g.copyDiff(cmd.Context(), out, ops.Job{Agent: g.agent, ID: args[0]}, raw)
			}
			var patch bytes.Buffer
			if err := g.copyDiff(cmd.Context(), &patch, ops.Job{Agent: g.agent, ID: args[0]}, raw); err != nil {
				return err
			}
			if exact := wire.OutputFrame("", patch.Bytes()); g.json {
				return g.printJSON(cmd, wire.DiffReply{Patch: exact.Text, Base64: exact.Base64})
			}
			_, err := io.WriteString(out, textsafe.Block(patch.String()))
			return err
		},
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "leave secrets in (operators only; the ledger records it)")
	return cmd
}

func (g *globals) copyDiff(ctx context.Context, w io.Writer, job ops.Job, raw bool) error {
	if raw {
		return wire.CopyDiff(w, func(offset int64) (wire.DiffReply, error) {
			return g.call(ctx, ops.RawDiff, workorder.Diff{Agent: job.Agent, ID: job.ID, Offset: offset})
		})
	}
	c, err := g.jobClient(ctx, job.Agent)
	if err != nil {
		return err
	}
	return c.Diff(ctx, job.ID, w)
}

func newUndoCommand(g *globals) *cobra.Command {
	var since, dryRun bool
	cmd := &cobra.Command{
		Use:         "undo ID",
		Short:       "Take back a job's changes",
		Long:        "Restore the files that a job changed. If someone has changed one of them since, nothing is touched.\nThe undo is itself a job, and can be undone.\nWith --operator it is done in that name, even for an agent that is paused or revoked.",
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{failureCode: "job"},
		RunE: func(cmd *cobra.Command, args []string) error {
			in := wire.Intent{Action: wire.ActionUndo, Job: args[0], Since: since}
			if dryRun {
				in.Apply = wire.ApplyNever
			}
			f := follower{asOperator: g.operatorGiven, afterwards: func(_ *client.Client, result wire.Result) error {
				g.summarise(cmd, "undo job", result)
				return nil
			}}
			return f.follow(cmd, g, func(ctx context.Context, c *client.Client) (*client.Job, error) {
				if !f.asOperator {
					return c.Submit(ctx, in, traceParent()...)
				}
				undo, err := g.call(ctx, ops.TakeBack, ops.Undoing{Agent: g.agent, ID: in.Job, Since: since, Apply: in.Apply})
				if err != nil {
					return nil, err
				}
				return c.Attach(ctx, undo.ID, 1)
			})
		},
	}
	cmd.Flags().BoolVar(&since, "since", false, "also take back the agent's later jobs in that workspace")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list what would change")
	return cmd
}

func newCancelCommand(g *globals) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "cancel (ID | --all)",
		Short: "Stop a job, or all of an agent's jobs; nothing of them is applied",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if all == (len(args) == 1) {
				return errors.New("give either a job's id or --all")
			}
			if all {
				count, err := g.call(ctx, ops.CancelAll, ops.Name{Name: g.agent})
				if err != nil {
					return err
				}
				return g.report(cmd, map[string]int{"cancelled": count}, "cancelled %d jobs of agent %s", count, g.agent)
			}
			result, err := g.cancel(ctx, args[0])
			if err != nil {
				return err
			}
			if result.Status != wire.StatusCancelled {
				return g.report(cmd, result, "%s", strings.TrimSuffix(fmt.Sprintf("too late: job %s is %s: %s", result.ID, result.Status, result.Message), ": "))
			}
			return g.report(cmd, result, "job %s is cancelled", result.ID)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "cancel every unfinished job of the agent")
	return cmd
}

func (g *globals) cancel(ctx context.Context, id string) (wire.Result, error) {
	if g.isOperator() {
		return g.call(ctx, ops.Cancel, ops.Job{Agent: g.agent, ID: id})
	}
	c, err := g.agentClient(ctx)
	if err != nil {
		return wire.Result{}, err
	}
	return c.Cancel(ctx, id)
}
