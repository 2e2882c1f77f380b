package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/audit/hindsight"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

const sinceUsage = "only from this `time`: 90m, 2d, 2027-01-31 or 2027-01-31T09:00"

func (g *globals) folders(cmd *cobra.Command) (hindsight.Folders, error) {
	workers, err := g.call(cmd.Context(), ops.Workers, ops.None{})
	folders := hindsight.Folders{}
	for _, worker := range workers {
		for _, workspace := range worker.Workspaces {
			folders[workspace.Name] = workspace.Path
		}
	}
	return folders, err
}

// eachJob visits the recorded jobs of every agent, or of the one that --agent names, as they ended.
func (g *globals) eachJob(cmd *cobra.Command, since string, visit func(hindsight.Job)) error {
	var from time.Time
	if err := parseMoment("since", since, &from); err != nil {
		return err
	}
	collector := hindsight.Collector{Visit: func(job hindsight.Job) {
		if !job.First.Submitted.Before(from) && (!g.agentGiven || job.First.Agent == g.agent) {
			visit(job)
		}
	}}
	err := g.readLines(cmd, from, func(line audit.Line) error { return collector.Add(line.Record()) })
	if err == nil {
		collector.Flush()
	}
	return err
}

func newPolicyReplayCommand(g *globals) *cobra.Command {
	var since string
	var limit int
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Judge history under a draft policy, and show which decisions flip",
		Long:  "Judge the recorded commands and changes under a draft policy, and show which decisions flip. Nothing runs, and nothing is applied.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var replay hindsight.Replay
			if replay.Draft, err = loadPolicy(args[0]); err != nil {
				return err
			}
			if replay.Folders, err = g.folders(cmd); err != nil {
				return err
			}
			var newest []hindsight.Flip
			var unprinted error
			flips, kinds := 0, map[string]int{}
			err = g.eachJob(cmd, since, func(job hindsight.Job) {
				flip, flipped := replay.Judge(job)
				if !flipped {
					return
				}
				flips++
				kinds[fmt.Sprintf("%s to %s (%s)", flip.Was, flip.Now, decidingRule(flip))]++
				if g.json {
					unprinted = cmp.Or(unprinted, g.printJSON(cmd, flip))
				} else if newest = append(newest, flip); limit > 0 && len(newest) > limit {
					newest = newest[1:]
				}
			})
			if slices.Reverse(newest); err == nil && len(newest) > 0 {
				err = g.table(cmd, newest, "ID TIME AGENT JUDGED WAS NOW RULE COMMAND", func(f hindsight.Flip) []any {
					return []any{f.ID, f.Time, f.Agent, f.Stage, f.Was, f.Now, decidingRule(f), textsafe.Shorten(f.Command, 70)}
				})
			}
			if err = errors.Join(err, unprinted); err == nil {
				summarise(cmd, replay, flips, kinds)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&since, "since", "", sinceUsage)
	cmd.Flags().IntVarP(&limit, "limit", "n", 50, "list at most this many, the newest; 0 for all, as with --json")
	return cmd
}

// decidingRule names the draft's strictest rule or, if none matches any more, the old one.
func decidingRule(f hindsight.Flip) string {
	if f.Now != wire.Allow || len(f.WasRules) == 0 {
		return strings.Join(f.Rules[:min(len(f.Rules), 1)], "")
	}
	return "was " + f.WasRules[0]
}

func summarise(cmd *cobra.Command, replay hindsight.Replay, flips int, kinds map[string]int) {
	warn(cmd, "%d of %d decisions flip", flips, replay.Judged)
	for _, kind := range slices.SortedFunc(maps.Keys(kinds), func(a, b string) int { return cmp.Or(kinds[b]-kinds[a], strings.Compare(a, b)) }) {
		warn(cmd, "  %d from %s", kinds[kind], kind)
	}
	if replay.Unseen > 0 {
		warn(cmd, "%d jobs are left out, since policy never judged them", replay.Unseen)
	}
	if replay.Skipped > 0 {
		warn(cmd, "%d jobs are skipped, since the record lacks something that policy saw: a secret, what a tool does or a removed workspace's folder", replay.Skipped)
	}
	if replay.Partly > 0 {
		warn(cmd, "the changes of %d jobs are judged only in part, since the record lacks some of their paths or the contents of git's files", replay.Partly)
	}
}

func newPolicySuggestCommand(g *globals) *cobra.Command {
	var since, file string
	var least int
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Propose narrow rules from history, as a patch to review",
		Long: "Propose rules that allow what was always approved, deny what was always rejected, and ask about what was mostly undone.\n" +
			"It prints a patch to the policy file, with the evidence as comments, and applies nothing.",
		Example: "  sluice policy suggest --policy policy.yaml > rules.patch\n  patch -p1 < rules.patch && sluice policy replay policy.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if least < 1 {
				return errors.New("--min must be at least 1")
			}
			source := registry.PolicySource{Name: file}
			if file == "" {
				source, err = g.call(cmd.Context(), ops.ShowPolicy, ops.None{})
			} else {
				source.Text, err = yamlfile.Read(file)
			}
			if err != nil {
				return err
			}
			if !filepath.IsLocal(source.Name) {
				source.Name = filepath.Base(cmp.Or(source.Name, "policy.yaml"))
			}
			folders, err := g.folders(cmd)
			if err != nil {
				return err
			}
			suggester, err := hindsight.NewSuggester(filepath.ToSlash(filepath.Clean(source.Name)), string(source.Text), folders)
			if err == nil {
				err = g.eachJob(cmd, since, suggester.Add)
			}
			if err != nil {
				return err
			}
			return g.printSuggestions(cmd, suggester, least)
		},
	}
	cmd.Flags().StringVar(&since, "since", "", sinceUsage)
	cmd.Flags().StringVar(&file, "policy", "", "the policy `file` to patch (default: the one in force)")
	cmd.Flags().IntVar(&least, "min", 3, "how many jobs must speak for a rule")
	return cmd
}

func (g *globals) printSuggestions(cmd *cobra.Command, suggester *hindsight.Suggester, least int) error {
	suggestions, err := suggester.Suggestions(least)
	switch {
	case err != nil:
		return err
	case len(suggestions) == 0:
		warn(cmd, "history suggests no rule: no kind of action was always approved, always rejected or mostly undone, in %d jobs or more", least)
		return nil
	case g.json:
		return g.table(cmd, suggestions, "", nil)
	}
	patch, err := suggester.Patch(suggestions)
	if err == nil {
		_, err = fmt.Fprint(cmd.OutOrStdout(), patch)
	}
	return err
}
