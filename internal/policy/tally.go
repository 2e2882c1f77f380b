package policy

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

// Bounds on what a judgement lists and quotes. What is left out still counts.
const (
	maxFindings      = 64
	maxMessageRules  = 3
	maxMessageQuotes = 3
	maxExcerpt       = 80
)

// tally builds a judgement.
type tally struct {
	Judgement
	request        Request
	unrememberable bool
	unnamedHost    bool
}

// strictness takes a decision that it does not know for a denial.
func strictness(d wire.Decision) int {
	switch d {
	case wire.Allow:
		return 0
	case wire.Approve:
		return 1
	}
	return 2
}

func (t *tally) raise(tier wire.Tier) {
	if tier == wire.TierHigh || tier == wire.TierMedium && t.Tier == wire.TierLow {
		t.Tier = tier
	}
}

func (t *tally) need(n Need) {
	if t.raise(wire.TierHigh); !slices.Contains(t.Needs, n) {
		t.Needs = append(t.Needs, n)
	}
}

// give leaves the need for a service to the rule that matches it, so that asking is never enough.
func (t *tally) give(host string) {
	if !isService(host) {
		t.need(NeedNetwork)
	}
	if host == shell.UnknownHost {
		t.unnamedHost = true
	} else {
		t.Hosts = append(t.Hosts, host)
	}
}

func (t *tally) add(f Finding) {
	f.Decision = [...]wire.Decision{wire.Allow, wire.Approve, wire.Deny}[strictness(f.Decision)]
	if f.Decision == wire.Approve {
		t.raise(wire.TierHigh)
		switch {
		case f.Scope == "":
			t.unrememberable = true
		case t.request.Granted != nil && t.request.Granted(f.Scope):
			f.Decision, f.Reason, f.Instead = wire.Allow, "an approval of this is remembered", ""
		default:
			t.Scopes = append(t.Scopes, f.Scope)
		}
	}
	first := !slices.Contains(t.Rules, f.Rule)
	if first {
		t.Rules = append(t.Rules, f.Rule)
	}
	if strictness(f.Decision) > strictness(t.Decision) {
		t.Decision, first = f.Decision, true
	}
	if first || len(t.Findings) < maxFindings {
		if f.Subject = excerpt(f.Subject); !slices.Contains(t.Findings, f) {
			t.Findings = append(t.Findings, f)
		}
	}
}

func (t *tally) finish() Judgement {
	slices.SortStableFunc(t.Findings, func(a, b Finding) int { return strictness(b.Decision) - strictness(a.Decision) })
	if len(t.Rules) > 1 {
		t.Rules = t.Rules[:0]
		for _, f := range t.Findings {
			if !slices.Contains(t.Rules, f.Rule) {
				t.Rules = append(t.Rules, f.Rule)
			}
		}
	}
	slices.Sort(t.Hosts)
	slices.Sort(t.Scopes)
	slices.Sort(t.Addresses)
	t.Hosts, t.Scopes, t.Addresses = slices.Compact(t.Hosts), slices.Compact(t.Scopes), slices.Compact(t.Addresses)
	if t.Hosts == nil {
		t.Addresses = nil
	}
	if i := slices.IndexFunc(t.Hosts, func(host string) bool { return isService(host) && !slices.Contains(t.Needs, Need(host)) }); i >= 0 {
		t.Impossible = "no rule allows " + t.Hosts[i] + ", or asks for its approval"
	}
	if t.unrememberable || t.Decision != wire.Approve {
		t.Scopes = nil
	}
	var sentences []string
	if t.Decision != wire.Allow {
		sentences = t.explain()
	}
	if t.Decision == wire.Deny {
		t.Hosts, t.Addresses, t.Needs, t.HostGrants, t.Impossible, t.Notice = nil, nil, nil, nil, "", ""
	} else if t.Impossible != "" {
		sentences = append(sentences, "No worker can carry it out: "+t.Impossible+".")
	} else if t.unnamedHost && t.Tier != wire.TierHost {
		sentences = append(sentences, `The command does not show every host that it needs; list them in the intent's "hosts".`)
	}
	if t.Decision == wire.Approve && slices.Contains(t.Needs, NeedSSHAgent) {
		sentences = append(sentences, "The job would be lent the worker's SSH agent.")
	}
	if t.Decision == wire.Approve && t.Tier == wire.TierHost {
		sentences = append(sentences, "It would run on the host, where nothing can be undone.")
	}
	if t.Discard && t.Decision != wire.Deny {
		sentences = append(sentences, "The role "+t.request.Role+" keeps no changes to the workspace.")
	}
	t.Message = strings.Join(sentences, " ")
	return t.Judgement
}

// explain says why the decision fell, and what to do instead.
func (t *tally) explain() (sentences []string) {
	lead := "Denied"
	if t.Decision == wire.Approve {
		lead = "Needs approval"
	}
	for _, rule := range t.Rules[:min(len(t.Rules), maxMessageRules)] {
		var deciding Finding
		var subjects []string
		for _, f := range t.Findings {
			if f.Rule != rule || f.Decision != t.Decision || deciding.Rule != "" && f.Reason != deciding.Reason {
				continue
			}
			if deciding = f; f.Subject != "" && len(subjects) < maxMessageQuotes && !slices.Contains(subjects, f.Subject) {
				subjects = append(subjects, f.Subject)
			}
		}
		if deciding.Rule == "" {
			break
		}
		sentence := lead + " by rule " + rule + ": " + strings.TrimRight(deciding.Reason, ".\n")
		if subjects != nil {
			sentence += " (" + strings.Join(subjects, ", ") + ")"
		}
		if sentences = append(sentences, sentence+"."); deciding.Instead != "" {
			sentences = append(sentences, strings.TrimSpace(deciding.Instead))
		}
	}
	return sentences
}

// excerpt makes a piece of a command short and safe to print.
func excerpt(text string) string { return shorten(text, maxExcerpt) }

func shorten(text string, limit int) string {
	if text == shell.Unknown {
		return ""
	}
	if len(text) > limit {
		for limit > 0 && !utf8.RuneStart(text[limit]) {
			limit--
		}
		text = text[:limit] + "…"
	}
	return textsafe.Visible(strings.ReplaceAll(text, shell.Unknown, "…"))
}
