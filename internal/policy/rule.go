package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// Rule judges the commands of a request one at a time. The first stands for the intent itself:
// it has no program, and reaches the hosts that the intent asks for.
type Rule interface {
	Name() string
	// Check returns nothing if the rule does not apply. It must be safe for concurrent use.
	Check(*Request, *shell.Command) []Match
}

// Match is a rule's answer for one command. The policy fills in the rule's name and the position.
type Match struct {
	Finding
	// Host is the host that the match is about, if any. Allowing it lifts UnlessAllowed matches.
	Host          string
	UnlessAllowed bool
	// Overrides names rules whose requests for approval of this command are lifted.
	Overrides []string
	// Tier can raise the job's tier. With [wire.TierHost], the command may run on the host.
	Tier    wire.Tier
	Profile string
	Timeout time.Duration
	// Hosts is given to the job on top of those that it names.
	Hosts []string
	// Addresses lists the private addresses that the job's hosts may lead to.
	Addresses []string
	SSHAgent  bool
	// HostWrites and Privileged are as in [host.Grant].
	HostWrites []string
	Privileged bool
}

// fileRule is a rule from a policy file.
type fileRule struct {
	name     string
	answer   Match
	remember bool
	request  *requestConditions

	programs, subcommands, kinds, tags, reaches names
	flags                                       names
	args                                        []names
	onlyArgs                                    onlyArgs
	// touches holds a list of paths for each shell.Op, then one for recursive changes of mode.
	touches [recursiveMode + 1]paths
	when    *expression

	hasPaths bool
	// aboutIntent says that the rule has no condition on commands.
	aboutIntent bool
}

const recursiveMode = shell.OpMode + 1

func (h *RuleHead) check(decisions ...string) error {
	switch {
	case h.Name == "" || strings.Trim(h.Name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") != "":
		return at("name", errors.New("a rule needs a name of letters, digits, dots, dashes and underscores"))
	case h.Decision == "":
		return fmt.Errorf("a rule needs a decision: %s", strings.Join(decisions, ", "))
	case h.Decision != wire.Allow && h.Reason == "" && slices.Contains(decisions, string(h.Decision)):
		return errors.New("a rule that stops a command needs a reason")
	}
	return oneOf("decision", h.Decision, decisions...)
}

func (h *RuleHead) finding() Finding {
	return Finding{Rule: h.Name, Decision: h.Decision, Reason: h.Reason, Instead: h.Instead}
}

func compileRule(e *ruleEntry, roles []string) (*fileRule, error) {
	r := &fileRule{
		name: e.Name, remember: !e.Privileged && (e.Remember == nil || *e.Remember),
		answer: Match{
			Finding: e.finding(), UnlessAllowed: e.UnlessAllowed, Overrides: e.Overrides,
			Tier: e.Tier, Profile: e.Profile, Timeout: e.Timeout.Std(), Hosts: e.Hosts,
			Addresses: e.Addresses, SSHAgent: e.SSHAgent, HostWrites: e.HostWrites, Privileged: e.Privileged,
		},
	}
	err := cmp.Or(e.check("allow", "approve", "deny"), at("match", r.compileMatch(&e.Match, roles)))
	if e.Tier != "" {
		err = cmp.Or(err, oneOf("tier", e.Tier, "low", "medium", "high", "host"))
	}
	if e.Timeout.Std() > wire.MaxTimeout*time.Second {
		err = cmp.Or(err, at("timeout", fmt.Errorf("the longest timeout is %d seconds", wire.MaxTimeout)))
	}
	if e.Overrides != nil && e.Decision != wire.Allow {
		err = cmp.Or(err, at("overrides", errors.New("only a rule that allows can override")))
	}
	return r, cmp.Or(err, e.checkNetwork(), e.checkHostTier())
}

func (r *fileRule) compileMatch(m *commandMatch, roles []string) (err error) {
	r.request, err = compileRequestMatch(&m.RequestMatch, roles)
	err = cmp.Or(err,
		allOf("kinds", m.Kinds, shell.KindNames()...),
		setNames(&r.programs, "programs", m.Programs),
		setNames(&r.subcommands, "subcommands", m.Subcommands),
		setNames(&r.kinds, "kinds", m.Kinds),
		setNames(&r.tags, "tags", m.Tags),
		setNames(&r.reaches, "reaches", m.Reaches),
		setPaths(&r.touches[shell.OpRead], "reads", m.Reads),
		setPaths(&r.touches[shell.OpWrite], "writes", m.Writes),
		setPaths(&r.touches[shell.OpDelete], "deletes", m.Deletes),
		setPaths(&r.touches[shell.OpMode], "chmods", m.Chmods),
		setPaths(&r.touches[recursiveMode], "recursive_chmods", m.RecursiveChmods),
	)
	if slices.ContainsFunc(m.Programs, func(name string) bool { return strings.ContainsAny(name, "/ ") }) {
		err = cmp.Or(err, at("programs", errors.New("expected bare names such as git; put what follows them under subcommands or args")))
	}
	r.args = make([]names, len(m.Args))
	for i := range m.Args {
		err = cmp.Or(err, setNames(&r.args[i], "args", m.Args[i:i+1]))
	}
	err = cmp.Or(err, setNames(&r.flags, "flags", m.Flags))
	if err == nil {
		r.onlyArgs, err = newOnlyArgs(m.OnlyArgs)
		err = at("only_args", err)
	}
	if m.When != "" && err == nil {
		r.when, err = compileExpression(m.When)
		err = at("when", err)
	}
	r.hasPaths = slices.ContainsFunc(r.touches[:], func(p paths) bool { return p.include != nil })
	r.aboutIntent = r.programs.empty() && r.subcommands.empty() && r.kinds.empty() && r.tags.empty() && r.reaches.empty() &&
		len(r.args) == 0 && r.onlyArgs == nil && r.flags.empty() && !r.hasPaths && r.when == nil
	return err
}

func (r *fileRule) Name() string { return r.name }

func (r *fileRule) Check(request *Request, c *shell.Command) []Match {
	if r.aboutIntent && c.Kind != kindIntent || !r.request.hold(request) {
		return nil
	}
	return r.checkCommand(request, c)
}

// checkCommand leaves out the conditions on the request.
func (r *fileRule) checkCommand(request *Request, c *shell.Command) (matches []Match) {
	if r.hasPaths && len(c.Accesses) == 0 || !r.reaches.empty() && len(c.Hosts) == 0 || !r.describes(c) {
		return nil
	}
	var touched []shell.Access
	if r.hasPaths {
		for _, access := range c.Accesses {
			if r.touches[access.Op].touchedBy(access) ||
				access.Op == shell.OpMode && (access.Recursive || access.Glob) && r.touches[recursiveMode].touchedBy(access) {
				touched = append(touched, access)
			}
		}
		if touched == nil {
			return nil
		}
	}
	answer := r.answer
	if r.when != nil {
		// An expression that fails can stop a command but never let one through.
		if ok, err := r.when.holds(request, c); err != nil && answer.Decision != wire.Allow {
			answer.Reason += " (its expression failed: " + excerpt(err.Error()) + ")"
		} else if !ok {
			return nil
		}
	}
	add := func(subject, scope string) {
		answer.Subject, answer.Scope = subject, ""
		if r.remember && answer.Decision == wire.Approve && !strings.Contains(scope, shell.Unknown) && len(scope) <= maxScope {
			answer.Scope = strings.TrimSpace(r.name + " " + scope)
		}
		matches = append(matches, answer)
	}
	switch {
	case !r.reaches.empty():
		for _, answer.Host = range c.Hosts {
			if answer.Host == shell.UnknownHost && r.reaches.take(answer.Host) {
				add(action(c), shell.Unknown)
			} else if answer.Host != shell.UnknownHost && r.reachesHost(answer.Host) {
				add(answer.Host, answer.Host)
			}
		}
	case r.hasPaths:
		for _, access := range touched {
			add(access.Path, pathScope(access))
		}
		if len(touched) < len(c.Accesses) && r.changesMore(c, touched) {
			for i := range matches {
				matches[i].Overrides = nil
			}
		}
	default:
		add(action(c), action(c))
	}
	return matches
}

// changesMore reports whether c changes a path besides those that the rule matched, in which
// case the rule must not vouch for it.
func (r *fileRule) changesMore(c *shell.Command, touched []shell.Access) bool {
	changes := func(accesses []shell.Access) (n int) {
		for _, access := range accesses {
			if access.Op != shell.OpRead && !isScratch(access.Path) && !shell.Within(access.Path, shell.Workspace) {
				n++
			}
		}
		return n
	}
	return changes(c.Accesses) > changes(touched)
}

// describes checks the conditions on the program and its arguments.
func (r *fileRule) describes(c *shell.Command) bool {
	if !r.tags.empty() && !r.tags.take(c.Tags...) {
		return false
	}
	if !r.programs.empty() {
		// A file of the project's does not earn the trust that its name would.
		if c.Program == "" || !r.programs.take(c.Program) || c.Local && r.answer.trusts() {
			return false
		}
	}
	if !r.kinds.empty() && (c.Kind == kindIntent || !r.kinds.take(c.Kind.String())) {
		return false
	}
	if !r.subcommands.empty() && !r.subcommands.take(leadingWords(c.Operands)...) {
		return false
	}
	if !r.flags.empty() && !r.flags.take(flags(c.Args)...) {
		return false
	}
	for i := range r.args {
		if !r.args[i].take(c.Args...) {
			return false
		}
	}
	return r.onlyArgs.take(c.Args)
}

// trusts reports whether the match gives its command more than a sandbox, or spares it a question.
func (m *Match) trusts() bool {
	return m.Overrides != nil || m.Hosts != nil || m.Addresses != nil || m.SSHAgent || m.Tier == wire.TierHost
}

// maxSubcommandWords is how many words a subcommand may have.
const maxSubcommandWords = 4

// leadingWords returns "a", "a b", "a b c" and so on.
func leadingWords(operands []string) (prefixes []string) {
	for i := range min(len(operands), maxSubcommandWords) {
		prefixes = append(prefixes, strings.Join(operands[:i+1], " "))
	}
	return prefixes
}

// flags returns the options in args without their values, with -rf also as -r and -f.
func flags(args []string) (found []string) {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if name, _, _ := strings.Cut(arg, "="); len(name) > 1 && name[0] == '-' {
			found = append(found, name)
			for i := 1; name[1] != '-' && len(name) > 2 && i < len(name); i++ {
				found = append(found, "-"+name[i:i+1])
			}
		}
	}
	return found
}

// maxScope is the length past which an approval is not remembered.
const maxScope = 300

// action names what a command does in a few plain words, such as "kubectl get pods".
func action(c *shell.Command) string {
	text := c.Program
	for _, word := range c.Operands[:min(len(c.Operands), 2)] {
		if strings.Contains(word, shell.Unknown) {
			return text + " " + shell.Unknown
		}
		if word == "" || len(word) > 32 || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			break
		}
		text += " " + word
	}
	return text
}

func pathScope(access shell.Access) string {
	if dir := path.Dir(access.Path); access.Op == shell.OpWrite && dir != "/" {
		return "write " + dir + "/"
	}
	return [...]string{"read ", "write ", "delete ", "chmod "}[access.Op] + access.Path
}
