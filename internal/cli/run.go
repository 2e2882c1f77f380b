package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

func newRunCommand(g *globals) *cobra.Command {
	var in wire.Intent
	var f follower
	var passStdin bool
	var env []string
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND",
		Short: "Run a command in a sandbox, in the current folder",
		Long: `Run a command under bash in a sandbox, through the stack that is up or else one started on demand.
Words after -- are joined with spaces. The exit status is the command's, or 124 if it timed out,
126 if it was invalid, denied, rejected, expired or still awaits approval, and 125 for any other outcome.`,
		Example: `  sluice run -- 'go test ./...'
  sluice run --apply never -- 'make clean'
  sluice run --session dev --background -- 'npm run dev'
  git diff | sluice run --stdin -- 'wc -l'`,
		Args:        cobra.MinimumNArgs(1),
		Annotations: map[string]string{failureCode: "job"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if in.Command = strings.Join(args, " "); !utf8.ValidString(in.Command) {
				return errors.New(`the command is not UTF-8; write other bytes as $'\xff'`)
			}
			if cmd.Flags().Changed("timeout") && (!(in.Timeout > 0) || math.IsInf(in.Timeout, 0)) {
				return fmt.Errorf("--timeout must be more than 0 and at most %d seconds", wire.MaxTimeout)
			}
			if in.Env, err = parseEnv(env); err != nil {
				return err
			}
			if err := g.placeHere(cmd, &in); err != nil {
				return err
			}
			f.background = in.Background
			return f.follow(cmd, g, func(ctx context.Context, c *client.Client) (*client.Job, error) {
				if passStdin {
					if err := attachInput(ctx, c, cmd.InOrStdin(), &in); err != nil {
						return nil, err
					}
				}
				return c.Submit(ctx, in, traceParent()...)
			})
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&in.ID, "id", "", "the job's id; sending the same one again returns the stored result")
	flags.Float64Var(&in.Timeout, "timeout", 0, "end the command after this many `seconds` (default 60, or a rule's)")
	flags.StringVar(&in.Session, "session", "", "the session to run in: an id, or any name")
	flags.BoolVar(&in.Background, "background", false, "leave the command running in its session, and print the job's id")
	flags.BoolVar(&in.Terminal, "terminal", false, "give a background job a terminal")
	flags.StringArrayVar(&in.Scratch, "scratch", nil, "a `folder` where a background job gets private space to write")
	flags.StringVar((*string)(&in.Apply), "apply", "", "when to apply changes: always, on_success or never")
	flags.BoolVar(&passStdin, "stdin", false, "pass standard input to the command")
	flags.StringVar(&in.Workspace, "workspace", "", "run in this workspace, not in the current folder")
	flags.StringVar(&in.WorkingDir, "dir", "", "the working directory")
	flags.StringVar(&in.Target, "target", "", "a worker's name or pool")
	flags.StringVar(&in.Profile, "profile", "", "the profile of limits")
	flags.StringVar((*string)(&in.RiskLevel), "risk", "", "raise the tier: low, medium or high")
	flags.StringVar(&in.Reason, "reason", "", "why, for the record and for an approver")
	flags.StringArrayVar(&env, "env", nil, "set `NAME=VALUE` for the command")
	flags.StringSliceVar(&in.Hosts, "host", nil, "ask for network access to this host, or for service:NAME")
	f.addFlags(cmd)
	return cmd
}

// attachInput puts short input into the intent, where policy and approvers see it, and uploads the rest.
func attachInput(ctx context.Context, c *client.Client, input io.Reader, in *wire.Intent) error {
	const inlineBytes = wire.MaxIntentBytes / 8 // JSON can take six bytes for one
	start, err := io.ReadAll(io.LimitReader(input, inlineBytes))
	if err == nil && len(start) == inlineBytes {
		in.StdinObject, err = c.Upload(ctx, io.MultiReader(bytes.NewReader(start), input))
		return err
	}
	exact := wire.OutputFrame("", start)
	in.Stdin, in.StdinBase64 = exact.Text, exact.Base64
	return err
}

// placeHere aims a local intent that names no workspace at the current folder.
func (g *globals) placeHere(cmd *cobra.Command, in *wire.Intent) error {
	if !g.local() || in.Workspace != "" {
		return nil
	}
	workspace, dir, err := g.workspaceHere(cmd)
	if in.Workspace = workspace.Name; err == nil && in.Session != "" && in.WorkingDir == "" {
		// A new session starts here, and any other is where it was left. The job reports a failure.
		c, err := g.agentClient(cmd.Context())
		if err == nil {
			_, _ = c.OpenSession(cmd.Context(), wire.OpenRequest{Session: in.Session, Workspace: in.Workspace, WorkingDir: dir})
		}
		return err
	}
	if !filepath.IsAbs(in.WorkingDir) {
		in.WorkingDir = filepath.Join(dir, in.WorkingDir)
	}
	return err
}

func parseEnv(pairs []string) (map[string]string, error) {
	env := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--env %s must be NAME=VALUE", name)
		}
		env[name] = value
	}
	return env, nil
}

func traceParent() []client.Option {
	if value := os.Getenv("TRACEPARENT"); value != "" {
		return []client.Option{client.WithTraceParent(value)}
	}
	return nil
}

// workspaceHere returns the current folder, and the workspace that holds it, registering one if needed.
func (g *globals) workspaceHere(cmd *cobra.Command) (found registry.Workspace, dir string, err error) {
	if dir, err = os.Getwd(); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return found, "", err
	}
	ctx := cmd.Context()
	if _, err := g.agentClient(ctx); err != nil {
		return found, "", err
	}
	workers, err := g.call(ctx, ops.Workers, ops.None{})
	if err != nil {
		return found, "", err
	}
	for _, worker := range workers {
		for _, workspace := range worker.Workspaces {
			if worker.Name == g.link.stack.Worker && pathtree.Within(workspace.Path, dir) && len(workspace.Path) > len(found.Path) {
				found = workspace
			}
		}
	}
	// Whom an operator has admitted by name is left as it is; the dispatcher refuses the others.
	if found.Name == "" || found.Automatic && !found.Admits(registry.Agent{Name: g.agent}) {
		order := workorder.AddWorkspace{Worker: g.link.stack.Worker, Path: cmp.Or(found.Path, dir), Agents: []string{g.agent}, Automatic: true}
		found, err = g.call(ctx, ops.AddWorkspace, order)
	}
	return found, dir, err
}

func newSubmitCommand(g *globals) *cobra.Command {
	var f follower
	var id string
	cmd := &cobra.Command{
		Use:         "submit FILE",
		Short:       "Send a raw intent and print its result as JSON",
		Long:        "Send an intent as a model wrote it; - is standard input. The exit status is as for run.",
		Example:     `  echo '{"command": "ls", "reason": "look around"}' | sluice submit -`,
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{failureCode: "job"},
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := readInput(cmd, args[0], wire.MaxIntentBytes)
			if err = cmp.Or(err, g.reach(cmd.Context())); err != nil {
				return err
			}
			options := traceParent()
			// With no `sluice up` to give the agent a workspace, the current folder stands in.
			if in, err := intent.Parse(text); g.link.stack.OnDemand && err == nil && in.Workspace == "" {
				workspace, _, err := g.workspaceHere(cmd)
				if err != nil {
					return err
				}
				options = append(options, client.WithDefaultWorkspace(workspace.Name))
			}
			g.json = true
			return f.follow(cmd, g, func(ctx context.Context, c *client.Client) (*client.Job, error) {
				return c.SubmitText(ctx, cmp.Or(id, intent.ID(text)), text, options...)
			})
		},
	}
	cmd.Flags().StringVar(&id, "id", "", "the job's id, if the intent has none")
	f.addFlags(cmd)
	return cmd
}
