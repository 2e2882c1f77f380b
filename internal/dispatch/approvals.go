package dispatch

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

// Lists and notices carry this much of an intent's text.
const (
	listedCommandBytes = 4 << 10
	listedReasonBytes  = 500
)

func (d *Dispatcher) approval(ctx context.Context, event ledger.Event) (ops.Approval, error) {
	s, err := d.stored(ctx, event.Agent, event.ID, event.Intake)
	if err != nil {
		return ops.Approval{}, err
	}
	command, _ := d.redactor.String(intent.Describe(s.intent))
	reason, _ := d.redactor.String(s.intent.Reason)
	approval := ops.Approval{
		Agent: event.Agent, ID: event.ID, Request: event.Frame, Workspace: event.Workspace,
		Command: textsafe.Shorten(command, listedCommandBytes), Reason: textsafe.Shorten(reason, listedReasonBytes),
		Rules: event.Rules, Message: event.Message, Hosts: event.Hosts, Scopes: event.Scopes, TraceID: event.TraceID,
		Since: event.Since, Expires: event.Since.Add(time.Duration(d.Config.Dispatcher.ApprovalTimeout)),
	}
	if event.Outcome != nil {
		approval.Changes = &event.Outcome.Totals
	}
	return approval, nil
}

// approvals lists the waiting jobs of one agent or of all, oldest first.
func (d *Dispatcher) approvals(ctx context.Context, _ string, only ops.Name) ([]ops.Approval, error) {
	var waiting []ops.Approval
	for agent := range d.registry.Agents.All() {
		if only.Name != "" && only.Name != agent {
			continue
		}
		ids, err := d.openJobs(ctx, agent)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			event, err := d.ledger.Last(ctx, agent, id)
			if err != nil && !errors.Is(err, ledger.ErrUnknown) {
				return nil, err
			}
			if event.Status != wire.StatusAwaitingApproval {
				continue
			}
			approval, err := d.approval(ctx, event)
			if errors.Is(err, jetstream.ErrMsgNotFound) { // it has just ended
				continue
			}
			if err != nil {
				return nil, err
			}
			waiting = append(waiting, approval)
		}
	}
	slices.SortFunc(waiting, func(a, b ops.Approval) int { return a.Since.Compare(b.Since) })
	return waiting[:min(len(waiting), ledger.MaxPage)], nil
}

// rule applies one operator's decision to the request that they saw. Of two who race, one wins.
func (d *Dispatcher) rule(ctx context.Context, operator string, r ops.Ruling, decide func(*ledger.Event) error) (ledger.Event, error) {
	for {
		event, err := d.lookup(ctx, r.Agent, r.ID)
		switch {
		case err != nil:
			return event, err
		case event.Status != wire.StatusAwaitingApproval:
			decided := ""
			if event.Approver != "" {
				decided = fmt.Sprintf(", and operator %s has already decided on it", event.Approver)
			}
			return event, rpc.Errorf(wire.ErrorBadRequest, "job %s does not await approval: it is %s%s", r.ID, event.Status, decided)
		case r.Request != event.Frame && (r.Request != 0 || event.Approver != ""):
			return event, rpc.Errorf(wire.ErrorBadRequest, "job %s has run since it was first approved, and now its changes await approval; "+
				"read `sluice approvals %[1]s`, then decide with --request %d", r.ID, event.Frame)
		case time.Since(event.Since) > time.Duration(d.Config.Dispatcher.ApprovalTimeout):
			return event, rpc.Errorf(wire.ErrorBadRequest, "job %s has waited too long, and expires", r.ID)
		}
		event.Approver = operator
		if err := decide(&event); !errors.Is(err, ledger.ErrLost) {
			return event, err
		}
	}
}

func (d *Dispatcher) note(verb, operator, note string) string {
	message, _ := d.redactor.String(strings.TrimSuffix(fmt.Sprintf("%s by operator %s: %s", verb, operator, note), ": "))
	return message
}

func (d *Dispatcher) approve(ctx context.Context, operator string, r ops.Ruling) (wire.Result, error) {
	event, err := d.rule(ctx, operator, r, func(event *ledger.Event) error {
		if r.RememberSeconds > 0 && len(event.Scopes) == 0 {
			return rpc.Errorf(wire.ErrorBadRequest, "what job %s asks for is not a kind of action that can be remembered; approve it without --remember", r.ID)
		}
		*event = event.Enter(ledger.Queued, wire.StatusQueued, strings.TrimSuffix(d.note("approved", operator, r.Note)+"; "+d.whyWaiting(event.Job), "; "))
		return d.record(ctx, event)
	})
	if err != nil {
		return wire.Result{}, err
	}
	if r.RememberSeconds > 0 {
		err = d.remember(ctx, event, time.Duration(r.RememberSeconds*float64(time.Second)))
	}
	if s, missing := d.stored(ctx, event.Agent, event.ID, event.Intake); missing == nil {
		_ = d.review(ctx, new(event), s) // its next review offers it otherwise
	}
	return event.Result(), err
}

func (d *Dispatcher) reject(ctx context.Context, operator string, r ops.Ruling) (wire.Result, error) {
	event, err := d.rule(ctx, operator, r, func(event *ledger.Event) error {
		return d.end(ctx, event, wire.StatusRejected, d.note("rejected", operator, r.Note)+"; nothing was applied, and the same request would be rejected again")
	})
	return event.Result(), err
}

func (d *Dispatcher) remember(ctx context.Context, event ledger.Event, period time.Duration) error {
	grant := registry.Grant{
		ID: client.NewID()[:8], Agent: event.Agent, Workspace: event.Workspace, Scopes: event.Scopes,
		Operator: event.Approver, Job: event.ID, Expires: time.Now().Add(period).UTC(),
	}
	detail := fmt.Sprintf("%s for agent %s in workspace %q until %s", strings.Join(grant.Scopes, ", "), grant.Agent, grant.Workspace, grant.Expires.Format(time.RFC3339))
	if err := d.audit(ctx, grant.Operator, "grant", grant.ID, detail); err != nil {
		return err
	}
	if err := d.registry.Grants.Put(ctx, grant.ID, grant); err != nil {
		return err
	}
	return d.dropGrants(ctx, func(g registry.Grant) bool { return time.Now().After(g.Expires) })
}

func (d *Dispatcher) dropGrants(ctx context.Context, drop func(registry.Grant) bool) error {
	for id, grant := range d.registry.Grants.All() {
		if drop(grant) {
			if err := d.registry.Grants.Delete(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Dispatcher) grants(ctx context.Context, _ string, _ ops.None) ([]registry.Grant, error) {
	err := d.registry.Grants.Refresh(ctx)
	return slices.DeleteFunc(d.registry.Grants.Values(), func(g registry.Grant) bool { return time.Now().After(g.Expires) }), err
}

func (d *Dispatcher) revokeGrant(ctx context.Context, operator string, id ops.Name) (ops.None, error) {
	if _, known := d.registry.Grants.Get(id.Name); !known {
		return ops.None{}, rpc.Errorf(wire.ErrorNotFound, "there is no remembered approval %.64q; `sluice grant list` shows them", id.Name)
	}
	if err := d.audit(ctx, operator, "revoke-grant", id.Name, ""); err != nil {
		return ops.None{}, err
	}
	return ops.None{}, d.registry.Grants.Delete(ctx, id.Name)
}

// announce tells the webhook of a waiting job, at each review until one call succeeds.
func (d *Dispatcher) announce(event ledger.Event) {
	if d.hook == nil || event.Kind != ledger.Held {
		return
	}
	if _, busy := d.announcing.LoadOrStore(event.Revision, true); busy {
		return
	}
	d.tasks.Go(func() {
		defer d.announcing.Delete(event.Revision)
		if err := d.post(d.ctx, event); err != nil && !errors.Is(err, ledger.ErrLost) {
			event.Log(d.Log, slog.LevelWarn, "the webhook was not told of a waiting job", "error", err)
		}
	})
}

func (d *Dispatcher) post(ctx context.Context, event ledger.Event) error {
	approval, err := d.approval(ctx, event)
	if err != nil {
		return err
	}
	body, err := json.Marshal(struct {
		Event wire.Status `json:"event"`
		ops.Approval
	}{wire.StatusAwaitingApproval, approval})
	if err != nil {
		return err
	}
	if err := d.hook.Post(ctx, body); err != nil {
		return err
	}
	event = event.Next(ledger.Announced)
	return d.record(ctx, &event)
}
