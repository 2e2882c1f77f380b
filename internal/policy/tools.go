package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// RuleRole is the name under which a role denies.
const RuleRole = ruleRole

// toolbox lists the tools of a role that does not have the usual ones.
type toolbox struct{ tools, groups []string }

func (b *toolbox) has(tool wire.Tool) bool {
	return slices.Contains(b.tools, tool.Name) || slices.Contains(b.groups, tool.Group)
}

func checkNames(field string, names []string) error {
	for _, name := range names {
		if !wire.ValidName(name) {
			return at(field, fmt.Errorf("expected a name of letters, digits, _ or -, found %.80q", name))
		}
	}
	return nil
}

// MayCall reports whether a role sees a tool and may call it. The call is still judged.
func (p *Policy) MayCall(role string, tool wire.Tool) bool {
	r, known := p.roles[cmp.Or(role, DefaultRole)]
	switch {
	case !known:
		return false
	case r.toolbox != nil:
		return r.toolbox.has(tool)
	case !tool.BuiltIn(): // what it does may lie beyond the role's bounds
		return r.runs == nil && r.writes == nil && !r.noNetwork && !r.discard
	case tool.Group == wire.GroupFiles || tool.Group == wire.GroupHistory:
		return tool.ReadOnly || !r.writesNothing()
	}
	return true
}

// MayProvide reports whether an agent may answer the calls of a tool.
func (p *Policy) MayProvide(agent, tool string) bool {
	return slices.Contains(p.agents[agent].Provides, tool)
}

// toolName counts a plain command or undo as a call of the tool of that name.
func (r *Request) toolName() string {
	return cmp.Or(r.Intent.Tool, string(r.Intent.Action), string(wire.ActionExecute))
}

// checkAction keeps a role that lacks execute_command or undo from sending the same as a plain intent.
func (r *role) checkAction(request *Request) (Finding, bool) {
	tool := wire.Tool{Name: request.toolName(), Group: wire.GroupShell}
	if request.Intent.Action == wire.ActionUndo {
		tool.Group = wire.GroupHistory
	}
	if r.toolbox == nil || request.Intent.Tool != "" || request.ByOperator || r.toolbox.has(tool) {
		return Finding{}, false
	}
	return r.denial("does not have this tool", "Use one of the tools that it has.", tool.Name), true
}

// judgeCall judges a tool that has no command to read, by what it is given. Its arguments are data.
func (p *Policy) judgeCall(t *tally, role role) Judgement {
	r := &t.request
	call := shell.Command{Hosts: slices.Clone(r.Intent.Hosts)}
	if t.raise(wire.Tier(r.Intent.RiskLevel)); r.ToolWrites {
		call.Accesses = []shell.Access{{Path: shell.Workspace, Op: shell.OpWrite}}
	}
	p.judgeCommand(t, &role, &call)
	t.Discard = role.discard && r.ToolWrites
	return t.finish()
}
