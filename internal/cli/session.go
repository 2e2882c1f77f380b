package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// withJobs makes a command's body out of one that looks at or steers an agent's jobs and sessions.
func (g *globals) withJobs(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := g.jobClient(cmd.Context(), g.agent)
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

func newSessionCommand(g *globals) *cobra.Command {
	open := &cobra.Command{
		Use:     "new [NAME]",
		Short:   "Make a session and print its id",
		Example: "  id=$(sluice session new)\n  sluice run --session $id -- 'cd web && export MODE=dev'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := g.agentClient(cmd.Context())
			if err != nil {
				return err
			}
			session, err := c.OpenSession(cmd.Context(), wire.OpenRequest{Session: strings.Join(args, "")})
			if err != nil {
				return err
			}
			return g.report(cmd, session, "%s", session.ID)
		},
	}
	closing := &cobra.Command{
		Use:     "close SESSION",
		Short:   "Cancel a session's jobs, and remove it with its /tmp, $HOME and conversation",
		Example: "  sluice session close dev",
		Args:    cobra.ExactArgs(1),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			session, err := c.CloseSession(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return g.report(cmd, session, "closed %s", session.ID)
		}),
	}
	return parent("session", "Keep a directory, variables and /tmp from one command to the next",
		open, newSessionListCommand(g), newSessionShowCommand(g), newSessionSetCommand(g), closing)
}

func newSessionListCommand(g *globals) *cobra.Command {
	var active bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List an agent's sessions, most recently used first",
		Example: "  sluice session list --active",
		Args:    cobra.NoArgs,
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			var sessions []wire.Session
			for session, err := range c.Sessions(cmd.Context(), !active) {
				if err != nil {
					return err
				}
				sessions = append(sessions, session)
			}
			slices.SortFunc(sessions, func(a, b wire.Session) int { return b.Used.Compare(a.Used) })
			return g.table(cmd, sessions, "ID NAME STATE USED WORKSPACE DIRECTORY", func(s wire.Session) []any {
				return []any{s.ID, s.Name, sessionState(s), s.Used, s.Workspace, s.WorkingDir}
			})
		}),
	}
	cmd.Flags().BoolVar(&active, "active", false, "leave out the archived ones")
	return cmd
}

func sessionState(s wire.Session) string {
	if s.Archived {
		return "archived"
	}
	return "active"
}

func newSessionShowCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "show SESSION",
		Short:   "Show a session's directory, variables and latest jobs",
		Example: "  sluice session show dev",
		Args:    cobra.ExactArgs(1),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			s, err := c.Session(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if g.json {
				return g.printJSON(cmd, s)
			}
			out := cmd.OutOrStdout()
			fields(out, "id", s.ID, "name", s.Name, "state", sessionState(s), "used", s.Used, "workspace", s.Workspace, "worker", s.Worker, "directory", s.WorkingDir)
			list := func(label string, values map[string]string) {
				for _, name := range slices.Sorted(maps.Keys(values)) {
					fields(out, label, name+"="+values[name])
				}
			}
			list("export", s.Env)
			list("variable", s.Variables)
			list("preference", s.Preferences)
			fmt.Fprintln(out)
			return g.jobTable(cmd, s.History)
		}),
	}
}

func newSessionSetCommand(g *globals) *cobra.Command {
	var preference bool
	cmd := &cobra.Command{
		Use:     "set SESSION NAME[=VALUE]...",
		Short:   "Set a session's variables or preferences, which chat shows to the model; a bare name removes one",
		Example: "  sluice session set dev --preference units=metric",
		Args:    cobra.MinimumNArgs(2),
		RunE: g.withJobs(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request := wire.NotesRequest{Session: args[0], Variables: map[string]*string{}}
			for _, pair := range args[1:] {
				name, value, set := strings.Cut(pair, "=")
				if request.Variables[name] = nil; set {
					request.Variables[name] = &value
				}
			}
			if preference {
				request.Variables, request.Preferences = nil, request.Variables
			}
			session, err := c.SetNotes(cmd.Context(), request)
			if err != nil {
				return err
			}
			return g.report(cmd, session, "updated %s", session.ID)
		}),
	}
	cmd.Flags().BoolVar(&preference, "preference", false, "set preferences, not variables")
	return cmd
}
