package dispatch

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const (
	// searchBudget is how long one page of history may take to find.
	searchBudget = 5 * time.Second
	// archivePrefix is where a dispatcher that lacks the archive passes a verb to those that have it.
	archivePrefix  = "sluice.archive."
	archiveTimeout = 3 * searchBudget
)

// AuditStatus returns the state of the record, as it was within the last second.
func (d *Dispatcher) AuditStatus() audit.Status { return d.auditor.Status() }

func (d *Dispatcher) startAudit(ctx context.Context) (err error) {
	d.auditor, err = audit.New(audit.Options{
		Config: d.Config.Audit, State: d.Config.State, Installation: d.registry.Installation,
		Bus: d.bus, Log: d.Log, OpenJobs: d.openSubjects,
	})
	if err != nil {
		return err
	}
	verbs := d.auditVerbs()
	api, err := d.Conn.Subscribe(archivePrefix+"*", func(msg *nats.Msg) {
		handle, known := verbs[strings.TrimPrefix(msg.Subject, archivePrefix)]
		if !known || !d.requests.enter(archivePrefix) {
			return
		}
		go func() {
			defer d.requests.leave(archivePrefix)
			if reply, err := handle(d.ctx, "", msg); !errors.Is(err, audit.ErrElsewhere) {
				rpc.Respond(msg, reply, err)
			}
		}()
	})
	if err != nil {
		return err
	}
	d.apis = append(d.apis, api)
	return d.auditor.Start(ctx)
}

func (d *Dispatcher) openSubjects(ctx context.Context) (map[string]bool, error) {
	subjects := map[string]bool{}
	for agent := range d.registry.Agents.All() {
		ids, err := d.openJobs(ctx, agent)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			subjects[ledger.JobSubject(agent, id)] = true
		}
	}
	return subjects, nil
}

// addAuditVerbs serves the record. A request that needs another dispatcher's archive goes there.
func (d *Dispatcher) addAuditVerbs(t verbTable) {
	for verb, handle := range d.auditVerbs() {
		t[verb] = func(ctx context.Context, operator string, msg *nats.Msg) (any, error) {
			reply, err := handle(ctx, operator, msg)
			if !errors.Is(err, audit.ErrElsewhere) {
				return reply, err
			}
			ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
			defer cancel()
			passed, unanswered := rpc.Send[jsontext.Value](ctx, d.Conn, &nats.Msg{Subject: archivePrefix + verb, Data: msg.Data})
			if ctx.Err() != nil {
				return nil, err
			}
			return passed, unanswered
		}
	}
}

func (d *Dispatcher) auditVerbs() verbTable {
	t := verbTable{}
	t.on(ops.Log, func(ctx context.Context, _ string, q ledger.Query) (ledger.Page, error) {
		q, err := d.withinWorkspace(q).Normalise()
		if err != nil {
			return ledger.Page{}, rpc.Errorf(wire.ErrorBadRequest, "%v", err)
		}
		return d.auditor.Search(ctx, q, searchBudget)
	})
	t.on(ops.Charts, func(ctx context.Context, _ string, q audit.ChartQuery) (audit.Charts, error) {
		q, err := q.Normalise()
		if err != nil {
			return audit.Charts{}, rpc.Errorf(wire.ErrorBadRequest, "%v", err)
		}
		return d.auditor.Charts(ctx, q)
	})
	t.on(ops.History, d.history)
	t.on(ops.Operations, func(ctx context.Context, _ string, q ledger.Query) ([]ledger.Operation, error) {
		return d.auditor.Operations(ctx, q)
	})
	t.on(ops.Records, func(ctx context.Context, _ string, q audit.PageQuery) (audit.Page, error) {
		return d.auditor.Page(ctx, q)
	})
	t.on(ops.AuditStatus, func(ctx context.Context, _ string, _ ops.None) (audit.Status, error) { return d.auditor.Refresh(ctx) })
	t.on(ops.Seal, func(ctx context.Context, _ string, _ ops.None) (audit.Seal, error) { return d.auditor.Seal(ctx) })
	return t
}

// withinWorkspace turns a path on a worker into a workspace and a path in it.
func (d *Dispatcher) withinWorkspace(q ledger.Query) ledger.Query {
	found, full := q, path.Clean(q.Path)+"/"
	for _, worker := range d.workers("") {
		for _, ws := range worker.Workspaces {
			inner, holds := strings.CutPrefix(full, ws.Path+"/")
			if holds && (q.Workspace == "" || q.Workspace == ws.Name) && len(inner) < len(found.Path) {
				found.Workspace, found.Path = ws.Name, inner
			}
		}
	}
	return found
}

func (d *Dispatcher) history(ctx context.Context, _ string, job ops.Job) ([]ledger.Event, error) {
	event, unknown := d.lookup(ctx, job.Agent, job.ID)
	if unknown == nil && event.Step == 0 || unknown != nil && !rpc.HasCode(unknown, wire.ErrorNotFound) {
		return []ledger.Event{event}, unknown
	}
	events, err := d.auditor.History(ctx, job.Agent, job.ID)
	if errors.Is(err, ledger.ErrUnknown) && unknown != nil {
		err = unknown
	}
	return events, err
}
