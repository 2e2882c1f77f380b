package registry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/policy"
)

// Rows of the policy table.
const (
	activePolicy = "active"
	// configuredPolicy is the dispatchers' policy file as it last was, to tell when it has changed.
	configuredPolicy = "configured"
)

// PolicySource is a policy file. With no name and no text, it is the built-in policy.
type PolicySource struct {
	Name     string    `json:"name"`
	Text     []byte    `json:"text"`
	Operator string    `json:"operator,omitzero"`
	Applied  time.Time `json:"applied,omitzero"`
}

// Compile checks the source and returns its policy.
func (s PolicySource) Compile() (*policy.Policy, error) {
	if s.Name == "" && len(s.Text) == 0 {
		return policy.Default(), nil
	}
	return policy.Parse(s.Name, s.Text)
}

type compiledPolicy struct {
	mu      sync.Mutex
	applied time.Time
	policy  *policy.Policy
	err     error
}

// Policy returns the policy in force. If this version of Sluice cannot read it, that is an
// error, and never a reason to judge by an older one.
func (r *Registry) Policy() (*policy.Policy, error) {
	c := &r.compiled
	c.mu.Lock()
	defer c.mu.Unlock()
	if source := r.PolicySource(); c.policy == nil && c.err == nil || !c.applied.Equal(source.Applied) {
		c.applied = source.Applied
		if c.policy, c.err = source.Compile(); c.err != nil {
			c.err = fmt.Errorf("this service cannot read the policy in force: %w", c.err)
		}
	}
	return c.policy, c.err
}

// PolicySource returns the text of the policy in force.
func (r *Registry) PolicySource() PolicySource {
	source, _ := r.policies.Get(activePolicy)
	return source
}

// ApplyPolicy puts a source that compiles in force on every service.
func (r *Registry) ApplyPolicy(ctx context.Context, source PolicySource) error {
	source.Applied = time.Now().UTC()
	return r.policies.Put(ctx, activePolicy, source)
}

// Configured returns the policy file that a dispatcher last started with.
func (r *Registry) Configured() PolicySource {
	source, _ := r.policies.Get(configuredPolicy)
	return source
}

// SetConfigured remembers the policy file that a dispatcher has started with.
func (r *Registry) SetConfigured(ctx context.Context, source PolicySource) error {
	return r.policies.Put(ctx, configuredPolicy, source)
}
