package policy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// The checks that are always on. No rule may take their names.
const (
	ruleUnreadable = "unreadable"
	ruleRole       = "role"
)

// kindIntent is the kind of the command that stands for the intent itself.
const kindIntent shell.Kind = 0

// maxLentHosts bounds how often the intent's hosts stand in for one that a command does not name.
// Past it, the host stays unknown.
const maxLentHosts = 4096

// Judge decides on an intent. It runs nothing.
func (p *Policy) Judge(r Request) Judgement {
	t := p.begin(&r)
	role, ok := p.roles[r.Role]
	if !ok {
		t.add(p.unknownRole(r.Role))
		return t.finish()
	}
	if denial, ok := role.checkAction(&r); ok {
		t.add(denial)
	}
	if r.Intent.Action == wire.ActionCallTool {
		return p.judgeCall(t, role)
	}
	intent := shell.Command{}
	for _, host := range r.Intent.Hosts {
		intent.Hosts = append(intent.Hosts, strings.ToLower(host))
	}
	if r.Intent.Action == wire.ActionUndo {
		if role.writesNothing() || role.discard {
			t.add(role.denial("may not change files, so it cannot undo", "Ask an operator to undo the job.", ""))
		}
		p.judgeCommand(t, &role, &shell.Command{})
		judgement := t.finish()
		judgement.Tier = wire.TierMedium
		return judgement
	}
	commands, err := p.analyse(&r)
	if refusal, ok := errors.AsType[*shell.Refusal](err); ok {
		start := min(refusal.Offset, len(r.Intent.Command))
		t.add(Finding{
			Rule: ruleUnreadable, Decision: wire.Deny, Start: start, End: min(start+1, len(r.Intent.Command)),
			Reason:  "the command cannot be judged, since " + shorten(refusal.Cause, 4*maxExcerpt),
			Instead: "Send it again in a plainer form, or as several commands.",
		})
		return t.finish()
	}
	t.raise(wire.Tier(r.Intent.RiskLevel))
	p.judgeCommand(t, &role, &intent)
	lent, forHost := 0, ""
	for i := range commands {
		c := &commands[i]
		if at := slices.Index(c.Hosts, shell.UnknownHost); at >= 0 && intent.Hosts != nil && lent < maxLentHosts {
			c.Hosts, lent = slices.Replace(c.Hosts, at, at+1, intent.Hosts...), lent+len(intent.Hosts)
		}
		grant := p.judgeCommand(t, &role, c)
		if grant.Rule != "" {
			forHost = cmp.Or(forHost, c.Program)
		}
		if changesHost(grant) {
			t.need(NeedHost)
		}
	}
	p.place(t, &role, commands, forHost)
	t.Discard = role.discard && t.Tier != wire.TierLow
	t.OnlyReads = t.Tier == wire.TierLow && !slices.ContainsFunc(commands, writesFiles)
	if r.Intent.Background {
		t.Timeout, t.Discard = wire.MaxTimeout*time.Second, false // it has no changes to discard
	}
	return t.finish()
}

func (p *Policy) begin(r *Request) *tally {
	r.Role = cmp.Or(r.Role, DefaultRole)
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	return &tally{request: *r, Decision: wire.Allow, Tier: wire.TierLow, Rules: []string{}}
}

func (p *Policy) analyse(r *Request) ([]shell.Command, error) {
	stdin := r.Intent.Stdin
	if r.Intent.StdinBase64 != nil {
		stdin = string(r.Intent.StdinBase64)
	}
	return p.catalog.Analyse(shell.Input{
		Command: r.Intent.Command, Dir: r.Intent.WorkingDir, Env: r.Intent.Env, UnknownEnv: r.UnknownEnv,
		// What a file tool reads is the file's content, which is only data.
		Stdin: stdin, UnknownStdin: r.Intent.StdinObject != "" || r.Intent.Tool != "", OpenStdin: r.Intent.Background,
		WorkspaceAlias: r.WorkspacePath, Session: r.Intent.Session != "",
	})
}

// judgeCommand returns what the rules would allow c on the host.
func (p *Policy) judgeCommand(t *tally, role *role, c *shell.Command) (onHost host.Grant) {
	if c.Kind > shell.KindRead || slices.ContainsFunc(c.Accesses, func(a shell.Access) bool { return a.Op != shell.OpRead && !isScratch(a.Path) }) {
		t.raise(wire.TierMedium)
	}
	for _, host := range c.Hosts {
		t.give(host)
	}
	if slices.Contains(c.Tags, shell.TagHost) {
		t.need(NeedHost)
	}
	if denial, ok := role.check(c); ok {
		denial.Start, denial.End = c.Start, c.End
		t.add(denial)
	}

	matches := p.index.check(&t.request, c)
	lifted := lifts(matches)
	for _, m := range matches {
		if m.Decision == wire.Approve && (lifted[lift{rule: m.Rule}] || lifted[lift{m.Rule, m.Host}] || m.UnlessAllowed && lifted[lift{host: m.Host}]) {
			continue
		}
		t.add(m.Finding)
		t.raise(m.Tier)
		t.Timeout, t.Profile = max(t.Timeout, m.Timeout), cmp.Or(t.Profile, m.Profile)
		grantHost(&onHost, &m)
		if !role.noNetwork {
			t.grantNetwork(&m)
		}
	}
	return onHost
}

// lift is a request for approval that an allowing rule has answered: by rule, by host, or by both.
type lift struct{ rule, host string }

func lifts(matches []Match) (lifted map[lift]bool) {
	for _, m := range matches {
		if m.Decision != wire.Allow || m.Host == "" && m.Overrides == nil {
			continue
		}
		if lifted == nil {
			lifted = map[lift]bool{}
		}
		lifted[lift{host: m.Host}] = m.Host != ""
		for _, rule := range m.Overrides {
			lifted[lift{rule, m.Host}] = true
		}
	}
	return lifted
}

// writesFiles counts those in /tmp and $HOME too, which a session keeps.
func writesFiles(c shell.Command) bool {
	return slices.ContainsFunc(c.Accesses, func(a shell.Access) bool { return a.Op != shell.OpRead && !isStream(a.Path) })
}

// isScratch reports whether even a job on a read-only workspace can write to a path.
func isScratch(path string) bool {
	return isStream(path) || shell.Within(path, shell.Temp) || shell.Within(path, shell.Home)
}

func isStream(path string) bool {
	return path == "/dev/null" || path == "/dev/stdout" || path == "/dev/stderr" || shell.Within(path, "/dev/fd")
}
