package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

type verbTable map[string]rpc.Handler

func (t verbTable) on[Request, Reply any](verb ops.Verb[Request, Reply], handle func(context.Context, string, Request) (Reply, error)) {
	t[string(verb)] = rpc.Typed(handle)
}

func listing[Row any](table *registry.Table[Row]) func(context.Context, string, ops.None) ([]Row, error) {
	return func(ctx context.Context, _ string, _ ops.None) ([]Row, error) {
		err := table.Refresh(ctx)
		return table.Values(), err
	}
}

func (d *Dispatcher) operatorVerbs() verbTable {
	t := verbTable{}
	d.addConsoleVerbs(t)
	d.addAuditVerbs(t)
	t.on(ops.RawDiff, func(ctx context.Context, operator string, order workorder.Diff) (wire.DiffReply, error) {
		if order.Raw = true; order.Offset == 0 {
			if err := d.audit(ctx, operator, string(ops.RawDiff), order.Agent+"/"+order.ID, ""); err != nil {
				return wire.DiffReply{}, err
			}
		}
		return d.diff(ctx, order)
	})
	t.on(ops.Cancel, d.cancelAsOperator)
	t.on(ops.CancelAll, func(ctx context.Context, operator string, agent ops.Name) (int, error) {
		if err := d.auditAgent(ctx, operator, string(ops.CancelAll), agent.Name); err != nil {
			return 0, err
		}
		return d.cancelAll(ctx, agent.Name, "cancelled by operator "+operator)
	})
	t.on(ops.TakeBack, d.takeBack)
	t.on(ops.Ports, d.ports)
	t.on(ops.Tunnel, d.tunnel)
	t.on(ops.Approvals, d.approvals)
	t.on(ops.HostOutput, d.hostOutput)
	t.on(ops.Approve, d.approve)
	t.on(ops.Reject, d.reject)
	t.on(ops.Grants, d.grants)
	t.on(ops.RevokeGrant, d.revokeGrant)
	t.on(ops.Pause, d.pause)
	t.on(ops.Resume, d.resume)
	t.on(ops.Pauses, listing(d.registry.Pauses))
	t.on(ops.ApplyPolicy, d.applyPolicy)
	t.on(ops.ShowPolicy, func(context.Context, string, ops.None) (registry.PolicySource, error) {
		return d.registry.PolicySource(), nil
	})
	t.on(ops.PutAgent, d.putAgent)
	t.on(ops.RevokeAgent, d.revokeAgent)
	t.on(ops.Agents, listing(d.registry.Agents))
	t.on(ops.UsersChanged, func(ctx context.Context, operator string, op ledger.Operation) (ops.None, error) {
		return ops.None{}, errors.Join(d.audit(ctx, operator, op.Action, op.Subject, ""), d.reconfigured(), d.logOutRevoked(ctx, op))
	})
	t.on(ops.Workers, func(context.Context, string, ops.None) ([]registry.Worker, error) { return d.workers(""), nil })
	t.on(ops.AddWorkspace, func(ctx context.Context, operator string, order workorder.AddWorkspace) (registry.Workspace, error) {
		return d.changeWorkspace(ctx, operator, order.Worker, workorder.VerbAddWorkspace, order, order.Path, order.Agents)
	})
	t.on(ops.RemoveWorkspace, func(ctx context.Context, operator string, order workorder.RemoveWorkspace) (registry.Workspace, error) {
		return d.changeWorkspace(ctx, operator, order.Worker, workorder.VerbRemoveWorkspace, order, order.Name, order.Agents)
	})
	return t
}

func checkOptional(what, name string) error {
	if name == "" {
		return nil
	}
	return wire.CheckName(what, name)
}

// audit records what an operator is about to do.
func (d *Dispatcher) audit(ctx context.Context, operator, action, subject, detail string) error {
	detail, _ = d.redactor.String(detail)
	d.Log.Info("operator acts", "operator", operator, "action", action, "subject", subject)
	return d.ledger.Record(ctx, ledger.Operation{Operator: operator, Action: action, Subject: subject, Detail: detail})
}

// auditAgent is audit for an action on an agent, which must exist.
func (d *Dispatcher) auditAgent(ctx context.Context, operator, action, agent string) error {
	if err := d.checkAgent(agent); err != nil {
		return err
	}
	return d.audit(ctx, operator, action, "agent "+agent, "")
}

func (d *Dispatcher) checkAgent(name string) error {
	if _, known := d.registry.Agents.Get(name); !known {
		return rpc.Errorf(wire.ErrorNotFound, "there is no agent %.64q; `sluice agent list` shows them", name)
	}
	return nil
}

func (d *Dispatcher) pause(ctx context.Context, operator string, pause registry.Pause) (ops.None, error) {
	// A mistyped name must not pass for a pause.
	if pause.Agent != "" {
		if err := d.checkAgent(pause.Agent); err != nil {
			return ops.None{}, err
		}
	}
	served := func(w registry.Worker) bool {
		return slices.ContainsFunc(w.Workspaces, func(ws registry.Workspace) bool { return ws.Name == pause.Workspace })
	}
	if pause.Workspace != "" && !slices.ContainsFunc(d.workers(""), served) {
		return ops.None{}, rpc.Errorf(wire.ErrorNotFound, "there is no workspace %.64q; `sluice workspace list` shows them", pause.Workspace)
	}
	if err := d.audit(ctx, operator, string(ops.Pause), pause.String(), pause.Reason); err != nil {
		return ops.None{}, err
	}
	pause.Operator, pause.Since = operator, time.Now().UTC()
	return ops.None{}, d.registry.Pauses.Put(ctx, pause.Key(), pause)
}

func (d *Dispatcher) resume(ctx context.Context, operator string, pause registry.Pause) (ops.None, error) {
	if _, paused := d.registry.Pauses.Get(pause.Key()); !paused {
		return ops.None{}, rpc.Errorf(wire.ErrorNotFound, "%s is not paused; `sluice status` shows what is", pause.String())
	}
	if err := d.audit(ctx, operator, string(ops.Resume), pause.String(), ""); err != nil {
		return ops.None{}, err
	}
	return ops.None{}, d.registry.Pauses.Delete(ctx, pause.Key())
}

// applyPolicy returns the new policy's version. A broken policy changes nothing.
func (d *Dispatcher) applyPolicy(ctx context.Context, operator string, source registry.PolicySource) (string, error) {
	compiled, err := source.Compile()
	if err != nil {
		return "", rpc.Errorf(wire.ErrorBadRequest, "%v", err)
	}
	for name, agent := range d.registry.Agents.All() {
		if !agent.Revoked && !slices.Contains(compiled.Roles(), agent.Role) {
			return "", rpc.Errorf(wire.ErrorBadRequest, "%s has no role %q, which agent %s has; change the agent's role first", source.Name, agent.Role, name)
		}
	}
	if err := d.audit(ctx, operator, string(ops.ApplyPolicy), "policy "+compiled.Version(), string(source.Text)); err != nil {
		return "", err
	}
	source.Operator = operator
	return compiled.Version(), errors.Join(d.registry.ApplyPolicy(ctx, source), d.reconfigured())
}

// adoptPolicyFile applies the config's policy file if it has changed since a dispatcher last
// started with it. So a restart keeps a later `policy apply`, and an edit replaces it.
func (d *Dispatcher) adoptPolicyFile(ctx context.Context) error {
	if d.Config.Policy == "" {
		return nil
	}
	text, err := os.ReadFile(d.Config.Policy)
	if err != nil || len(text) > 0 && bytes.Equal(text, d.registry.Configured().Text) {
		return err
	}
	source := registry.PolicySource{Name: d.Config.Policy, Text: text}
	if _, err := d.applyPolicy(ctx, "(config)", source); err != nil {
		return err
	}
	return d.registry.SetConfigured(ctx, source)
}

// putAgent registers an agent, or changes the fields that are given.
func (d *Dispatcher) putAgent(ctx context.Context, operator string, agent registry.Agent) (registry.Agent, error) {
	if err := errors.Join(wire.CheckName("agent name", agent.Name), checkOptional("workspace name", agent.Workspace)); err != nil {
		return agent, err
	}
	rules, err := d.registry.Policy()
	if err != nil {
		return agent, err
	}
	old, known := d.registry.Agents.Get(agent.Name)
	agent = registry.Agent{
		Name: agent.Name, Role: cmp.Or(agent.Role, old.Role, policy.DefaultRole),
		Workspace: cmp.Or(agent.Workspace, old.Workspace), TokenHash: cmp.Or(agent.TokenHash, old.TokenHash),
	}
	if !slices.Contains(rules.Roles(), agent.Role) {
		return agent, rpc.Errorf(wire.ErrorBadRequest, "the policy has no role %.64q; it has: %s", agent.Role, strings.Join(rules.Roles(), ", "))
	}
	if !known || agent != old {
		detail := fmt.Sprintf("role %s, workspace %q", agent.Role, agent.Workspace)
		if agent.TokenHash != old.TokenHash {
			detail += ", a new token"
		}
		if err := d.audit(ctx, operator, string(ops.PutAgent), "agent "+agent.Name, detail); err != nil {
			return agent, err
		}
		if err := d.registry.Agents.Put(ctx, agent.Name, agent); err != nil {
			return agent, err
		}
	}
	return agent, errors.Join(d.syncIntakes(ctx), d.reconfigured())
}

// revokeAgent can be repeated, which finishes a revocation that a crash cut short.
func (d *Dispatcher) revokeAgent(ctx context.Context, operator string, agent ops.Name) (ops.None, error) {
	if err := d.auditAgent(ctx, operator, string(ops.RevokeAgent), agent.Name); err != nil {
		return ops.None{}, err
	}
	if err := d.registry.Agents.Put(ctx, agent.Name, registry.Agent{Name: agent.Name, Revoked: true}); err != nil {
		return ops.None{}, err
	}
	err := errors.Join(d.reconfigured(), d.dropGrants(ctx, func(g registry.Grant) bool { return g.Agent == agent.Name }))
	_, stopping := d.cancelAll(ctx, agent.Name, "the agent was revoked by operator "+operator)
	return ops.None{}, errors.Join(err, stopping)
}

func (d *Dispatcher) reconfigured() error {
	if d.Reconfigured == nil {
		return nil
	}
	return d.Reconfigured(d.registry)
}

// changeWorkspace passes an order to the named worker, or to the only one.
func (d *Dispatcher) changeWorkspace(ctx context.Context, operator, worker string, verb workorder.Verb, order any, subject string, agents []string) (registry.Workspace, error) {
	if err := d.registry.Workers.Refresh(ctx); err != nil {
		return registry.Workspace{}, err
	}
	online := slices.DeleteFunc(d.workers(worker), func(w registry.Worker) bool { return !w.Online() })
	if len(online) != 1 {
		return registry.Workspace{}, rpc.Errorf(wire.ErrorBadRequest, "%d workers fit; name one that is online with --worker (`sluice status` lists them)", len(online))
	}
	worker = online[0].Name
	if err := d.audit(ctx, operator, string(verb), subject+" on "+worker, "agents: "+strings.Join(agents, ", ")); err != nil {
		return registry.Workspace{}, err
	}
	workspace, err := ask[registry.Workspace](ctx, d, worker, verb, order)
	if err == nil {
		_, _, err = d.registry.Workers.Fetch(ctx, worker)
	}
	return workspace, err
}
