package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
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
	// connected is when a scrape first saw the connection that had been made this many times.
	connected   time.Time
	connections uint64
}

// connectedFor returns how long the present connection to NATS is known to have lasted.
func (c *census) connectedFor(reconnects uint64) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connections != reconnects+1 {
		c.connections, c.connected = reconnects+1, time.Now()
	}
	return time.Since(c.connected)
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
	// While NATS is away, no worker can store a heartbeat.
	workers := d.workers("")
	late := func(w registry.Worker) bool { return !w.Stopped && time.Since(w.Seen) > 2*registry.HeartbeatInterval }
	if d.census.connectedFor(d.Conn.Stats().Reconnects) < 2*registry.HeartbeatInterval && slices.ContainsFunc(workers, late) {
		return metrics.Fleet{}, errors.New("the workers have had no time to be heard again")
	}
	open, err := d.countOpen(ctx, "", ops.None{})
	return metrics.Fleet{Workers: workers, Open: open, Pauses: len(d.registry.Pauses.Values()), Audit: d.AuditStatus()}, err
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
			if event.Kind == ledger.Waiting {
				event.Since = time.Now() // no worker could have taken it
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
