// Package dispatch judges intents, offers their jobs to workers, sees each to a final status,
// and serves the agents' and operators' APIs.
//
// A dispatcher keeps no state. An intent stays unacknowledged in its agent's stream until its job
// ends, so JetStream delivers it again every few seconds, and whichever dispatcher gets it does
// what the ledger says is due. That one loop is all of crash recovery.
package dispatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/frames"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/tracing"
	"github.com/sluice/sluice/internal/webhook"
)

const (
	// prefetch is small, since a fetched intent's review timer runs while it waits.
	prefetch = 64
	// reopenInterval is how soon an intake that has stopped is opened again.
	reopenInterval = time.Second
	// stepTimeout bounds the handling of one delivery. What is left undone comes round again.
	stepTimeout = 10 * time.Second
)

// Options is what a dispatcher is made from.
type Options struct {
	Config *config.Config
	Conn   *nats.Conn
	Log    *slog.Logger
	// Secrets are values to redact, beside the usual formats.
	Secrets []string
	// Metrics and Tracer may be nil.
	Metrics *metrics.Set
	Tracer  *tracing.Exporter
	// ConsoleURL is empty if no console is served.
	ConsoleURL string
	// Reconfigured, if set, is called after an operator has changed the users or the policy.
	Reconfigured func(*registry.Registry) error
}

// Dispatcher is a running dispatcher.
type Dispatcher struct {
	Options
	bus      *bus.Bus
	ledger   *ledger.Ledger
	frames   *frames.Frames
	registry *registry.Registry
	redactor *output.Redactor
	hook     *webhook.Hook
	auditor  *audit.Auditor
	sessions *session.Store

	ctx      context.Context
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	requests requestGate
	silence  silenceWatch
	census   census
	// announcing holds the jobs whose webhook call is under way.
	announcing sync.Map
	// lineups has a *lineup for each agent.
	lineups       sync.Map
	sessionCounts sessionCounts

	intakeMu sync.Mutex
	intakes  map[string]jetstream.ConsumeContext
	apis     []*nats.Subscription
}

// Start returns once the dispatcher is serving.
func Start(ctx context.Context, o Options) (*Dispatcher, error) {
	b, err := bus.Open(ctx, o.Conn, o.Config.NATS.Replicas)
	if err != nil {
		return nil, err
	}
	d := &Dispatcher{Options: o, bus: b, ledger: ledger.New(b), frames: frames.New(b), intakes: map[string]jetstream.ConsumeContext{}}
	if hook := o.Config.Dispatcher.Webhook; hook.URL != "" {
		if d.hook, err = webhook.New(hook.URL, hook.SecretFile); err != nil {
			return nil, err
		}
	}
	if d.sessions, err = session.Open(ctx, b); err != nil {
		return nil, err
	}
	if d.registry, err = registry.Open(ctx, b, o.Log); err != nil {
		return nil, err
	}
	d.redactor = output.NewRedactor(d.registry.Installation, o.Secrets)
	d.ctx, d.stop = context.WithCancel(context.Background())
	if err := d.begin(ctx); err != nil {
		d.Close()
		return nil, err
	}
	d.tasks.Go(d.followAgents)
	d.tasks.Go(d.sweepSessions)
	return d, nil
}

func (d *Dispatcher) begin(ctx context.Context) error {
	if err := d.adoptPolicyFile(ctx); err != nil {
		return err
	}
	if _, err := d.registry.Policy(); err != nil {
		return err
	}
	if err := d.installTools(ctx); err != nil {
		return err
	}
	if _, known := d.registry.Agents.Get(keyring.DefaultAgent); !known {
		agent := registry.Agent{Name: keyring.DefaultAgent, Role: policy.DefaultRole}
		agent.TokenHash = keyring.Keyring{State: d.Config.State}.TokenHash(agent.Name)
		if err := d.registry.Agents.Put(ctx, agent.Name, agent); err != nil {
			return err
		}
	}
	if err := d.syncIntakes(ctx); err != nil {
		return err
	}
	if err := d.startAudit(ctx); err != nil {
		return err
	}
	return d.serve()
}

// Close stops serving. Jobs go on, and another dispatcher takes over what is open.
func (d *Dispatcher) Close() {
	for _, api := range d.apis {
		_ = api.Unsubscribe() // fails only if the connection is gone
	}
	d.requests.close()
	d.stop()
	d.intakeMu.Lock()
	for _, intake := range d.intakes {
		intake.Stop()
		<-intake.Closed()
	}
	d.intakeMu.Unlock()
	d.requests.wait()
	d.tasks.Wait()
	d.auditor.Close()
	d.registry.Close()
}

func (d *Dispatcher) followAgents() {
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-d.registry.Changed:
		case <-time.After(reopenInterval):
		}
		if err := d.syncIntakes(d.ctx); err != nil && d.ctx.Err() == nil {
			d.Log.Error("cannot read an agent's intents", "error", err)
		}
	}
}

// syncIntakes consumes every agent's intents, each in order and apart from the others', so that a
// flood slows only its sender. A revoked agent's are consumed too: what was acknowledged must end.
func (d *Dispatcher) syncIntakes(ctx context.Context) error {
	d.intakeMu.Lock()
	defer d.intakeMu.Unlock()
	var failures error
	for name := range d.registry.Agents.All() {
		intake, started := d.intakes[name]
		if started && !isClosed(intake.Closed()) || d.ctx.Err() != nil {
			continue
		}
		d.lineups.Delete(name) // the stream may be a new one
		consumer, err := d.bus.OpenIntake(ctx, name, d.Config.Dispatcher.Backlog)
		if err == nil {
			intake, err = consumer.Consume(d.handle, jetstream.PullMaxMessages(prefetch),
				jetstream.PullExpiry(2*bus.ReviewInterval), jetstream.PullHeartbeat(bus.ReviewInterval/2),
				// A server that has restarted has forgotten the consumer, so it is made anew.
				jetstream.ConsumeErrHandler(func(intake jetstream.ConsumeContext, _ error) { intake.Stop() }))
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("agent %s: %w", name, err))
			continue
		}
		d.intakes[name] = intake
	}
	return failures
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// record stores a job's next step, and tells the agent if its status changed.
func (d *Dispatcher) record(ctx context.Context, event *ledger.Event) error {
	if err := d.ledger.Append(ctx, event); err != nil {
		return err
	}
	if event.Entered() {
		d.frames.Tell(*event)
	}
	d.observe(event)
	level := slog.LevelDebug
	if event.Kind != ledger.Queued && event.Kind != ledger.Waiting {
		level = slog.LevelInfo
	}
	event.Log(d.Log, level, "job "+string(event.Kind), "status", event.Status, "tier", event.Tier, "rules", event.Rules)
	return nil
}
