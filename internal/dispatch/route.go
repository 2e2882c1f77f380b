package dispatch

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// place is a workspace on a worker. The zero value is a scratch folder on any worker.
type place struct {
	registry.Workspace
	worker registry.Worker
}

// workers returns the known workers that a target allows.
func (d *Dispatcher) workers(target string) []registry.Worker {
	return slices.DeleteFunc(d.registry.Workers.Values(), func(w registry.Worker) bool {
		return !w.Matches(target) || time.Since(w.Seen) > bus.WorkerMemory
	})
}

// withFreshFleet runs a check again on an up-to-date fleet before it believes a failure.
func (d *Dispatcher) withFreshFleet(ctx context.Context, check func() error) error {
	if check() == nil {
		return nil
	}
	if err := d.registry.Workers.Refresh(ctx); err != nil {
		return err
	}
	return check()
}

// locate picks the job's workspace and sets it on job.
func (d *Dispatcher) locate(ctx context.Context, agent registry.Agent, s *submission, job *ledger.Job) (found place, err error) {
	if s.needsNoWorkspace() {
		return found, nil
	}
	in, err := s.placed()
	if err != nil {
		return found, err
	}
	standIn := s.header.Get(wire.HeaderWorkspace)
	if in.Action == wire.ActionUndo {
		undone, err := d.undoTarget(ctx, s)
		if err != nil {
			return found, err
		}
		job.Undoes, in.Workspace, in.Target = undone.ID, undone.Workspace, d.keeper(undone.Job)
		if job.Operator != "" {
			agent.Workspace = undone.Workspace
		}
	} else if s.visited != nil && s.visited.Worker != "" {
		return d.sessionPlace(ctx, agent, in, *s.visited, job)
	}
	err = d.withFreshFleet(ctx, func() error {
		found, err = choosePlace(d.workers(in.Target), agent, in, standIn)
		return err
	})
	job.Workspace, job.Worker = found.Name, found.worker.Name
	return found, err
}

// sessionPlace is locate for a session that is tied to a worker, and there to a workspace or to none.
func (d *Dispatcher) sessionPlace(ctx context.Context, agent registry.Agent, in wire.Intent, r session.Record, job *ledger.Job) (found place, err error) {
	err = d.withFreshFleet(ctx, func() error {
		job.Worker = d.keeper(ledger.Job{Worker: r.Worker})
		own := slices.DeleteFunc(d.workers(in.Target), func(w registry.Worker) bool { return w.Name != job.Worker })
		if len(own) == 0 {
			return refuse(wire.StatusFailed, `the session's files are on worker %s, which is gone or is not the "target"; use a new session`, r.Worker)
		}
		if r.Workspace == "" {
			own[0].Workspaces, agent.Workspace = nil, ""
		}
		found, err = choosePlace(own, agent, in, "")
		return err
	})
	job.Workspace = found.Name
	return found, err
}

// choosePlace takes the workspace that the intent names, else the one that holds its working_dir,
// else the agent's default, else a scratch folder.
func choosePlace(workers []registry.Worker, agent registry.Agent, in wire.Intent, standIn string) (place, error) {
	if len(workers) == 0 && in.Target != "" {
		return place{}, refuse(wire.StatusFailed, "no worker or pool is named %q; leave out \"target\", or ask an operator for its name", in.Target)
	}
	if len(workers) == 0 {
		return place{}, refuse(wire.StatusFailed, "no worker is registered; an operator must start one")
	}
	var usable []place
	var barred []string
	for _, worker := range workers {
		for _, workspace := range worker.Workspaces {
			if workspace.Admits(agent) {
				usable = append(usable, place{workspace, worker})
			} else {
				barred = append(barred, workspace.Name)
			}
		}
	}
	name, dir := cmp.Or(in.Workspace, standIn, agent.Workspace), path.Clean(in.WorkingDir)
	matches := deepestHolders(usable, dir)
	if in.Workspace != "" || len(matches) == 0 {
		matches = slices.DeleteFunc(slices.Clone(usable), func(p place) bool { return p.Name != name })
	}
	if len(matches) > 1 {
		return place{}, refuse(wire.StatusInvalid, "more than one workspace fits (%s); set \"workspace\" and \"target\"", list(matches))
	}
	var found place
	if len(matches) == 1 {
		found = matches[0]
	} else if slices.Contains(barred, name) {
		return found, refuse(wire.StatusDenied, "agent %s has no access to workspace %s; an operator can give it with `sluice workspace add DIR --agent %[1]s`", agent.Name, name)
	} else if in.Workspace != "" || name != "" && in.Target == "" {
		return found, refuse(wire.StatusFailed, "no known worker serves a workspace %q to agent %s; it may use: %s", name, agent.Name, list(usable))
	}
	resolved := dir
	if !path.IsAbs(dir) {
		resolved = path.Join(sandbox.WorkspaceDir, dir)
	}
	if !pathtree.Within(sandbox.WorkspaceDir, resolved) && !pathtree.Within(sandbox.TmpDir, resolved) && !pathtree.Within(found.Path, resolved) {
		return found, refuse(wire.StatusInvalid, "\"working_dir\" %q is outside the workspace and /tmp; use a path under /workspace; the agent may use: %s", in.WorkingDir, list(usable))
	}
	return found, nil
}

func deepestHolders(places []place, dir string) []place {
	var deepest []place
	for _, p := range places {
		switch {
		case !pathtree.Within(p.Path, dir):
		case len(deepest) == 0 || len(p.Path) > len(deepest[0].Path):
			deepest = []place{p}
		case len(p.Path) == len(deepest[0].Path):
			deepest = append(deepest, p)
		}
	}
	return deepest
}

func list(places []place) string {
	const most = 10
	var names []string
	for _, p := range places[:min(most, len(places))] {
		names = append(names, fmt.Sprintf("%s (%s on %s)", p.Name, p.Path, p.worker.Name))
	}
	return cmp.Or(strings.Join(names, ", "), "no workspace")
}

// keeper returns the worker that has a job's changes: its own or, if that one has been renamed,
// the one that has taken over its state folder.
func (d *Dispatcher) keeper(job ledger.Job) string {
	for _, worker := range d.workers("") {
		if worker.Name == job.Worker || slices.Contains(worker.Formerly, job.Worker) {
			return worker.Name
		}
	}
	return job.Worker
}

// able returns the workers that could run the job, or a refusal that says what they all lack.
func (d *Dispatcher) able(job ledger.Job, target string) ([]registry.Worker, error) {
	workers, scope := d.workers(target), "no known worker"
	if job.Workspace != "" || job.Home != "" && job.Worker != "" {
		workers = slices.DeleteFunc(workers, func(w registry.Worker) bool { return w.Name != d.keeper(job) })
		scope = "no worker of its session"
		if job.Workspace != "" {
			scope = "no worker of workspace " + job.Workspace
		}
	}
	var missing string
	require := func(what string, has func(registry.Worker) bool) {
		if workers = slices.DeleteFunc(workers, func(w registry.Worker) bool { return !has(w) }); len(workers) == 0 {
			missing = cmp.Or(missing, what)
		}
	}
	require("serves tier "+string(job.Tier), func(w registry.Worker) bool { return slices.Contains(w.Tiers, job.Tier) })
	require("has a profile named "+job.Profile, func(w registry.Worker) bool { return slices.Contains(w.Profiles, job.Profile) })
	for _, need := range job.Needs {
		require("offers "+need+" access", func(w registry.Worker) bool { return slices.Contains(w.Abilities, need) })
	}
	if missing != "" {
		return nil, refuse(wire.StatusFailed, "the job cannot be carried out: %s %s; do without it, or ask an operator", scope, missing)
	}
	return workers, nil
}

func (d *Dispatcher) checkServable(ctx context.Context, job ledger.Job, target string) error {
	return d.withFreshFleet(ctx, func() error {
		_, err := d.able(job, target)
		return err
	})
}

// pick returns one of the workers that can run a job, if there is one.
func (d *Dispatcher) pick(job ledger.Job, target string) (registry.Worker, bool) {
	workers, _ := d.able(job, target)
	if online := slices.DeleteFunc(slices.Clone(workers), func(w registry.Worker) bool { return !w.Takes(job.Tier) }); len(online) > 0 {
		workers = online
	}
	if len(workers) == 0 {
		return registry.Worker{}, false
	}
	// The less busy of two at random: heartbeats are too old for all to follow the least busy.
	worker, other := workers[rand.N(len(workers))], workers[rand.N(len(workers))]
	if (other.Running+other.Waiting)*worker.Slots < (worker.Running+worker.Waiting)*other.Slots {
		worker = other
	}
	return worker, true
}

// offer sends a queued job to one worker. A scratch job that is still queued at its next review may
// go to another. With none left, the job waits for one or expires.
func (d *Dispatcher) offer(event ledger.Event, s *submission) error {
	if err := d.restoreCall(event, s); err != nil {
		return err
	}
	worker, found := d.pick(event.Job, s.intent.Target)
	if !found {
		return nil
	}
	event.Intent, event.Shell = "", nil
	in, _ := s.shell().Start(s.intent)
	data, err := json.Marshal(workorder.Offer{
		Event: event, Revision: event.Revision, Intent: in, Shell: s.shell(), Tool: s.tool, Receipt: s.receipt, First: s.admitted,
	}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return d.Conn.Publish(workorder.Subject(worker.Name, workorder.VerbOffer), data)
}
