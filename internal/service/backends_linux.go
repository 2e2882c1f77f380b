package service

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/image"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/native"
	"github.com/sluice/sluice/internal/worker"
	"github.com/sluice/sluice/wire"
)

// InitSandbox must be called first in the main of a program that can be a worker. Where the program
// has been started as a part of a sandbox, it never returns.
func InitSandbox() {
	native.Init()
	supervisor.Init()
}

// Images returns the store of unpacked images that the workers of a state folder share.
func Images(c *config.Config, progress func(line string)) *image.Store {
	return &image.Store{
		Dir: filepath.Join(c.State, "images"), Progress: progress,
		Daemon: func() (*client.Client, error) { return docker.Connect(c.Docker.Host) },
	}
}

// backends are a worker's, with the images that its profiles name.
type backends struct {
	worker.Backends
	images *image.Store
	log    *slog.Logger
}

func (b *backends) close() {
	for _, backend := range b.All() {
		if err := backend.Close(); err != nil {
			b.log.Warn("sandboxes were not cleaned up", "backend", backend.Name(), "error", err)
		}
	}
	b.images.Close()
}

// openBackends also sets the Root of each profile that names an image.
func (e Env) openBackends(ctx context.Context, dir string, hidden []string, log *slog.Logger) (_ *backends, err error) {
	c, notice := e.Config, e.Notice
	if notice == nil {
		notice = func(line string) { log.Info(line) }
	}
	b := &backends{Backends: worker.Backends{}, images: Images(c, notice), log: log}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		if profile := c.Profiles[name]; profile.Image != "" {
			if profile.Root, err = b.images.Open(ctx, profile.Image, false); err != nil {
				return nil, fmt.Errorf("profile %s: %w", name, err)
			}
			c.Profiles[name] = profile
		}
	}

	var inDocker, inNative []wire.Tier
	for _, tier := range c.Worker.Tiers {
		if tier == wire.TierHost {
			tier = wire.TierLow // where its filters run
		}
		if c.Docker.Serves(tier) {
			inDocker = append(inDocker, tier)
		} else {
			inNative = append(inNative, tier)
		}
	}
	serve := func(backend sandbox.Backend, tiers []wire.Tier) {
		for _, tier := range tiers {
			b.Backends[tier] = backend
		}
	}
	var refusal error
	if inNative != nil {
		backend, err := native.New(native.Options{Hidden: hidden, Environ: os.Environ(), Log: log})
		switch {
		case err == nil:
			serve(backend, inNative)
		case e.DockerIfRefused && native.Refused(err):
			refusal, inDocker = err, append(inDocker, inNative...)
		default:
			return nil, err
		}
	}
	if inDocker != nil {
		backend, err := docker.New(ctx, docker.Options{
			Host: c.Docker.Host, Runtime: c.Docker.Runtime, Dir: filepath.Join(dir, "docker"), Hidden: hidden, Environ: os.Environ(), Log: log,
		})
		if err == nil {
			serve(backend, inDocker)
			err = backend.Probe(c.Profiles[config.DefaultProfile].Sandbox())
		}
		switch {
		case err != nil && refusal != nil:
			return nil, fmt.Errorf("%w; Docker cannot take their place: %w", refusal, err)
		case err != nil:
			return nil, err
		case refusal != nil:
			notice("this host forbids user namespaces, so every tier runs in " + backend.Describe())
		default:
			notice(fmt.Sprintf("jobs of tier %s run in %s", strings.Trim(fmt.Sprint(inDocker), "[]"), backend.Describe()))
		}
	}
	if slices.Contains(c.Worker.Tiers, wire.TierHost) {
		b.Backends[wire.TierHost] = b.Backends[wire.TierLow]
	}
	return b, nil
}
