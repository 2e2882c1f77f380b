package policy

import (
	"slices"

	"github.com/sluice/sluice/internal/shell"
)

// ruleIndex finds the rules that may match a command. A rule that names its programs costs
// nothing when other programs run.
type ruleIndex struct {
	byProgram map[string][]indexedRule
	general   []indexedRule
}

type indexedRule struct {
	Rule
	// needsOneOf holds features of which a command must have one to match.
	needsOneOf feature
}

// feature is a set of things that a command has. The low bits are its shell.Op values.
type feature uint8

const (
	hasTags feature = 1 << (shell.OpMode + 1 + iota)
	hasHosts
	isIntent
	isAnything
)

func featuresOf(c *shell.Command) feature {
	features := isAnything
	for _, access := range c.Accesses {
		features |= 1 << access.Op
	}
	if len(c.Tags) > 0 {
		features |= hasTags
	}
	if len(c.Hosts) > 0 {
		features |= hasHosts
	}
	if c.Kind == kindIntent {
		features |= isIntent
	}
	return features
}

func (r *fileRule) needsOneOf() (features feature) {
	switch {
	case r.aboutIntent:
		return isIntent
	case !r.reaches.empty():
		return hasHosts
	case r.tags.include != nil:
		return hasTags
	case !r.hasPaths:
		return isAnything
	}
	for op, paths := range r.touches {
		if paths.include != nil {
			features |= 1 << min(shell.Op(op), shell.OpMode)
		}
	}
	return features
}

func newRuleIndex(rules []Rule) ruleIndex {
	index := ruleIndex{byProgram: map[string][]indexedRule{}}
	for _, rule := range rules {
		r, ok := rule.(*fileRule)
		switch {
		case !ok:
			index.general = append(index.general, indexedRule{rule, isAnything})
		case r.programs.include == nil || slices.ContainsFunc(r.programs.include, hasWildcard):
			index.general = append(index.general, indexedRule{rule, r.needsOneOf()})
		default:
			for _, program := range r.programs.include {
				index.byProgram[program] = append(index.byProgram[program], indexedRule{rule, r.needsOneOf()})
			}
		}
	}
	return index
}

// check returns every rule's matches for c.
func (index *ruleIndex) check(r *Request, c *shell.Command) (matches []Match) {
	features := featuresOf(c)
	for _, rules := range [...][]indexedRule{index.byProgram[c.Program], index.general} {
		for _, rule := range rules {
			if rule.needsOneOf&features == 0 {
				continue
			}
			for _, m := range rule.Check(r, c) {
				m.Rule, m.Start, m.End = rule.Name(), c.Start, c.End
				matches = append(matches, m)
			}
		}
	}
	return matches
}
