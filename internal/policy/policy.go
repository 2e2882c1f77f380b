// Package policy decides whether a command may run and whether its changes may be applied.
// It does no I/O.
package policy

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/internal/yamlfile"
)

//go:embed builtin.yaml
var builtinRules string

// Starter is a policy file to start from. It changes nothing until it is edited.
//
//go:embed starter.yaml
var Starter string

// Policy is immutable and safe for concurrent use.
type Policy struct {
	version func() string
	catalog *shell.Catalog
	roles   map[string]role
	agents  map[string]agentEntry
	rules   []Rule
	effects []*effectRule
	checked int
	index   ruleIndex
}

// Default returns the built-in policy.
func Default() *Policy { return builtin() }

var builtin = sync.OnceValue(func() *Policy {
	empty := &Policy{catalog: shell.Builtin(), version: shell.BuiltinSource}
	p, _, err := empty.load("built-in policy", []byte(builtinRules))
	if err != nil {
		panic(err) // a test loads it, and checks its examples
	}
	return p
})

// Parse reads a policy file, which adds to the built-in policy, and checks its examples and
// tests. Errors start with "name:LINE: ".
func Parse(name string, data []byte) (*Policy, error) {
	if len(bytes.TrimSpace(data)) == 0 { // a failed write must not lift every rule
		return nil, fmt.Errorf("%s:1: the file is empty; a policy that adds nothing is `version: 1`", name)
	}
	p, verify, err := Default().load(name, data)
	if err != nil {
		return nil, err
	}
	if err := verify(); err != nil {
		return nil, err
	}
	return p, nil
}

// Version is a hash of the policy's content, the built-in rules and programs included.
func (p *Policy) Version() string { return p.version() }

// Checked returns how many examples and tests held when the policy was parsed.
func (p *Policy) Checked() int { return p.checked }

// With returns the policy with rules written in Go added. Only their names enter its version.
func (p *Policy) With(rules ...Rule) *Policy {
	next := *p
	next.rules = slices.Concat(p.rules, rules)
	for _, rule := range rules {
		next.version = hashed(next.version, rule.Name())
	}
	next.index = newRuleIndex(next.rules)
	return &next
}

func hashed(base func() string, content string) func() string {
	return sync.OnceValue(func() string {
		sum := sha256.Sum256([]byte(base() + "\x00" + content))
		return hex.EncodeToString(sum[:8])
	})
}

// load returns p with a file laid over it, and a function that checks the file's examples.
func (p *Policy) load(name string, data []byte) (next *Policy, verify func() error, err error) {
	var file policyFile
	source, err := yamlfile.DecodeSource(name, data, &file)
	if err != nil {
		return nil, nil, err
	}
	locate := func(err error) error {
		if fault, ok := errors.AsType[*fieldError](err); ok {
			return source.Errorf(fault.field, "%w", fault.err)
		}
		return err
	}
	next = &Policy{version: hashed(p.version, string(data)), roles: map[string]role{}, agents: file.Agents}
	maps.Copy(next.roles, p.roles)
	if !file.StandAlone {
		next.rules, next.effects = slices.Clone(p.rules), slices.Clone(p.effects)
	}
	if err := next.apply(&file, p); err != nil {
		return nil, nil, locate(err)
	}
	next.index = newRuleIndex(next.rules)
	return next, func() error { return locate(next.verify(&file)) }, nil
}

func (p *Policy) apply(file *policyFile, base *Policy) (err error) {
	if file.Version > formatVersion || file.Version < 0 {
		return at("version", fmt.Errorf("this Sluice reads version %d; upgrade it", formatVersion))
	}
	var key string
	if p.catalog, key, err = base.catalog.Extend(file.Programs); err != nil {
		return at("programs."+key, err)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Roles)) {
		r, known := p.roles[name]
		if !known {
			r = role{name: name, limits: Limits{Background: DefaultBackground}}
		}
		if p.roles[name], err = r.with(file.Roles[name]); err != nil {
			return at("roles."+name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Agents)) {
		if err := file.Agents[name].Limits.applyTo(&Limits{}); err != nil {
			return at("agents."+name+".limits", err)
		}
		if err := checkNames("provides", file.Agents[name].Provides); err != nil {
			return at("agents."+name, err)
		}
	}
	for _, name := range file.Disable {
		if err := oneOf("disable", name, base.ruleNames()...); err != nil {
			return err
		}
		p.rules = slices.DeleteFunc(p.rules, func(r Rule) bool { return r.Name() == name })
		p.effects = slices.DeleteFunc(p.effects, func(r *effectRule) bool { return r.finding.Rule == name })
	}
	return p.addRules(file)
}

func (p *Policy) addRules(file *policyFile) error {
	taken := map[string]bool{ruleUnreadable: true, ruleRole: true}
	for _, name := range p.ruleNames() {
		taken[name] = true
	}
	claim := func(name string) error {
		if taken[name] {
			return at("name", fmt.Errorf("%q is taken; to replace a built-in rule, also list it under disable", name))
		}
		taken[name] = true
		return nil
	}
	roles, tags := p.Roles(), p.catalog.Tags()
	for i := range file.Rules {
		rule, err := compileRule(&file.Rules[i], roles)
		if err := cmp.Or(err, claim(rule.name), allOf("match.tags", file.Rules[i].Match.Tags, tags...)); err != nil {
			return at("rules."+strconv.Itoa(i), err)
		}
		p.rules = append(p.rules, rule)
	}
	for i := range file.Effects {
		rule, err := compileEffectRule(&file.Effects[i], roles)
		if err := cmp.Or(err, claim(rule.finding.Rule)); err != nil {
			return at("effects."+strconv.Itoa(i), err)
		}
		p.effects = append(p.effects, rule)
	}
	for i, rule := range file.Rules {
		for _, name := range rule.Overrides {
			if err := p.checkOverride(name); err != nil {
				return at("rules."+strconv.Itoa(i), err)
			}
		}
	}
	return nil
}

func (p *Policy) checkOverride(name string) error {
	var asking []string
	for _, rule := range p.rules {
		if r, ok := rule.(*fileRule); ok && strictness(r.answer.Decision) == 1 {
			asking = append(asking, r.name)
		} else if rule.Name() == name {
			return at("overrides", fmt.Errorf("%q does not ask for approval; to lift a denial, list it under disable", name))
		}
	}
	return oneOf("overrides", name, asking...)
}

func (p *Policy) ruleNames() (names []string) {
	for _, rule := range p.rules {
		names = append(names, rule.Name())
	}
	for _, rule := range p.effects {
		names = append(names, rule.finding.Rule)
	}
	return names
}
