package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// listedDiffBytes is how much of a patch the list of all waiting jobs shows.
const listedDiffBytes = 8 << 10

// requests returns the waiting jobs, or the agent's one job if id is given.
func (g *globals) requests(ctx context.Context, id string) ([]approval.Request, error) {
	var only ops.Name
	if g.agentGiven || id != "" {
		only.Name = g.agent
	}
	waiting, err := g.call(ctx, ops.Approvals, only)
	if err != nil {
		return nil, err
	}
	if id != "" {
		waiting = slices.DeleteFunc(waiting, func(a ops.Approval) bool { return a.ID != id })
	}
	api, err := g.operatorClient(ctx)
	if err != nil {
		return nil, err
	}
	patchBytes := listedDiffBytes
	if id != "" {
		patchBytes = 0
	}
	requests := make([]approval.Request, len(waiting))
	for i, listed := range waiting {
		if requests[i], err = approval.Load(ctx, api, listed, patchBytes); err != nil {
			return nil, err
		}
	}
	return requests, nil
}

func printRequest(w io.Writer, r approval.Request) {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		env = append(env, name+"="+r.Env[name])
	}
	fields(w, "job", r.ID, "agent", r.Agent, "workspace", r.Workspace, "tier", r.Tier, "in", r.WorkingDir, "env", env, "reason", r.Reason,
		"rules", r.Rules, "why", r.Message, "hosts", r.Hosts, "kind", r.Scopes, "expires", r.Expires)
	printBlock(w, "command", r.Command)
	printBlock(w, "stdin", r.Stdin)
	if r.StdinObject != "" {
		fields(w, "warning", approval.ObjectWarning)
	}
	if r.Redacted {
		fields(w, "warning", approval.RedactedWarning)
	}
	if c := r.Changes; c != nil {
		printBlock(w, fmt.Sprintf("changes (%d added, %d modified, %d deleted)", c.Added, c.Modified, c.Deleted), r.Diff+r.Failure)
	}
}

func newApprovalsCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "approvals [ID]",
		Short: "Show the jobs that await approval, or one of them with its whole patch",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := strings.Join(args, "")
			requests, err := g.requests(cmd.Context(), id)
			switch {
			case err != nil:
				return err
			case len(requests) == 0 && id != "":
				return fmt.Errorf("job %s of agent %s does not await approval", id, g.agent)
			case g.json:
				return g.table(cmd, requests, "", nil)
			case len(requests) == 0:
				return g.report(cmd, nil, "no job awaits approval")
			}
			for _, r := range requests {
				printRequest(cmd.OutOrStdout(), r)
				job := r.ID + agentFlag(r.Agent)
				if r.Changes != nil {
					job += fmt.Sprintf(" --request %d", r.Request)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "decide with `sluice approve %s` or `sluice reject %[1]s`\n\n", job)
			}
			return nil
		},
	}
}

func newRulingCommand(g *globals, verb ops.Verb[ops.Ruling, wire.Result], short, done string, ruling *ops.Ruling) *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(verb) + " ID",
		Short: short,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ruling.Job = ops.Job{Agent: g.agent, ID: args[0]}
			result, err := g.call(cmd.Context(), verb, *ruling)
			if err != nil {
				return err
			}
			return g.report(cmd, result, "job %s is %s", result.ID, done)
		},
	}
	cmd.Flags().StringVar(&ruling.Note, "note", "", "a note for the agent and the ledger")
	cmd.Flags().Uint64Var(&ruling.Request, "request", 0, "the `number` of the request that you saw, needed when a job asks a second time")
	return cmd
}

func newApproveCommand(g *globals) *cobra.Command {
	var ruling ops.Ruling
	cmd := newRulingCommand(g, ops.Approve, "Let a waiting job run, or its changes be applied", "approved", &ruling)
	cmd.Example = "  sluice approve ID --remember=8h"
	cmd.Flags().Func("remember", "also allow this agent the same kind of action in this workspace for a `time`", func(text string) error {
		var period yamlfile.Duration
		err := period.UnmarshalText([]byte(text))
		ruling.RememberSeconds = time.Duration(period).Seconds()
		return err
	})
	cmd.Flags().Lookup("remember").NoOptDefVal = "1h"
	// An optional value needs its "=", but people type `--remember 8h` too.
	run := cmd.RunE
	cmd.Args = cobra.RangeArgs(1, 2)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			at := slices.IndexFunc(args, func(arg string) bool { return slices.Index(os.Args, "--remember")+1 == slices.Index(os.Args, arg) })
			if at < 0 {
				return errors.New("give one job's id")
			}
			if err := cmd.Flags().Set("remember", args[at]); err != nil {
				return err
			}
			args = slices.Delete(args, at, at+1)
		}
		return run(cmd, args)
	}
	return cmd
}

func newRejectCommand(g *globals) *cobra.Command {
	return newRulingCommand(g, ops.Reject, "Refuse a waiting job; nothing of it is applied", "rejected", new(ops.Ruling))
}

// askOperator puts a waiting job to the person at the terminal. Anything but yes rejects it.
// An interrupt withdraws the question, and leaves it to the caller to cancel the job.
func (g *globals) askOperator(cmd *cobra.Command, id string) error {
	requests, err := g.requests(cmd.Context(), id)
	if err != nil || len(requests) == 0 {
		return err
	}
	answers := cmd.InOrStdin()
	if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		answers = terminal
	}
	interrupted, release := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer release()
	printRequest(cmd.ErrOrStderr(), requests[0])
	fmt.Fprint(cmd.ErrOrStderr(), "approve? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(answers).ReadString('\n')
		typed <- line
	}()
	var answer string
	select {
	case answer = <-typed:
	case <-interrupted.Done():
		fmt.Fprintln(cmd.ErrOrStderr())
		return nil
	}
	verb := ops.Reject
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		verb = ops.Approve
	}
	_, err = g.call(cmd.Context(), verb, ops.Ruling{Job: requests[0].Job, Request: requests[0].Request})
	if rpc.HasCode(err, wire.ErrorBadRequest) { // someone else decided first, and the job goes their way
		warn(cmd, "%v", err)
		return nil
	}
	return err
}

func newGrantCommand(g *globals) *cobra.Command {
	return parent("grant", "Manage remembered approvals",
		&cobra.Command{
			Use: "list", Short: "List the remembered approvals in force", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				grants, err := g.call(cmd.Context(), ops.Grants, ops.None{})
				if err != nil {
					return err
				}
				return g.table(cmd, grants, "ID AGENT WORKSPACE ALLOWS OPERATOR EXPIRES", func(grant registry.Grant) []any {
					return []any{grant.ID, grant.Agent, grant.Workspace, grant.Scopes, grant.Operator, grant.Expires}
				})
			},
		},
		&cobra.Command{
			Use: "revoke ID", Short: "Forget a remembered approval", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				if _, err := g.call(cmd.Context(), ops.RevokeGrant, ops.Name{Name: args[0]}); err != nil {
					return err
				}
				return g.report(cmd, map[string]string{"revoked": args[0]}, "grant %s is revoked", args[0])
			},
		})
}
