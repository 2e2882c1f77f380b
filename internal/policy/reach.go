package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/wire"
)

// NeedService is the need for one of a worker's services.
func NeedService(name string) Need { return Need(hostlist.ServicePrefix + name) }

func isService(host string) bool {
	_, ok := hostlist.Service(host)
	return ok
}

func (e *ruleEntry) checkNetwork() (err error) {
	checkPreset := func(field, host string) bool {
		name, isPreset := strings.CutPrefix(host, hostlist.PresetPrefix)
		if isPreset && (field == "hosts" || !hasWildcard(name)) {
			err = cmp.Or(err, oneOf(field, name, hostlist.PresetNames()...))
		}
		return isPreset
	}
	for _, host := range e.Hosts {
		if _, fault := hostlist.Parse(host); !checkPreset("hosts", host) && !isService(host) {
			err = cmp.Or(err, at("hosts", fault))
		}
	}
	for _, host := range e.Match.Reaches {
		if !checkPreset("match.reaches", strings.TrimPrefix(host, "!")) && (strings.ContainsAny(host, "/ ") || host != strings.ToLower(host)) {
			err = cmp.Or(err, fmt.Errorf("expected a host name in lower case, such as api.example.com, found %.80q", host))
		}
	}
	for _, address := range e.Addresses {
		if entry, _ := hostlist.Parse(address); !entry.Range.IsValid() {
			err = cmp.Or(err, at("addresses", fmt.Errorf("expected an address or a range, such as 10.0.0.0/8, found %.80q", address)))
		}
	}
	if e.SSHAgent && e.Decision != wire.Approve {
		err = cmp.Or(err, at("ssh_agent", errors.New("the SSH agent is lent only to an approved job; set decision: approve")))
	}
	return err
}

// privateAddress reads a host that is a private address, with or without a port.
func privateAddress(host string) (hostlist.Entry, bool) {
	if host == "" || !strings.ContainsAny(host[:1], "0123456789") && !strings.Contains(host, ":") {
		return hostlist.Entry{}, false
	}
	entry, _ := hostlist.Parse(host)
	return entry, entry.Range.IsValid() && hostlist.Private(entry.Range.Addr())
}

// reachesHost is the condition "reaches". A wildcard or a preset stands for many hosts: one of them
// is enough for a rule that stops a command, and one exception spoils it for a rule that allows.
func (r *fileRule) reachesHost(host string) bool {
	spellings := []string{host}
	entry, err := hostlist.Parse(host)
	if err == nil {
		spellings = append(spellings, entry.Host())
	}
	meets := func(globs []string) bool {
		if preset, ok := strings.CutPrefix(host, hostlist.PresetPrefix); ok {
			return anyFits(globs, hostlist.Preset(preset))
		}
		suffix, wild := strings.CutPrefix(entry.Name, "*")
		return slices.ContainsFunc(globs, func(glob string) bool {
			name, _, hasPort := strings.Cut(glob, ":")
			return wild && strings.HasSuffix(name, suffix) || hasPort && entry.Port == 0 && err == nil && fits(name, entry.Host()) && name != "preset" && !strings.HasPrefix(glob, hostlist.ServicePrefix+"[")
		})
	}
	if r.answer.Decision != wire.Allow {
		return r.reaches.take(spellings...) || meets(r.reaches.include) && !anyFits(r.reaches.exclude, spellings) && !r.exceptsPreset(host)
	}
	// A pattern such as * was not written with this machine's neighbours in mind.
	if _, private := privateAddress(host); (private || isService(host)) && !slices.ContainsFunc(r.reaches.include, func(glob string) bool {
		named := private || strings.HasPrefix(glob, hostlist.ServicePrefix)
		return named && glob != "" && !hasWildcard(glob[:1]) && anyFits([]string{glob}, spellings)
	}) {
		return false
	}
	return r.reaches.take(spellings...) && !meets(r.reaches.exclude)
}

// exceptsPreset reports whether host is a preset of which the rule takes no member.
func (r *fileRule) exceptsPreset(host string) bool {
	preset, ok := strings.CutPrefix(host, hostlist.PresetPrefix)
	return ok && !slices.ContainsFunc(hostlist.Preset(preset), func(member string) bool { return r.reaches.take(member) })
}

// grantNetwork gives the job what a match adds to the hosts that it names.
func (t *tally) grantNetwork(m *Match) {
	if isService(m.Host) {
		t.need(Need(m.Host))
	}
	for _, host := range m.Hosts {
		if t.give(host); isService(host) {
			t.need(Need(host))
		}
		if entry, _ := hostlist.Parse(host); entry.Range.IsValid() {
			t.Addresses = append(t.Addresses, host)
		}
	}
	t.Addresses = append(t.Addresses, m.Addresses...)
	// An operator who is shown an address approves it, unless a slip would cost too much.
	if entry, private := privateAddress(m.Host); private {
		address := entry.Range.Addr()
		ownMachine := address.IsLoopback() || address.IsUnspecified()
		if m.Decision == wire.Allow || !hostlist.Metadata(address) && (!ownMachine || entry.Port != 0) {
			t.Addresses = append(t.Addresses, m.Host)
		}
	}
	if m.SSHAgent {
		t.need(NeedNetwork)
		t.need(NeedSSHAgent)
	}
}
