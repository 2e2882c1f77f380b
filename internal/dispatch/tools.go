package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/spell"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

// call is what a submission knows of the tool that it calls, if it calls one.
type call struct {
	// sent is the intent as it was sent. The submission's own is the one that carries it out.
	sent wire.Intent
	// badArguments is why a call of a built-in tool cannot be carried out.
	badArguments error
	// tool is set once a call of any other has been resolved.
	tool *tool.Definition
}

// unwrap resolves a call of a built-in tool, which needs nothing but its text.
func (s *submission) unwrap() {
	s.sent = s.intent
	s.intent, s.badArguments = tool.Unwrap(s.sent)
}

func (s *submission) toolWrites() bool { return s.tool != nil && s.tool.Workspace == tool.AccessWrite }

// needsNoWorkspace reports whether the job is a call that can run on any worker, beside any other job.
func (s *submission) needsNoWorkspace() bool {
	return s.intent.Action == wire.ActionCallTool && (s.tool == nil || s.tool.Provider != "" || s.tool.Workspace == tool.AccessNone)
}

func (s *submission) resolve(definition tool.Definition) error {
	in, err := definition.Resolve(s.sent)
	if err == nil {
		s.intent, s.tool = in, &definition
	}
	return err
}

// offered reports whether a stored tool still counts: a provider may have lost its right to it.
func (d *Dispatcher) offered(rules *policy.Policy, definition tool.Definition) bool {
	provider, known := d.registry.Agents.Get(definition.Provider)
	return definition.Provider == "" || known && !provider.Revoked && rules.MayProvide(provider.Name, definition.Name)
}

func (d *Dispatcher) toolsOf(rules *policy.Policy, role string) (tools []wire.Tool) {
	all := tool.Builtins()
	for _, definition := range d.registry.Tools.All() {
		if d.offered(rules, definition) {
			all = append(all, definition.Shown())
		}
	}
	for _, t := range all {
		if rules.MayCall(role, t) {
			tools = append(tools, t)
		}
	}
	return tools
}

// resolveCall checks a call against the agent's role and the tool's schema, and pins the tool's version.
func (d *Dispatcher) resolveCall(ctx context.Context, agent registry.Agent, s *submission, job *ledger.Job) error {
	if s.sent.Action != wire.ActionCallTool {
		return nil
	}
	rules, err := d.registry.Policy()
	if err != nil {
		return err
	}
	job.Tool, job.Role = s.sent.Tool, agent.Role
	called, isBuiltin := tool.Builtin(job.Tool)
	definition, known := d.registry.Tools.Get(job.Tool)
	if !isBuiltin && !known { // another dispatcher may have only just stored it
		if definition, known, err = d.registry.Tools.Fetch(ctx, job.Tool); err != nil {
			return err
		}
	}
	if !isBuiltin {
		called, known = definition.Tool, known && d.offered(rules, definition)
	}
	if exists := isBuiltin || known; !exists || !rules.MayCall(agent.Role, called) {
		var names []string
		for _, t := range d.toolsOf(rules, agent.Role) {
			names = append(names, t.Name)
		}
		if !exists {
			return refuse(wire.StatusInvalid, "there is no tool %q; %s", job.Tool, spell.Hint(job.Tool, names))
		}
		job.Policy, job.Decision, job.Rules = rules.Version(), wire.Deny, []string{policy.RuleRole}
		return refuse(wire.StatusDenied, "the role %s does not have the tool %s; it has %q", agent.Role, job.Tool, names)
	}
	if err = s.badArguments; !isBuiltin {
		job.ToolDigest, err = definition.Digest, s.resolve(definition)
	}
	if err != nil {
		return refuse(wire.StatusInvalid, "%v", err)
	}
	job.Answered = s.intent.Action == wire.ActionCallTool && s.intent.Command == ""
	return nil
}

var errToolChanged = errors.New("the tool has changed")

// restoreCall resolves a stored call again, to exactly what was judged and approved.
func (d *Dispatcher) restoreCall(event ledger.Event, s *submission) error {
	if event.ToolDigest == "" || s.tool != nil && s.tool.Digest == event.ToolDigest || event.Outcome != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(d.ctx, stepTimeout)
	defer cancel()
	rules, err := d.registry.Policy()
	if err != nil {
		return err
	}
	definition, known, err := d.registry.Tools.Fetch(ctx, event.Tool)
	if err != nil {
		return err
	}
	if known && definition.Digest == event.ToolDigest && d.offered(rules, definition) {
		return s.resolve(definition)
	}
	return errors.Join(errToolChanged, d.end(ctx, &event, wire.StatusFailed,
		fmt.Sprintf("the tool %s has been changed or removed since this call was judged, so nothing ran; call it again", event.Tool)))
}

func (d *Dispatcher) listTools(_ context.Context, name string, _ struct{}) (wire.ToolsReply, error) {
	rules, err := d.registry.Policy()
	if agent, known := d.registry.Agents.Get(name); err == nil && known && !agent.Revoked {
		return wire.ToolsReply{Tools: d.toolsOf(rules, agent.Role)}, nil
	}
	return wire.ToolsReply{}, err
}

// provide stores a tool that the calling agent answers. Only the policy can give an agent a tool's name,
// and NATS lets no other agent hear that one's calls.
func (d *Dispatcher) provide(ctx context.Context, agent string, offer wire.ProvidedTool) (wire.Tool, error) {
	rules, err := d.registry.Policy()
	if err != nil {
		return wire.Tool{}, err
	}
	definition, err := tool.Provided(agent, offer)
	if err != nil {
		return wire.Tool{}, rpc.Errorf(wire.ErrorBadRequest, "%v", err)
	}
	if !d.offered(rules, definition) {
		return wire.Tool{}, rpc.Errorf(wire.ErrorBadRequest,
			"agent %s may not provide the tool %s; an operator can list it under agents.%[1]s.provides in the policy", agent, offer.Name)
	}
	old, known, err := d.registry.Tools.Fetch(ctx, offer.Name)
	switch {
	case err != nil || known && old.Digest == definition.Digest:
		return definition.Shown(), err
	case known && old.Provider != agent && d.offered(rules, old):
		return wire.Tool{}, rpc.Errorf(wire.ErrorConflict, "there is already a tool named %s, from a manifest or another agent", offer.Name)
	}
	if err := d.audit(ctx, "(agent "+agent+")", string(wire.VerbProvide), "tool "+offer.Name, "version "+definition.Digest); err != nil {
		return wire.Tool{}, err
	}
	return definition.Shown(), d.registry.Tools.Put(ctx, offer.Name, definition)
}

// installTools puts the config's tools in force, in place of those that an earlier start did.
func (d *Dispatcher) installTools(ctx context.Context) error {
	manifests, err := tool.Load(d.Config.Tools...)
	if err != nil {
		return fmt.Errorf("tools: %w", err)
	}
	for _, m := range manifests {
		if old, _ := d.registry.Tools.Get(m.Name); old.Digest != m.Digest {
			if err := d.audit(ctx, "(config)", "install-tool", "tool "+m.Name, m.Path+", version "+m.Digest); err != nil {
				return err
			}
		}
	}
	return d.registry.InstallTools(ctx, manifests)
}
