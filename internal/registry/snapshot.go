package registry

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/statefile"
)

// Snapshot is a copy of the policy in force and the agents' roles in a state folder, with which
// `sluice policy check` gives the dispatcher's answer without a server. Nothing else reads it.
type Snapshot struct{ State string }

func (s Snapshot) path(name string) string { return filepath.Join(s.State, "in-force", name) }

// Save brings the copy up to date.
func (s Snapshot) Save(r *Registry) error {
	roles := map[string]string{}
	for name, agent := range r.Agents.All() {
		roles[name] = agent.Role
	}
	data, err := json.Marshal(roles, json.Deterministic(true))
	return errors.Join(err, s.write("roles.json", data), s.write("policy.yaml", r.PolicySource().Text))
}

func (s Snapshot) write(name string, data []byte) error {
	if old, _ := os.ReadFile(s.path(name)); bytes.Equal(old, data) {
		return nil
	}
	return statefile.Write(s.path(name), data)
}

// Role returns an agent's role, which is the default one if the copy does not know the agent.
func (s Snapshot) Role(agent string) string {
	var roles map[string]string
	if data, err := os.ReadFile(s.path("roles.json")); err == nil && json.Unmarshal(data, &roles) == nil && roles[agent] != "" {
		return roles[agent]
	}
	return policy.DefaultRole
}

// PolicyFile returns the path of the copied policy, or "" if the built-in one is in force.
func (s Snapshot) PolicyFile() string {
	if info, err := os.Stat(s.path("policy.yaml")); err != nil || info.Size() == 0 {
		return ""
	}
	return s.path("policy.yaml")
}
