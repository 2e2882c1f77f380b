// Package policy decides whether a command may run and whether its changes may be applied.
// It does no I/O.
package policy

import (
	"errors"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sluice/sluice/wire"
)

// Policy is immutable and safe for concurrent use.
type Policy struct{}

// Default returns the built-in policy.
func Default() *Policy { return &Policy{} }

// Parse reads a user's policy file.
func Parse(name string, _ []byte) (*Policy, error) {
	return nil, errors.New(name + ": policy files are not supported yet")
}

// Version is a hash of the policy's content.
func (p *Policy) Version() string { return "syntax-only" }

// Roles lists the roles, sorted.
func (p *Policy) Roles() []string { return []string{"default"} }

// Limits returns the limits of an agent in a role.
func (p *Policy) Limits(_, _ string) Limits { return Limits{} }

// Judge decides on an intent. So far it only checks the syntax.
func (p *Policy) Judge(r Request) Judgement {
	if _, err := syntax.NewParser().Parse(strings.NewReader(r.Intent.Command), ""); err != nil {
		return Judgement{Decision: wire.Deny, Tier: wire.TierMedium, Rules: []string{"unreadable"}, Message: err.Error()}
	}
	return Judgement{Decision: wire.Allow, Tier: wire.TierMedium, Rules: []string{}}
}

// JudgeEffects decides on a job's real changes. So far it has no rules.
func (p *Policy) JudgeEffects(Request, Effects) Judgement {
	return Judgement{Decision: wire.Allow, Tier: wire.TierMedium, Rules: []string{}}
}
