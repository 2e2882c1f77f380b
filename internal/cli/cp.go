package cli

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/filecopy"
	"github.com/sluice/sluice/wire"
)

// remotePath splits [WORKSPACE]:PATH.
func remotePath(arg string) (workspace, path string, ok bool) {
	workspace, path, ok = strings.Cut(arg, ":")
	return workspace, path, ok && (workspace == "" || wire.ValidName(workspace)) && filepath.VolumeName(arg) == ""
}

func newCopyCommand(g *globals) *cobra.Command {
	var f follower
	cmd := &cobra.Command{
		Use:   "cp (SOURCE [WORKSPACE]:DEST | [WORKSPACE]:SOURCE DEST)",
		Short: "Copy a file or folder into or out of a workspace, as a job",
		Long: "Copy a file or folder as `cp -r` would. The copy is a job: policy judges it, and a copy in can be undone.\n" +
			"Without a workspace's name, the path starts where `sluice run` would. A file that holds a secret is not copied out.",
		Example:     "  sluice cp ~/fixtures.db shop:testdata/\n  sluice cp shop:dist .",
		Args:        cobra.ExactArgs(2),
		Annotations: map[string]string{failureCode: "job"},
		RunE: func(cmd *cobra.Command, args []string) error {
			from, source, outward := remotePath(args[0])
			to, dest, inward := remotePath(args[1])
			if inward == outward {
				return errors.New("write one of the two paths as WORKSPACE:PATH or :PATH, and start a local one that has a colon with ./")
			}
			if !utf8.ValidString(args[0] + args[1]) {
				return errors.New("a path is not UTF-8; copy the folder that holds it")
			}
			in := wire.Intent{Workspace: to, Reason: "sluice cp"}
			if outward {
				in.Workspace = from
			}
			if err := g.placeHere(cmd, &in); err != nil {
				return err
			}
			f.afterwards = func(c *client.Client, result wire.Result) error {
				if inward {
					g.summarise(cmd, "job", result)
					return nil
				}
				defer c.Discard(cmd.Context(), result.StdoutObject) //nolint:errcheck // it also expires
				if *result.ExitCode != 0 {
					return nil
				}
				return filecopy.Receive(cmd.Context(), c, result, source, args[1])
			}
			return f.follow(cmd, g, func(ctx context.Context, c *client.Client) (*client.Job, error) {
				if outward {
					filecopy.Out(source, &in)
				} else if err := filecopy.In(ctx, c, args[0], dest, &in); err != nil {
					return nil, err
				}
				return c.Submit(ctx, in, traceParent()...)
			})
		},
	}
	f.addFlags(cmd)
	return cmd
}
