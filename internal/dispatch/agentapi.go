package dispatch

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

func (d *Dispatcher) agentVerbs() map[string]rpc.Handler {
	submit := func(until func(wire.Result) bool) rpc.Handler {
		return func(ctx context.Context, agent string, msg *nats.Msg) (any, error) {
			id := cmp.Or(msg.Header.Get(wire.HeaderID), intent.ID(msg.Data))
			return d.submit(ctx, &submission{agent: agent, id: id, text: msg.Data, header: msg.Header}, until)
		}
	}
	verbs := map[string]rpc.Handler{
		string(wire.VerbRun):      submit(wire.Result.Settled),
		string(wire.VerbSubmit):   submit(atOnce),
		string(wire.VerbCheck):    d.check,
		string(wire.VerbUndo):     rpc.Typed(d.undo),
		string(wire.VerbTools):    rpc.Typed(d.listTools),
		string(wire.VerbProvide):  rpc.Typed(d.provide),
		string(wire.VerbGet):      rpc.Typed(d.get),
		string(wire.VerbUpload):   d.onObject(upload),
		string(wire.VerbDownload): d.onObject(download),
		string(wire.VerbDiscard):  d.onObject(discard),
		string(wire.VerbFrames):   rpc.Typed(d.replay),
		string(wire.VerbCancel): rpc.Typed(func(ctx context.Context, agent string, r wire.JobRequest) (wire.Result, error) {
			return d.cancel(ctx, agent, r.ID, "cancelled by the agent")
		}),
		string(wire.VerbDiff): rpc.Typed(func(ctx context.Context, agent string, r wire.DiffRequest) (wire.DiffReply, error) {
			return d.diff(ctx, workorder.Diff{Agent: agent, ID: r.ID, Offset: r.Offset})
		}),
	}
	d.addSessionVerbs(verbs)
	d.addBackgroundVerbs(verbs)
	return verbs
}

func atOnce(wire.Result) bool { return true }

// submit puts an intent in its agent's stream, unless the id is known, and waits for its job.
func (d *Dispatcher) submit(ctx context.Context, s *submission, until func(wire.Result) bool) (wire.Result, error) {
	chosen := s.id != ""
	if !chosen {
		s.id = client.NewID()
	}
	if refusal, refused := wire.Refusal(s.agent, s.id, len(s.text)); refused {
		return refusal, nil
	}
	watch, err := d.watch(s.agent, s.id)
	if err != nil {
		return wire.Result{}, err
	}
	defer watch.close()
	event, err := ledger.Event{}, ledger.ErrUnknown
	if chosen {
		event, err = d.ledger.Last(ctx, s.agent, s.id)
	}
	if errors.Is(err, ledger.ErrUnknown) {
		err = d.enqueue(ctx, s)
	}
	if err != nil {
		return wire.Result{}, err
	}
	s.parse()
	digest := s.digest()
	for event.Step == 0 || event.Digest == digest && !until(event.Result()) {
		result, err := watch.next(ctx)
		if err != nil {
			return wire.Result{}, err
		}
		if result != nil && !chosen { // no other intent can have this id
			return *result, nil
		}
		event, _ = d.ledger.Last(ctx, s.agent, s.id) // it is read again at the next move
	}
	if event.Digest != digest {
		return wire.Result{
			Type: wire.FrameResult, Seq: 1, ID: s.id, Agent: s.agent, Status: wire.StatusInvalid, TraceID: traceID(""),
			Message: fmt.Sprintf("the id %s already belongs to another intent, whose job is unaffected; use a new id", s.id),
		}, nil
	}
	return event.Result(), nil
}

func (d *Dispatcher) enqueue(ctx context.Context, s *submission) error {
	msg := &nats.Msg{Subject: wire.IntentSubject(s.agent, s.id), Data: s.text, Header: nats.Header{}}
	for _, name := range []string{wire.HeaderTraceParent, wire.HeaderWorkspace, wire.HeaderTurn, headerWarrant} {
		if value := s.header.Get(name); value != "" {
			msg.Header.Set(name, value)
		}
	}
	_, err := d.bus.JS.PublishMsg(ctx, msg)
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return wire.BacklogFull(s.agent, refused.Description)
	}
	if errors.Is(err, jetstream.ErrNoStreamResponse) {
		return rpc.Errorf(wire.ErrorUnavailable, "the intent was not stored: JetStream is electing a leader, so try again, or agent %s has not been added", s.agent)
	}
	return err
}

func (d *Dispatcher) check(ctx context.Context, agent string, msg *nats.Msg) (any, error) {
	s := &submission{agent: agent, id: intent.ID(msg.Data), text: msg.Data, header: msg.Header}
	if s.parse(); s.invalid != nil {
		message, _ := d.redactor.String(s.invalid.Error())
		return nil, rpc.Errorf(wire.ErrorBadRequest, "%s", message)
	}
	job := ledger.Job{Agent: agent}
	if s.sessionName != "" {
		if r, err := d.findSession(ctx, agent, s.sessionName); err == nil {
			s.visit(&r, &job)
		} else if !rpc.HasCode(err, wire.ErrorNotFound) {
			return nil, err
		}
	}
	message, err := d.judge(ctx, s, &job)
	if refused, ok := errors.AsType[*refusal](err); ok {
		job.Decision, message, err = cmp.Or(job.Decision, wire.Deny), refused.message, nil
	}
	message, _ = d.redactor.String(message)
	return wire.Verdict{Decision: job.Decision, Tier: job.Tier, Rules: job.Rules, Message: message}, err
}

func (d *Dispatcher) undo(ctx context.Context, agent string, r wire.UndoRequest) (wire.Result, error) {
	text, err := json.Marshal(wire.Intent{Action: wire.ActionUndo, Job: r.ID, Since: r.Since})
	if err != nil {
		return wire.Result{}, err
	}
	return d.submit(ctx, &submission{agent: agent, id: r.UndoID, text: text}, wire.Result.Settled)
}

// lookup returns a job's state. One that is acknowledged but not yet judged has Step 0.
func (d *Dispatcher) lookup(ctx context.Context, agent, id string) (ledger.Event, error) {
	if err := errors.Join(wire.CheckName("agent name", agent), wire.CheckName("id", id)); err != nil {
		return ledger.Event{}, err
	}
	event, err := d.ledger.Last(ctx, agent, id)
	if !errors.Is(err, ledger.ErrUnknown) {
		return event, err
	}
	s, err := d.stored(ctx, agent, id, 1)
	if err == nil {
		event = d.newJob(s)
		event.Status = wire.StatusQueued
		return event, nil
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		event, err = d.ledger.Last(ctx, agent, id) // it may have been judged and released meanwhile
	}
	if errors.Is(err, ledger.ErrUnknown) {
		err = rpc.Errorf(wire.ErrorNotFound, "agent %s has no job %s", agent, id)
	}
	return event, err
}

// stored returns the first raw intent under id, which may be *, at or after a sequence of the agent's stream.
func (d *Dispatcher) stored(ctx context.Context, agent, id string, from uint64) (*submission, error) {
	intake, err := d.bus.Intake(ctx, agent)
	if err != nil {
		return nil, err
	}
	msg, err := bus.Next(ctx, intake, wire.IntentSubject(agent, id), from)
	if err != nil {
		return nil, err
	}
	_, id, _ = strings.CutLast(msg.Subject, ".")
	s := &submission{agent: agent, id: id, text: msg.Data, header: msg.Header, sequence: msg.Sequence, time: msg.Time}
	s.parse()
	return s, nil
}

func (d *Dispatcher) get(ctx context.Context, agent string, r wire.JobRequest) (wire.Result, error) {
	event, err := d.lookup(ctx, agent, r.ID)
	return event.Result(), err
}

func (d *Dispatcher) replay(ctx context.Context, agent string, r wire.FramesRequest) (wire.FramesReply, error) {
	if event, err := d.lookup(ctx, agent, r.ID); err != nil || event.Step == 0 {
		return wire.FramesReply{}, err
	}
	return d.frames.Replay(ctx, agent, r.ID, r.Seq)
}

func (d *Dispatcher) diff(ctx context.Context, order workorder.Diff) (wire.DiffReply, error) {
	event, err := d.lookup(ctx, order.Agent, order.ID)
	switch {
	case err != nil:
		return wire.DiffReply{}, err
	case event.Outcome == nil && !event.Status.Final():
		return wire.DiffReply{}, rpc.Errorf(wire.ErrorNotFound, "job %s has not finished running, so it has no changes yet", order.ID)
	case event.Outcome == nil || !event.Outcome.Changed():
		return wire.DiffReply{}, nil
	}
	order.Workspace = event.Workspace
	return ask[wire.DiffReply](ctx, d, d.keeper(event.Job), workorder.VerbDiff, order)
}

// ask sends a request to one worker.
func ask[Reply any](ctx context.Context, d *Dispatcher, worker string, verb workorder.Verb, request any) (Reply, error) {
	return rpc.Call[Reply](ctx, d.Conn, workorder.Subject(worker, verb), request)
}
