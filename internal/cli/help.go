package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/version"
	"github.com/sluice/sluice/wire"
)

// addHelp gives the finished tree of commands its version, completions and examples.
func addHelp(g *globals, root *cobra.Command) {
	root.Version = version.String()
	root.SetVersionTemplate("sluice " + root.Version + "\n")
	root.AddCommand(newVersionCommand(g))
	root.InitDefaultCompletionCmd()
	var statuses []string
	for _, status := range wire.Statuses() {
		statuses = append(statuses, string(status))
	}
	choices := map[string][]string{
		"apply":  {string(wire.ApplyAlways), string(wire.ApplyOnSuccess), string(wire.ApplyNever)},
		"risk":   {string(wire.RiskLow), string(wire.RiskMedium), string(wire.RiskHigh)},
		"change": {string(wire.Added), string(wire.Modified), string(wire.Deleted)},
		"status": statuses,
	}
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.PersistentPreRunE = withoutConfig
		}
		for flag, values := range choices {
			if cmd.Flags().Lookup(flag) != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
			}
		}
	}
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		cmd.Example = exampleOf(cmd)
		help(cmd, args)
	})
}

// exampleOf returns a command's own examples, else those below, else the first of each of its subcommands.
func exampleOf(cmd *cobra.Command) string {
	if own := cmp.Or(cmd.Example, examples()[cmd.CommandPath()]); own != "" {
		return own
	}
	var lines []string
	for _, child := range cmd.Commands() {
		if first, _, _ := strings.Cut(exampleOf(child), "\n"); first != "" {
			lines = append(lines, first)
		}
	}
	return strings.Join(lines, "\n")
}

// examples is a function, so that only help pays for the table.
func examples() map[string]string {
	return map[string]string{
		"sluice":                       "  sluice run --id tidy -- 'rm -rf build'\n  sluice diff tidy\n  sluice undo tidy",
		"sluice agent list":            "  sluice agent list --json",
		"sluice agent revoke":          "  sluice agent revoke reviewer",
		"sluice approvals":             "  sluice approvals\n  sluice approvals ID --agent coder",
		"sluice audit status":          "  sluice audit status",
		"sluice audit verify":          "  sluice audit verify\n  sluice audit verify record.jsonl --key KEY",
		"sluice cancel":                "  sluice cancel ID\n  sluice cancel --all --agent coder",
		"sluice completion bash":       "  sluice completion bash > ~/.local/share/bash-completion/completions/sluice",
		"sluice completion fish":       "  sluice completion fish > ~/.config/fish/completions/sluice.fish",
		"sluice completion powershell": "  sluice completion powershell | Out-String | Invoke-Expression",
		"sluice completion zsh":        `  sluice completion zsh > "${fpath[1]}/_sluice"`,
		"sluice console":               "  sluice console\n  sluice console --logout --operator oncall",
		"sluice doctor":                "  sluice doctor\n  sluice doctor /srv/shop --json",
		"sluice grant list":            "  sluice grant list",
		"sluice grant revoke":          "  sluice grant revoke ID",
		"sluice operator add":          "  sluice operator add oncall",
		"sluice operator list":         "  sluice operator list",
		"sluice operator revoke":       "  sluice operator revoke oncall",
		"sluice pause":                 "  sluice pause --agent coder --reason 'looking into last night'\n  sluice pause --workspace shop",
		"sluice policy apply":          "  sluice policy apply policy.yaml\n  sluice policy apply --built-in",
		"sluice policy check":          "  sluice policy check 'git push'\n  sluice policy check --policy policy.yaml --batch commands.jsonl --json",
		"sluice policy init":           "  sluice policy init policy.yaml",
		"sluice policy replay":         "  sluice policy replay policy.yaml --since 7d",
		"sluice policy show":           "  sluice policy show",
		"sluice policy test":           "  sluice policy test policy.yaml",
		"sluice pull":                  "  sluice pull --config sluice.yaml",
		"sluice reject":                "  sluice reject ID --note 'use the vendored copy'",
		"sluice resume":                "  sluice resume --agent coder",
		"sluice show":                  "  sluice show ID\n  sluice show ID --events",
		"sluice status":                "  sluice status --json",
		"sluice tool list":             "  sluice tool list --agent reviewer",
		"sluice tool test":             "  sluice tool test weather",
		"sluice undo":                  "  sluice undo ID\n  sluice undo ID --since --dry-run",
		"sluice up":                    "  sluice up\n  sluice up --workspace ~/src/shop --http 127.0.0.1:8080",
		"sluice workspace list":        "  sluice workspace list",
		"sluice workspace remove":      "  sluice workspace remove shop\n  sluice workspace remove shop --agents tester",
	}
}
