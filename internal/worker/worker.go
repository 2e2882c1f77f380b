//go:build linux

// Package worker claims jobs, runs them in sandboxes, streams their output and commits their changes.
package worker

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/frames"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/internal/tracing"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

const (
	tidyInterval   = 10 * time.Second
	reopenInterval = 2 * time.Second
	// partingGrace is how long a stopping worker waits for the ledger to take its last results.
	partingGrace = 5 * time.Second
	pingTimeout  = 2 * time.Second
)

// Options is what a worker is made from.
type Options struct {
	Config *config.Config
	Conn   *nats.Conn
	Log    *slog.Logger
	// Dir is this worker's part of the state folder.
	Dir string
	// Backends has one for each of the worker's tiers. The caller closes them after the worker.
	Backends Backends
	// Secrets are values to redact, beside the usual formats.
	Secrets []string
	// Private lists Sluice's own files and folders, which no commit may touch.
	Private []string
	// Metrics and Tracer may be nil.
	Metrics *metrics.Set
	Tracer  *tracing.Exporter
}

// Worker is a running worker.
type Worker struct {
	Options
	name, instance string
	formerly       []string
	js             jetstream.JetStream
	ledger         *ledger.Ledger
	frames         *frames.Frames
	registry       *registry.Registry
	redactor       *output.Redactor
	folders        *folders
	queue          *queue
	pool           *pool
	caches         *caches
	outside        outside
	receipts       *receipts
	homes          *homes
	// backgrounds has a *background for each jobKey that is running one.
	backgrounds sync.Map

	// ctx ends when the worker gives up on the ledger.
	ctx   context.Context
	stop  context.CancelFunc
	inbox *nats.Subscription
	tasks sync.WaitGroup
	// beating orders heartbeats, so that an older one never replaces a newer.
	beating sync.Mutex
}

// Start returns once the worker has recovered from any crash, registered, and is taking jobs.
func Start(ctx context.Context, o Options) (*Worker, error) {
	for _, backend := range o.Backends.All() {
		if err := checkLimits(o.Config, backend, o.Log); err != nil {
			return nil, err
		}
	}
	b, err := bus.Open(ctx, o.Conn, o.Config.NATS.Replicas)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		Options: o, name: o.Config.Worker.Name, instance: rand.Text()[:12],
		js: b.JS, ledger: ledger.New(b), frames: frames.New(b), receipts: &receipts{conn: o.Conn},
	}
	if err := w.checkNameFree(ctx); err != nil {
		return nil, err
	}
	if err := w.openOutside(); err != nil {
		return nil, err
	}
	w.homes = &homes{root: filepath.Join(w.Dir, "sessions"), known: map[string]*home{}}
	if w.homes.sessions, err = session.Open(ctx, b); err != nil {
		return nil, err
	}
	if w.registry, err = registry.Open(ctx, b, o.Log); err != nil {
		return nil, err
	}
	w.redactor = output.NewRedactor(w.registry.Installation, w.Secrets)
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.caches = &caches{root: filepath.Join(w.Dir, "cache"), used: map[string]*cacheUse{}}
	w.pool = newPool(w)
	w.queue = newQueue(o.Config.Worker.Slots, w.mayStart, w.serve)
	w.folders = &folders{worker: w, open: map[string]*folder{}}
	if err := w.begin(ctx); err != nil {
		w.release()
		return nil, err
	}
	w.tasks.Go(w.followRegistry)
	w.followBackends()
	w.tasks.Go(func() { w.every(registry.HeartbeatInterval, w.beat) })
	w.tasks.Go(func() { w.every(reopenInterval, func() { w.folders.retry(w.ctx) }) })
	w.tasks.Go(func() { w.every(tidyInterval, w.tidy) })
	w.tasks.Go(func() { w.every(homeSweepInterval, w.sweepHomes) })
	return w, nil
}

func (w *Worker) begin(ctx context.Context) (err error) {
	if err := w.folders.load(ctx); err != nil {
		return err
	}
	if err := w.inheritNames(ctx); err != nil {
		return err
	}
	if w.inbox, err = w.Conn.Subscribe(workorder.Subject(w.name, "*"), w.receive); err != nil {
		return err
	}
	return w.heartbeat(ctx)
}

// inheritNames notes this worker's name in its state folder, and takes the place of the workers
// that had the folder before, so that their workspaces are not listed twice.
func (w *Worker) inheritNames(ctx context.Context) error {
	path := filepath.Join(w.Dir, "names")
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	names := strings.Fields(string(data))
	if len(names) > 0 && names[len(names)-1] != w.name {
		if err := w.registry.Workers.Delete(ctx, names[len(names)-1]); err != nil {
			return err
		}
	}
	w.formerly = slices.DeleteFunc(names, func(name string) bool { return name == w.name })
	if text := strings.Join(append(w.formerly, w.name), "\n"); text != string(data) {
		return statefile.Write(path, []byte(text))
	}
	return nil
}

// checkLimits refuses a limit that the config names and the host cannot hold, and states the rest.
func checkLimits(c *config.Config, backend sandbox.Backend, log *slog.Logger) error {
	for _, held := range backend.Enforcement() {
		if held.Fix == "" {
			continue
		}
		for name, profile := range c.Profiles {
			if slices.Contains(profile.Named, held.Limit) {
				return fmt.Errorf("profile %s sets a %s limit that this host cannot enforce: %s", name, held.Limit, held.Fix)
			}
		}
		log.Warn("a built-in limit is not fully enforced", "limit", held.Limit, "held_by", held.By, "fix", held.Fix)
	}
	return nil
}

func (w *Worker) checkNameFree(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := rpc.Call[string](ctx, w.Conn, workorder.Subject(w.name, workorder.VerbPing), nil); err == nil {
		return fmt.Errorf("a worker named %s is already running; give this one another name with worker.name or --name", w.name)
	}
	return nil
}

// Close takes no more jobs, lets running ones finish until ctx ends, and interrupts the rest.
// Jobs that were only waiting stay queued in the ledger.
func (w *Worker) Close(ctx context.Context) {
	cause := &stopped{wire.StatusInterrupted, fmt.Sprintf(
		"worker %s was stopped while the job ran; nothing was applied, so send it again under a new id", w.name)}
	drained := w.queue.drain(cause)
	w.partingHeartbeat()
	select {
	case <-drained:
	case <-ctx.Done():
		w.queue.stopAll(cause)
		defer time.AfterFunc(partingGrace, w.stop).Stop()
		<-drained
	}
	w.partingHeartbeat()
	w.release()
}

func (w *Worker) partingHeartbeat() {
	ctx, cancel := context.WithTimeout(w.ctx, time.Second)
	defer cancel()
	_ = w.heartbeat(ctx) // silence says the same, later
}

func (w *Worker) release() {
	if w.inbox != nil {
		_ = w.inbox.Unsubscribe() // fails only if the connection is gone
	}
	w.stop()
	w.tasks.Wait()
	w.pool.close()
	w.folders.close()
	w.registry.Close()
}

// IdleFor returns how long the worker has had no job running.
func (w *Worker) IdleFor() time.Duration { return w.queue.idleFor() }

// every calls task at an interval until the worker stops.
func (w *Worker) every(interval time.Duration, task func()) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-w.ctx.Done():
			return
		case <-ticks:
			task()
		}
	}
}

// followRegistry looks at the queue again whenever a pause may have been lifted or a limit raised.
func (w *Worker) followRegistry() {
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-w.registry.Changed:
			w.queue.schedule()
		}
	}
}

func (w *Worker) beat() {
	ctx, cancel := context.WithTimeout(w.ctx, registry.HeartbeatInterval)
	defer cancel()
	if err := w.heartbeat(ctx); err != nil && w.ctx.Err() == nil {
		w.Log.Warn("missed a heartbeat", "error", err)
	}
}

func (w *Worker) tidy() {
	w.pool.shed(func(key poolKey, idle time.Duration) bool {
		return idle > warmFor || key.home != "" && idle > sessionWarmFor
	})
	for _, folder := range w.folders.list() {
		if folder.acquire() {
			w.releaseHeld(folder)
			folder.Prune()
			folder.release()
		}
	}
	w.dropOldPatches()
	w.homes.forgetIdle()
	if err := w.caches.trim(w.ctx); err != nil {
		w.Log.Warn("cannot empty a cache that is over its cap", "error", errorKind(err))
	}
}

func (w *Worker) heartbeat(ctx context.Context) error {
	w.beating.Lock()
	defer w.beating.Unlock()
	settings := w.Config.Worker
	entry := registry.Worker{
		Name: w.name, Instance: w.instance, Formerly: w.formerly, Pools: settings.Pools, Tiers: settings.Tiers, Slots: settings.Slots,
		Profiles: slices.Sorted(maps.Keys(w.Config.Profiles)), Abilities: w.outside.abilities, Seen: time.Now().UTC(),
	}
	entry.Running, entry.Waiting, entry.Draining = w.queue.load()
	entry.Down = w.outages()
	entry.Stopped = entry.Draining && entry.Running == 0
	for _, folder := range w.folders.list() {
		entry.Workspaces = append(entry.Workspaces, folder.entry())
	}
	return w.registry.Workers.Put(ctx, w.name, entry)
}

func (w *Worker) receive(msg *nats.Msg) {
	var handle rpc.Handler
	switch _, verb, _ := strings.CutLast(msg.Subject, "."); workorder.Verb(verb) {
	case workorder.VerbOffer:
		var offer workorder.Offer
		if err := json.Unmarshal(msg.Data, &offer); err != nil {
			w.Log.Error("ignored an offer that is not one", "bytes", len(msg.Data))
			return
		}
		offer.Event.Revision = offer.Revision
		w.queue.add(offer)
		return
	case workorder.VerbPing:
		rpc.Respond(msg, w.instance, nil)
		return
	case workorder.VerbStop:
		// In line, so that it cannot overtake the offer of a retry.
		reply, err := rpc.Typed(w.stopJob)(w.ctx, "", msg)
		rpc.Respond(msg, reply, err)
		return
	case workorder.VerbDiff:
		handle = rpc.Typed(w.diff)
	case workorder.VerbDropHome:
		handle = rpc.Typed(w.dropHome)
	case workorder.VerbControl:
		handle = rpc.Typed(w.control)
	case workorder.VerbPorts:
		handle = rpc.Typed(w.ports)
	case workorder.VerbTunnel:
		handle = rpc.Typed(w.tunnel)
	case workorder.VerbAddWorkspace:
		handle = rpc.Typed(w.folders.add)
	case workorder.VerbRemoveWorkspace:
		handle = rpc.Typed(w.folders.remove)
	default:
		return
	}
	w.tasks.Go(func() {
		reply, err := handle(w.ctx, "", msg)
		rpc.Respond(msg, reply, err)
	})
}

func (w *Worker) stopJob(_ context.Context, _ string, job workorder.Job) (bool, error) {
	return w.queue.stop(jobKey{job.Agent, job.ID}, job.Before, &stopped{wire.StatusCancelled, job.Reason}), nil
}

// stopped is why a job's command was cut short, and how the job ends.
type stopped struct {
	status  wire.Status
	message string
}

func (s *stopped) Error() string { return s.message }
