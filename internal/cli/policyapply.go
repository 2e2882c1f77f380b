package cli

import (
	"cmp"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
)

const maxPolicyBytes = 1 << 20

func newPolicyApplyCommand(g *globals) *cobra.Command {
	var builtIn bool
	cmd := &cobra.Command{
		Use:   "apply (FILE | --built-in)",
		Short: "Put a policy in force on every dispatcher and worker",
		Long:  "Put a policy in force without a restart. A broken one is refused with its line, and the old one stays.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var source registry.PolicySource
			if builtIn == (len(args) == 1) {
				return errors.New("give either a policy file or --built-in")
			}
			if !builtIn {
				source.Name = filepath.Base(args[0])
				if source.Text, err = readInput(cmd, args[0], maxPolicyBytes); err != nil {
					return err
				}
				if len(source.Text) == 0 || len(source.Text) > maxPolicyBytes {
					return errors.New(args[0] + " must hold a policy of at most 1 MiB; it is empty or larger")
				}
			}
			version, err := g.call(cmd.Context(), ops.ApplyPolicy, source)
			if err != nil {
				return err
			}
			return g.report(cmd, map[string]string{"version": version}, "policy %s is in force", version)
		},
	}
	cmd.Flags().BoolVar(&builtIn, "built-in", false, "go back to the built-in policy")
	return cmd
}

func newPolicyShowCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "show",
		Short: "Print the policy file that is in force",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := g.call(cmd.Context(), ops.ShowPolicy, ops.None{})
			if err != nil {
				return err
			}
			compiled, err := source.Compile()
			if err != nil {
				return err
			}
			if g.json {
				return g.printJSON(cmd, map[string]any{"version": compiled.Version(), "operator": source.Operator, "text": string(source.Text)})
			}
			if len(source.Text) == 0 {
				warn(cmd, "the built-in policy %s is in force", compiled.Version())
			} else {
				warn(cmd, "policy %s, applied by %s at %s", compiled.Version(), source.Operator, cellText(source.Applied))
			}
			_, err = cmd.OutOrStdout().Write(source.Text)
			return err
		},
	}
}

// role is the agent's role as the local stack last recorded it, so that no server is needed.
func (g *globals) role() string { return g.recorded().Role(g.agent) }

// policyFile is the policy in force on the local stack, or else the config's, or "".
func (g *globals) policyFile() string { return cmp.Or(g.recorded().PolicyFile(), g.config.Policy) }

func (g *globals) recorded() registry.Snapshot { return registry.Snapshot{State: g.config.State} }
