package policy

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// What a rule on effects can detect.
const (
	detectGitRemoval = "git-removal"
	detectGitCode    = "git-code"
)

type effectRule struct {
	finding  Finding
	request  *requestConditions
	paths    paths
	changes  []wire.ChangeKind
	moreThan int
	detect   string
}

func compileEffectRule(e *effectEntry, roles []string) (*effectRule, error) {
	m := &e.Match
	r := &effectRule{finding: e.finding(), changes: m.Changes, moreThan: m.MoreThan, detect: m.Detect}
	var err error
	r.request, err = compileRequestMatch(&m.RequestMatch, roles)
	err = cmp.Or(err, setPaths(&r.paths, "paths", m.Paths))
	for _, kind := range m.Changes {
		err = cmp.Or(err, oneOf("changes", kind, string(wire.Added), string(wire.Modified), string(wire.Deleted)))
	}
	if m.Detect != "" {
		err = cmp.Or(err, oneOf("detect", m.Detect, detectGitRemoval, detectGitCode))
	}
	if m.MoreThan < 0 {
		err = cmp.Or(err, at("more_than", errors.New("a count cannot be negative")))
	}
	return r, cmp.Or(e.check("approve", "deny"), at("match", err))
}

// effectCount is how often a rule has matched in one change set.
type effectCount struct {
	*effectRule
	count  int
	sample []string
}

func (c *effectCount) see(change wire.Change, absolute func() string) {
	if len(c.changes) > 0 && !slices.Contains(c.changes, change.Change) || c.paths.include != nil && !c.paths.has(absolute()) {
		return
	}
	if c.count++; len(c.sample) < maxMessageQuotes {
		c.sample = append(c.sample, change.Path)
	}
}

// JudgeEffects decides whether a job's real changes may be applied. Its time is linear in their
// number. An approval of effects is never remembered.
func (p *Policy) JudgeEffects(r Request, effects Effects) Judgement {
	t := p.begin(&r)
	t.raise(wire.TierMedium)
	role, ok := p.roles[r.Role]
	if !ok {
		t.add(p.unknownRole(r.Role))
	}
	if t.Discard = role.discard; !ok || t.Discard || effects.Changes == nil {
		return t.finish()
	}
	counts := make([]effectCount, 0, len(p.effects))
	for _, rule := range p.effects {
		if rule.request.hold(&r) {
			counts = append(counts, effectCount{effectRule: rule})
		}
	}
	var absolute string
	report := func(detected string, change wire.Change) {
		absolute = ""
		for i := range counts {
			if counts[i].detect == detected {
				counts[i].see(change, func() string {
					if absolute == "" {
						absolute = inWorkspace(change)
					}
					return absolute
				})
			}
		}
	}
	git := gitWatch{effects: &effects, report: report, alias: r.WorkspacePath, commands: func() []shell.Command {
		commands, _ := p.analyse(&r) // text that cannot be read vouches for nothing
		return commands
	}}
	outside := 0
	for change := range effects.Changes {
		report("", change)
		git.see(change)
		if role.writes != nil && outside < maxMessageQuotes && !role.writes.has(inWorkspace(change)) {
			outside++
			t.add(role.denial("may not change this path", "Keep to the paths that the role may write.", change.Path))
		}
	}
	git.finish()
	for _, c := range counts {
		if c.count > c.moreThan && c.moreThan > 0 {
			c.sample = []string{strconv.Itoa(c.count) + " files, over the limit of " + strconv.Itoa(c.moreThan)}
		} else if c.moreThan > 0 {
			continue
		}
		for _, subject := range c.sample {
			finding := c.finding
			finding.Subject = subject
			t.add(finding)
		}
	}
	return t.finish()
}

func inWorkspace(change wire.Change) string {
	return shell.Workspace + "/" + strings.TrimSuffix(change.Path, "/")
}
