package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/textsafe"
)

func newPullCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "pull",
		Short: "Fetch the images of the config's profiles anew",
		Long: "Fetch and unpack the image of each profile, and remove all others from the state folder. A worker goes on with\n" +
			"the images that it has until it is started again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store := service.Images(g.config, func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), textsafe.Visible(line)) })
			defer store.Close()
			sources := []string{}
			for _, profile := range g.config.Profiles {
				if profile.Image != "" && !slices.Contains(sources, profile.Image) {
					sources = append(sources, profile.Image)
				}
			}
			slices.Sort(sources)
			var err error
			for _, source := range sources {
				_, openErr := store.Open(cmd.Context(), source, true)
				err = errors.Join(err, openErr)
			}
			if err = errors.Join(err, store.Forget(sources)); err != nil {
				return err
			}
			return g.report(cmd, map[string]any{"images": sources}, "images that are up to date: %d", len(sources))
		},
	}
}
