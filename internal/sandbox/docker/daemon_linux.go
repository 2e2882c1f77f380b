package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/sandbox"
)

const (
	// ownerLabel marks containers, volumes and images with the id of the backend's folder.
	ownerLabel = "dev.sluice.owner"

	pingInterval  = 3 * time.Second
	pingTimeout   = 15 * time.Second
	retryInterval = 500 * time.Millisecond

	fixDaemon = "start Docker 20.10 or later on this machine, let the worker's user open its socket, and name that in docker.host or DOCKER_HOST"
)

// Address returns host or else, in turn, $DOCKER_HOST, the user's rootless daemon and the system's.
func Address(host string) string {
	if host = cmp.Or(host, os.Getenv(client.EnvOverrideHost)); host != "" {
		return host
	}
	if socket := filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "docker.sock"); filepath.IsAbs(socket) {
		if _, err := os.Stat(socket); err == nil {
			return "unix://" + socket
		}
	}
	return client.DefaultDockerHost
}

// Connect returns a client of the daemon at [Address], which agrees on an API version at its first call.
func Connect(host string) (*client.Client, error) {
	return client.New(client.WithTLSClientConfigFromEnv(), client.WithHost(Address(host)))
}

// daemon is what the backend must know of one.
type daemon struct {
	address, version, runtime, cgroupVersion string
	rootless, selinux, gvisor                bool
	held                                     map[sandbox.Limit]bool
	paths                                    paths
}

func (d daemon) String() string {
	return fmt.Sprintf("%sDocker %s at %s (runtime %s)", map[bool]string{true: "rootless "}[d.rootless], d.version, d.address, d.runtime)
}

func inspectDaemon(ctx context.Context, c *client.Client, runtime string) (d daemon, err error) {
	found, err := c.Info(ctx, client.InfoOptions{})
	if err != nil {
		return d, fmt.Errorf("no Docker daemon answers at %s (%w): %s", c.DaemonHost(), err, fixDaemon)
	}
	info := found.Info
	has := func(option string) bool { return slices.Contains(info.SecurityOptions, "name="+option) }
	cgroups := info.CgroupDriver != "none"
	d = daemon{
		address: c.DaemonHost(), version: info.ServerVersion, runtime: cmp.Or(runtime, info.DefaultRuntime),
		cgroupVersion: cmp.Or(info.CgroupVersion, "1"), rootless: has("rootless"), selinux: has("selinux"),
		held: map[sandbox.Limit]bool{
			sandbox.LimitMemory: cgroups && info.MemoryLimit, sandbox.LimitCPU: cgroups && info.CPUCfsQuota, sandbox.LimitTasks: cgroups && info.PidsLimit,
		},
	}
	// A name with dots is that of a containerd shim, which the daemon does not list.
	if _, known := info.Runtimes[d.runtime]; !known && !strings.Contains(d.runtime, ".") {
		return d, fmt.Errorf("the Docker daemon at %s has no runtime %q; add it to daemon.json, or use one of: %s",
			d.address, d.runtime, strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", "))
	}
	d.gvisor = strings.Contains(d.runtime+info.Runtimes[d.runtime].Path, "runsc")
	d.paths, err = findPaths(ctx, c, info.DockerRootDir)
	return d, err
}

// Down says why the daemon cannot be used now.
func (b *Backend) Down() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down
}

// Changed gets a value after the daemon has gone or come back.
func (b *Backend) Changed() <-chan struct{} { return b.changed }

func (b *Backend) setDown(err error) {
	b.mu.Lock()
	b.down = err
	b.mu.Unlock()
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// watch follows the daemon until the backend closes.
func (b *Backend) watch() {
	for {
		err := b.awaitLoss()
		if b.ctx.Err() != nil {
			return
		}
		b.log.Error("the Docker daemon is gone; its jobs wait", "host", b.daemon.address, "error", err)
		b.setDown(fmt.Errorf("the Docker daemon at %s does not answer", b.daemon.address))
		for b.recover() != nil {
			select {
			case <-b.ctx.Done():
				return
			case <-time.After(retryInterval):
			}
		}
		b.log.Info("the Docker daemon is back", "host", b.daemon.address)
		b.setDown(nil)
	}
}

// awaitLoss holds a stream open, which ends as soon as the daemon does. Pings find one that hangs.
func (b *Backend) awaitLoss() error {
	ctx, lost := context.WithCancelCause(b.ctx)
	defer lost(nil)
	go func() {
		events := b.client.Events(ctx, client.EventsListOptions{Filters: client.Filters{}.Add("type", "daemon")})
		for {
			select {
			case <-events.Messages:
			case err := <-events.Err:
				lost(err)
				return
			}
		}
	}()
	for tick := time.Tick(pingInterval); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
		}
		patience, cancel := context.WithTimeout(ctx, pingTimeout)
		if _, err := b.client.Ping(patience, client.PingOptions{}); err != nil {
			lost(err)
		}
		cancel()
	}
}

// recover succeeds once the daemon answers again. It may have been upgraded meanwhile.
func (b *Backend) recover() error {
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	if _, err := b.client.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true, ForceNegotiate: true}); err != nil {
		return err
	}
	if err := b.sweep(ctx); err != nil {
		b.log.Warn("some containers were not removed", "error", err)
	}
	return ctx.Err()
}

func (b *Backend) labels() map[string]string { return map[string]string{ownerLabel: b.home.owner} }

func (b *Backend) ours() client.Filters {
	return client.Filters{}.Add("label", ownerLabel+"="+b.home.owner)
}

// sweep removes this backend's containers and volumes that no sandbox is using.
func (b *Backend) sweep(ctx context.Context) error {
	inUse := func(name string) bool {
		name, _, _ = strings.Cut(strings.TrimPrefix(name, "/"), ".")
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.boxes[name] != nil
	}
	containers, err := b.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: b.ours()})
	if err != nil {
		return err
	}
	for _, c := range containers.Items {
		if !slices.ContainsFunc(c.Names, inUse) {
			err = errors.Join(err, b.removeContainer(ctx, c.ID))
		}
	}
	volumes, listErr := b.client.VolumeList(ctx, client.VolumeListOptions{Filters: b.ours()})
	for _, v := range volumes.Items {
		if !inUse(v.Name) {
			err = errors.Join(err, b.removeVolume(ctx, v.Name))
		}
	}
	return errors.Join(err, listErr)
}

// removeContainer returns once the container's processes and mounts are gone.
func (b *Backend) removeContainer(ctx context.Context, name string) error {
	for {
		_, err := b.client.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true})
		if !errdefs.IsConflict(err) { // another removal is under way
			return unlessGone(err)
		}
		time.Sleep(retryInterval / 10)
	}
}

func (b *Backend) removeVolume(ctx context.Context, name string) error {
	_, err := b.client.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
	return unlessGone(err)
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
