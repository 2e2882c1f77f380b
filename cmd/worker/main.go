//go:build linux

// Command worker runs jobs in sandboxes on this machine.
package main

import (
	"cmp"
	"flag"
	"path/filepath"

	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/wire"
)

func main() {
	service.InitSandbox()
	name := flag.String("name", "", "the worker's `name` (default: worker.name, or the host's)")
	service.Main("worker", func(env service.Env) error {
		settings := &env.Config.Worker
		settings.Name = cmp.Or(*name, settings.Name)
		if err := wire.CheckName("worker name", settings.Name); err != nil {
			return err
		}
		ctx, hurry := service.Signals()
		_, stop, err := env.StartWorker(ctx, filepath.Join(env.Config.State, "workers", settings.Name))
		if err != nil {
			return err
		}
		env.Log.Info("worker ready", "name", settings.Name)
		<-ctx.Done()
		env.Log.Info("draining")
		stop(hurry)
		return nil
	})
}
