package hindsight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

const (
	lowercase = "abcdefghijklmnopqrstuvwxyz"
	// literalBytes mean only themselves in a pattern.
	literalBytes    = lowercase + "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@+= "
	maxNameBytes    = 60
	maxOperandBytes = 200
)

// graveTags mark commands that a rule for a host must not let through unless they were what was approved.
var graveTags = []string{"package-install", "publish", "other-system"}

// pathConditions maps the verb in the scope of an approval to a rule's condition.
var pathConditions = map[string]string{"read": "reads", "write": "writes", "delete": "deletes", "chmod": "chmods"}

// action is a kind of command, as narrow as a rule can name it.
type action struct {
	program, subcommand string
	// condition is "reaches", "args" or a kind of access, and object its host, argument or path.
	condition, object string
	// without lists the grave tags that it lacks, with spaces between.
	without string
	// asker is the rule that asks for approval of it, if one does.
	asker string
}

// general returns an edit without its operand.
func (a action) general() action { return action{program: a.program, subcommand: a.subcommand} }

// nameable reports whether a rule can say the action exactly. Its words are an agent's.
func (a action) nameable() bool {
	return strings.Trim(a.program+a.subcommand+a.object, literalBytes) == "" && a.program+a.object != ""
}

// subcommandOf returns the first operand, if it is a plain word.
func subcommandOf(c shell.Command) string {
	if len(c.Operands) == 0 || strings.Trim(c.Operands[0], lowercase+"-") != "" || slices.Contains(c.Hosts, c.Operands[0]) ||
		slices.ContainsFunc(c.Accesses, func(a shell.Access) bool { return strings.HasSuffix(a.Path, "/"+c.Operands[0]) }) {
		return ""
	}
	return c.Operands[0]
}

func appendAction(actions []action, a action) []action {
	if !a.nameable() || slices.Contains(actions, a) {
		return actions
	}
	return append(actions, a)
}

// questionsOf returns the actions that need approval, and could be spared it by a narrow rule.
func questionsOf(j policy.Judgement, commands []shell.Command) (actions []action) {
	for _, finding := range j.Findings {
		_, scope, _ := strings.Cut(finding.Scope, " ")
		verb, object, _ := strings.Cut(scope, " ")
		if finding.Decision != wire.Approve || scope == "" {
			continue
		}
		for _, c := range commands {
			a := action{program: c.Program, asker: finding.Rule}
			switch {
			case c.Start != finding.Start || c.End != finding.End:
				continue
			case slices.Contains(c.Hosts, scope):
				lacking := slices.DeleteFunc(slices.Clone(graveTags), func(tag string) bool { return slices.Contains(c.Tags, tag) })
				a.condition, a.object, a.subcommand, a.without = "reaches", scope, subcommandOf(c), strings.Join(lacking, " ")
			case pathConditions[verb] != "" && strings.HasPrefix(object, "/") &&
				slices.ContainsFunc(c.Accesses, func(access shell.Access) bool { return strings.HasPrefix(access.Path, object) }):
				a.condition, a.object = pathConditions[verb], object
			case verb == c.Program && object != "": // with no subcommand, it would be all that the program does
				a.subcommand = object
			default:
				continue
			}
			actions = appendAction(actions, a)
		}
	}
	return actions
}

// editsOf returns the actions that may have changed files, each with and without its first operand.
func editsOf(commands []shell.Command) (actions []action) {
	for _, c := range commands {
		if c.Kind <= shell.KindRead || c.Program == "" {
			continue
		}
		a, operands := action{program: c.Program, subcommand: subcommandOf(c)}, c.Operands
		if actions = appendAction(actions, a); a.subcommand != "" {
			operands = operands[1:]
		}
		if len(operands) > 0 && operands[0] != "" && len(operands[0]) <= maxOperandBytes {
			a.condition, a.object = "args", operands[0]
			actions = appendAction(actions, a)
		}
	}
	return actions
}

func (a action) ruleName(decision wire.Decision) string {
	verb := map[wire.Decision]string{wire.Allow: "allow", wire.Approve: "ask", wire.Deny: "deny"}[decision]
	words := strings.FieldsFunc(strings.Join([]string{verb, a.program, a.subcommand, a.object}, " "), func(r rune) bool {
		return strings.ContainsRune(" /:@+=", r)
	})
	name := strings.Join(words, "-")
	return name[:min(len(name), maxNameBytes)]
}

// rule writes a suggestion as an item of a YAML list.
func (a action) rule(s Suggestion, agents, workspaces []string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "- name: %s\n  decision: %s\n  reason: %q\n", s.Name, s.Decision, "it was "+s.Why)
	list := func(indent, key string, values ...string) {
		if len(values) > 0 && !slices.Contains(values, "") {
			fmt.Fprintf(&text, "%s%s: [\"%s\"]\n", indent, key, strings.Join(values, `", "`))
		}
	}
	var tags []string
	if s.Decision == wire.Allow {
		list("  ", "overrides", a.asker)
		for tag := range strings.FieldsSeq(a.without) {
			tags = append(tags, "!"+tag)
		}
	}
	text.WriteString("  match:\n")
	const indent = "    "
	list(indent, "agents", agents...)
	list(indent, "workspaces", workspaces...)
	list(indent, "programs", a.program)
	list(indent, "subcommands", a.subcommand)
	list(indent, a.condition, a.object)
	list(indent, "tags", tags...)
	return text.String()
}
