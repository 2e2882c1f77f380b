package dispatch

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// overdue is how long past its timeout a job may take to be staged, on a worker that is alive.
const overdue = time.Hour

// handle takes one delivery of an intent, the first or a later one.
func (d *Dispatcher) handle(msg jetstream.Msg) {
	meta, err := msg.Metadata()
	if err != nil {
		return
	}
	agent, id, _ := strings.Cut(strings.TrimPrefix(msg.Subject(), "sluice.intents."), ".")
	if !wire.ValidName(id) {
		d.enter(&submission{agent: agent, sequence: meta.Sequence.Stream})
		refusal, _ := wire.Refusal(agent, id, 0)
		d.frames.Send(agent, id, refusal)
		_ = msg.Ack() // or it is refused again
		return
	}
	s := &submission{
		agent: agent, id: id, text: msg.Data(), header: msg.Headers(),
		sequence: meta.Sequence.Stream, time: meta.Timestamp, receipt: msg.Reply(),
	}
	ctx, cancel := context.WithTimeout(d.ctx, stepTimeout)
	defer cancel()
	var event ledger.Event
	err = d.contain(func() (err error) {
		s.parse()
		d.enter(s)
		var finished bool
		if event, finished, err = d.advance(ctx, s, meta.NumDelivered == 1); err != nil || !finished {
			return err
		}
		if name := s.intent.StdinObject.Name(); event.Status.Final() && name != "" {
			d.tasks.Go(func() { d.dropInput(agent, name) })
		}
		return d.release(ctx, msg, s, d.newJob(s).Sensitive)
	})
	if errors.Is(err, errFault) {
		err = d.contain(func() error { return d.giveUp(ctx, msg, s) })
	}
	if err != nil && !errors.Is(err, ledger.ErrLost) && d.ctx.Err() == nil {
		event.Agent, event.ID = agent, id
		event.Log(d.Log, slog.LevelWarn, "job left for its next review", "error", err)
	}
}

// advance does what is due for a submission, and reports whether its raw text can go.
func (d *Dispatcher) advance(ctx context.Context, s *submission, likelyNew bool) (event ledger.Event, finished bool, err error) {
	err = ledger.ErrUnknown
	if !likelyNew {
		event, err = d.ledger.Last(ctx, s.agent, s.id)
	}
	if errors.Is(err, ledger.ErrUnknown) {
		if event, err = d.admit(ctx, d.newJob(s), s); err == nil && (event.Status.Final() || event.Kind == ledger.Waiting) {
			return event, event.Status.Final(), nil
		}
		s.admitted = err == nil
		if errors.Is(err, ledger.ErrLost) {
			event, err = d.ledger.Last(ctx, s.agent, s.id)
		}
	}
	if err != nil {
		return event, false, err
	}
	if !s.made(event) {
		if event.Status.Final() && event.Digest == s.digest() {
			d.frames.Tell(event)
		}
		return event, true, nil
	}
	if event.Status.Final() {
		sent, err := d.frames.LastSeq(ctx, s.agent, s.id)
		if sent < event.Frame { // whoever ended the job did not live to say so
			d.frames.Tell(event)
		}
		return event, true, errors.Join(err, d.carry(ctx, event))
	}
	if event.Kind == ledger.Waiting {
		if event, err = d.admit(ctx, event, s); err != nil || event.Status.Final() || event.Kind == ledger.Waiting {
			return event, event.Status.Final(), err
		}
	}
	err = d.review(ctx, &event, s)
	return event, err == nil && event.Status.Final(), err
}

// release drops a raw intent. One that holds a secret is overwritten on disk as well.
func (d *Dispatcher) release(ctx context.Context, msg jetstream.Msg, s *submission, sensitive bool) error {
	if sensitive {
		intake, err := d.bus.Intake(ctx, s.agent)
		if err == nil {
			err = intake.SecureDeleteMsg(ctx, s.sequence)
		}
		if err != nil {
			return err
		}
	}
	return msg.Ack()
}

// review moves an unfinished job on, if anything is due, and updates event to match.
func (d *Dispatcher) review(ctx context.Context, event *ledger.Event, s *submission) error {
	if err := d.keepSession(ctx, event, s); err != nil {
		return err
	}
	waited, limits := time.Since(event.Since), d.Config.Dispatcher
	switch event.Kind {
	case ledger.Queued:
		if waited < time.Duration(limits.QueueTimeout) {
			return d.offer(*event, s)
		}
		return d.end(ctx, event, wire.StatusExpired, fmt.Sprintf("no worker started the job within %s; nothing was applied", limits.QueueTimeout))
	case ledger.Held, ledger.Announced:
		if waited < time.Duration(limits.ApprovalTimeout) {
			d.announce(*event)
			return nil
		}
		return d.end(ctx, event, wire.StatusExpired, fmt.Sprintf("no operator approved the job within %s; nothing was applied", limits.ApprovalTimeout))
	case ledger.Started, ledger.Streaming:
		if lost, err := d.workerLost(ctx, event.Job); err != nil {
			return err
		} else if lost {
			return d.rescue(ctx, event, s)
		}
		if waited.Seconds() > event.Timeout+overdue.Seconds() {
			return d.end(ctx, event, wire.StatusInterrupted, fmt.Sprintf("worker %s did not report the job's end; nothing was applied", event.Worker))
		}
	case ledger.Committing:
		if waited >= time.Duration(limits.QueueTimeout) {
			return d.conclude(ctx, event)
		}
	}
	return nil
}

// rescue takes a job from a worker that is gone.
func (d *Dispatcher) rescue(ctx context.Context, event *ledger.Event, s *submission) error {
	if err := d.overrule(ctx, event, ledger.Event.CutOff); err != nil || event.Status.Final() {
		return err
	}
	return d.offer(*event, s)
}

// end gives a job its final status.
func (d *Dispatcher) end(ctx context.Context, event *ledger.Event, status wire.Status, message string) error {
	return d.overrule(ctx, event, func(e ledger.Event) ledger.Event { return e.Enter(ledger.Ended, status, message) })
}

// overrule takes a job's next step over the head of any worker, which can then commit nothing.
func (d *Dispatcher) overrule(ctx context.Context, event *ledger.Event, step func(ledger.Event) ledger.Event) error {
	if err := d.frames.CatchUp(ctx, event); err != nil {
		return err
	}
	*event = step(*event)
	if err := d.record(ctx, event); err != nil {
		return err
	}
	d.notifyWorker(*event, event.Message)
	return nil
}

// conclude stops waiting for a committing job's worker, unless that is alive. The commit cannot be
// called off, so the job ends as promised; the worker finishes it before it serves the workspace again.
func (d *Dispatcher) conclude(ctx context.Context, event *ledger.Event) error {
	worker, known, err := d.registry.Workers.Fetch(ctx, event.Worker)
	if err != nil || known && worker.Instance == event.Instance && !worker.Stopped && time.Since(worker.Seen) < registry.SilenceLimit {
		return err
	}
	*event = event.Conclude(fmt.Sprintf("worker %s was lost while it applied the changes, and finishes that before it serves the workspace again; "+
		"if its state folder is gone, only some of them may be there", event.Worker))
	return d.record(ctx, event)
}

// notifyWorker tells a job's worker, if it is listening, that it no longer has the job.
func (d *Dispatcher) notifyWorker(job ledger.Event, reason string) {
	if job.Worker != "" {
		data, _ := json.Marshal(workorder.Job{Agent: job.Agent, ID: job.ID, Reason: reason, Before: job.Revision})
		_ = d.Conn.Publish(workorder.Subject(job.Worker, workorder.VerbStop), data) // the ledger fences it anyway
	}
}

// workerLost reports whether the process that claimed a job has gone.
func (d *Dispatcher) workerLost(ctx context.Context, job ledger.Job) (bool, error) {
	worker, known, err := d.registry.Workers.Fetch(ctx, job.Worker)
	if err != nil {
		return false, err
	}
	if known && (worker.Instance != job.Instance || worker.Stopped) {
		return true, nil
	}
	return d.silence.observe(job.Worker, worker.Seen, d.Conn.Stats().Reconnects) > registry.SilenceLimit, nil
}

// silenceWatch times how long a worker's heartbeat has stood still, by this dispatcher's own clock.
type silenceWatch struct {
	mu      sync.Mutex
	workers map[string]silence
}

type silence struct {
	heartbeat  time.Time
	reconnects uint64
	last       time.Time
	length     time.Duration
}

func (w *silenceWatch) observe(worker string, heartbeat time.Time, reconnects uint64) time.Duration {
	const lookedAway = 15 * bus.ReviewInterval
	w.mu.Lock()
	defer w.mu.Unlock()
	now, s := time.Now(), w.workers[worker]
	switch gap := now.Sub(s.last); {
	case !s.heartbeat.Equal(heartbeat) || gap > lookedAway:
		s.length = 0
	case s.reconnects != reconnects:
		// NATS may have been down for the worker too. To start afresh would let a connection
		// that keeps breaking shield a dead worker.
		s.length += min(gap, registry.HeartbeatInterval)
	default:
		s.length += gap
	}
	s.heartbeat, s.reconnects, s.last = heartbeat, reconnects, now
	if w.workers == nil {
		w.workers = map[string]silence{}
	}
	w.workers[worker] = s
	return s.length
}
