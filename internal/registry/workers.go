package registry

import (
	"slices"
	"time"

	"github.com/sluice/sluice/wire"
)

const (
	// HeartbeatInterval is how often a worker stores its entry again.
	HeartbeatInterval = 3 * time.Second
	// SilenceLimit is how long a worker may miss heartbeats before its jobs are taken from it.
	SilenceLimit = 4 * HeartbeatInterval
)

// AnyAgent in a workspace's list of agents admits all.
const AnyAgent = "*"

// Workspace is a folder that a worker serves.
type Workspace struct {
	Name   string   `json:"name"`
	Path   string   `json:"path"`
	Agents []string `json:"agents"`
	// Automatic is set while no operator has chosen its agents. A local `sluice run` then admits its own.
	Automatic bool `json:"automatic,omitzero"`
}

// Admits reports whether an agent may use the workspace.
func (w Workspace) Admits(agent Agent) bool {
	return agent.Workspace == w.Name || slices.Contains(w.Agents, agent.Name) || slices.Contains(w.Agents, AnyAgent)
}

// Worker is a worker's heartbeat: what it can serve and how busy it is.
type Worker struct {
	Name string `json:"name"`
	// Instance tells one run of the process from the next.
	Instance string `json:"instance"`
	// Formerly lists the names under which the same state folder has been served.
	Formerly   []string    `json:"formerly,omitempty"`
	Pools      []string    `json:"pools"`
	Tiers      []wire.Tier `json:"tiers"`
	Profiles   []string    `json:"profiles"`
	Workspaces []Workspace `json:"workspaces"`
	// Abilities lists what it offers beyond a closed sandbox, as policy names such needs.
	Abilities []string `json:"abilities"`
	Slots     int      `json:"slots"`
	Running   int      `json:"running"`
	Waiting   int      `json:"waiting"`
	// Down says why each of Tiers that cannot run now is so. Their jobs wait.
	Down map[wire.Tier]string `json:"down,omitempty"`
	// Draining is set once it takes no more jobs, and Stopped once it has none.
	Draining bool      `json:"draining,omitzero"`
	Stopped  bool      `json:"stopped,omitzero"`
	Seen     time.Time `json:"seen"`
}

// Online reports whether the worker is taking jobs.
func (w Worker) Online() bool { return !w.Draining && time.Since(w.Seen) < SilenceLimit }

// Takes reports whether the worker is taking the jobs of one of its tiers.
func (w Worker) Takes(tier wire.Tier) bool { return w.Online() && w.Down[tier] == "" }

// State is one word for people.
func (w Worker) State() string {
	switch {
	case w.Stopped:
		return "stopped"
	case time.Since(w.Seen) >= SilenceLimit:
		return "silent"
	case w.Draining:
		return "draining"
	case len(w.Down) > 0:
		return "unhealthy"
	}
	return "online"
}

// Matches reports whether an intent's target allows this worker.
func (w Worker) Matches(target string) bool {
	return target == "" || target == w.Name || slices.Contains(w.Pools, target)
}
