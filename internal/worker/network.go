//go:build linux

package worker

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress"
	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/wire"
)

// goModulesDir is the Go module cache inside a cache folder.
const goModulesDir = "go-mod"

func (j *job) needs(need policy.Need) bool { return slices.Contains(j.Event.Needs, string(need)) }

// services returns those of the worker's that the job was given, or else the others.
func (j *job) services(given bool) []config.Service {
	return slices.DeleteFunc(slices.Clone(j.worker.Config.Host.Services), func(s config.Service) bool { return j.needs(policy.NeedService(s.Name)) != given })
}

// openNetwork starts the job's session with the proxy, if it has network or a service.
func (j *job) openNetwork() (err error) {
	services := j.services(true)
	if !j.needs(policy.NeedNetwork) && len(services) == 0 {
		return nil
	}
	j.network, err = j.worker.outside.proxy.Open(egress.Grant{
		Agent: j.Event.Agent, Hosts: j.Event.Hosts, Addresses: j.Event.Addresses, Project: j.projectHosts, SSHAgent: j.needs(policy.NeedSSHAgent),
		Services: services, NoProxy: !j.needs(policy.NeedNetwork),
		BeforeDial: func(destination string) error {
			destination, _ = j.worker.redactor.String(destination)
			return j.report.record(func(e *ledger.Event) { e.Dialled = append(slices.Clip(e.Dialled), destination) })
		},
	})
	return err
}

// closeNetwork adds the job's connections to its outcome, and advice on those that it did not get.
func (j *job) closeNetwork() {
	var advice string
	if j.network != nil {
		report := j.network.Close()
		for i := range report.Connections {
			c := &report.Connections[i]
			c.Host, _ = j.worker.redactor.String(c.Host)
			c.Reason, _ = j.worker.redactor.String(c.Reason)
		}
		j.outcome.Connections, advice = report.Connections, report.Advice
		j.keepOwnCache()
	}
	if advice == "" && j.outcome.ExitCode != nil && *j.outcome.ExitCode != 0 {
		advice = egress.ServiceHint(j.services(false), j.outcome.Stderr, j.outcome.Stdout)
	}
	// What only reads, such as grep, may print such words, and has tried nothing.
	if advice == "" && j.Event.Tier != wire.TierLow {
		advice = egress.Hint(j.needs(policy.NeedNetwork), j.outcome.Stderr, j.outcome.Stdout)
	}
	if advice != "" {
		j.say("%s", advice)
	}
}

// placeGoModules gives Go a module cache that it can add to, for a job with network and for all
// that follow one which used it. The host's read-only cache then serves as a module proxy.
func (j *job) placeGoModules(b *box, command *sandbox.Command) {
	offline := !j.needs(policy.NeedNetwork)
	if j.Intent.Env["GOMODCACHE"] != "" || offline && b.cache == "" {
		return
	}
	if offline {
		if _, err := os.Lstat(filepath.Join(b.cache, goModulesDir)); err != nil {
			return
		}
	}
	command.Env["GOMODCACHE"] = guest.CacheDir + "/" + goModulesDir
	shown := j.worker.outside.goModules()
	if shown == "" || j.Intent.Env["GOPROXY"] != "" {
		return
	}
	first, second := "file://"+shown+"/cache/download", cmp.Or(command.Env["GOPROXY"], "https://proxy.golang.org")
	if slices.Contains(j.Event.Hosts, hostlist.PresetPrefix+hostlist.PresetGo) {
		first, second = second, first // or the newest version would be the newest that the host has
	}
	command.Env["GOPROXY"] = first + "," + second + ",direct"
}
