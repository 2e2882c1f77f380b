package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// maxBatchLine leaves room for the largest command with every byte escaped.
const maxBatchLine = 8 * wire.MaxIntentBytes

// pointerWidth is how much of a command's line is shown around a finding.
const pointerWidth = 100

func newPolicyCommand(g *globals) *cobra.Command {
	return parent("policy", "Check commands against a policy, and write, test and apply one",
		newPolicyCheckCommand(g), newPolicyTestCommand(g), newPolicyInitCommand(g))
}

// loadPolicy reads a policy file, or gives the built-in policy for "".
func loadPolicy(file string) (*policy.Policy, error) {
	if file == "" {
		return policy.Default(), nil
	}
	data, err := yamlfile.Read(file)
	if err != nil {
		return nil, err
	}
	return policy.Parse(file, data)
}

func newPolicyCheckCommand(g *globals) *cobra.Command {
	var file, batch string
	var request policy.Request
	cmd := &cobra.Command{
		Use:   "check (COMMAND | --batch FILE)",
		Short: "Say what the policy would decide, and why; nothing runs",
		Long: "Say what the policy would decide, and why. No server is needed and nothing runs.\n" +
			"The exit status is 0 whatever the decision; it is 1 if some input could not be read.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if (batch == "") == (len(args) == 0) {
				return errors.New("give either a command or --batch FILE")
			}
			rules, err := loadPolicy(cmp.Or(file, g.policyFile()))
			if err != nil {
				return err
			}
			request.Agent, request.Role = g.agent, cmp.Or(request.Role, g.role())
			judge := func(intent wire.Intent) policy.Judgement {
				request.Intent = intent
				return rules.Judge(request)
			}
			if batch != "" {
				return checkBatch(cmd, batch, judge)
			}
			intent := wire.Intent{Command: strings.Join(args, " ")}
			if err := checkable(intent); err != nil {
				return err
			}
			judgement := judge(intent)
			if g.json {
				return g.printJSON(cmd, checkReport{judgement.Verdict, judgement.Hosts, judgement.Addresses, judgement.Findings})
			}
			explain(cmd.OutOrStdout(), intent.Command, judgement)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "policy", "", "the policy `file` (default: the one in force, or the built-in one)")
	flags.StringVar(&batch, "batch", "", "judge each line of a JSON Lines `file` with \"command\" (- is stdin)")
	flags.StringVar(&request.Role, "role", "", "judge for this role instead of the agent's")
	flags.StringVar(&request.Workspace, "workspace", "", "the workspace's `name`, for rules that ask")
	flags.StringVar(&request.Target, "target", "", "the worker's `name`, for rules that ask")
	return cmd
}

type checkReport struct {
	wire.Verdict
	Hosts     []string         `json:"hosts,omitempty"`
	Addresses []string         `json:"addresses,omitempty"`
	Findings  []policy.Finding `json:"findings,omitempty"`
}

func checkable(intent wire.Intent) error {
	switch {
	case strings.TrimSpace(intent.Command) == "":
		return errors.New(`there is no "command"`)
	case len(intent.Command) > wire.MaxIntentBytes:
		return fmt.Errorf("the command is over the limit of %d KiB", wire.MaxIntentBytes>>10)
	}
	return nil
}

// checkBatch prints one verdict for each line that is not blank. A line that cannot be read is
// denied in its place, so that output stays in step with input.
func checkBatch(cmd *cobra.Command, name string, judge func(wire.Intent) policy.Judgement) error {
	input := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	lines, out := bufio.NewReaderSize(input, maxBatchLine), bufio.NewWriter(cmd.OutOrStdout())
	var firstFault error
	for number, done := 1, false; !done; number++ {
		if lines.Buffered() == 0 { // a caller may wait for one answer before it asks again
			if err := out.Flush(); err != nil {
				return err
			}
		}
		line, err := lines.ReadSlice('\n')
		var fault error
		for errors.Is(err, bufio.ErrBufferFull) {
			fault = fmt.Errorf("it is over the limit of %d MiB", maxBatchLine>>20)
			_, err = lines.ReadSlice('\n')
		}
		if done = errors.Is(err, io.EOF); err != nil && !done {
			return err
		}
		var intent wire.Intent
		if fault == nil {
			if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) == 0 {
				continue
			}
			if fault = json.Unmarshal(line, &intent, json.MatchCaseInsensitiveNames(true)); fault == nil {
				fault = checkable(intent)
			}
		}
		var verdict wire.Verdict
		if fault == nil {
			intent.Action, intent.RiskLevel = "", wire.Risk(strings.ToLower(string(intent.RiskLevel)))
			verdict = judge(intent).Verdict
		} else {
			fault = fmt.Errorf("line %d of %s cannot be read: %w", number, name, fault)
			verdict = wire.Verdict{Decision: wire.Deny, Tier: wire.TierLow, Rules: []string{"unreadable"}, Message: textsafe.Visible(fault.Error())}
			firstFault = cmp.Or(firstFault, fault)
		}
		if err := errors.Join(json.MarshalWrite(out, verdict), out.WriteByte('\n')); err != nil {
			return err
		}
	}
	return cmp.Or(out.Flush(), firstFault)
}

// explain prints a judgement for people, with each finding marked in the command.
func explain(w io.Writer, command string, j policy.Judgement) {
	headline := string(j.Decision)
	if j.Decision != wire.Deny {
		headline += ", in tier " + string(j.Tier)
	}
	fmt.Fprintln(w, headline)
	timeout := ""
	if j.Timeout > 0 && j.Decision != wire.Deny {
		timeout = yamlfile.Duration(j.Timeout).String()
	}
	fields(w, "hosts", j.Hosts, "addresses", j.Addresses, "profile", j.Profile, "timeout", timeout, "scopes", j.Scopes, "cannot run", j.Impossible)
	for _, f := range j.Findings {
		if f.Decision != j.Decision {
			continue
		}
		heading := f.Rule
		if f.Reason != "" {
			heading += ": " + f.Reason
		}
		if f.Subject != "" {
			heading += " (" + f.Subject + ")"
		}
		fmt.Fprintf(w, "\n%s\n", textsafe.Visible(heading))
		if f.End > f.Start {
			point(w, command, f.Start, f.End)
		}
		if f.Instead != "" {
			fmt.Fprintf(w, "  %s\n", textsafe.Visible(f.Instead))
		}
	}
}

// point prints the line of command that holds start, and underlines it up to end.
func point(w io.Writer, command string, start, end int) {
	from := strings.LastIndexByte(command[:start], '\n') + 1
	line, _, _ := strings.Cut(command[from:], "\n")
	end = min(end, from+len(line))
	before, marked, after := []rune(command[from:start]), []rune(command[start:end]), []rune(command[end:from+len(line)])
	lead := fmt.Sprintf("  %d | ", 1+strings.Count(command[:from], "\n"))
	if len(before) > pointerWidth/2 {
		before = append([]rune("…"), before[len(before)-pointerWidth/2:]...)
	}
	if len(marked) > pointerWidth {
		marked, after = marked[:pointerWidth], []rune("…")
	} else if len(after) > pointerWidth/2 {
		after = append(after[:pointerWidth/2], '…')
	}
	lead += textsafe.Visible(string(before))
	shown := textsafe.Visible(string(marked))
	fmt.Fprintf(w, "%s%s%s\n%s%s\n", lead, shown, textsafe.Visible(string(after)),
		strings.Repeat(" ", utf8.RuneCountInString(lead)), strings.Repeat("^", max(1, utf8.RuneCountInString(shown))))
}

func newPolicyTestCommand(g *globals) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "test [FILE]",
		Short: "Load a policy file and check its examples and tests",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				file = args[0]
			}
			if file = cmp.Or(file, g.policyFile()); file == "" {
				return errors.New("no policy file is in force; name one, or start one with `sluice policy init`")
			}
			rules, err := loadPolicy(file)
			if err != nil {
				return err
			}
			return g.report(cmd, map[string]any{"version": rules.Version(), "checked": rules.Checked()},
				"%s is valid, and its %d examples and tests hold (version %s)", file, rules.Checked(), rules.Version())
		},
	}
	cmd.Flags().StringVar(&file, "policy", "", "the policy `file`, as for check")
	return cmd
}

func newPolicyInitCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a policy file to start from (default policy.yaml; - is stdout)",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := append(args, "policy.yaml")[0]
			if name == "-" {
				_, err := io.WriteString(cmd.OutOrStdout(), policy.Starter)
				return err
			}
			file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if err != nil {
				return err
			}
			_, err = file.WriteString(policy.Starter)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
			return g.report(cmd, map[string]string{"file": name}, "wrote %s; edit it, then run `sluice policy apply %s`", name, name)
		},
	}
}
