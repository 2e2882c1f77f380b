// Package docker runs each command in a container of its own, which is started ahead of it.
//
// A container has an image with nothing but folders and symlinks. What it shows is mounted from the
// same host folders that a native sandbox shows, and the worker's program is its [supervisor].
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/probe"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// callTimeout bounds one piece of work with the daemon, which can be slow under load.
const callTimeout = 2 * time.Minute

// Options configures a [Backend].
type Options struct {
	// Host is the daemon's address, as for [Connect].
	Host string
	// Runtime names an OCI runtime of the daemon's. Empty means its default.
	Runtime string
	// Dir is a folder that this backend has to itself, on the same mount as the overlays' folders.
	Dir string
	// Hidden and Environ are as for [view.NewHost].
	Hidden, Environ []string
	Log             *slog.Logger
}

// Backend builds containers. It is a [sandbox.Dependent].
type Backend struct {
	client *client.Client
	daemon daemon
	home   *home
	host   *view.Host
	log    *slog.Logger
	// anyOwner is set if commands can act as other users than the worker's.
	anyOwner bool
	// relay keeps the socket from containers, as some runtimes do.
	relay   bool
	roots   roots
	swaps   swaps
	tidying sync.Mutex

	// ctx ends with Close.
	ctx     context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	changed chan struct{}

	mu    sync.Mutex // guards the rest
	down  error
	boxes map[string]*box
	spent int
}

// New starts a backend, and removes what an earlier one in the same folder left behind.
func New(ctx context.Context, opts Options) (_ *Backend, err error) {
	b := &Backend{log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), changed: make(chan struct{}, 1), boxes: map[string]*box{}}
	if b.host, err = view.NewHost(append([]string{opts.Dir}, opts.Hidden...), opts.Environ); err != nil {
		return nil, err
	}
	if b.client, err = Connect(opts.Host); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if b.daemon, err = inspectDaemon(ctx, b.client, opts.Runtime); err == nil {
		b.home, err = openHome(opts.Dir)
	}
	if err != nil {
		b.client.Close()
		return nil, err
	}
	b.anyOwner = idmap.Available() > 0 && !b.daemon.rootless
	b.ctx, b.stop = context.WithCancel(context.Background())
	if err := errors.Join(b.sweep(ctx), b.home.clear(), b.tidy(ctx)); err != nil {
		return nil, errors.Join(fmt.Errorf("remove the containers of an earlier run: %w", err), b.Close())
	}
	b.tasks.Go(b.watch)
	return b, nil
}

// Name returns "docker".
func (b *Backend) Name() string { return "docker" }

// Describe names the daemon and how it is used.
func (b *Backend) Describe() string { return b.daemon.String() }

// Probe runs a writing command under a profile, which shows that the daemon sees the worker's files.
func (b *Backend) Probe(profile sandbox.Profile) error {
	err := probe.Run(b, probe.Options{Parent: b.home.path(boxesDir), Profile: profile, Overlay: true, AsNobody: b.anyOwner})
	if err != nil {
		return fmt.Errorf("%s cannot run commands: %w", b.daemon, err)
	}
	return nil
}

// Enforcement reports how each limit is held.
func (b *Backend) Enforcement() []sandbox.Enforcement {
	var all []sandbox.Enforcement
	for _, limit := range []sandbox.Limit{sandbox.LimitMemory, sandbox.LimitCPU, sandbox.LimitTasks} {
		e := sandbox.Enforcement{Limit: limit, By: "cgroup v" + b.daemon.cgroupVersion}
		if !b.daemon.held[limit] {
			e = confine.WithoutCgroup(limit, "the Docker daemon has no cgroup controller for it; a rootless one needs cgroup v2, "+
				"and `Delegate=cpu memory pids` in systemd's user@.service")
			if limit == sandbox.LimitTasks && !b.daemon.rootless {
				e.By, e.Fix = "", "the Docker daemon has no pids controller; enable it in the kernel"
			}
		}
		if limit == sandbox.LimitTasks && b.daemon.gvisor {
			e.Fix = "under gVisor it counts the runtime's threads, with room to spare, and not the command's; leave it out, and rely on the memory limit"
		}
		all = append(all, e)
	}
	return append(all, sandbox.Enforcement{Limit: sandbox.LimitTmp, By: "a tmpfs for each folder, and polling for their sum"})
}

// Prepare returns once bash is waiting for its command.
func (b *Backend) Prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Sandbox, error) {
	s, err := b.newBox(ctx, spec)
	var built sandbox.Sandbox
	if err == nil {
		guarded := spec.Live && !b.daemon.gvisor && confine.LandlockVersion() > 0
		built, err = mirror.Prepare(&s.Plan, guarded, func() (sandbox.Sandbox, error) { return s, s.start(ctx) })
		if s.building.Unlock(); err != nil {
			s.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("prepare a container for %s: %w", spec.Workspace, err)
	}
	return built, nil
}

// Close ends every sandbox, and removes the containers, volumes and images.
func (b *Backend) Close() error {
	b.mu.Lock()
	if b.ctx.Err() != nil {
		b.mu.Unlock()
		return nil
	}
	b.stop()
	for _, s := range b.boxes {
		b.tasks.Go(func() { s.Close() })
	}
	b.mu.Unlock()
	b.tasks.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	b.swaps.close()
	return errors.Join(b.tidy(ctx), b.sweep(ctx), b.removeRoots(ctx), b.client.Close(), b.home.close())
}

// Diagnose tries the daemon out, with a folder under parent.
func Diagnose(ctx context.Context, opts Options, parent string) []sandbox.Check {
	check := sandbox.Check{Name: "Docker"}
	var b *Backend
	err := os.MkdirAll(parent, 0o700)
	if err == nil {
		opts.Dir, err = os.MkdirTemp(parent, "doctor-")
	}
	if err == nil {
		defer os.RemoveAll(opts.Dir)
		b, err = New(ctx, opts)
	}
	if err == nil {
		defer b.Close()
		err = b.Probe(sandbox.Profile{})
	}
	if err != nil {
		check.Detail, check.Fix = strings.TrimSuffix(err.Error(), ": "+fixDaemon), fixDaemon
		return []sandbox.Check{check}
	}
	check.OK, check.Detail = true, b.Describe()+" ran a command"
	checks := []sandbox.Check{check}
	for _, e := range b.Enforcement() {
		checks = append(checks, sandbox.Check{Name: "Docker: " + string(e.Limit) + " limit", OK: e.Fix == "", Detail: "held by " + cmp.Or(e.By, "nothing"), Fix: e.Fix})
	}
	return checks
}
