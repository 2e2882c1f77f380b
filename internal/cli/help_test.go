package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// sluiceCalls returns the arguments of each call of sluice in a script, which is not run.
func sluiceCalls(t *testing.T, script string) (calls [][]string) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "sluice" {
			var args []string
			for _, word := range call.Args[1:] {
				arg, _ := expand.Literal(nil, word)
				args = append(args, arg)
			}
			calls = append(calls, args)
		}
	}
	return calls
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var check func(cmd *cobra.Command)
	check = func(cmd *cobra.Command) {
		shown := false
		for _, args := range sluiceCalls(t, exampleOf(cmd)) {
			found, rest, err := newRootCommand(&globals{}).Find(args)
			if err == nil {
				err = found.ParseFlags(rest)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("sluice %q: %v", args, err)
			}
			shown = shown || strings.HasPrefix(found.CommandPath(), cmd.CommandPath())
		}
		if !shown {
			t.Errorf("`%s` has no example", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(newRootCommand(&globals{}))
}

func TestHelpVersionAndCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"version --config absent.yaml": "sluice (devel) (go1.",
		"--version":                    "sluice (devel)\n",
		"help undo":                    "Examples:\n  sluice undo ID\n",
		"grant":                        "Examples:\n  sluice grant list\n  sluice grant revoke ID\n",
		"__complete run --apply o":     "on_success\n",
		"__complete workspace re":      "remove\t",
	} {
		var out bytes.Buffer
		root := newRootCommand(&globals{})
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs(strings.Fields(line))
		if err := root.Execute(); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("sluice %s: want %q, got %q and %v", line, want, out.String(), err)
		}
	}
}
