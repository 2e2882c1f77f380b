//go:build linux

package worker

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/sandbox"
)

func (w *Worker) observe(event *ledger.Event) {
	w.Metrics.Observe(event)
	w.Tracer.Observe(event)
}

// countFailure counts a sandbox's error, unless the intent or a cancellation is to blame.
func (w *Worker) countFailure(ctx context.Context, stage metrics.Stage, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, sandbox.ErrWorkingDir) && !errors.Is(err, sandbox.ErrBadCommand) {
		w.Metrics.SandboxFailed(stage)
	}
}

// Ready returns why the worker would not take a job now, or nil.
func (w *Worker) Ready(context.Context) error {
	if _, _, draining := w.queue.load(); draining {
		return errors.New("draining")
	}
	if !w.Conn.IsConnected() {
		return errors.New("not connected to NATS")
	}
	for _, reason := range w.outages() {
		return errors.New(reason)
	}
	if entry, _ := w.registry.Workers.Get(w.name); !entry.Online() {
		return errors.New("its heartbeats are not being stored")
	}
	return nil
}

// Load returns what the worker is doing.
func (w *Worker) Load() metrics.WorkerLoad {
	load := metrics.WorkerLoad{Name: w.name, Slots: w.Config.Worker.Slots}
	load.Running, load.Waiting, _ = w.queue.load()
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	for _, s := range w.pool.shelves {
		load.Warm += len(s.ready)
	}
	return load
}
