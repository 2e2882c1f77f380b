package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/bus/embedded"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/worker"
	"github.com/sluice/sluice/internal/workorder"
)

// linger is how long an on-demand stack outlives its last command and job. It is long enough for
// every unfinished job to have been reviewed.
const linger = 8 * bus.ReviewInterval

// Options are the flags of `sluice up`.
type Options struct {
	Config *config.Config
	// Name overrides the worker's name.
	Name string
	// Workspace becomes the default agent's workspace. If Optional, a folder that cannot be one is passed over.
	Workspace string
	Optional  bool
	OnDemand  bool
	// HTTP overrides the address to serve HTTP on.
	HTTP string
	// Ready is called once the stack serves.
	Ready func(Info, registry.Workspace) error
}

// Up runs a stack until it is signalled or, on demand, until it is idle.
func Up(o Options) error {
	c, log := o.Config, service.Logger(o.Config.Log)
	if service.External(c) {
		return errors.New("`sluice up` runs its own NATS, but the config names another; run the dispatcher and worker programs against that one")
	}
	ctx, hurry := service.Signals()
	retiring := make(chan os.Signal, 1)
	signal.Notify(retiring, unix.SIGUSR1)
	lock, err := own(ctx, c.State)
	if err != nil {
		return err
	}
	info := Info{Config: c.Path, OnDemand: o.OnDemand, Settings: settingsDigest(c), Surroundings: surroundingsDigest()}
	last, err := lock.info()
	if err == nil && o.OnDemand && last.Config == c.Path {
		o.Name = last.Name
	}
	info.Name, c.Worker.Name = o.Name, cmp.Or(o.Name, c.Worker.Name)

	server, err := embedded.Start(keyring.Keyring{State: c.State}, c.Listen, c.NATS.Sync, log)
	if err != nil {
		return err
	}
	defer server.Close()
	info.URL, info.Worker = server.URL(), c.Worker.Name
	env := service.Env{Config: c, Log: log, NATS: []nats.Option{nats.InProcessServer(server)}, Notice: notice, DockerIfRefused: true}
	if env.Monitor, err = env.StartMonitor("sluice", cmp.Or(o.HTTP, c.HTTP.Listen), last.HTTP, keyring.Dispatcher, keyring.Worker); err != nil {
		return err
	}
	defer env.Monitor.Close()
	info.HTTP = env.Monitor.URL
	env.Monitor.Alive.Set("nats", func(context.Context) error {
		if !server.Running() {
			return errors.New("the embedded server has stopped")
		}
		return nil
	})
	// The worker comes first, so that no waiting intent finds an empty fleet.
	w, stopWorker, err := env.StartWorker(ctx, filepath.Join(c.State, "worker"))
	if err != nil {
		return err
	}
	stopDispatcher, err := env.StartDispatcher(ctx, func(r *registry.Registry) error {
		return errors.Join(server.ReloadUsers(), registry.Snapshot{State: c.State}.Save(r))
	})
	if err != nil {
		stopWorker(ctx)
		return err
	}
	defer stopDispatcher()
	defer lock.try(readyByte, unix.F_UNLCK)
	defer stopWorker(hurry)

	var home registry.Workspace
	if o.Workspace != "" {
		if home, err = adopt(ctx, env, o); err != nil {
			return err
		}
		w.Warm(keyring.DefaultAgent, home.Name)
	}
	if err := errors.Join(lock.announce(info), o.Ready(info, home)); err != nil {
		return err
	}
	if o.OnDemand {
		awaitIdle(ctx, lock, w, retiring)
	} else {
		<-ctx.Done()
		log.Info("draining; signal again to interrupt running jobs")
	}
	return nil
}

// own takes the state folder. A stack that was started on demand makes way.
func own(ctx context.Context, state string) (lockFile, error) {
	lock, err := openLock(state)
	if err != nil {
		return lock, err
	}
	var taken error
	asked := false
	err = poll(ctx, func() bool {
		if lock.held(readyByte) && !asked {
			if info, _ := lock.info(); !info.OnDemand {
				taken = fmt.Errorf("Sluice is already up on %s with the state folder %s", info.URL, state) //nolint:staticcheck // a name
				return true
			}
			notice("the stack that a command started makes way: its running commands finish first, and its background jobs are interrupted")
			lock.signalStack(unix.SIGTERM)
			asked = true
		}
		return lock.try(ownerByte, unix.F_WRLCK)
	})
	return lock, cmp.Or(taken, err)
}

// adopt makes a folder the default agent's workspace, as an operator would.
func adopt(ctx context.Context, env service.Env, o Options) (registry.Workspace, error) {
	operator, err := service.Context(env.Config, keyring.Operators, keyring.DefaultOperator)
	if err != nil {
		return registry.Workspace{}, err
	}
	conn, err := operator.Dial(env.NATS...)
	if err != nil {
		return registry.Workspace{}, err
	}
	defer conn.Close()
	api := ops.Client{Conn: conn, Operator: keyring.DefaultOperator}
	order := workorder.AddWorkspace{Worker: env.Config.Worker.Name, Path: o.Workspace, Automatic: true}
	workspace, err := api.Call(ctx, ops.AddWorkspace, order)
	if err != nil && o.Optional && worker.Forbidden(o.Workspace) {
		env.Log.Warn("the current folder is not served; name a workspace with --workspace", "error", err)
		return registry.Workspace{}, nil
	}
	if _, revoked := service.Context(env.Config, keyring.Agents, keyring.DefaultAgent); err != nil || revoked != nil {
		return workspace, err
	}
	agent := registry.Agent{Name: keyring.DefaultAgent, Workspace: workspace.Name}
	agent.TokenHash = keyring.Keyring{State: env.Config.State}.TokenHash(agent.Name)
	_, err = api.Call(ctx, ops.PutAgent, agent)
	return workspace, err
}

// awaitIdle returns when nothing needs the stack any more, or its state folder has been deleted.
func awaitIdle(ctx context.Context, lock lockFile, w *worker.Worker, retiring <-chan os.Signal) {
	lastClient := time.Now()
	for ticks := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-retiring:
			if w.IdleFor() > 0 {
				return
			}
		case <-ticks:
			if _, err := os.Stat(lock.infoPath()); err != nil {
				return
			}
			if lock.held(clientsByte) {
				lastClient = time.Now()
			} else if min(time.Since(lastClient), w.IdleFor()) > linger && lock.try(clientsByte, unix.F_WRLCK) {
				return // new commands now wait for the exit, then start another stack
			}
		}
	}
}
