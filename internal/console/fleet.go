package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

type fleetPage struct {
	Workers       []registry.Worker
	Online, Slots int
	Total         load
	Queues        []load
	Pauses        []registry.Pause
	// Pausable is all that can be paused.
	Pausable []registry.Pause
	Grants   []registry.Grant
	Audit    audit.Status
}

// load is the unfinished jobs of one agent, or of all.
type load struct {
	Agent                    string
	Queued, Running, Waiting int
	Oldest                   time.Time
}

func loadOf(agent string, open []ops.OpenJobs) load {
	l := load{Agent: agent}
	l.Queued, l.Oldest = ops.Tally(open, wire.StatusQueued)
	l.Running, _ = ops.Tally(open, wire.StatusRunning)
	l.Waiting, _ = ops.Tally(open, wire.StatusAwaitingApproval)
	return l
}

func showFleet(v *visit) error {
	var f fleetPage
	var open []ops.OpenJobs
	var agents []registry.Agent
	err := cmp.Or(v.fetch(ops.Workers, &f.Workers), v.fetch(ops.Open, &open), v.fetch(ops.Agents, &agents),
		v.fetch(ops.Pauses, &f.Pauses), v.fetch(ops.Grants, &f.Grants))
	if err != nil {
		return err
	}
	if err := v.fetch(ops.AuditStatus, &f.Audit); err != nil {
		f.Audit.Fault = err.Error() // pausing must work without it
	}
	byAgent := map[string][]ops.OpenJobs{}
	for _, jobs := range open {
		byAgent[jobs.Agent] = append(byAgent[jobs.Agent], jobs)
	}
	f.Total, f.Pausable = loadOf("", open), []registry.Pause{{}}
	for _, agent := range slices.Sorted(maps.Keys(byAgent)) {
		f.Queues = append(f.Queues, loadOf(agent, byAgent[agent]))
	}
	for _, agent := range agents {
		if !agent.Revoked {
			f.Pausable = append(f.Pausable, registry.Pause{Agent: agent.Name})
		}
	}
	for _, worker := range f.Workers {
		if worker.Online() {
			f.Online, f.Slots = f.Online+1, f.Slots+worker.Slots
		}
		for _, workspace := range worker.Workspaces {
			if scope := (registry.Pause{Workspace: workspace.Name}); !slices.Contains(f.Pausable, scope) {
				f.Pausable = append(f.Pausable, scope)
			}
		}
	}
	return v.show(page{Template: "fleet", Title: "Fleet", Section: "fleet", Body: f})
}

func (v *visit) fetch[Reply any](verb ops.Verb[ops.None, Reply], into *Reply) (err error) {
	*into, err = v.call(verb, ops.None{})
	return err
}

func pause(v *visit) error  { return v.switchPause(ops.Pause) }
func resume(v *visit) error { return v.switchPause(ops.Resume) }

// switchPause takes the scope as a [registry.Pause.Key].
func (v *visit) switchPause(verb ops.Verb[registry.Pause, ops.None]) error {
	key := v.r.PostForm.Get("scope")
	scope := registry.Pause{Reason: v.r.PostForm.Get("reason")}
	switch kind, name, _ := strings.Cut(key, "."); kind {
	case "agent":
		scope.Agent = name
	case "workspace":
		scope.Workspace = name
	}
	if scope.Key() != key {
		return rpc.Errorf(wire.ErrorBadRequest, "%.80q is not the fleet, an agent or a workspace", key)
	}
	if _, err := v.call(verb, scope); err != nil {
		return err
	}
	return v.goTo("/fleet", string(verb))
}

func forgetGrant(v *visit) error {
	if _, err := v.call(ops.RevokeGrant, ops.Name{Name: v.r.PostForm.Get("grant")}); err != nil {
		return err
	}
	return v.goTo("/fleet", "forget")
}
