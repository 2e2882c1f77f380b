package cli

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/workorder"
)

type workspaceRow struct {
	registry.Workspace
	Worker string `json:"worker"`
}

func newWorkspaceCommand(g *globals) *cobra.Command {
	var worker string
	var agents []string
	chosen := func() []string {
		if g.agentGiven {
			return append(agents, g.agent)
		}
		return agents
	}
	add := &cobra.Command{
		Use:     "add [NAME] DIR",
		Short:   "Serve a folder as a workspace, or admit more agents to one",
		Example: "  sluice workspace add shop /srv/shop --agents coder,tester",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			order := workorder.AddWorkspace{Worker: worker, Path: args[len(args)-1], Agents: chosen()}
			if len(args) == 2 {
				order.Name = args[0]
			}
			if g.local() {
				if order.Path, err = filepath.Abs(order.Path); err != nil {
					return err
				}
			}
			workspace, err := g.call(cmd.Context(), ops.AddWorkspace, order)
			if err != nil {
				return err
			}
			return g.report(cmd, workspace, "workspace %s is %s, for: %s", workspace.Name, workspace.Path, cellText(workspace.Agents))
		},
	}
	add.Flags().StringSliceVar(&agents, "agents", nil, "the agents to admit, or * for all (default: default)")
	remove := &cobra.Command{
		Use:   "remove NAME",
		Short: "Stop serving a workspace, or shut agents out of it; its files stay",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			order := workorder.RemoveWorkspace{Worker: worker, Name: args[0], Agents: chosen()}
			workspace, err := g.call(cmd.Context(), ops.RemoveWorkspace, order)
			if err != nil {
				return err
			}
			if len(order.Agents) > 0 {
				return g.report(cmd, workspace, "workspace %s is now for: %s", workspace.Name, cellText(workspace.Agents))
			}
			return g.report(cmd, workspace, "workspace %s is no longer served", workspace.Name)
		},
	}
	remove.Flags().StringSliceVar(&agents, "agents", nil, "only shut these agents out")
	list := &cobra.Command{
		Use: "list", Short: "List the workspaces of every worker", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			workers, err := g.call(cmd.Context(), ops.Workers, ops.None{})
			var rows []workspaceRow
			for _, w := range workers {
				for _, workspace := range w.Workspaces {
					if w.Matches(worker) {
						rows = append(rows, workspaceRow{workspace, w.Name})
					}
				}
			}
			if err != nil {
				return err
			}
			return g.table(cmd, rows, "NAME WORKER PATH AGENTS", func(w workspaceRow) []any {
				return []any{w.Name, w.Worker, w.Path, w.Agents}
			})
		},
	}
	cmd := parent("workspace", "Manage the folders that workers serve", add, remove, list)
	cmd.PersistentFlags().StringVar(&worker, "worker", "", "the worker that is meant, if there are several")
	return cmd
}
