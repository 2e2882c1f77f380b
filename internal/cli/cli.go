// Package cli is the sluice command.
package cli

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/textsafe"
)

// exitCode is an error that only sets the exit status.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// failureCode is the annotation with which a command that passes on a job's exit code keeps its own
// failures apart from it.
const failureCode = "failure-code"

// globals holds the flags of every command, and what they lead to.
type globals struct {
	json       bool
	agent      string
	operator   string
	configFile string
	// These tell an explicit flag from its default.
	agentGiven, operatorGiven bool
	config                    *config.Config
	link                      link
}

// Main runs the command line of this process and returns its exit status.
func Main() int {
	initSandbox()
	g := &globals{}
	defer g.link.close()
	cmd, err := newRootCommand(g).ExecuteContextC(context.Background())
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	warn(cmd, "%v", err)
	if cmd.Annotations[failureCode] != "" {
		return exitOther
	}
	return 1
}

func newRootCommand(g *globals) *cobra.Command {
	root := &cobra.Command{
		Use:           "sluice",
		Short:         "A shell for AI agents that is limited, audited and reversible",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			g.agentGiven, g.operatorGiven = cmd.Flags().Changed("agent"), cmd.Flags().Changed("operator")
			g.config, err = config.Load(g.configFile, os.Environ())
			return err
		},
	}
	flags := root.PersistentFlags()
	flags.BoolVar(&g.json, "json", false, "print JSON: one value, or one a line for lists")
	flags.StringVar(&g.agent, "agent", keyring.DefaultAgent, "the agent whose jobs are meant")
	flags.StringVar(&g.operator, "operator", keyring.DefaultOperator, "the operator to act as")
	flags.StringVar(&g.configFile, "config", "", "the YAML config `file` (default $SLUICE_CONFIG)")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	policy := newPolicyCommand(g)
	policy.AddCommand(newPolicyApplyCommand(g), newPolicyShowCommand(g), newPolicyReplayCommand(g), newPolicySuggestCommand(g))
	group("Jobs", newRunCommand(g), newSubmitCommand(g), newShowCommand(g), newLogCommand(g),
		newDiffCommand(g), newUndoCommand(g), newCancelCommand(g), newCopyCommand(g), newToolCommand(g), newMCPCommand(g), newChatCommand(g))
	group("Sessions and background jobs", newSessionCommand(g), newJobsCommand(g), newOutputCommand(g), newWaitCommand(g),
		newInputCommand(g), newSignalCommand(g), newForwardCommand(g))
	group("Operating", newApprovalsCommand(g), newApproveCommand(g), newRejectCommand(g), newGrantCommand(g),
		newPauseCommand(g), newResumeCommand(g), newStatusCommand(g), newAuditCommand(g), newConsoleCommand(g), policy)
	group("Setting up", append(hostCommands(g), newAgentCommand(g), newOperatorCommand(g),
		newWorkspaceCommand(g), newNATSConfigCommand(g))...)
	addHelp(g, root)
	return root
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

func (g *globals) printJSON(cmd *cobra.Command, v any) error {
	data, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err == nil {
		_, err = cmd.OutOrStdout().Write(append(data, '\n'))
	}
	return err
}

// report prints v as JSON, or else a line for people.
func (g *globals) report(cmd *cobra.Command, v any, format string, args ...any) error {
	if g.json {
		return g.printJSON(cmd, v)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), textsafe.Block(fmt.Sprintf(format, args...)))
	return err
}

// warn prints a line of Sluice's own on stderr.
func warn(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "sluice:", textsafe.Block(fmt.Sprintf(format, args...)))
}

// table prints rows as JSON lines, or else in columns under a header of words.
func (g *globals) table[Row any](cmd *cobra.Command, rows []Row, header string, cells func(Row) []any) error {
	if g.json {
		for _, row := range rows {
			if err := g.printJSON(cmd, row); err != nil {
				return err
			}
		}
		return nil
	}
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	for _, row := range rows {
		var line []string
		for _, cell := range cells(row) {
			line = append(line, cellText(cell))
		}
		fmt.Fprintln(w, strings.Join(line, "\t"))
	}
	return w.Flush()
}

func cellText(cell any) string {
	switch v := cell.(type) {
	case []string:
		cell = strings.Join(v, ", ")
	case time.Time:
		cell = v.Local().Format(time.DateTime)
	case *int:
		if cell = ""; v != nil {
			cell = *v
		}
	}
	return cmp.Or(textsafe.Visible(fmt.Sprint(cell)), "-")
}

// fields prints label and value pairs, leaving out the empty ones.
func fields(w io.Writer, pairs ...any) {
	for pair := range slices.Chunk(pairs, 2) {
		if text := cellText(pair[1]); text != "-" {
			fmt.Fprintf(w, "%-10s %s\n", pair[0], text)
		}
	}
}

// readInput reads a file, or stdin for "-", and stops one byte past limit.
func readInput(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	return io.ReadAll(io.LimitReader(input, limit+1))
}
