package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// maxHostCommand bounds the text of one command on the host.
const maxHostCommand = 4 << 10

// NeedAction is the need for one of a worker's privileged actions, which has this command.
func NeedAction(command string) Need { return Need(strconv.Quote(command) + " as privileged") }

func (e *ruleEntry) checkHostTier() error {
	named := slices.ContainsFunc(e.Match.Programs, func(name string) bool { return !strings.HasPrefix(name, "!") })
	switch onHost := e.Tier == wire.TierHost; {
	case !onHost && (e.Privileged || e.HostWrites != nil):
		return errors.New("privileged and host_writes need tier: host")
	case onHost && (!named || slices.ContainsFunc(e.Match.Programs, hasWildcard)):
		return at("tier", errors.New("a rule for the host tier must name its programs, without patterns"))
	case e.Privileged && (e.Decision != wire.Approve || e.Remember != nil && *e.Remember):
		return at("privileged", errors.New("a privileged action needs an approval each time; set decision: approve, and leave out remember"))
	}
	for _, name := range e.HostWrites {
		if !path.IsAbs(name) || hasWildcard(name) {
			return at("host_writes", fmt.Errorf("expected an absolute path without patterns, found %.80q", name))
		}
	}
	return nil
}

// grantHost adds what a match allows its command on the host.
func grantHost(grant *host.Grant, m *Match) {
	if m.Tier == wire.TierHost && m.Decision != wire.Deny {
		grant.Rule, grant.Privileged = cmp.Or(grant.Rule, m.Rule), grant.Privileged || m.Privileged
		grant.Writes = append(grant.Writes, m.HostWrites...)
	}
}

func changesHost(grant host.Grant) bool { return grant.Privileged || grant.Writes != nil }

// place puts a job in the host tier if it can go there, and otherwise says what that means for it.
// named is a program that a rule of that tier matched, or empty.
func (p *Policy) place(t *tally, role *role, commands []shell.Command, named string) {
	hostOnly := slices.Contains(t.Needs, NeedHost)
	var obstacle error
	var pipelines []shell.Pipeline
	switch {
	case named == "":
	case !hostOnly && t.request.HasHostTier != nil && !t.request.HasHostTier():
		obstacle = errors.New("the worker does not serve that tier")
	default:
		pipelines, obstacle = p.planHost(t, role, commands)
	}
	if hostOnly && t.Tier != wire.TierHost {
		t.Impossible = "it needs host access, and no rule lets it run on the host; a rule takes only plain words, and the options that it lists"
		if obstacle != nil {
			t.Impossible = "it needs host access, and cannot run on the host since " + obstacle.Error()
		}
		return
	}
	onlyReads := !slices.ContainsFunc(commands, func(c shell.Command) bool { return c.Kind > shell.KindRead })
	for _, c := range commands {
		// Where nothing else runs, a request to loopback can only have been meant for the machine.
		loopback := c.Program == "curl" && c.Hosts == nil && onlyReads && asksLoopback(&c) && !slices.ContainsFunc(t.Hosts, isService)
		if (loopback || slices.Contains(c.Tags, shell.TagMachine) || obstacle != nil && c.Program == named) && !t.runsOnHost(pipelines, &c) {
			t.Notice = excerpt(c.Program) + " ran in a sandbox and describes the sandbox, not the real machine"
			if loopback && t.request.Intent.Session != "" { // or for a background job
				t.Notice = "localhost is the session's own, not the real machine's"
			}
			if obstacle != nil {
				t.Notice += "; it could not run in the host tier since " + obstacle.Error()
			}
			return
		}
	}
}

func asksLoopback(c *shell.Command) bool {
	return slices.ContainsFunc(c.Operands, func(address string) bool { return !strings.HasPrefix(address, "file:") })
}

func (t *tally) runsOnHost(pipelines []shell.Pipeline, c *shell.Command) bool {
	for i, grant := range t.HostGrants {
		if grant.Rule != "" && pipelines[i].Start <= c.Start && c.Start < pipelines[i].FirstEnd {
			return true
		}
	}
	return false
}

// planHost sets the tier and the grants, or says what stands in the way.
func (p *Policy) planHost(t *tally, role *role, commands []shell.Command) ([]shell.Pipeline, error) {
	in := &t.request.Intent
	if in.Background {
		return nil, errors.New("it is a background job")
	}
	pipelines, err := shell.Pipelines(in.Command)
	if err != nil {
		return nil, err
	}
	plan := tally{HostGrants: make([]host.Grant, len(pipelines))}
	var actions []Need
	for i, pipeline := range pipelines {
		grant := p.judgeOnHost(t, role, pipeline)
		if changesHost(grant) && (in.Apply == wire.ApplyNever || role.discard || role.writesNothing()) {
			return nil, errors.New("it would change the machine, which neither a dry run nor a role that keeps no changes may")
		}
		if plan.HostGrants[i] = grant; grant.Privileged {
			actions = append(actions, NeedAction(strings.Join(pipeline.Argv, " ")))
		}
	}
	const plainly = "write the command first in its pipeline and in plain words, with no variable, pattern, wrapper or redirection to a file"
	if !slices.ContainsFunc(plan.HostGrants, func(g host.Grant) bool { return g.Rule != "" }) {
		return nil, errors.New("no shell runs there; " + plainly)
	}
	if in.Hosts != nil || in.Stdin != "" || in.StdinBase64 != nil || in.StdinObject != "" {
		return nil, errors.New(`the intent has "hosts" or "stdin"`)
	}
	for i := range commands {
		switch c := &commands[i]; {
		case plan.runsOnHost(pipelines, c):
		case slices.Contains(c.Tags, shell.TagHost):
			return nil, fmt.Errorf("no rule allows this use of %s there; %s", excerpt(c.Program), plainly)
		case c.Hosts != nil:
			return nil, errors.New("the commands beside it would need the network; send them as another job")
		case slices.ContainsFunc(c.Accesses, func(a shell.Access) bool {
			// Each pipeline has a /tmp of its own.
			return a.Op != shell.OpRead && (!isScratch(a.Path) || len(pipelines) > 1 && !shell.Within(a.Path, "/dev"))
		}):
			return nil, errors.New("the commands beside it write files; send them as another job")
		}
	}
	t.Needs, t.Hosts, t.Addresses = nil, nil, nil
	for _, need := range append(actions, NeedHost) {
		t.need(need)
	}
	t.Tier, t.HostGrants = wire.TierHost, plan.HostGrants
	return pipelines, nil
}

// judgeOnHost judges a pipeline's first command once more as the host would run it: alone, in /,
// and without the intent's variables.
func (p *Policy) judgeOnHost(t *tally, role *role, pipeline shell.Pipeline) (grant host.Grant) {
	if pipeline.Argv == nil || pipeline.FirstEnd-pipeline.Start > maxHostCommand {
		return grant
	}
	commands, err := p.catalog.Analyse(shell.Input{Command: t.request.Intent.Command[pipeline.Start:pipeline.FirstEnd], Dir: "/"})
	if err != nil || len(commands) != 1 || commands[0].Program != path.Base(pipeline.Argv[0]) {
		return grant
	}
	c := &commands[0]
	c.Start, c.End = c.Start+pipeline.Start, c.End+pipeline.Start
	if !slices.ContainsFunc(p.index.check(&t.request, c), func(m Match) bool { return m.Tier == wire.TierHost }) {
		return grant
	}
	return p.judgeCommand(t, role, c)
}
