package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/wire"
)

const (
	censusWidth = 16
	// censusRest is how many times its own duration a count is reused for. So a short queue is
	// always counted afresh, and a long one takes a bounded share of the dispatcher's time.
	censusRest = 10
)

// census is the last count of unfinished jobs.
type census struct {
	mu    sync.Mutex
	open  []ops.OpenJobs
	stale time.Time
}

func (d *Dispatcher) observe(event *ledger.Event) {
	d.Metrics.Observe(event)
	d.Tracer.Observe(event)
}

// Ready returns why the dispatcher could not judge an intent now, or nil.
func (d *Dispatcher) Ready(ctx context.Context) error {
	if !d.Conn.IsConnected() {
		return errors.New("not connected to NATS")
	}
	if _, err := d.bus.JS.Stream(ctx, d.bus.Ledger.CachedInfo().Config.Name); err != nil {
		return errors.New("JetStream does not answer for the ledger")
	}
	return d.ctx.Err()
}

// Fleet returns the state of the whole installation.
func (d *Dispatcher) Fleet(ctx context.Context) (metrics.Fleet, error) {
	if err := d.Ready(ctx); err != nil {
		return metrics.Fleet{}, err
	}
	open, err := d.countOpen(ctx, "", ops.None{})
	return metrics.Fleet{Workers: d.workers(""), Open: open, Pauses: len(d.registry.Pauses.Values()), Audit: d.AuditStatus()}, err
}

func (d *Dispatcher) countOpen(ctx context.Context, _ string, _ ops.None) ([]ops.OpenJobs, error) {
	d.census.mu.Lock()
	defer d.census.mu.Unlock()
	began := time.Now()
	if began.Before(d.census.stale) {
		return d.census.open, nil
	}
	var open []ops.OpenJobs
	for agent := range d.registry.Agents.All() {
		states, err := d.openStates(ctx, agent)
		if err != nil {
			return nil, err
		}
		rows := map[ops.OpenJobs]int{}
		for _, state := range states {
			_, paused := d.registry.Paused(agent, state.Workspace)
			kind := ops.OpenJobs{Agent: agent, Tier: state.Tier, Status: state.Status, Paused: paused}
			if _, seen := rows[kind]; !seen {
				rows[kind], open = len(open), append(open, kind)
			}
			row := &open[rows[kind]]
			if row.Count++; row.Count == 1 || state.Since.Before(row.Oldest) {
				row.Oldest = state.Since
			}
		}
	}
	d.census.open, d.census.stale = open, time.Now().Add(censusRest*time.Since(began))
	return open, nil
}

// openStates returns an agent's unfinished jobs. One that is yet to be judged counts as queued.
func (d *Dispatcher) openStates(ctx context.Context, agent string) ([]ledger.Job, error) {
	ids, err := d.openJobs(ctx, agent)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var states []ledger.Job
	var group errgroup.Group
	group.SetLimit(censusWidth)
	unjudgedSince := sync.OnceValue(func() time.Time { return d.firstUnjudged(ctx, agent) })
	for _, id := range ids {
		group.Go(func() error {
			event, err := d.ledger.Last(ctx, agent, id)
			if errors.Is(err, ledger.ErrUnknown) {
				event.Status, event.Since, err = wire.StatusQueued, unjudgedSince(), nil
			}
			if err == nil && !event.Status.Final() {
				mu.Lock()
				defer mu.Unlock()
				states = append(states, event.Job)
			}
			return err
		})
	}
	err = group.Wait()
	return states, err
}

// firstUnjudged returns when the intent arrived that is next to be delivered or, with none, now.
func (d *Dispatcher) firstUnjudged(ctx context.Context, agent string) time.Time {
	intake, err := d.bus.Intake(ctx, agent)
	if err != nil {
		return time.Now()
	}
	var delivered uint64
	for consumer := range intake.ListConsumers(ctx).Info() {
		delivered = consumer.Delivered.Stream
	}
	next, err := intake.GetMsg(ctx, delivered+1, jetstream.WithGetMsgSubject(wire.IntentSubject(agent, "*")))
	if err != nil {
		return time.Now()
	}
	return next.Time
}
