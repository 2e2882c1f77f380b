package cli

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

func newToolCommand(g *globals) *cobra.Command {
	return parent("tool", "List, call and test tools", newToolListCommand(g), newToolCallCommand(g), newToolTestCommand(g))
}

func newToolListCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the agent's tools; --json adds their schemas",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := g.agentClient(cmd.Context())
			if err != nil {
				return err
			}
			tools, err := c.Tools(cmd.Context())
			if err != nil {
				return err
			}
			return g.table(cmd, tools, "NAME GROUP DESCRIPTION", func(t wire.Tool) []any {
				sentence, _, _ := strings.Cut(strings.Join(strings.Fields(t.Description), " "), ". ")
				return []any{t.Name, t.Group, textsafe.Shorten(strings.TrimSuffix(sentence, "."), 100)}
			})
		},
	}
}

func newToolCallCommand(g *globals) *cobra.Command {
	in := wire.Intent{Action: wire.ActionCallTool}
	var f follower
	cmd := &cobra.Command{
		Use:   "call NAME [JSON | - | KEY=VALUE...]",
		Short: "Call a tool, in the current folder",
		Long:  "Call a tool with a JSON object (- reads it from standard input) or with KEY=VALUE words. The exit status is as for `sluice run`.",
		Example: `  sluice tool call read_file path=README.md end_line=20
  sluice tool call edit_file '{"path": "main.go", "old_text": "8080", "new_text": "9090"}'`,
		Args:        cobra.MinimumNArgs(1),
		Annotations: map[string]string{failureCode: "job"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			in.Tool = args[0]
			if in.Arguments, err = toolArguments(cmd, args[1:]); err != nil {
				return err
			}
			if err := g.placeHere(cmd, &in); err != nil {
				return err
			}
			return f.follow(cmd, g, func(ctx context.Context, c *client.Client) (*client.Job, error) {
				return c.Submit(ctx, in, traceParent()...)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&in.ID, "id", "", "the job's id; sending the same one again returns the stored result")
	flags.StringVar(&in.Session, "session", "", "the session to call it in")
	flags.StringVar((*string)(&in.Apply), "apply", "", "never makes it a dry run")
	flags.StringVar(&in.Workspace, "workspace", "", "act in this workspace, not in the current folder")
	f.addFlags(cmd)
	return cmd
}

// toolArguments leaves each VALUE a string, which the tool's schema turns into what it stands for.
func toolArguments(cmd *cobra.Command, words []string) (text jsontext.Value, err error) {
	if len(words) == 1 && (words[0] == "-" || strings.HasPrefix(strings.TrimSpace(words[0]), "{")) {
		if text = jsontext.Value(words[0]); words[0] == "-" {
			if text, err = readInput(cmd, "-", wire.MaxIntentBytes); err != nil {
				return nil, err
			}
		}
		if len(text) > wire.MaxIntentBytes {
			return nil, fmt.Errorf("the arguments are over the limit of %d KiB", wire.MaxIntentBytes>>10)
		}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\ufeff")), &text); err != nil {
			return nil, fmt.Errorf("the arguments are not JSON: %w", err)
		}
		return text, nil
	}
	arguments := map[string]string{}
	for _, word := range words {
		name, value, ok := strings.Cut(word, "=")
		if _, repeated := arguments[name]; !ok || repeated {
			return nil, fmt.Errorf("expected one JSON object, or KEY=VALUE once for each key; found %.80q", word)
		}
		arguments[name] = value
	}
	return json.Marshal(arguments, json.Deterministic(true))
}

// toolTrial is the outcome of one of a manifest's tests.
type toolTrial struct {
	Tool    string `json:"tool"`
	Test    int    `json:"test"`
	Passed  bool   `json:"passed"`
	Job     string `json:"job,omitzero"`
	Message string `json:"message,omitzero"`
}

func newToolTestCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "test [PATH...]",
		Short: "Check tools' manifests, and run their tests in a sandbox",
		Long: `Check the manifests at each PATH (by default the current folder) and run their tests. The tools need not be installed.
Each test is a dry run of a plain command, which policy judges as any other; one that would need approval fails.`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				paths = []string{"."}
			}
			manifests, err := tool.Load(paths...)
			if err != nil {
				return err
			}
			var outcome error
			for _, m := range manifests {
				if len(m.Tests) == 0 {
					warn(cmd, "%s is valid, and has no tests", m.Path)
				}
				for i, test := range m.Tests {
					trial := toolTrial{Tool: m.Name, Test: i + 1}
					if err := g.tryTool(cmd, m, test, &trial); err != nil {
						return err
					}
					word := "ok  "
					if !trial.Passed {
						word, outcome = "FAIL", exitCode(1)
					}
					if err := g.report(cmd, trial, "%s", strings.TrimSpace(fmt.Sprintf("%s %s %d %s", word, m.Name, trial.Test, trial.Message))); err != nil {
						return err
					}
				}
			}
			return outcome
		},
	}
}

func (g *globals) tryTool(cmd *cobra.Command, m tool.Manifest, test tool.Test, trial *toolTrial) error {
	judge := func(failed bool, text string) {
		if trial.Passed = failed == test.Fails && strings.Contains(text, test.Output); !trial.Passed {
			verbs := map[bool]string{true: "failure", false: "success"}
			trial.Message = fmt.Sprintf("expected %s with %q, got %s with %q", verbs[test.Fails], test.Output, verbs[failed], textsafe.Shorten(text, 1000))
		}
	}
	arguments, err := json.Marshal(test.Arguments)
	if err != nil {
		return fmt.Errorf("%s: test %d: %w", m.Path, trial.Test, err)
	}
	in, input, invalid := m.Trial(arguments)
	if invalid != nil {
		judge(true, invalid.Error())
		return nil
	}
	ctx := cmd.Context()
	if err := g.placeHere(cmd, &in); err != nil {
		return err
	}
	c, err := g.agentClient(ctx)
	if err != nil {
		return err
	}
	// As an object, the files are data to policy, as they are in a call.
	if in.StdinObject, err = c.Upload(ctx, input); err != nil {
		return err
	}
	job, err := c.Submit(ctx, in)
	if err != nil {
		return err
	}
	trial.Job = job.ID()
	for frame, err := range job.Frames(ctx) {
		switch result := frame.Result; {
		case err != nil:
			return err
		case frame.Status == wire.StatusAwaitingApproval:
			trial.Message = frame.Message
			_, err := c.Cancel(ctx, job.ID())
			return err
		case result == nil:
		case result.Status != wire.StatusCompleted:
			trial.Message = fmt.Sprintf("%s: %s", result.Status, result.Message)
		case *result.ExitCode == 0:
			judge(false, result.Stdout)
		default:
			judge(true, result.Stdout+result.Stderr)
		}
	}
	return nil
}
