package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/internal/spell"
	"github.com/sluice/sluice/wire"
)

// DefaultRole is the role of an agent that has no other.
const DefaultRole = "default"

// role is the outer bound on what its agents may do. No rule widens it.
type role struct {
	name string
	// runs lists the kinds of command allowed; nil allows all.
	runs []string
	// writes is nil when any path in the workspace may change.
	writes    *paths
	noNetwork bool
	discard   bool
	limits    Limits
	// toolbox is nil when the tools follow from the other bounds.
	toolbox *toolbox
}

// with returns the role as entry changes it.
func (r role) with(entry roleEntry) (role, error) {
	err := at("limits", entry.Limits.applyTo(&r.limits))
	for _, kind := range entry.Runs {
		err = cmp.Or(err, oneOf("runs", kind, shell.KindNames()...))
	}
	if entry.Runs != nil {
		r.runs = entry.Runs
	}
	if entry.Writes != nil {
		writes, pathsErr := newPaths(entry.Writes)
		r.writes, err = &writes, cmp.Or(err, at("writes", pathsErr))
	}
	if entry.Tools != nil || entry.Groups != nil {
		r.toolbox = &toolbox{entry.Tools, entry.Groups}
		err = cmp.Or(err, checkNames("tools", entry.Tools), checkNames("groups", entry.Groups))
	}
	if entry.Network != nil {
		r.noNetwork = !*entry.Network
	}
	if entry.Discard != nil {
		r.discard = *entry.Discard
	}
	return r, err
}

func (e limitsEntry) applyTo(l *Limits) error {
	if e.Concurrency != nil {
		l.Concurrency = *e.Concurrency
	}
	if e.Background != nil {
		l.Background = *e.Background
	}
	if e.Rate != nil {
		l.Rate = *e.Rate
	}
	if l.Per = cmp.Or(e.Per.Std(), l.Per, time.Minute); l.Rate == 0 {
		l.Per = 0
	}
	if l.Concurrency < 0 || l.Rate < 0 || l.Background < 0 {
		return errors.New("a limit cannot be negative; 0 means unlimited")
	}
	return nil
}

func (r *role) writesNothing() bool { return r.writes != nil && r.writes.include == nil }

func (r *role) denial(reason, instead, subject string) Finding {
	return Finding{Rule: ruleRole, Decision: wire.Deny, Reason: "the role " + r.name + " " + reason, Instead: instead, Subject: subject}
}

// check returns the role's objection to a command, if it has one.
func (r *role) check(c *shell.Command) (Finding, bool) {
	const handOver = "Leave this step to an agent with a wider role."
	if r.noNetwork && len(c.Hosts) > 0 {
		return r.denial("has no network", handOver, c.Program), true
	}
	if r.runs != nil && c.Kind != kindIntent && !slices.Contains(r.runs, c.Kind.String()) {
		reason := fmt.Sprintf("may only use commands known to %s", strings.Join(r.runs, " or "))
		return r.denial(reason, "Use a plainer command if one will do. Otherwise, leave this step to an agent with a wider role.", action(c)), true
	}
	if r.writesNothing() {
		for _, access := range c.Accesses {
			if access.Op != shell.OpRead && !isScratch(access.Path) {
				return r.denial("may not change files", "Write under /tmp, or print the result.", access.Path), true
			}
		}
	}
	return Finding{}, false
}

// Roles lists the roles, sorted.
func (p *Policy) Roles() []string { return slices.Sorted(maps.Keys(p.roles)) }

// Limits returns the limits of an agent: its own where the policy gives any, else its role's.
func (p *Policy) Limits(agent, role string) Limits {
	limits := p.roles[cmp.Or(role, DefaultRole)].limits
	_ = p.agents[agent].Limits.applyTo(&limits) // checked on load
	return limits
}

func (p *Policy) unknownRole(name string) Finding {
	return Finding{
		Rule: ruleRole, Decision: wire.Deny, Subject: name,
		Reason:  "the policy has no such role",
		Instead: "An operator must give this agent another role; " + spell.Hint(name, p.Roles()),
	}
}
