package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/version"
)

// withoutConfig lets a command work even if the config is broken.
func withoutConfig(*cobra.Command, []string) error { return nil }

func newVersionCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Example:           "  sluice version --json",
		Args:              cobra.NoArgs,
		PersistentPreRunE: withoutConfig,
		RunE: func(cmd *cobra.Command, _ []string) error {
			about := map[string]string{"version": version.String(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH}
			return g.report(cmd, about, "sluice %s (%s, %s/%s)", about["version"], about["go"], about["os"], about["arch"])
		},
	}
}
