package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
)

func newPauseCommand(g *globals) *cobra.Command {
	var pause registry.Pause
	cmd := newSwitchCommand(g, ops.Pause, "Keep jobs from starting", "paused", &pause)
	cmd.Long = "Keep the jobs of an agent, a workspace or, with neither flag, the whole fleet from starting.\n" +
		"They stay queued. Running jobs go on: end them with `sluice cancel --all`."
	cmd.Flags().StringVar(&pause.Reason, "reason", "", "why, for the ledger and for waiting agents")
	return cmd
}

func newResumeCommand(g *globals) *cobra.Command {
	return newSwitchCommand(g, ops.Resume, "Lift a pause", "resumed", new(registry.Pause))
}

func newSwitchCommand(g *globals, verb ops.Verb[registry.Pause, ops.None], short, done string, pause *registry.Pause) *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(verb) + " [--agent NAME | --workspace NAME]",
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if g.agentGiven {
				pause.Agent = g.agent
			}
			if pause.Agent != "" && pause.Workspace != "" {
				return errors.New("give --agent or --workspace, not both")
			}
			if _, err := g.call(cmd.Context(), verb, *pause); err != nil {
				return err
			}
			return g.report(cmd, map[string]string{done: pause.String()}, "%s is %s", pause, done)
		},
	}
	cmd.Flags().StringVar(&pause.Workspace, "workspace", "", "the workspace that is meant")
	return cmd
}

func newStatusCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the workers, and what is paused",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			workers, err := g.call(cmd.Context(), ops.Workers, ops.None{})
			if err != nil {
				return err
			}
			pauses, err := g.call(cmd.Context(), ops.Pauses, ops.None{})
			if err != nil {
				return err
			}
			if g.json {
				return g.printJSON(cmd, map[string]any{"workers": workers, "pauses": pauses})
			}
			for _, pause := range pauses {
				fields(cmd.OutOrStdout(), "paused", fmt.Sprintf("%s, by %s at %s. %s", pause, pause.Operator, cellText(pause.Since), pause.Reason))
			}
			return g.table(cmd, workers, "WORKER STATE RUNNING WAITING POOLS WORKSPACES HEARD", func(w registry.Worker) []any {
				return []any{
					w.Name, w.State(), fmt.Sprintf("%d/%d", w.Running, w.Slots), w.Waiting, w.Pools, len(w.Workspaces),
					time.Since(w.Seen).Round(time.Second).String() + " ago",
				}
			})
		},
	}
}
