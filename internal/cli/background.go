package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

func (g *globals) jobTable(cmd *cobra.Command, jobs []wire.JobSummary) error {
	return g.table(cmd, jobs, "ID SUBMITTED STATUS EXIT COMMAND", func(job wire.JobSummary) []any {
		if job.Background {
			job.Command += " &"
		}
		return []any{job.ID, job.Submitted, job.Status, job.ExitCode, job.Command}
	})
}

func newJobsCommand(g *globals) *cobra.Command {
	var session string
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List an agent's unfinished jobs",
		Example: "  sluice jobs --session dev",
		Args:    cobra.NoArgs,
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			jobs, err := c.Jobs(cmd.Context(), session)
			if err != nil {
				return err
			}
			return g.jobTable(cmd, jobs)
		}),
	}
	cmd.Flags().StringVar(&session, "session", "", "only those of this session")
	return cmd
}

func newOutputCommand(g *globals) *cobra.Command {
	var request wire.OutputRequest
	var follow bool
	cmd := &cobra.Command{
		Use:     "output ID",
		Short:   "Print a job's output so far",
		Long:    "Print a job's output so far, with control characters made visible. With --json, each page says where the next begins.",
		Example: "  sluice output --follow web",
		Args:    cobra.ExactArgs(1),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if request.ID = args[0]; follow {
				request.Wait = wire.DefaultWait
			}
			for {
				page, err := c.Output(cmd.Context(), request)
				if err == nil && g.json {
					err = g.printJSON(cmd, page)
				} else if err == nil {
					_, err = fmt.Fprint(cmd.OutOrStdout(), textsafe.Block(textsafe.Plain(page.Text)))
				}
				if request.Seq = page.Next; err != nil || !page.More && (!follow || page.Status.Final() && page.Text == "") {
					return err
				}
			}
		}),
	}
	cmd.Flags().Uint64Var(&request.Seq, "from", 1, "start at the frame with this `number`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the job ends")
	return cmd
}

func newWaitCommand(g *globals) *cobra.Command {
	var request wire.WaitRequest
	cmd := &cobra.Command{
		Use:     "wait ID",
		Short:   "Wait until a job opens a port, prints a line or ends",
		Long:    "Wait until a job opens a port, prints a line or, with neither flag, ends. The exit status is 1 if it does not.",
		Example: "  sluice wait web --port 5173\n  sluice wait web --line 'ready in'",
		Args:    cobra.ExactArgs(1),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request.ID = args[0]
			reply, err := c.WaitFor(cmd.Context(), request)
			if err == nil {
				err = g.report(cmd, reply, "%s", strings.TrimSuffix(reply.Message+": "+reply.Line, ": "))
			}
			if err == nil && !reply.Ready {
				return exitCode(1)
			}
			return err
		}),
	}
	cmd.Flags().IntVar(&request.Port, "port", 0, "a TCP port of a background job")
	cmd.Flags().StringVar(&request.Line, "line", "", "`text` within a line of output")
	cmd.Flags().Uint64Var(&request.Seq, "from", 1, "look for the line from the frame with this `number` on")
	cmd.Flags().Float64Var(&request.Timeout, "timeout", wire.DefaultWait, "give up after this many `seconds`")
	return cmd
}

func newInputCommand(g *globals) *cobra.Command {
	var request wire.InputRequest
	cmd := &cobra.Command{
		Use:     "input ID [LINE]",
		Short:   "Write a line, or else standard input, to a background job",
		Example: "  sluice input repl 'print(6 * 7)'\n  sluice input --close repl <more.py",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := g.agentClient(cmd.Context())
			if request.ID = args[0]; len(args) == 2 {
				request.Base64 = []byte(args[1] + "\n")
			} else if err == nil {
				request.Base64, err = readInput(cmd, "-", wire.MaxInputBytes)
			}
			if err != nil {
				return err
			}
			status, err := c.Input(cmd.Context(), request)
			if err != nil || !g.json {
				return err
			}
			return g.printJSON(cmd, status)
		},
	}
	cmd.Flags().BoolVar(&request.Close, "close", false, "end the job's input afterwards")
	return cmd
}

func newSignalCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "signal ID SIGNAL",
		Short:   "Signal a background job; `sluice cancel` stops one",
		Example: "  sluice signal web HUP",
		Args:    cobra.ExactArgs(2),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			status, err := c.Signal(cmd.Context(), args[0], args[1])
			if err != nil || !g.json {
				return err
			}
			return g.printJSON(cmd, status)
		}),
	}
}
