package dispatch

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

const (
	// stopGrace is how long a worker has to end a cancelled job itself, with its output so far.
	stopGrace   = 3 * time.Second
	cancelWidth = 32
)

// cancel ends a job, unless it has ended or begun to commit, and returns how it stands.
func (d *Dispatcher) cancel(ctx context.Context, agent, id, reason string) (wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout+stopGrace)
	defer cancel()
	reason += "; nothing was applied"
	for asked := false; ; {
		event, err := d.lookup(ctx, agent, id)
		if err != nil || event.Status.Final() {
			return event.Result(), err
		}
		if event.Status == wire.StatusRunning && !asked {
			d.letWorkerStop(ctx, event.Job, reason)
			asked = true
			continue
		}
		if event.Kind == ledger.Committing {
			return event.Result(), nil
		}
		if err := d.end(ctx, &event, wire.StatusCancelled, reason); !errors.Is(err, ledger.ErrLost) {
			return event.Result(), err
		}
	}
}

// cancelAsOperator also ends a job whose worker was lost in the middle of its commit.
func (d *Dispatcher) cancelAsOperator(ctx context.Context, operator string, job ops.Job) (wire.Result, error) {
	result, err := d.cancel(ctx, job.Agent, job.ID, "cancelled by operator "+operator)
	if err != nil || result.Status.Final() {
		return result, err
	}
	event, err := d.ledger.Last(ctx, job.Agent, job.ID)
	if err == nil && event.Kind == ledger.Committing {
		if err = d.audit(ctx, operator, string(ops.Cancel), job.Agent+"/"+job.ID, "too late, since it is committing"); err == nil {
			err = d.conclude(ctx, &event)
		}
	}
	if errors.Is(err, ledger.ErrLost) {
		event, err = d.ledger.Last(ctx, job.Agent, job.ID)
	}
	return event.Result(), err
}

func (d *Dispatcher) letWorkerStop(ctx context.Context, job ledger.Job, reason string) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	watch, err := d.watch(job.Agent, job.ID)
	if err != nil {
		return
	}
	defer watch.close()
	order := workorder.Job{Agent: job.Agent, ID: job.ID, Reason: reason}
	// However the wait ends, the caller reads the job again.
	for stopping, _ := ask[bool](ctx, d, job.Worker, workorder.VerbStop, order); stopping; {
		_, _ = watch.next(ctx)
		event, err := d.ledger.Last(ctx, job.Agent, job.ID)
		stopping = err == nil && event.Status == wire.StatusRunning
	}
}

// openJobs lists the ids whose raw intents an agent's stream still holds.
func (d *Dispatcher) openJobs(ctx context.Context, agent string) ([]string, error) {
	subjects, err := bus.Subjects(ctx, d.bus.JS, bus.IntakeName(agent), wire.IntentSubject(agent, "*"))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var ids []string
	for subject := range subjects {
		if _, id, _ := strings.CutLast(subject, "."); wire.ValidName(id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// cancelAll ends an agent's unfinished jobs, and returns how many. The running ones go last, so
// that no waiting job starts in a slot that one of them frees.
func (d *Dispatcher) cancelAll(ctx context.Context, agent, reason string) (int, error) {
	ids, err := d.openJobs(ctx, agent)
	if err != nil {
		return 0, err
	}
	var cancelled atomic.Int64
	for _, spared := range []wire.Status{wire.StatusRunning, ""} {
		var group errgroup.Group
		group.SetLimit(cancelWidth)
		for _, id := range ids {
			group.Go(func() error {
				event, err := d.lookup(ctx, agent, id)
				if err != nil || event.Status.Final() || event.Status == spared {
					return err
				}
				result, err := d.cancel(ctx, agent, id, reason)
				if result.Status == wire.StatusCancelled {
					cancelled.Add(1)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return int(cancelled.Load()), err
		}
	}
	return int(cancelled.Load()), nil
}
