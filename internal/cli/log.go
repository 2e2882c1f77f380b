package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// loggedJob is one line of `sluice log`.
type loggedJob struct {
	ID          string            `json:"id"`
	Agent       string            `json:"agent"`
	Time        time.Time         `json:"time"`
	Command     string            `json:"command"`
	Status      wire.Status       `json:"status"`
	ExitCode    *int              `json:"exit_code"`
	Tier        wire.Tier         `json:"tier"`
	Worker      string            `json:"worker"`
	Workspace   string            `json:"workspace"`
	Rules       []string          `json:"rules"`
	Approver    string            `json:"approver,omitzero"`
	Message     string            `json:"message"`
	Totals      wire.ChangeTotals `json:"change_totals"`
	Applied     bool              `json:"applied"`
	TraceID     string            `json:"trace_id"`
	Session     string            `json:"session,omitzero"`
	SessionName string            `json:"session_name,omitzero"`
	Turn        string            `json:"turn,omitzero"`
	Tool        string            `json:"tool,omitzero"`
	Background  bool              `json:"background,omitzero"`
}

func logged(e ledger.Event) loggedJob {
	r := e.Result()
	return loggedJob{
		e.ID, e.Agent, e.Submitted, e.Summary, e.Status, r.ExitCode, e.Tier, e.Worker, e.Workspace,
		e.Rules, e.Approver, e.Message, r.ChangeTotals, r.Applied, e.TraceID,
		e.Session, e.SessionName, e.Turn, e.Tool, e.Background,
	}
}

func (j loggedJob) cells() []any {
	var changes string
	if j.Applied {
		changes = fmt.Sprintf("+%d ~%d -%d", j.Totals.Added, j.Totals.Modified, j.Totals.Deleted)
	}
	return []any{j.ID, j.Time, j.Agent, j.Status, j.ExitCode, changes, textsafe.Shorten(j.Command, 70)}
}

func newLogCommand(g *globals) *cobra.Command {
	var query ledger.Query
	var status, change, since, until string
	var operations bool
	cmd := &cobra.Command{
		Use:     "log",
		Short:   "List jobs, newest first",
		Long:    "List the jobs of every agent, or of the one that --agent names, newest first.",
		Example: "  sluice log --status denied --since 2h\n  sluice log --path src/main.go --change deleted\n  sluice log --operations",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if g.agentGiven {
				query.Agent = g.agent
			}
			query.Status, query.Change = wire.Status(strings.ToLower(status)), wire.ChangeKind(strings.ToLower(change))
			if query.Limit < 0 {
				return fmt.Errorf("--limit must be 0, for all, or more")
			}
			if err := cmp.Or(parseMoment("since", since, &query.Since), parseMoment("until", until, &query.Until)); err != nil {
				return err
			}
			if operations {
				if query != (ledger.Query{Since: query.Since, Until: query.Until, Limit: query.Limit}) {
					return fmt.Errorf("--operations takes only --since, --until and --limit")
				}
				rows, err := g.call(cmd.Context(), ops.Operations, query)
				if err != nil {
					return err
				}
				return g.table(cmd, rows, "TIME OPERATOR ACTION SUBJECT DETAIL", func(op ledger.Operation) []any {
					return []any{op.Time, op.Operator, op.Action, op.Subject, textsafe.Shorten(op.Detail, 70)}
				})
			}
			return g.printLog(cmd, query)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&status, "status", "", "only jobs with this status")
	flags.StringVar(&query.Workspace, "workspace", "", "only jobs in this workspace")
	flags.StringVar(&query.Path, "path", "", "only jobs that changed this file, or one in this folder; from the top of the workspace, or absolute")
	flags.StringVar(&change, "change", "", "only jobs that made this `kind` of change: added, modified or deleted")
	flags.StringVar(&query.Command, "command", "", "only commands that hold this `text`, in either case")
	flags.StringVar(&query.Host, "host", "", "only jobs that asked for, reached or were refused this host")
	flags.StringVar(&query.Session, "session", "", "only jobs of this session, by its id or alias")
	flags.StringVar(&query.Rule, "rule", "", "only jobs that this rule matched")
	flags.StringVar(&query.TraceID, "trace", "", "only jobs with this trace `id`")
	flags.StringVar(&since, "since", "", sinceUsage)
	flags.StringVar(&until, "until", "", "only up to this `time`")
	flags.IntVarP(&query.Limit, "limit", "n", 50, "at most this many; 0 for all")
	flags.BoolVar(&operations, "operations", false, "list what operators did, in place of jobs")
	return cmd
}

// printLog gathers short pages, so that a table is not broken up by headers.
func (g *globals) printLog(cmd *cobra.Command, query ledger.Query) error {
	for rows := []loggedJob(nil); ; {
		page, err := g.call(cmd.Context(), ops.Log, query)
		for _, event := range page.Jobs {
			rows = append(rows, logged(event))
		}
		done := err != nil || page.Next == 0 || query.Limit > 0 && len(page.Jobs) >= query.Limit
		if len(rows) > 0 && (done || g.json || len(rows) >= ledger.MaxPage) {
			err = cmp.Or(g.table(cmd, rows, "ID TIME AGENT STATUS EXIT APPLIED COMMAND", loggedJob.cells), err)
			rows = nil
		}
		if done || err != nil {
			return err
		}
		query.Before, query.Limit = page.Next, max(0, query.Limit-len(page.Jobs))
	}
}

// parseMoment reads how long ago, or a date and time, which is local unless it has a zone.
func parseMoment(flag, text string, into *time.Time) error {
	if text == "" {
		return nil
	}
	var ago yamlfile.Duration
	if ago.UnmarshalText([]byte(text)) == nil {
		*into = time.Now().Add(-time.Duration(ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			*into = moment
			return nil
		}
	}
	return fmt.Errorf("--%s %q is neither a duration such as 90m or 2d nor a time such as 2027-01-31T09:00", flag, text)
}
