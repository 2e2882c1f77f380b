//go:build linux

package worker

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/wire"
)

const (
	// flushDelay is how long output waits for more. A job that ends within it needs no
	// streaming event, which saves most jobs a write to the ledger.
	flushDelay  = 10 * time.Millisecond
	flushBytes  = 256 << 10
	flushFrames = 256
)

// report writes one job's events and numbers its frames. No frame leaves before the ledger
// says that it may have, which is how a dispatcher knows whether a retry could be noticed.
type report struct {
	worker *Worker
	// onLost is called when output finds that the job now belongs to someone else.
	onLost func()

	mu    sync.Mutex
	event ledger.Event
	// pending frames are not yet numbered. Text joins the last one through tail.
	pending []wire.Frame
	tail    []byte
	bytes   int
	timer   *time.Timer
	// err is the first failed write, after which nothing is sent.
	err error
}

// emit queues an output or gap frame.
func (r *report) emit(frame wire.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.pending); n > 0 && frame.Text != "" && len(r.tail) > 0 &&
		r.pending[n-1].Stream == frame.Stream && len(r.tail)+len(frame.Text) <= output.MaxFrameData {
		r.tail = append(r.tail, frame.Text...)
	} else {
		r.sealLocked()
		r.pending, r.tail = append(r.pending, frame), append(r.tail, frame.Text...)
	}
	r.bytes += len(frame.Text) + len(frame.Base64)
	if r.bytes >= flushBytes || len(r.pending) >= flushFrames {
		r.streamLocked()
	} else if r.timer == nil {
		r.timer = time.AfterFunc(flushDelay, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.timer = nil
			r.streamLocked()
		})
	}
}

func (r *report) sealLocked() {
	if n := len(r.pending); n > 0 && len(r.tail) > len(r.pending[n-1].Text) {
		r.pending[n-1].Text = string(r.tail)
	}
	r.tail = r.tail[:0]
}

func (r *report) streamLocked() {
	if len(r.pending) > 0 && r.event.Kind == ledger.Started {
		if err := r.appendLocked(r.event.Next(ledger.Streaming)); errors.Is(err, ledger.ErrLost) {
			r.onLost()
		}
	}
	if r.event.Kind == ledger.Streaming || r.err != nil {
		r.event.Frame = r.sendLocked(r.event.Frame)
	}
}

// sendLocked sends the pending frames, numbered after seq, and returns the last number.
func (r *report) sendLocked(seq uint64) uint64 {
	r.sealLocked()
	for _, frame := range r.pending {
		if seq++; r.err == nil {
			frame.Seq = seq
			r.worker.frames.Send(r.event.Agent, r.event.ID, frame)
		}
	}
	r.pending, r.bytes = r.pending[:0], 0
	return seq
}

func (r *report) appendLocked(next ledger.Event) error {
	if r.err == nil {
		if r.err = r.worker.ledger.Append(r.worker.ctx, &next); r.err == nil {
			r.event = next
			r.worker.observe(&next)
		} else if next.Kind != ledger.Started || !errors.Is(r.err, ledger.ErrLost) {
			next.Log(r.worker.Log, slog.LevelWarn, "gave up a job", "step", next.Kind, "error", r.err)
		}
	}
	return r.err
}

// commit wins the right to apply the job's changes, or fails.
func (r *report) commit(outcome *ledger.Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.event.Next(ledger.Committing)
	next.Outcome, next.Committed = outcome, true
	next.Frame += uint64(len(r.pending)) // so that a roll-forward leaves a gap for them
	sent := r.event.Frame
	err := r.appendLocked(next)
	r.sendLocked(sent)
	return err
}

// enter records a new status, then sends any pending output and the frame that tells of it.
func (r *report) enter(kind ledger.Kind, status wire.Status, message string, edit func(*ledger.Event)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.enterLocked(kind, status, message, edit)
}

// claim starts to take the job for this worker. Every later call waits for the outcome.
func (r *report) claim() <-chan error {
	claimed := make(chan error, 1)
	r.mu.Lock()
	go func() {
		defer r.mu.Unlock()
		err := r.enterLocked(ledger.Started, wire.StatusRunning, "", func(e *ledger.Event) {
			e.Worker, e.Instance = r.worker.name, r.worker.instance
			e.Attempt++
		})
		if claimed <- err; err != nil {
			r.onLost()
		}
	}()
	return claimed
}

// claimed waits for the claim, and reports whether the job is still this worker's.
func (r *report) claimed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err == nil
}

// lost reports whether someone else has taken a step of the job.
func (r *report) lost() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Is(r.err, ledger.ErrLost)
}

func (r *report) enterLocked(kind ledger.Kind, status wire.Status, message string, edit func(*ledger.Event)) error {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
	message, _ = r.worker.redactor.String(message)
	sent, next := r.event.Frame, r.event.Enter(kind, status, message)
	next.Frame += uint64(len(r.pending))
	edit(&next)
	err := r.appendLocked(next)
	r.sendLocked(sent)
	if err == nil {
		r.worker.frames.Tell(r.event)
	}
	return err
}

// note changes what the job's next event will say.
func (r *report) note(edit func(*ledger.Job)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.event.Job)
}
