package policy

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/shell"
)

// onlyArgs is the condition that each argument is, as a whole, one of some regular expressions.
type onlyArgs func() *regexp.Regexp

// newOnlyArgs puts off compiling, since most runs never meet the rule.
func newOnlyArgs(patterns []string) (onlyArgs, error) {
	if patterns == nil {
		return nil, nil
	}
	for _, pattern := range patterns {
		if _, err := syntax.Parse(pattern, syntax.Perl); err != nil {
			return nil, fmt.Errorf("%.80q is not a regular expression: %w", pattern, err)
		}
	}
	return sync.OnceValue(func() *regexp.Regexp {
		compiled, _ := regexp.Compile(`^(?:(?:` + strings.Join(patterns, `)|(?:`) + `))$`) // if too large, it takes nothing
		return compiled
	}), nil
}

func (o onlyArgs) take(args []string) bool {
	return o == nil || !slices.ContainsFunc(args, func(arg string) bool {
		return strings.Contains(arg, shell.Unknown) || o() == nil || !o().MatchString(arg)
	})
}
