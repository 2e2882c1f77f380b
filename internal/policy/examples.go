package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// verify checks the examples of the file's rules, and its tests.
func (p *Policy) verify(file *policyFile) error {
	own := p.rules[len(p.rules)-len(file.Rules):]
	for i, entry := range file.Rules {
		rule, place := own[i].(*fileRule), "rules."+strconv.Itoa(i)+".examples."
		for n, command := range entry.Examples.Match {
			if err := p.checkExample(rule, command, true); err != nil {
				return at(place+"match."+strconv.Itoa(n), err)
			}
		}
		for n, command := range entry.Examples.NoMatch {
			if err := p.checkExample(rule, command, false); err != nil {
				return at(place+"no_match."+strconv.Itoa(n), err)
			}
		}
	}
	for i := range file.Tests {
		if err := p.checkTest(&file.Tests[i]); err != nil {
			return at("tests."+strconv.Itoa(i), err)
		}
	}
	return nil
}

func (p *Policy) checkExample(rule *fileRule, command string, want bool) error {
	request := &p.begin(&Request{Agent: "default", Intent: wire.Intent{Command: command}}).request
	commands, err := p.analyse(request)
	if err != nil {
		return fmt.Errorf("the example cannot be judged, since %w", err)
	}
	p.checked++
	switch got := slices.ContainsFunc(commands, func(c shell.Command) bool { return rule.checkCommand(request, &c) != nil }); {
	case want && !got:
		return fmt.Errorf("rule %s does not match %.200q", rule.name, command)
	case got && !want:
		return fmt.Errorf("rule %s matches %.200q", rule.name, command)
	}
	return nil
}

func (p *Policy) checkTest(test *testEntry) error {
	if err := oneOf("expect", test.Expect, "allow", "approve", "deny"); err != nil {
		return err
	}
	if test.Command == "" {
		return errors.New("a test needs a command")
	}
	// A fixed moment, so that a policy that loads today also loads tonight.
	when, err := time.Parse(time.RFC3339, cmp.Or(test.Time, "2026-01-07T12:00:00Z"))
	if err != nil {
		return at("time", fmt.Errorf("expected a time such as 2026-01-07T12:00:00Z, found %.80q", test.Time))
	}
	got := p.Judge(Request{
		Agent: cmp.Or(test.Agent, "default"), Role: test.Role, Workspace: test.Workspace, Target: test.Target, Time: when,
		Intent: wire.Intent{Command: test.Command},
	})
	p.checked++
	switch {
	case got.Decision != test.Expect:
		return fmt.Errorf("%.200q gets %s, not %s, by rules %v", test.Command, got.Decision, test.Expect, got.Rules)
	case test.Tier != "" && got.Tier != test.Tier:
		return fmt.Errorf("%.200q runs in tier %s, not %s", test.Command, got.Tier, test.Tier)
	case test.Rule != "" && !slices.Contains(got.Rules, test.Rule):
		return fmt.Errorf("%.200q matches rules %v, not %s", test.Command, got.Rules, test.Rule)
	}
	return nil
}
