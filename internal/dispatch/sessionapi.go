package dispatch

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"io"
	"math"
	"path"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

const (
	historyJobs   = 20
	historyBudget = time.Second
	maxPathBytes  = 4096
)

func (d *Dispatcher) addSessionVerbs(verbs map[string]rpc.Handler) {
	verbs[string(wire.VerbSessionOpen)] = rpc.Typed(d.sessionOpen)
	verbs[string(wire.VerbSessionGet)] = rpc.Typed(d.sessionGet)
	verbs[string(wire.VerbSessionList)] = rpc.Typed(d.sessions.List)
	verbs[string(wire.VerbSessionSet)] = rpc.Typed(d.sessionSet)
	verbs[string(wire.VerbSessionClose)] = rpc.Typed(d.sessionClose)
	verbs[string(wire.VerbConversationGet)] = rpc.Typed(d.conversationGet)
	verbs[string(wire.VerbConversationPut)] = rpc.Typed(d.conversationPut)
	verbs[string(wire.VerbJobs)] = rpc.Typed(d.jobs)
}

// sessionError gives a failure the code that its caller can act on.
func sessionError(err error, agent, text string) error {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return rpc.Errorf(wire.ErrorBadRequest, "%s", refused.message)
	}
	switch {
	case errors.Is(err, session.ErrUnknown):
		return rpc.Errorf(wire.ErrorNotFound, "%s", noSession(agent, text))
	case errors.Is(err, session.ErrMoved):
		return rpc.Errorf(wire.ErrorConflict, "%v; read it again", err)
	}
	return err
}

// findSession returns a session as its ended jobs have left it.
func (d *Dispatcher) findSession(ctx context.Context, agent, text string) (session.Record, error) {
	if err := wire.CheckName("session", text); err != nil {
		return session.Record{}, err
	}
	id, _ := d.resolveSession(agent, text)
	for before := uint64(math.MaxUint64); ; {
		ahead, err := d.ahead(ctx, agent, id, before, "")
		if err != nil {
			return session.Record{}, err
		}
		// A job that has been judged has had all before it carried.
		if before = ahead.Intake; ahead.ID == "" || ahead.Home != "" {
			r, err := d.sessions.Get(ctx, agent, id)
			return r, sessionError(err, agent, text)
		}
	}
}

func (d *Dispatcher) sessionOpen(ctx context.Context, name string, r wire.OpenRequest) (wire.Session, error) {
	if r.Session != "" {
		if err := wire.CheckName("session", r.Session); err != nil {
			return wire.Session{}, err
		}
	}
	start, err := d.sessionStart(ctx, name, r)
	if err != nil {
		return wire.Session{}, sessionError(err, name, r.Session)
	}
	record, err := d.openSession(ctx, name, r.Session, func() error { return nil })
	if err == nil && start.Workspace != "" && record.Worker == "" && record.Workspace == "" {
		record, err = d.sessions.Use(ctx, name, record.ID, func(record *session.Record) error {
			record.Workspace, record.Shell.Dir = start.Workspace, start.WorkingDir
			return nil
		})
	} else if err == nil && record.Worker != "" {
		record, err = d.findSession(ctx, name, record.ID)
	}
	return record.View(), sessionError(err, name, r.Session)
}

// sessionStart checks where a session is asked to start, and spells it out.
func (d *Dispatcher) sessionStart(ctx context.Context, name string, r wire.OpenRequest) (wire.OpenRequest, error) {
	if r.Workspace == "" && r.WorkingDir == "" {
		return r, nil
	}
	if _, secrets := d.redactor.String(r.Workspace + " " + r.WorkingDir); secrets > 0 || len(r.Workspace)+len(r.WorkingDir) > maxPathBytes {
		return r, refuse(wire.StatusInvalid, `"working_dir" is too long, or holds a secret`)
	}
	agent, known := d.registry.Agents.Get(name)
	if !known {
		agent = registry.Agent{Name: name}
	}
	err := d.withFreshFleet(ctx, func() error {
		found, err := choosePlace(d.workers(""), agent, wire.Intent{Workspace: r.Workspace, WorkingDir: r.WorkingDir}, "")
		if err == nil {
			r.Workspace = found.Name
		}
		return err
	})
	if r.WorkingDir = path.Clean(r.WorkingDir); !path.IsAbs(r.WorkingDir) {
		r.WorkingDir = path.Join(sandbox.WorkspaceDir, r.WorkingDir)
	}
	return r, err
}

func (d *Dispatcher) sessionGet(ctx context.Context, agent string, r wire.SessionRequest) (wire.Session, error) {
	record, err := d.findSession(ctx, agent, r.Session)
	if err != nil {
		return wire.Session{}, err
	}
	view := record.View()
	// An intent is stored before the session that it makes.
	query := ledger.Query{Agent: agent, Session: record.ID, Since: record.Created.Add(-stepTimeout), Limit: historyJobs}
	page, _ := d.auditor.Search(ctx, query, historyBudget) // what another dispatcher has archived is for `sluice log`
	for _, event := range page.Jobs {
		if event.Home == "" || event.Home == record.Home() {
			view.History = append(view.History, event.Overview())
		}
	}
	return view, nil
}

func (d *Dispatcher) sessionSet(ctx context.Context, agent string, r wire.NotesRequest) (wire.Session, error) {
	record, err := d.findSession(ctx, agent, r.Session)
	if err != nil {
		return wire.Session{}, err
	}
	record, err = d.sessions.Use(ctx, agent, record.ID, func(record *session.Record) error {
		size := 0
		for notes, changes := range map[*map[string]string]map[string]*string{&record.Variables: r.Variables, &record.Preferences: r.Preferences} {
			if err := d.setNotes(notes, changes); err != nil {
				return err
			}
			for name, value := range *notes {
				size += len(name) + len(value)
			}
		}
		if size > wire.MaxSessionNotes {
			return rpc.Errorf(wire.ErrorBadRequest, "a session's variables and preferences may take %d KiB together", wire.MaxSessionNotes>>10)
		}
		return nil
	})
	return record.View(), sessionError(err, agent, r.Session)
}

func (d *Dispatcher) setNotes(notes *map[string]string, changes map[string]*string) error {
	if *notes == nil {
		*notes = map[string]string{}
	}
	for name, value := range changes {
		if err := wire.CheckName("name", name); err != nil {
			return err
		}
		if delete(*notes, name); value == nil {
			continue
		}
		if _, secrets := d.redactor.String(name + "=" + *value); secrets > 0 {
			return rpc.Errorf(wire.ErrorBadRequest, "a value holds a secret, which a session does not store; export it in a command, which keeps it on the worker")
		}
		(*notes)[name] = *value
	}
	return nil
}

func (d *Dispatcher) sessionClose(ctx context.Context, agent string, r wire.SessionRequest) (wire.Session, error) {
	record, err := d.findSession(ctx, agent, r.Session)
	if err != nil {
		return wire.Session{}, err
	}
	open, err := d.jobs(ctx, agent, r)
	if err != nil {
		return wire.Session{}, err
	}
	// The last goes first, so that none starts because the one ahead has gone.
	for _, job := range slices.Backward(open.Jobs) {
		if _, err := d.cancel(ctx, agent, job.ID, "its session was closed"); err != nil {
			return wire.Session{}, err
		}
	}
	if err := d.sessions.Delete(ctx, agent, record.ID); err != nil {
		return wire.Session{}, err
	}
	if record.Worker != "" {
		_, _ = ask[bool](ctx, d, d.keeper(ledger.Job{Worker: record.Worker}), workorder.VerbDropHome, record.Home()) // or it finds out itself
	}
	return record.View(), nil
}

// jobs lists an agent's unfinished jobs, or those of one session.
func (d *Dispatcher) jobs(ctx context.Context, agent string, r wire.SessionRequest) (wire.JobsReply, error) {
	ids, err := d.openJobs(ctx, agent)
	if err != nil {
		return wire.JobsReply{}, err
	}
	only, _ := d.resolveSession(agent, r.Session)
	var reply wire.JobsReply
	for _, id := range ids {
		event, err := d.lookup(ctx, agent, id)
		if err != nil && !rpc.HasCode(err, wire.ErrorNotFound) {
			return reply, err
		}
		if err == nil && !event.Status.Final() && (r.Session == "" || event.Session == only) {
			reply.Jobs = append(reply.Jobs, event.Overview())
		}
	}
	slices.SortFunc(reply.Jobs, func(a, b wire.JobSummary) int { return a.Submitted.Compare(b.Submitted) })
	return reply, nil
}

func (d *Dispatcher) conversationGet(ctx context.Context, agent string, r wire.SessionRequest) (wire.Conversation, error) {
	record, err := d.findSession(ctx, agent, r.Session)
	if err != nil {
		return wire.Conversation{}, err
	}
	return d.sessions.Conversation(ctx, record)
}

func (d *Dispatcher) conversationPut(ctx context.Context, agent string, c wire.Conversation) (wire.Conversation, error) {
	if len(c.Data) > wire.MaxConversationBytes {
		return wire.Conversation{}, rpc.Errorf(wire.ErrorBadRequest, "a conversation may take %d KiB", wire.MaxConversationBytes>>10)
	}
	record, err := d.findSession(ctx, agent, c.Session)
	if err == nil {
		record, err = d.touch(ctx, record)
	}
	if err == nil {
		c.Data, err = d.redactJSON(c.Data)
	}
	if err == nil {
		c.Revision, err = d.sessions.PutConversation(ctx, record, c)
	}
	return wire.Conversation{Session: record.ID, Revision: c.Revision}, sessionError(err, agent, c.Session)
}

// redactJSON redacts each string by itself, so that the value stays JSON.
func (d *Dispatcher) redactJSON(value jsontext.Value) (jsontext.Value, error) {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewReader(value)), jsontext.NewEncoder(&out)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return out.Bytes(), nil
		}
		if err == nil && token.Kind() == '"' {
			text, _ := d.redactor.String(token.String())
			token = jsontext.String(text)
		}
		if err == nil {
			err = encoder.WriteToken(token)
		}
		if err != nil {
			return nil, rpc.Errorf(wire.ErrorBadRequest, "the conversation cannot be stored: %v", err)
		}
	}
}
