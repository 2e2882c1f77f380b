package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/console/login"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/service"
)

func newConsoleCommand(g *globals) *cobra.Command {
	var logout bool
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a link that logs you in to the web console",
		Long:  "Print a link that logs one browser in to the web console, as this operator.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if logout {
				if _, err := g.call(cmd.Context(), ops.Logout, ops.None{}); err != nil {
					return err
				}
				return g.report(cmd, map[string]string{"logged_out": g.operator}, "operator %s is logged out of every browser", g.operator)
			}
			code, err := g.call(cmd.Context(), ops.Login, ops.None{})
			if err != nil {
				return err
			}
			if err := g.report(cmd, code, "%s", code.URL); err != nil {
				return err
			}
			if !g.json {
				warn(cmd, "the link works once, within %.0f minutes, and acts as operator %s", login.CodeLife.Minutes(), g.operator)
			}
			if g.link.stack.OnDemand && !g.json {
				interrupted, _ := service.Signals()
				warn(cmd, "`sluice up` is not running, so this command keeps the console open; press Ctrl-C to end it")
				<-interrupted.Done()
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&logout, "logout", false, "end all of this operator's sessions and unused links")
	return cmd
}
