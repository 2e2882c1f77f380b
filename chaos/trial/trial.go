//go:build linux

// Package trial is the fault run: a fleet, a load, faults, and checks on what they leave.
package trial

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/wire"
)

const (
	replicas = 3
	database = "sluice"
	// settleLimit is how long the services have, after the last job, to drop its intent and ship its events.
	settleLimit = time.Minute
)

var agents = []string{keyring.DefaultAgent, "second"}

// Options describe a run.
type Options struct {
	Jobs int
	// Seed fixes the jobs, and the order, victims and lengths of the faults, but not how they interleave.
	Seed uint64
	// Quick leaves out the faults that take long.
	Quick bool
	// Docker lets one worker run its jobs in containers.
	Docker bool
	// Logs, if set, is a folder for the services' logs and the list of faults.
	Logs string
}

// Trial is a run that has ended. Its NATS servers, ClickHouse and Docker last as long as its T.
type Trial struct {
	Options
	*fleet.Fleet
	ctx context.Context

	house                *clickhousetest.Server
	houseRelay           *fleet.Relay
	docker               *dockertest.Daemon
	workerDisk, natsDisk *stacktest.Disk
	dispatchers          []*fleet.Service
	workers              []*worker
	bus                  *bus.Bus
	operator             ops.Client
	clients              map[string]*agent

	began time.Time
	took  time.Duration

	mu        sync.Mutex
	jobs      map[string]*job
	faults    map[string]int
	diary     strings.Builder
	belonging belongings
}

// worker serves one workspace, of its own name.
type worker struct {
	*fleet.Service
	folder string
}

// Lacks says why there can be no run on this machine, or is empty.
func Lacks() string {
	if _, err := exec.LookPath("clickhouse-server"); err != nil {
		return "clickhouse-server is not installed"
	} else if os.Geteuid() != 0 {
		return "only root can mount the small file systems that the run fills"
	}
	return ""
}

// Run restarts every service in turn under load, then keeps up the load through faults, lets the
// fleet settle, and stops its dispatchers and workers.
func Run(ctx context.Context, t stacktest.T, o Options) *Trial {
	t.Helper()
	r := &Trial{Options: o, ctx: ctx, jobs: map[string]*job{}, faults: map[string]int{}, clients: map[string]*agent{}, began: time.Now()}
	r.start(t)
	r.note("the fleet is up")
	calm := o.Jobs / 10
	r.drive(0, calm, true, func(<-chan struct{}) { r.restartInTurn() })
	r.drive(calm, o.Jobs, false, r.injectFaults)
	if r.took = time.Since(r.began); ctx.Err() != nil || t.Failed() {
		t.Fatalf("the run was cut short")
	}
	r.settle()
	r.Sluice("audit", "verify")
	for _, w := range r.workers {
		r.stop(w.Service, syscall.SIGTERM)
	}
	for _, d := range r.dispatchers {
		r.stop(d, syscall.SIGTERM)
	}
	r.note("the services have stopped")
	return r
}

func (r *Trial) start(t stacktest.T) {
	var err error
	r.house, err = clickhousetest.New(stacktest.TempDir(t))
	stacktest.Must(t, err)
	t.Cleanup(r.house.Kill)
	address, err := url.Parse(r.house.URL(database))
	stacktest.Must(t, err)
	r.houseRelay = fleet.NewRelay(t, address.Hostname(), address.Host)
	address.Host = r.houseRelay.Address

	r.workerDisk, r.natsDisk = stacktest.NewDisk(t, 128<<20), stacktest.NewDisk(t, 256<<20+r.Jobs*32<<10)
	r.Fleet = fleet.Start(t, fleet.Options{
		Nodes: replicas, Agents: agents, Secure: true, Relayed: true, LastStore: r.natsDisk.Dir,
		Config: fmt.Sprintf("audit: {clickhouse: {url: %q}}\nundo: {max_size: 32MiB}\nworker: {warm: 1}\n", address),
	})
	t.Cleanup(r.saveLogs)
	r.dispatchers = []*fleet.Service{r.Dispatcher("dispatcher-1"), r.Dispatcher("dispatcher-2")}
	r.operator = r.Operator()
	for _, name := range agents {
		r.Sluice("agent", "add", name)
		conn := r.Conn(keyring.Agents, name)
		r.clients[name] = &agent{conn: conn}
		r.clients[name].Client, err = client.New(conn, name)
		stacktest.Must(t, err)
	}
	r.bus, err = bus.Open(r.ctx, r.JS.Conn(), replicas)
	stacktest.Must(t, err)

	var inDocker []string
	if r.Docker {
		r.docker = dockertest.Start(t, 0)
		inDocker = []string{"SLUICE_DOCKER_TIERS=medium", "SLUICE_DOCKER_HOST=" + r.docker.Host}
	}
	// A commit renames within one file system, and copies between two.
	r.addWorker("a", r.Dir, r.Dir, inDocker...)
	r.addWorker("b", r.Dir, r.workerDisk.Dir)
	r.addWorker("c", r.workerDisk.Dir, r.workerDisk.Dir)
}

func (r *Trial) addWorker(name, stateDisk, workspaceDisk string, env ...string) {
	w := &worker{folder: filepath.Join(workspaceDisk, "workspace-"+name)}
	for _, folder := range copies {
		stacktest.Must(r.T, os.MkdirAll(filepath.Join(w.folder, folder), 0o755))
	}
	w.Service = r.Worker(name, append(env, "SLUICE_STATE="+filepath.Join(stateDisk, "state-"+name))...)
	r.Sluice("workspace", "add", name, w.folder, "--worker", name, "--agents", "*")
	r.workers = append(r.workers, w)
}

func (r *Trial) services() []*fleet.Service {
	all := slices.Clone(r.dispatchers)
	for _, w := range r.workers {
		all = append(all, w.Service)
	}
	for _, node := range r.Nodes {
		all = append(all, node.Service)
	}
	return all
}

// stop notes what the service has, none of which may outlast the run, and ends it.
func (r *Trial) stop(s *fleet.Service, signal syscall.Signal) {
	if s.Exited() {
		r.T.Fatalf("%s has exited by itself (%s)", s.Name, s.State())
	}
	s.Signal(syscall.SIGSTOP)
	r.mu.Lock()
	r.belonging.add(s.Pid())
	r.mu.Unlock()
	if s.Signal(signal); signal != syscall.SIGKILL {
		s.Signal(syscall.SIGCONT)
	}
	s.Wait()
}

// settle gives up in silence, since the checks then say what is missing.
func (r *Trial) settle() {
	ctx, cancel := context.WithTimeout(r.ctx, settleLimit)
	defer cancel()
	r.until(ctx, func(ctx context.Context) bool {
		open, err := r.openIntents(ctx)
		return err == nil && open == 0
	})
	r.until(ctx, func(ctx context.Context) bool {
		_, unsealed := r.operator.Call(ctx, ops.Seal, ops.None{})
		status, err := r.operator.Call(ctx, ops.AuditStatus, ops.None{})
		return unsealed == nil && err == nil && status.LagEvents == 0
	})
}

// until repeats an attempt, each with a time limit, till one succeeds or ctx ends.
func (r *Trial) until(ctx context.Context, attempt func(context.Context) bool) {
	const attemptLimit, pause = 3 * time.Second, 100 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(pause) {
		bounded, cancel := context.WithTimeout(ctx, attemptLimit)
		done := attempt(bounded)
		if cancel(); done {
			return
		}
	}
}

func (r *Trial) ledger() *ledger.Ledger { return ledger.New(r.bus) }

func (r *Trial) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.diary, "%s %5.1f s, %d jobs: %s\n", time.Now().UTC().Format("15:04:05.000"), time.Since(r.began).Seconds(), len(r.jobs), what)
}

func (r *Trial) saveLogs() {
	if r.Logs == "" {
		return
	}
	logs := map[string]string{"faults": r.diary.String()}
	for _, s := range r.services() {
		logs[s.Name] = s.Log()
	}
	stacktest.Must(r.T, os.MkdirAll(r.Logs, 0o755))
	for name, log := range logs {
		stacktest.Must(r.T, os.WriteFile(filepath.Join(r.Logs, name+".log"), []byte(log), 0o600))
	}
}

// Summary says what the run did, in a few lines.
func (r *Trial) Summary(e *Evidence) string {
	outcomes, failedStarts := map[string]int{}, 0
	for id := range e.jobs {
		last := e.last(id)
		outcomes[string(last.Status)]++
		if _, cause, _ := strings.CutLast(last.Message, ": "); last.Status == wire.StatusFailed {
			outcomes["failed: "+cause]++
		}
		if last.Applied() {
			outcomes["applied"]++
		}
		if last.Attempt > 1 {
			outcomes["retried"]++
		}
	}
	for _, s := range r.services() {
		failedStarts += s.FailedStarts
	}
	tally := func(counts map[string]int) (text string) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			text += fmt.Sprintf("  %6d %s\n", counts[name], name)
		}
		return text
	}
	return fmt.Sprintf("%d jobs and %d ledger records in %s; %d starts had to be repeated\n%sfaults\n%s",
		len(e.jobs), len(e.records), r.took.Round(time.Second), failedStarts, tally(outcomes), tally(r.faults))
}
