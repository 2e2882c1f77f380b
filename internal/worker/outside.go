//go:build linux

package worker

import (
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/internal/sandbox/toolchain"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

// outside is what a worker offers beyond a closed sandbox.
type outside struct {
	// machine is nil unless the worker serves the host tier.
	proxy     *egress.Proxy
	machine   *host.Machine
	abilities []string
	// goModules returns the Go module cache that sandboxes show read-only, or "".
	goModules func() string
}

// openOutside adds the proxy's secrets to those that the worker redacts.
func (w *Worker) openOutside() error {
	c, o := w.Config, &w.outside
	proxy, err := egress.New(c.Egress, os.Getenv)
	if err != nil {
		return err
	}
	w.Secrets = slices.Concat(w.Secrets, proxy.Secrets())
	o.goModules = sync.OnceValue(func() string { return toolchain.Discover(os.Environ()).Env["GOMODCACHE"] })
	offer := func(need policy.Need) { o.abilities = append(o.abilities, string(need)) }
	for _, service := range c.Host.Services {
		offer(policy.NeedService(service.Name))
	}
	if o.proxy = proxy; !c.Egress.Disabled {
		if offer(policy.NeedNetwork); c.Egress.SSHAgent != "" {
			offer(policy.NeedSSHAgent)
		}
	}
	if slices.Contains(c.Worker.Tiers, wire.TierHost) {
		if o.machine, err = host.New(host.Options{User: c.Host.User, Groups: c.Host.Groups, Path: c.Host.Path, Hidden: w.Private}); err != nil {
			return err
		}
		offer(policy.NeedHost)
		for _, action := range c.Host.Actions {
			offer(policy.NeedAction(action.Command))
		}
	}
	return errors.Join(workspace.RemoveAll(w.ownCaches()), workspace.RemoveAll(w.liveFolders()))
}

// takeBox returns what the job runs in, and sees to its end.
func (j *job) takeBox(key poolKey, profile config.Profile) (*box, error) {
	for _, need := range j.Event.Needs {
		if !slices.Contains(j.worker.outside.abilities, need) {
			return nil, errors.New("worker " + j.worker.name + " no longer offers " + need + " access")
		}
	}
	if j.Event.Tier == wire.TierHost {
		return &box{Sandbox: &hostRun{job: j, key: key, profile: profile}}, nil
	}
	if err := j.openNetwork(); err != nil {
		return nil, err
	}
	key.apart = j.network != nil && key.home != ""
	// Nothing that another job left behind may steer one that has credentials.
	if j.network != nil && j.network.HasCredentials() {
		if key.home, key.apart = "", false; key.folder.name != "" {
			var err error
			if key.cache, err = j.ownCache(key, profile); err != nil {
				return nil, err
			}
		}
	}
	switch {
	case j.Event.Background:
		return j.backgroundBox(key, profile)
	case key.cache != "":
		return j.singleBox(key)
	}
	return j.pooledBox(key)
}

// singleBox builds a sandbox of a kind that no other job could use.
func (j *job) singleBox(key poolKey, edits ...func(*sandbox.Spec)) (*box, error) {
	b, err := j.worker.pool.build(j.ctx, key, edits...)
	if err == nil {
		j.afterwards = slices.Insert(j.afterwards, 0, b.destroy) // before its folders go
	}
	return b, err
}

func (j *job) pooledBox(key poolKey) (*box, error) {
	b, err := j.worker.pool.take(j.ctx, key)
	if err == nil {
		j.afterwards = append(j.afterwards, func() { j.worker.pool.replace(key, b) })
	}
	return b, err
}

// equip gives a command its ways out. The function that it returns closes them, and completes the outcome.
func (j *job) equip(b *box, command *sandbox.Command) func() {
	if run, ok := b.Sandbox.(*hostRun); ok {
		return run.complete
	}
	if j.network != nil {
		j.network.Equip(command)
	}
	j.placeGoModules(b, command)
	return j.closeNetwork
}

// record stores a step that must be in the ledger before something leaves the sandbox.
func (r *report) record(edit func(*ledger.Event)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.event.Next(ledger.Streaming)
	edit(&next)
	err := r.appendLocked(next)
	if err != nil {
		r.onLost()
	}
	return err
}
